"""Q(clamp(x, low, high))  →  Q(x), where Q saturates at both bounds anyway. A ReLU is such a clamp."""

from torch_mlir import ir

from dialect_passes._quant.numbers import quantize_number
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.build import attributes_of, create
from pipeline_ir.casts import Quantize
from pipeline_ir.clamps import read_clamps
from pipeline_ir.elements import tensor_of
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import has_one_user, producer


def _match(op: ir.Operation) -> ir.Value | Declined | None:
    quantize = Quantize.of(op)
    clamps = read_clamps(quantize.source) if quantize else []
    found = next(((clamp, inner) for clamp in clamps if (inner := tensor_of(clamp.inner)) is not None), None)
    if quantize is None or found is None:
        return None
    (clamp, inner), q = found, quantize.parameters
    for bound, code in ((clamp.low, q.low), (clamp.high, q.high)):
        if quantize_number(bound, q, rounding=quantize.rounding) != code:
            return Declined(f"the quantize does not saturate at the clamp's bound {bound:g}")
    if not has_one_user(quantize.source) and has_one_user(inner) and Structured.of(producer(inner)):
        return Declined("the clamp has other users, and its input would have to be stored as well")
    return inner


def _rewrite(op: ir.Operation, inner: ir.Value) -> Replacement:
    return [create(op.name, op.result.type, [inner], attributes_of(op))]


DROP_CLAMP = Pattern(
    "drop-clamp", ("quant.qcast",), _match, _rewrite, "the quantize's range implies the clamp"
)
