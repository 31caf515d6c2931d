"""reshape(reshape(x))  →  x or one reshape."""

from torch_mlir import ir

from dialect_passes._moves.views import RESHAPES
from dialect_passes._rewriting.pattern import Declined, Pattern
from pipeline_ir.tensors import is_one_reshape, reshape
from pipeline_ir.traversal import producer
from pipeline_ir.values import is_static


def _match(op: ir.Operation) -> ir.Value | Declined | None:
    inner = producer(op.operands[0], *RESHAPES)
    if inner is None or not is_static(inner.operands[0]) or not is_static(op.result):
        return None
    source, shape = inner.operands[0], op.result.type.shape
    if 0 in shape or not is_one_reshape(source.type.shape, shape):
        return Declined("no single reshape does what the two do")
    return source


MERGE_RESHAPES = Pattern(
    "merge-reshapes",
    RESHAPES,
    _match,
    lambda op, source: [reshape(source, op.result.type.shape)],
    "two reshapes were merged",
)
