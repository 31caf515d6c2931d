"""A decoder's key-value cache. Appending to the rows in use writes only the new rows, in place."""

from collections.abc import Sequence

import numpy as np

from pipeline._tensor_ops.arithmetic import add
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.movement import concat, narrowed, replace_axis, transpose
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.scatter import put_slices
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir.sizes import is_ranged, most


class Prefix(Tensor):
    """The first `length` rows of `whole`, along an axis."""

    def __init__(self, whole: Tensor, along: int, length: int) -> None:
        rows = narrowed(whole, along, 0, length)
        super().__init__(rows.padded, rows.dtype, rows.extents)
        self.whole, self.along = whole, along


class SharedBuffer(Prefix):
    """A whole cache of [batch, heads, rows, size], in which each sequence has its own length."""

    def __init__(self, whole: Tensor, kept: Tensor, lengths: Tensor) -> None:
        super().__init__(whole, 2, whole.shape[2])
        # For each sequence: how many of its old rows it still uses, and how many it has with the new ones.
        self.kept, self.lengths = kept, lengths


def appended(past: Tensor, new: Tensor, axis: int) -> Tensor:
    """`concat`. Onto a `Prefix` whose cache is long enough, it is a scatter into that cache."""
    if not (isinstance(past, Prefix) and past.axis(axis) == past.along and _fits(past, new)):
        return concat([past, new], axis)
    axis, start = past.along, past.shape[past.along]
    # Along a batch with a range, only the sequences of the call are written.
    axes = [other for other, size in enumerate(new.shape) if other == axis or is_ranged([size])]
    places = [positions(new.shape[other], n, len(axes), np.int32) for n, other in enumerate(axes)]
    places[axes.index(axis)] = add(places[axes.index(axis)], constant(start, np.int32))
    return Prefix(with_rows(past.whole, new, axes, places), axis, start + new.shape[axis])


def with_rows(whole: Tensor, new: Tensor, axes: Sequence[int], places: Sequence[Tensor]) -> Tensor:
    """`new` written into `whole`. For each of `axes`, `places` has coordinates that broadcast over them."""
    rows = transpose(new, [*axes, *(axis for axis in range(new.rank) if axis not in axes)])
    return put_slices(whole, dict(zip(axes, places, strict=True)), rows)


def _fits(past: Prefix, new: Tensor) -> bool:
    return (
        (past.rank, past.dtype) == (new.rank, new.dtype)
        and are_alike(*(replace_axis(part.shape, past.along) for part in (past, new)))
        and most(past.shape[past.along] + new.shape[past.along]) <= past.whole.shape[past.along]
    )
