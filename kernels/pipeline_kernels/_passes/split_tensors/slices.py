"""Arithmetic on slices: a range of positions for each axis of a tensor, or for each loop of an op."""

import math
from collections.abc import Sequence

from pipeline_ir.attributes.records import Box
from pipeline_ir.sizes import Extent, maximum, minimum
from pipeline_kernels._analysis.index import Index, Point, variables

Slice = tuple[range, ...]


def whole(shape: Sequence[int]) -> Slice:
    return tuple(map(range, shape))


def lengths(part: Slice) -> list[int]:
    return list(map(len, part))


def volume(part: Slice) -> int:
    return math.prod(lengths(part))


def hull(first: Slice, second: Slice) -> Slice:
    return tuple(
        range(min(x.start, y.start), max(x.stop, y.stop)) for x, y in zip(first, second, strict=True)
    )


def moved(part: Slice, by: Sequence[int]) -> Slice:
    return tuple(range(x.start + step, x.stop + step) for x, step in zip(part, by, strict=True))


def within(part: Slice, outer: Slice) -> Slice:
    """Counted from the start of another."""
    return moved(part, [-x.start for x in outer])


def replaced(part: Slice, axis: int, positions: range) -> Slice:
    return (*part[:axis], positions, *part[axis + 1 :])


def halves(part: Slice, axis: int, length: int) -> tuple[Slice, Slice]:
    """The first has `length` positions along the axis."""
    return replaced(part, axis, part[axis][:length]), replaced(part, axis, part[axis][length:])


def overlaps(part: Slice, axis: int, sizes: Sequence[int]) -> list[tuple[int, Slice]]:
    """Of a concat whose operands have these sizes: each that a slice meets, by number, and where."""
    found, start = [], 0
    for number, size in enumerate(sizes):
        if met := range(max(part[axis].start - start, 0), min(part[axis].stop - start, size)):
            found.append((number, replaced(part, axis, met)))
        start += size
    return found


def span(part: Slice, shape: Sequence[int]) -> range:
    """From its first element to its last, in row-major order."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    first, last = (sum(x[end] * step for x, step in zip(part, strides, strict=True)) for end in (0, -1))
    return range(first, last + 1)


def counters(part: Slice) -> Point:
    """A variable for each axis, which counts from the slice's start."""
    return variables("part", lengths(part))


def point_in(part: Slice) -> Point:
    return tuple(counter + x.start for counter, x in zip(counters(part), part, strict=True))


def reach(point: Sequence[Index], shape: Sequence[int]) -> Slice:
    """The elements that a point may be. It is never empty: a point that is outside gets the nearest."""
    inside = (index.clamp(0, size - 1) for index, size in zip(point, shape, strict=True))
    return tuple(range(index.low, index.high + 1) for index in inside)


def extents_in(box: Box, part: Slice) -> Box:
    """What a call needs of a slice, given what it needs of the tensor."""
    return tuple(map(_extent_in, box, part))


def _extent_in(extent: Extent, positions: range) -> Extent:
    (_, valid), *inner = extent.subaxes
    stride = math.prod(subaxis.padded for subaxis in inner)
    row, start = divmod(positions.start, stride)
    if start == len(positions) % stride == 0:
        return Extent.of([(len(positions) // stride, valid - row), *inner])
    if start + len(positions) > stride:
        return Extent.of([(len(positions), extent.end - positions.start)])
    (padded, count), *others = _extent_in(Extent(tuple(inner)), range(start, start + len(positions))).subaxes
    return Extent.of([(padded, count * minimum(maximum(valid - row, 0), 1)), *others])
