"""A pass plugin. `fast_max.mlir` tests it."""

from torch_mlir import ir

from dialect_passes import Declined, Pattern, PatternPass


def match(op: ir.Operation) -> list[ir.Value] | Declined:
    if "nnan" not in str(op.attributes["fastmath"]):
        return Declined("an operand may be NaN")
    return list(op.operands)


def rewrite(op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value]:
    return [ir.Operation.create("arith.maxnumf", [op.result.type], operands).result]


FAST_MAX = PatternPass(
    "fast-max", [Pattern("no-nan", ("arith.maximumf",), match, rewrite, "NaN is ruled out")]
)
