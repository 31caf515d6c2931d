"""slice(cat(a, b))  →  slice(a), or cat(slice(a), slice(b)) where it spans both."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import islice

from torch_mlir import ir

from dialect_passes._moves.cat import Cat
from dialect_passes._moves.origins import HORIZON
from dialect_passes._moves.views import read_slice
from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.tensors import concat, reshape, take
from pipeline_ir.traversal import producer


@dataclass(frozen=True)
class _Match:
    dim: int
    pieces: list[tuple[ir.Value, list[range]]]


def _match(op: ir.Operation) -> _Match | Declined | None:
    cat = Cat.of(producer(op.operands[0]))
    slice_ = read_slice(op) if cat else None
    if cat is None or slice_ is None or not slice_.size:
        return None
    positions = slice_.static_positions
    if positions is None:
        return Declined("the slice is not static")
    wanted, pieces = positions[cat.dim], []
    for value, span in cat.parts:
        if inside := wanted[bisect_left(wanted, span.start) : bisect_left(wanted, span.stop)]:
            shifted = range(inside.start - span.start, inside.stop - span.start, inside.step)
            pieces.append((value, [*positions[: cat.dim], shifted, *positions[cat.dim + 1 :]]))
    dissolves = all(use.owner.name in (op.name, "quant.qcast") for use in islice(cat.op.result.uses, HORIZON))
    if len(pieces) > 1 and not dissolves:
        return Declined("the slice spans several inputs of a cat that is built anyway")
    return _Match(cat.dim, pieces)


def _rewrite(op: ir.Operation, match: _Match) -> Replacement:
    pieces = [take(value, positions) for value, positions in match.pieces]
    return [reshape(concat(pieces, match.dim) if len(pieces) > 1 else pieces[0], op.result.type.shape)]


SLICE_OF_CAT = Pattern(
    "slice-of-cat", ("tensor.extract_slice",), _match, _rewrite, "the slice now reads the cat's inputs"
)
