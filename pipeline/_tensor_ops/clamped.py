"""Windows that start at indices which are never an error, as in XLA.

A window that is read, or written alone, moves until it fits. `put_windows` drops what lies outside.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from pipeline._tensor_ops.accumulate import accumulate_rows
from pipeline._tensor_ops.arithmetic import add
from pipeline._tensor_ops.computed_slices import every, written_at
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.gather import gather
from pipeline._tensor_ops.lines import CombineAll, Point, as_position, per_point
from pipeline._tensor_ops.loops import Access, elementwise, generic
from pipeline._tensor_ops.movement import Stride, broadcast, reshape, stack, strided, transpose
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.relayout import compact, masked, with_extents
from pipeline._tensor_ops.scalar import Scalar, bits_of
from pipeline._tensor_ops.tensor import Shape, Tensor, constant, full
from pipeline_ir import sizes, tensors
from pipeline_ir.attributes import MAY_SKIP
from pipeline_ir.ranges import SKIPPED
from pipeline_ir.sizes import Dim, is_ranged

# By axis. A window starts at 0 on any other.
Starts = Mapping[int, Tensor]

# Up to this many updates are compared with each other, so that the last of those to one place is written.
_MOST_COMPARED = 4096
_FAR = 1 << 30


def window_at(x: Tensor, starts: Starts, lengths: Sequence[Dim]) -> Tensor:
    """Each start has one element."""
    fitted = _fitted(starts, lengths, x.shape)
    moving = {axis: start for axis, start in fitted.items() if start.known is None}
    fixed = {
        axis: Stride(_number(fitted[axis]) if axis in fitted else 0, length)
        for axis, length in enumerate(lengths)
        if axis not in moving
    }
    x = strided(x, fixed)
    if 0 in lengths:
        return full(lengths, 0, x.dtype)
    if x.is_ranged or is_ranged(lengths):
        for axis, start in moving.items():
            x = every(x, axis, reshape(start, ()), constant(1), lengths[axis])
        return x
    at = {axis: reshape(start, ()).unchecked_at().to_index().value for axis, start in moving.items()}
    offsets = [at.get(axis, 0) for axis in range(x.rank)]
    return Tensor(tensors.extract_slice(x.value, offsets, lengths), x.dtype) if at else x


def with_window(x: Tensor, starts: Starts, update: Tensor) -> Tensor:
    """`x`, with the update written over it. Each start has one element."""
    fitted = {axis: reshape(start, ()) for axis, start in _fitted(starts, update.shape, x.shape).items()}
    if update.size == 0 or update.shape == x.shape:
        return x if update.size == 0 else update
    if any(
        is_ranged([length]) and length != size for length, size in zip(update.shape, x.shape, strict=True)
    ):
        return _put_rows([x], fitted, [update], None, is_unique=True)[0]
    return written_at(update, x, [fitted.get(axis, constant(0)) for axis in range(x.rank)])


def take_windows(
    x: Tensor, starts: Mapping[int, int | Access], lengths: Shape, loops: Mapping[int, int], shape: Shape
) -> Tensor:
    """A `gather` of many windows. `loops` has the result's axis for each of a window's that it keeps."""

    def coordinate(axis: int) -> int | Access:
        start = starts.get(axis)
        if isinstance(start, int):
            return start
        if start is None or lengths[axis] == x.shape[axis]:
            return loops.get(axis, (constant(0, np.int32), []))
        first = _fitted({axis: start[0]}, lengths, x.shape)[axis]
        if lengths[axis] == 1:
            return first, start[1]
        return _counted_from(first, lengths[axis]), [*start[1], loops[axis]]

    return gather(x, shape, list(map(coordinate, range(x.rank))), from_back=False)


def put_windows(
    xs: Sequence[Tensor],
    starts: Starts,
    updates: Sequence[Tensor],
    combine: CombineAll | None,
    *,
    is_unique: bool,
) -> list[Tensor]:
    """Each update has the axes to which the starts broadcast, and then a window's.

    Without `combine` they overwrite, and the last one wins. `is_unique` says that no two windows overlap.
    """
    shape, given = xs[0].shape, updates[0].shape
    lengths = given[len(given) - len(shape) :]
    if xs[0].size == 0 or updates[0].size == 0:
        return list(xs)
    if math.prod(given[: len(given) - len(shape)]) != 1:
        return _put_rows(xs, starts, updates, combine, is_unique=is_unique)
    if not all(_fits(start, shape[axis] - lengths[axis]) for axis, start in starts.items()):
        return _put_rows(xs, starts, updates, combine, is_unique=True)
    windows = [reshape(update, lengths) for update in updates]
    windows = _combined(windows, [window_at(x, starts, lengths) for x in xs], combine) if combine else windows
    return [with_window(x, starts, window) for x, window in zip(xs, windows, strict=True)]


def _number(x: Tensor) -> int:
    assert x.known is not None
    return x.known.item(0)


def _fits(start: Tensor, last: Dim) -> bool:
    return start.known is not None and sizes.least(sizes.minimum(_number(start), last - _number(start))) >= 0


def _fitted(starts: Starts, lengths: Sequence[Dim], shape: Shape) -> dict[int, Tensor]:
    """As int32, and without those of windows that fill their axis."""
    for length, size in zip(lengths, shape, strict=True):
        require_at_most(length, size, f"a window of {length} does not fit a size of {size}")
    return {
        axis: _clamped(start, 0, shape[axis] - lengths[axis])
        for axis, start in starts.items()
        if lengths[axis] != shape[axis]
    }


def _clamped(indices: Tensor, low: int, high: Dim) -> Tensor:
    def body(index: Scalar) -> Scalar:
        index = index if bits_of(indices.dtype) >= 32 else index.to(np.int32)
        return (index.binary("min", high) if index.unsigned else index.clamp(low, high)).to(np.int32)

    if indices.known is not None and indices.size == 1:
        return full(indices.shape, sizes.minimum(sizes.maximum(_number(indices), low), high), np.int32)
    return elementwise(body, indices, dtype=np.int32)


def _counted_from(first: Tensor, length: Dim) -> Tensor:
    return add(reshape(first, (*first.shape, 1)), positions(length, 0, 1, np.int32))


def _combined(updates: Sequence[Tensor], olds: Sequence[Tensor], combine: CombineAll) -> list[Tensor]:
    def body(result: int, *elements: Scalar) -> Scalar:
        return combine(elements[: len(olds)], elements[len(olds) :])[result]

    return [elementwise(partial(body, n), *updates, *olds, dtype=old.dtype) for n, old in enumerate(olds)]


def _put_rows(
    xs: Sequence[Tensor],
    starts: Starts,
    updates: Sequence[Tensor],
    combine: CombineAll | None,
    *,
    is_unique: bool,
) -> list[Tensor]:
    """A *row* is what a window has at one position of the axes along which it moves, or does not fill."""
    shape, given = xs[0].shape, updates[0].shape
    if not shape:
        xs, updates = ([reshape(x, (*x.shape, 1)) for x in group] for group in (xs, updates))
        return [reshape(x, ()) for x in _put_rows(xs, starts, updates, combine, is_unique=is_unique)]
    batch, lengths = given[: -len(shape)], given[-len(shape) :]
    axes = [axis for axis, size in enumerate(shape) if axis in starts or lengths[axis] != size] or [0]
    rest = [axis for axis in range(len(shape)) if axis not in axes]
    places = _places(starts, batch, {axis: lengths[axis] for axis in axes}, shape)
    order = [*range(len(batch)), *(len(batch) + axis for axis in (*axes, *rest))]
    xs = [with_extents(x, compact(xs[0], axes).extents) for x in xs]
    extents = [places.extents[0], *(xs[0].extents[axis] for axis in rest)]
    rows_shape = [places.shape[0], *(shape[axis] for axis in rest)]
    rows = [with_extents(reshape(transpose(update, order), rows_shape), extents) for update in updates]
    wholes, rows = ([Tensor(x.padded, x.dtype) for x in group] for group in (xs, rows))
    places = Tensor(masked(places, SKIPPED).padded, np.int32)
    written = _written(wholes, places, rows, axes, combine, is_unique=is_unique)
    return [x.alike(result.value) for x, result in zip(xs, written, strict=True)]


def _places(starts: Starts, batch: Shape, lengths: Mapping[int, Dim], shape: Shape) -> Tensor:
    """[rows, axes]: the coordinates of each row, with SKIPPED for one that lies outside its axis."""
    grid = (*batch, *lengths.values())

    def inside(size: Dim, first: Scalar, offset: Scalar) -> Scalar:
        place = first + offset
        return place.where(place.compare("ge", 0) & place.compare("lt", size), SKIPPED)

    def column(at: int, axis: int) -> Tensor:
        first = _clamped(starts.get(axis, constant(0)), -_FAR, _FAR)
        first = reshape(first, (*first.shape, *[1] * len(lengths)))
        offsets = positions(lengths[axis], at, len(grid), np.int32)
        return broadcast(elementwise(partial(inside, shape[axis]), first, offsets), grid)

    columns = [column(at, axis) for at, axis in enumerate(lengths, len(batch))]
    return reshape(stack(columns, -1), (math.prod(grid), len(lengths)))


def _written(
    xs: Sequence[Tensor],
    places: Tensor,
    rows: Sequence[Tensor],
    axes: Sequence[int],
    combine: CombineAll | None,
    *,
    is_unique: bool,
) -> list[Tensor]:
    """On tensors of fixed sizes. It is in place unless updates to one element have to be combined."""
    if not is_unique:
        keys = _row_numbers(places, [xs[0].shape[axis] for axis in axes])
        if combine or keys.size > _MOST_COMPARED:
            return accumulate_rows(xs, keys, rows, axes, combine or (lambda new, _: new))
        is_replaced = reshape(_recurs(keys), (keys.size, 1))
        places = elementwise(
            lambda place, skips: place.like(SKIPPED).where(skips, place), places, is_replaced
        )
    elif combine:
        rows = _combined(rows, [_rows_at(x, places, axes, rows[0].shape) for x in xs], combine)
    results = [
        tensors.scatter(x.value, places.value, new.value, axes) for x, new in zip(xs, rows, strict=True)
    ]
    for result in results:
        MAY_SKIP.set(result.owner, True)
    return [x.alike(result) for x, result in zip(xs, results, strict=True)]


def _row_numbers(places: Tensor, shape: Sequence[int]) -> Tensor:
    """In row-major order. A row that is skipped comes after them all."""

    def number(at: Point) -> Scalar:
        total = lowest = places.unchecked_at(at[0], as_position(0))
        for column, size in enumerate(shape[1:], 1):
            coordinate = places.unchecked_at(at[0], as_position(column))
            total, lowest = total * size + coordinate, lowest.binary("min", coordinate)
        return total.where(lowest.compare("ge", 0), math.prod(shape))

    return per_point(places.shape[:1], np.int32, number)


def _recurs(keys: Tensor) -> Tensor:
    """Whether a later key is the same."""

    def body(key: Scalar, other: Scalar, found: Scalar) -> Scalar:
        return found | key.compare("eq", other) & Scalar.loop_index(1).compare("gt", Scalar.loop_index(0))

    return generic(
        body, [(keys, [0]), (keys, [1])], keys.shape * 2, np.bool_, [1], full(keys.shape, 0, np.bool_)
    )


def _rows_at(x: Tensor, places: Tensor, axes: Sequence[int], shape: Shape) -> Tensor:
    def element(at: Point) -> Scalar:
        point = tuple(at[1:])
        for column, axis in enumerate(axes):
            place = places.unchecked_at(at[0], as_position(column)).binary("max", 0)
            point = (*point[:axis], as_position(place), *point[axis:])
        return x.unchecked_at(*point)

    return per_point(shape, x.dtype, element)
