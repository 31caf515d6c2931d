"""Reading between pixels: resizing along an axis, and sampling at a grid of points.

Positions are in pixels, and 0 is the centre of the first. Each framework computes them in its own way.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from pipeline._tensor_ops.arithmetic import cast, widened
from pipeline._tensor_ops.filters import Filter, evaluated, far_weight, near_weight, weighted
from pipeline._tensor_ops.gather import take_known
from pipeline._tensor_ops.loops import Body, generic, tabulate
from pipeline._tensor_ops.movement import replace_axis
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import absolute
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir.sizes import is_ranged, least


def of_sizes(sizes: Sequence[int], real: npt.DTypeLike, formula: Body) -> Tensor:
    """The number `formula(*sizes)`, in floats. A constant, unless it reads a size that has a range."""
    return evaluated(tabulate([1], real, lambda at: formula(*_as_floats(at, sizes, real))))


def source_positions(size: int, count: int, real: npt.DTypeLike, formula: Body, change: int) -> Tensor:
    """`formula(i, size, count)` for each output i, in floats. A constant, unless a size has a range.

    In a call where `change` is 0, the framework only copies, so each output's position is its own.
    """

    def position(place: Scalar) -> Scalar:
        at, old, new = _as_floats(place, (place, size, count), real)
        moved = formula(at, old, new)
        return moved if least(change) > 0 else moved.where(place.like(change).compare("ne", 0), at)

    positions = tabulate([count], real, position)
    return positions if is_ranged([size]) else evaluated(positions)


def _as_floats(index: Scalar, numbers: Sequence[Scalar | int], real: npt.DTypeLike) -> list[Scalar]:
    return [index.like(number).to(np.int32).to(real) for number in numbers]


def resize(x: Tensor, axis: int, positions: Tensor, weighing: Filter) -> Tensor:
    """Samples one axis at the result of `source_positions`."""
    if positions.array is None and weighing.step is None and not weighing.excludes_outside:
        return _resize_without_tables(x, axis, positions, weighing)
    return weighing.taps(positions, x.shape[axis]).summed(x, axis)


def _resize_without_tables(x: Tensor, axis: int, positions: Tensor, weighing: Filter) -> Tensor:
    def element(*at: Scalar) -> Scalar:
        def read(position: Scalar) -> Scalar:
            pixel = position.to(np.int32).to_index().clamp(0, x.shape[axis] - 1)
            return x.unchecked_at(*at[:axis], pixel, *at[axis + 1 :])

        position = positions.at(at[axis])
        if weighing.cubic is None:
            position = position.clamp(0, at[axis].like(x.shape[axis] - 1).to(np.int32).to(positions.dtype))
        if weighing.rounds_up_above is not None:
            return read(weighing.nearest(position))
        first = position.apply("math.floor")
        share = (position - first).to(x.dtype)
        rest = -share + 1
        if (cubic := weighing.cubic) is None:
            return read(first) * rest + weighted(read(first + 1), share)
        near = (near_weight(share, cubic), near_weight(rest, cubic))
        weights = (far_weight(share + 1, cubic), *near, far_weight(rest + 1, cubic))
        terms = (weighted(read(first + offset), weight) for offset, weight in enumerate(weights, -1))
        return functools.reduce(Scalar.__add__, terms)

    return tabulate(replace_axis(x.shape, axis, positions.size), x.dtype, element)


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
