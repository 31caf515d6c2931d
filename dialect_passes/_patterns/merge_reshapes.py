"""reshape(reshape(x))  →  x or one reshape."""

from dataclasses import dataclass

from torch_mlir import ir

from dialect_passes._moves.views import RESHAPES
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.sizes import Dim
from pipeline_ir.sizes.dynamic import collapsed, reassociation, sizes_of
from pipeline_ir.tensors import is_one_reshape, reshape
from pipeline_ir.traversal import producer
from pipeline_ir.values import is_plain_tensor, is_static

_EXPAND = "tensor.expand_shape"


@dataclass(frozen=True)
class _Match:
    source: ir.Value
    source_sizes: list[Dim]
    sizes: list[Dim]


def _match(op: ir.Operation) -> _Match | Declined | None:
    inner = producer(op.operands[0], *RESHAPES)
    if inner is None or not is_plain_tensor(inner.operands[0]) or not is_plain_tensor(op.result):
        return None
    source, sizes = inner.operands[0], sizes_of(op.result)
    source_sizes = sizes_of(source)
    if inner.name == _EXPAND and not is_static(source):
        # Nothing else says that the sizes of an expansion multiply to those of its source.
        middle = collapsed(sizes, reassociation(op)) if op.name == _EXPAND else sizes_of(inner.result)
        source_sizes = collapsed(middle, reassociation(inner))
    if 0 in sizes or not is_one_reshape(source_sizes, sizes):
        return Declined("no single reshape does what the two do")
    return _Match(source, source_sizes, sizes)


def _rewrite(_: ir.Operation, match: _Match) -> Replacement:
    return [reshape(match.source, match.sizes, match.source_sizes)]


MERGE_RESHAPES = Pattern("merge-reshapes", RESHAPES, _match, _rewrite, "two reshapes were merged")
