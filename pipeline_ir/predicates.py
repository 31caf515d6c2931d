"""The predicates of `arith.cmpi` and `arith.cmpf`, by name."""

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.dtypes import is_float
from pipeline_ir.values import type_of

_NAMES = {
    "arith.cmpi": ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"),
    "arith.cmpf": (
        *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
        *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
    ),
}


def predicate_name(op: ir.Operation) -> str:
    return _NAMES[op.name][int(op.attributes["predicate"].value)]


def comparison(predicate: str, element: str) -> tuple[str, ir.Attribute]:
    """The op that compares elements of a type, and its `predicate` attribute."""
    name = "arith.cmpf" if is_float(element) else "arith.cmpi"
    return name, ir.IntegerAttr.get(ir.IntegerType.get_signless(64), _NAMES[name].index(predicate))


def compare(predicate: str, left: ir.Value, right: ir.Value) -> ir.Value:
    name, number = comparison(predicate, type_of(left))
    return build.create(name, ir.IntegerType.get_signless(1), [left, right], {"predicate": number})
