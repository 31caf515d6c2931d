"""Slices whose ends depend on the data. Only a length is measured: an offset stays on the device."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from pipeline._tensor_ops.arithmetic import add, cast, compare, logical_and, multiply, subtract
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.computed import is_at_most, known_size, size_from
from pipeline._tensor_ops.gather import from_front, indexed
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.measured import short_name
from pipeline._tensor_ops.movement import Stride, replace_axis, reshape, sliced, strided
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.relayout import compact
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import absolute
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_ir import sizes, tensors
from pipeline_ir.sizes import Dim


def computed_slice(
    x: Tensor, axis: int, start: Tensor, stop: Tensor, step: Tensor | int, name: str
) -> Tensor:
    """Python's slice. One of a single element is an index: it is an error if it lies outside the axis."""
    start, stop, step = map(as_offset, (start, stop, step))
    size, (first, last, pace) = x.shape[axis], map(known_size, (start, stop, step))
    if first is not None and last is not None and isinstance(pace, int):
        return sliced(x, {axis: slice(first, last, pace)})
    longest = sizes.most(size)
    if pace is not None and sizes.least(pace) > 0 and longest:
        distance = known_size(subtract(stop, start))
        if distance is not None and is_at_most(multiply(start, -1), 0) and is_at_most(stop, size):
            return every(x, axis, start, step, sizes.maximum((distance + pace - 1) // pace, 0))
        if distance == 1:
            return every(x, axis, _as_index(start, size, name), step, 1)
        if distance is not None and sizes.most(distance) > 0:
            longest = min(longest, -(-sizes.most(distance) // sizes.least(pace)))
    start, stop = (elementwise(partial(clamped_end, size), end, step) for end in (start, stop))
    length = size_from(elementwise(step_count, start, stop, step), name, most=longest)
    if isinstance(first := known_size(start), int) and isinstance(pace, int) and pace > 0:
        return strided(x, {axis: Stride(first, length, pace)})
    return every(x, axis, start, step, length)


def as_offset(number: Tensor | int) -> Tensor:
    return reshape(cast(number, np.int64), ()) if isinstance(number, Tensor) else constant(number, np.int64)


def every(x: Tensor, axis: int, start: Tensor, step: Tensor, length: Dim) -> Tensor:
    """So many elements from `start` on, which must all be there."""
    if length == 0:
        return full(replace_axis(x.shape, axis, 0), 0, x.dtype)
    steps = multiply(positions(length, 0, 1, np.int32), cast(step, np.int32))
    places = reshape(add(steps, cast(start, np.int32)), [length])
    return indexed(x, {axis: places}, from_back=False)


def written_at(source: Tensor, whole: Tensor, starts: Sequence[Tensor]) -> Tensor:
    """In place, so that a step of a loop costs only what it writes.

    `source` must fit. Along each axis it has a fixed size, or else that of `whole`.
    """
    source, whole = compact(source), compact(whole)
    offsets = [x.unchecked_at().to_index().value if x.array is None else int(x.array) for x in starts]
    return whole.alike(tensors.insert_slice(source.padded, whole.padded, offsets, source.padded_shape))


def _as_index(start: Tensor, size: Dim, name: str) -> Tensor:
    """From -1, a slice to 0 is empty."""
    first = elementwise(lambda index: from_front(index, size).where(index.compare("ne", -1), -1), start)
    fits = logical_and(compare("ge", first, 0), compare("lt", first, size))
    # Even its shape would be wrong.
    require(fits, f"the slice of one element in {short_name(name)} lies outside its axis of {size}")
    return first


def clamped_end(size: Dim, end: Scalar, step: Scalar) -> Scalar:
    """A slice's start or stop, as Python takes it."""
    low = end.like(-1).where(step.compare("lt", 0), 0)
    return from_front(end, size).clamp(low, low + size)


def step_count(start: Scalar, stop: Scalar, step: Scalar) -> Scalar:
    """How many steps go from `start` to before `stop`."""
    distance = (start - stop).where(step.compare("lt", 0), stop - start).binary("max", 0)
    pace = absolute(step.clamp(-(1 << 62), 1 << 62))
    return (distance + (pace - 1)) / pace
