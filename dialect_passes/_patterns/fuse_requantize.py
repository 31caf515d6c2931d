"""Q(DQ(x))  →  one generic from codes to codes, in integers alone where the scales are equal."""

from torch_mlir import ir

from dialect_passes._quant.arithmetic import (
    REQUANTIZE,
    dequantize_formula,
    evaluate,
    quantize_formula,
    shift_formula,
)
from dialect_passes._quant.numbers import keeps_steps
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.casts import Dequantize, Quantize
from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.traversal import producer

Match = tuple[Dequantize, Quantize]


def _match(op: ir.Operation) -> Match | Declined | None:
    dequantize, quantize = Dequantize.of(producer(op.operands[0])), Quantize.of(op)
    if dequantize is None or quantize is None:
        return None
    for cast in (dequantize, quantize):
        if is_float(cast.parameters.storage):
            return Declined(f"{cast.parameters.storage} codes cannot leave their quant type")
    return dequantize, quantize


def _rewrite(_: ir.Operation, match: Match) -> Replacement:
    dequantize, quantize = match
    first, second = dequantize.parameters, quantize.parameters
    narrow = max(bit_width(first.storage), bit_width(second.storage)) <= 16
    small_shifts = all(abs(q.zeros).max() <= 1 << 16 for q in (first, second))
    if narrow and small_shifts and keeps_steps(first, second, rounding=quantize.rounding):
        formula = shift_formula(first, second)
    else:
        formula = dequantize_formula(first).then(quantize_formula(second, rounding=quantize.rounding))
    return quantize.replaced_by(evaluate(formula, dequantize.codes(), doc=REQUANTIZE))


FUSE_REQUANTIZE = Pattern(
    "fuse-requantize", ("quant.qcast",), _match, _rewrite, "dequantize and quantize became one requantize"
)
