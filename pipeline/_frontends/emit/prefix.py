"""The first rows of a longer tensor, such as a cache. Appending to them writes only the new rows."""

import numpy as np

from pipeline._frontends.emit.arithmetic import add
from pipeline._frontends.emit.conditions import are_alike
from pipeline._frontends.emit.indexing import positions
from pipeline._frontends.emit.movement import concat, move_axis, replace_axis
from pipeline._frontends.emit.ranged import stretch
from pipeline._frontends.emit.tensor import Tensor, constant
from pipeline._frontends.emit.updates import scattered
from pipeline_ir.sizes import most


class Prefix(Tensor):
    def __init__(self, whole: Tensor, along: int, length: int) -> None:
        rows = stretch(whole, along, 0, length, 1)
        super().__init__(rows.padded, rows.dtype, rows.digits)
        self.whole, self.along = whole, along


def appended(past: Tensor, new: Tensor, axis: int) -> Tensor:
    """The two joined along an axis."""
    if not (isinstance(past, Prefix) and past.axis(axis) == past.along and _has_room(past, new)):
        return concat([past, new], axis)
    axis, start = past.along, past.shape[past.along]
    places = add(positions(new.shape[axis], 0, 2, np.int32), constant(start, np.int32))
    rows = move_axis(new, axis, 0)
    return Prefix(scattered(past.whole, places, rows, [axis]), axis, start + new.shape[axis])


def _has_room(past: Prefix, new: Tensor) -> bool:
    return (
        (past.rank, past.dtype) == (new.rank, new.dtype)
        and are_alike(*(replace_axis(each.shape, past.along) for each in (past, new)))
        and most(past.shape[past.along] + new.shape[past.along]) <= past.whole.shape[past.along]
    )
