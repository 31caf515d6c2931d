"""Weighted sums of the pixels around a position, which is what resizing and adaptive pools compute."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline._tensor_ops.arithmetic import add, cast
from pipeline._tensor_ops.gather import take_known
from pipeline._tensor_ops.loops import elementwise, generic, tabulate
from pipeline._tensor_ops.movement import along, replace_axis, reshape
from pipeline._tensor_ops.reductions import reduction
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import absolute
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_ir.evaluator import Evaluator
from pipeline_ir.sizes import maximum

# Up to this many known taps are a gather each, which can fuse with its neighbours. More are a loop.
_MOST_UNROLLED_TAPS = 16
_LANCZOS_LOBES = 3


class Taps(NamedTuple):
    """Two tables of [outputs, taps]. Output i is the sum over t of x[pixels[i, t]] × weights[i, t]."""

    pixels: Tensor
    weights: Tensor

    def summed(self, x: Tensor, axis: int) -> Tensor:
        pixels, weights = evaluated(self.pixels), evaluated(cast(self.weights, x.dtype))
        if pixels.array is None or weights.array is None or pixels.shape[1] > _MOST_UNROLLED_TAPS:

            def step(pixel: Scalar, weight: Scalar, total: Scalar) -> Scalar:
                at = (pixel.to_index() if loop == axis else Scalar.loop_index(loop) for loop in range(x.rank))
                return weighted(x.unchecked_at(*at), weight) + total

            shape = replace_axis(x.shape, axis, pixels.shape[0])
            tables = [(table, [axis, x.rank]) for table in (pixels, weights)]
            return generic(
                step, tables, (*shape, pixels.shape[1]), x.dtype, [x.rank], full(shape, 0, x.dtype)
            )
        terms: list[Tensor] = []
        for column, weight in zip(pixels.array.T, weights.array.T, strict=True):
            if weight.any() or not terms:
                term, factor = take_known(x, column, axis), along(constant(weight), axis, x.rank)
                terms.append(term if (weight == 1).all() else elementwise(weighted, term, factor))
        return functools.reduce(add, terms)


@dataclass(frozen=True)
class Filter:
    """How the pixels around a position are weighed. By default, linearly."""

    # The coefficient of Keys' cubic filter.
    cubic: float | None = None
    lanczos: bool = False
    # Reads one pixel: the one before the position, or the next if the position's fraction is above this.
    rounds_up_above: float | None = None
    # Against aliasing: the distance between positions. Past 1, the filter is made that much wider.
    step: Tensor | None = None
    # A tap past an edge has no weight. Otherwise it reads the edge's pixel.
    excludes_outside: bool = False

    def nearest(self, position: Scalar) -> Scalar:
        assert self.rounds_up_above is not None
        first = position.apply("math.floor")
        return (first + 1).where((position - first).compare("gt", self.rounds_up_above), first)

    def taps(self, positions: Tensor, size: int) -> Taps:
        """For positions along an axis of that size. The weights of each add up to 1."""
        count, column = positions.size, reshape(positions, (positions.size, 1))

        def inside(pixel: Scalar) -> Scalar:
            return pixel.to(np.int32).clamp(0, size - 1)

        if self.rounds_up_above is not None:
            pixels = elementwise(lambda at: inside(self.nearest(at)), column, dtype=np.int32)
            return Taps(pixels, full((count, 1), 1, np.int32))
        real = positions.dtype if positions.array is None else np.float64
        step, radius = cast(self.step or constant(1), real), self._radius(size, count)
        offsets = tabulate([2 * radius], real, lambda tap: (tap + 1 - radius).to(np.int32).to(real))
        column = cast(column, real)
        taps = elementwise(lambda at, offset: at.apply("math.floor") + offset, column, offsets)

        def weight(tap: Scalar, at: Scalar, step: Scalar) -> Scalar:
            own = self._weight(absolute(tap - at) / step.binary("max", 1))
            return own.where(inside(tap).compare("eq", tap.to(np.int32)), 0) if self.excludes_outside else own

        weights = elementwise(weight, taps, column, step)
        shares = elementwise(
            lambda own, total: own / total.where(total.compare("ne", 0), 1),
            weights,
            reduction("add", weights, [1]),
        )
        return Taps(elementwise(inside, taps, dtype=np.int32), shares)

    def _radius(self, size: int, count: int) -> int:
        """How many taps lie on each side."""
        own = _LANCZOS_LOBES if self.lanczos else 1 if self.cubic is None else 2
        if self.step is None:
            return own
        if self.step.array is not None:
            return math.ceil(own * max(self.step.array.item(), 1))
        # However the outputs are aligned, no step is longer than this.
        return maximum(-(-own * size // maximum(count - 1, 1)), own) + own

    def _weight(self, distance: Scalar) -> Scalar:
        if self.lanczos:
            lobes = _sinc(distance) * _sinc(distance / _LANCZOS_LOBES)
            return lobes.where(distance.compare("lt", _LANCZOS_LOBES), 0)
        if self.cubic is None:
            return (-distance + 1).binary("max", 0)
        far = far_weight(distance, self.cubic).where(distance.compare("lt", 2), 0)
        return near_weight(distance, self.cubic).where(distance.compare("le", 1), far)


def evaluated(x: Tensor) -> Tensor:
    """As a constant, unless it depends on the sizes of a call."""
    array = None if x.is_ranged or x.known is not None else Evaluator().get(x.value)
    return x if array is None else constant(array, x.dtype)


def near_weight(distance: Scalar, cubic: float) -> Scalar:
    """Keys' filter, at a distance of up to 1."""
    return (distance * (cubic + 2) - cubic - 3) * distance * distance + 1


def far_weight(distance: Scalar, cubic: float) -> Scalar:
    """Keys' filter, at a distance from 1 to 2."""
    return (((distance - 5) * distance + 8) * distance - 4) * cubic


def weighted(element: Scalar, weight: Scalar) -> Scalar:
    """An element that has no weight may be infinite."""
    return (element * weight).where(weight.compare("ne", 0), 0)


def _sinc(x: Scalar) -> Scalar:
    angle = x * math.pi
    return (angle.apply("math.sin") / angle).where(x.compare("ne", 0), 1)
