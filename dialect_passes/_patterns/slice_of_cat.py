"""slice(cat(a, b))  →  slice(a), or cat(slice(a), slice(b)) where it spans both."""

from dataclasses import dataclass
from itertools import islice

from torch_mlir import ir

from dialect_passes._moves.cat import Cat
from dialect_passes._moves.origins import HORIZON
from dialect_passes._moves.slices import AxisSlice, take
from dialect_passes._moves.views import Slice, read_slice
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.tensors import concat
from pipeline_ir.traversal import producer


@dataclass(frozen=True)
class _Match:
    slice: Slice
    dim: int
    pieces: list[tuple[ir.Value, list[AxisSlice]]]


def _match(op: ir.Operation) -> _Match | Declined | None:
    cat = Cat.of(producer(op.operands[0]))
    slice_ = read_slice(op) if cat else None
    if cat is None or slice_ is None or 0 in slice_.sizes:
        return None
    spans, pieces = slice_.spans, []
    for value, place in cat.parts:
        inside = spans[cat.dim].within(place)
        if inside is None:
            return Declined("which inputs of the cat the slice reads is known only at run time")
        if inside.size != 0:
            pieces.append((value, [*spans[: cat.dim], inside, *spans[cat.dim + 1 :]]))
    readers = (use.owner.name for use in islice(cat.op.result.uses, HORIZON))
    if len(pieces) > 1 and not all(name in (op.name, "quant.qcast", "tensor.dim") for name in readers):
        return Declined("the slice spans several inputs of a cat that is built anyway")
    return _Match(slice_, cat.dim, pieces) if pieces else None


def _rewrite(_: ir.Operation, match: _Match) -> Replacement:
    pieces = [take(value, spans) for value, spans in match.pieces]
    return [match.slice.reduced(concat(pieces, match.dim) if len(pieces) > 1 else pieces[0])]


SLICE_OF_CAT = Pattern(
    "slice-of-cat", ("tensor.extract_slice",), _match, _rewrite, "the slice now reads the cat's inputs"
)
