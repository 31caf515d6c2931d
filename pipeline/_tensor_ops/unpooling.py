"""The gradient of a pool that picks one element of each window."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline._tensor_ops.lines import Combine, Point, as_position, per_point
from pipeline._tensor_ops.loops import for_loop
from pipeline._tensor_ops.masks import flatten, unflatten
from pipeline._tensor_ops.movement import broadcast
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline._tensor_ops.windows import Window
from pipeline_ir.ranges import are_below
from pipeline_ir.sizes import most


def select_and_scatter(
    x: Tensor, source: Tensor, initial: Tensor, windows: Sequence[Window], keeps: Combine, combine: Combine
) -> Tensor:
    """Each element of `source` goes to the place that its window picks in `x`. There is a window an axis.

    `keeps(picked, next)` says whether a pick stands. A place starts as `initial`, and takes what it gets by
    `combine(total, element)`.
    """
    if x.size == 0 or source.size == 0:
        return broadcast(initial, x.shape)
    picks = per_point(source.shape, np.int32, lambda at: _picked_tap(x, at, windows, keeps))
    kernel = [window.kernel for window in windows]
    # How many windows lie over one place, along each axis.
    depths = [-(-window.kernel // window.stride) for window in windows]

    def element(at: Point) -> Scalar:
        def step(number: Scalar, total: Scalar) -> list[Scalar]:
            places, taps = [], []
            for position, back, window in zip(at, _coordinates(number, depths), windows, strict=True):
                reach = position + window.before
                places.append(reach / window.stride - back)
                taps.append(reach.binary("rem", window.stride) + back * window.stride)
            is_over = _are_inside([*places, *taps], [*source.shape, *kernel])
            tap = Scalar(flatten([tap.value for tap in taps], kernel)).to(np.int32)
            is_picked = is_over & _nearest(picks, places).compare("eq", tap)
            return [combine(total, _nearest(source, places)).where(is_picked, total)]

        return for_loop(as_position(0), as_position(math.prod(depths)), [initial.unchecked_at()], step)[0]

    return per_point(x.shape, initial.dtype, element)


def _picked_tap(x: Tensor, at: Point, windows: Sequence[Window], keeps: Combine) -> Scalar:
    """In row-major order, or -1 for a window that holds only padding."""
    kernel = [window.kernel for window in windows]

    def step(number: Scalar, picked: Scalar, best: Scalar) -> list[Scalar]:
        taps = zip(at, _coordinates(number, kernel), windows, strict=True)
        point = [place * window.stride + tap - window.before for place, tap, window in taps]
        element = _nearest(x, point)
        stands = picked.compare("ge", 0) & keeps(best, element)
        wins = _are_inside(point, x.shape) & stands.binary("xor", 1)
        return [number.to(np.int32).where(wins, picked), element.where(wins, best)]

    start = [as_position(0).to(np.int32).like(-1), _nearest(x, at)]
    return for_loop(as_position(0), as_position(math.prod(kernel)), start, step)[0]


def _coordinates(number: Scalar, shape: Sequence[int]) -> list[Scalar]:
    pairs = zip(unflatten(number.value, shape), shape, strict=True)
    return [as_position(0) if size == 1 else Scalar(value, unsigned=True) for value, size in pairs]


def _are_inside(point: Point, shape: Sequence[int]) -> Scalar:
    return Scalar(are_below([(at.value, size) for at, size in zip(point, shape, strict=True)]), unsigned=True)


def _nearest(x: Tensor, point: Point) -> Scalar:
    """The element, or some other one for a point outside."""
    return x.unchecked_at(
        *(at.binary("min", most(size) - 1) for at, size in zip(point, x.shape, strict=True))
    )
