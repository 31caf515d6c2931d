"""Reading between pixels: resizing along an axis, and sampling at a grid of points.

Positions are in pixels, and 0 is the centre of the first. Each framework computes them in its own way.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import numpy.typing as npt

from pipeline._tensor_ops.arithmetic import add, cast, widened
from pipeline._tensor_ops.gather import take_known
from pipeline._tensor_ops.loops import Body, elementwise, generic, tabulate
from pipeline._tensor_ops.movement import along, replace_axis
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import absolute
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_ir.dtypes import Array
from pipeline_ir.evaluator import Evaluator
from pipeline_ir.sizes import RangeError, describe, is_ranged

# Up to this many taps are a gather each, which can fuse with its neighbours. More are a loop.
_MOST_UNROLLED_TAPS = 16

_Number = TypeVar("_Number", Array, Scalar)


@dataclass(frozen=True)
class Filter:
    """How the pixels around a position are weighed. By default, linearly."""

    # The coefficient of Keys' cubic filter.
    cubic: float | None = None
    # Reads one pixel: the one before the position, or the next if the position's fraction is above this.
    rounds_up_above: float | None = None
    # Against aliasing: the distance between positions. Past 1, the filter is made that much wider.
    step: float | None = None
    # A tap past an edge has no weight. Otherwise it reads the edge's pixel.
    excludes_outside: bool = False

    def taps(self, positions: Array, size: int) -> tuple[Array, Array]:
        """For each position, the pixels that it reads and their weights, which add up to 1."""
        stretch, first = max(self.step or 1, 1), np.floor(positions).astype(np.int64)[:, None]
        if self.rounds_up_above is not None:
            taps = first + ((positions - np.floor(positions))[:, None] > self.rounds_up_above)
            return np.clip(taps, 0, size - 1), np.ones(taps.shape)
        radius = math.ceil((1 if self.cubic is None else 2) * stretch)
        taps = first + np.arange(1 - radius, radius + 1)
        d = np.abs(taps - positions[:, None]) / stretch
        if self.cubic is None:
            weights = np.maximum(1 - d, 0)
        else:
            weights = np.select([d <= 1, d < 2], [_near_weight(d, self.cubic), _far_weight(d, self.cubic)])
        if self.excludes_outside:
            weights = weights * ((taps >= 0) & (taps < size))
        totals = weights.sum(1, keepdims=True)
        return np.clip(taps, 0, size - 1), weights / np.where(totals == 0, 1, totals)


def source_positions(size: int, count: int, real: npt.DTypeLike, formula: Body) -> Tensor:
    """`formula(i, size, count)` for each output i, in floats. A constant, unless a size has a range."""

    def position(place: Scalar) -> Scalar:
        return formula(*(place.like(number).to(np.int32).to(real) for number in (place, size, count)))

    positions = tabulate([count], real, position)
    return positions if is_ranged([size, count]) else constant(Evaluator().get(positions.value), real)


def resize(x: Tensor, axis: int, positions: Tensor, weighing: Filter) -> Tensor:
    """Samples one axis at the result of `source_positions`."""
    if positions.array is not None:
        return sum_taps(x, axis, *weighing.taps(positions.array, x.shape[axis]))
    if weighing.step is not None or weighing.excludes_outside:
        ranged = positions.size if positions.is_ranged else x.shape[axis]
        raise RangeError(f"{describe(ranged)}, and a range takes no antialias or exclude_outside")
    return _resize_on_device(x, axis, positions, weighing)


def _resize_on_device(x: Tensor, axis: int, positions: Tensor, weighing: Filter) -> Tensor:
    def element(*at: Scalar) -> Scalar:
        def read(position: Scalar) -> Scalar:
            pixel = position.to(np.int32).to_index().clamp(0, x.shape[axis] - 1)
            return x.unchecked_at(*at[:axis], pixel, *at[axis + 1 :])

        position = positions.at(at[axis])
        if weighing.cubic is None:
            position = position.clamp(0, at[axis].like(x.shape[axis] - 1).to(np.int32).to(positions.dtype))
        first = position.apply("math.floor")
        if weighing.rounds_up_above is not None:
            return read((first + 1).where((position - first).compare("gt", weighing.rounds_up_above), first))
        share = (position - first).to(x.dtype)
        rest = -share + 1
        if (cubic := weighing.cubic) is None:
            return read(first) * rest + _weighted(read(first + 1), share)
        near = (_near_weight(share, cubic), _near_weight(rest, cubic))
        weights = (_far_weight(share + 1, cubic), *near, _far_weight(rest + 1, cubic))
        terms = (_weighted(read(first + offset), weight) for offset, weight in enumerate(weights, -1))
        return functools.reduce(Scalar.__add__, terms)

    return tabulate(replace_axis(x.shape, axis, positions.size), x.dtype, element)


def sum_taps(x: Tensor, axis: int, taps: Array, weights: Array) -> Tensor:
    """Output i along the axis is the sum over t of x[taps[i, t]] × weights[i, t]."""
    if taps.shape[1] > _MOST_UNROLLED_TAPS:

        def step(tap: Scalar, weight: Scalar, total: Scalar) -> Scalar:
            at = (tap.to_index() if loop == axis else Scalar.loop_index(loop) for loop in range(x.rank))
            return _weighted(x.at(*at), weight) + total

        shape = replace_axis(x.shape, axis, len(taps))
        tables = [(table, [axis, x.rank]) for table in (constant(taps, np.int32), constant(weights, x.dtype))]
        return generic(step, tables, (*shape, taps.shape[1]), x.dtype, [x.rank], full(shape, 0, x.dtype))
    terms: list[Tensor] = []
    for column, weight in zip(taps.T, weights.T, strict=True):
        if weight.any() or not terms:
            term, factor = take_known(x, column, axis), along(constant(weight, x.dtype), axis, x.rank)
            terms.append(term if (weight == 1).all() else elementwise(_weighted, term, factor))
    return functools.reduce(add, terms)


def grid_sample(x: Tensor, grid: Tensor, padding: str, *, nearest: bool, align_corners: bool) -> Tensor:
    """Samples `x`, [batch, channels, ...], at the points of `grid`, [batch, ..., coordinates].

    A coordinate runs from -1 to 1, and the last axis of `x` has the first. `padding` says what lies outside:
    "zeros", "border" or "reflection".
    """
    wide, margin = widened(x), 0 if align_corners else 0.5

    def taps(coordinate: Scalar, count: int) -> list[tuple[Scalar, Scalar, Scalar]]:
        """Along one axis: each pixel that is read, its weight, and whether it is inside."""
        size = Scalar(constant(count, np.int32).element()).to(wide.dtype)
        span = size + (2 * margin - 1)
        at = (coordinate + 1) * (span * 0.5) - margin
        if padding == "reflection":
            period = (span * 2).binary("max", 1)
            folded = absolute(at + margin).binary("rem", period)
            at = folded.binary("min", period - folded) - margin
        if padding != "zeros":
            at = at.clamp(0, size - 1)
        below = at.apply("math.roundeven" if nearest else "math.floor")
        pairs = [(below, at.like(1))] if nearest else [(below, below + 1 - at), (below + 1, at - below)]
        found = [
            (pixel, weight, pixel.compare("ge", 0) & pixel.compare("lt", size)) for pixel, weight in pairs
        ]
        return [
            (pixel.where(inside, 0).to(np.int32).to_index(), weight, inside)
            for pixel, weight, inside in found
        ]

    def body(*coordinates: Scalar) -> Scalar:
        terms = []
        for corner in itertools.product(*map(taps, coordinates[::-1], x.shape[2:])):
            pixels, weights, inside = zip(*corner, strict=True)
            element = wide.at(Scalar.loop_index(0), Scalar.loop_index(1), *pixels)
            term = element * functools.reduce(Scalar.__mul__, weights)
            terms.append(term.where(functools.reduce(Scalar.__and__, inside), 0))
        return functools.reduce(Scalar.__add__, terms)

    points = cast(grid, wide.dtype)
    columns = [take_known(points, axis, grid.rank - 1) for axis in range(x.rank - 2)]
    accesses = [(column, [0, *range(2, x.rank)]) for column in columns]
    return cast(generic(body, accesses, (*x.shape[:2], *grid.shape[1:-1]), wide.dtype), x.dtype)


def _near_weight(distance: _Number, cubic: float) -> _Number:
    """Keys' filter, at a distance of up to 1."""
    return (distance * (cubic + 2) - cubic - 3) * distance * distance + 1


def _far_weight(distance: _Number, cubic: float) -> _Number:
    """Keys' filter, at a distance from 1 to 2."""
    return (((distance - 5) * distance + 8) * distance - 4) * cubic


def _weighted(element: Scalar, weight: Scalar) -> Scalar:
    """An element that has no weight may be infinite."""
    return (element * weight).where(weight.compare("ne", 0), 0)
