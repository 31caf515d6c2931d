"""Windows that slide along the last axes: pools and convolutions."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops.arithmetic import divide, limits
from pipeline._tensor_ops.loops import Access, generic, tabulate
from pipeline._tensor_ops.movement import pad
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_ir.dtypes import Array
from pipeline_ir.ranges import are_below
from pipeline_ir.sizes import is_ranged, maximum


@dataclass(frozen=True)
class Window:
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    # How many places it stops at. With `ceil_mode` the last may reach past the padding.
    count: int

    @property
    def reach(self) -> int:
        """How far past the end of the axis the last window reads."""
        end = (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return maximum(end - self.before - self.size, 0)

    def position(self, place: int, tap: int) -> ir.AffineExpr:
        """What is read of the padded axis, by the loops over the places and over the taps."""
        return ir.AffineDimExpr.get(place) * self.stride + ir.AffineDimExpr.get(tap) * self.dilation

    def taps(self) -> Array:
        """The position that each tap of each window reads."""
        return (
            np.arange(self.count)[:, None] * self.stride
            + np.arange(self.kernel) * self.dilation
            - self.before
        )


def padded(x: Tensor, windows: Sequence[Window], value: float) -> Tensor:
    return pad(x, [each.before for each in windows], [each.reach for each in windows], value)


def window_reduce(combine: str, x: Tensor, windows: Sequence[Window]) -> Tensor:
    """Sums, or takes the maximum of, each window over the last axes."""
    identity, outer = 0 if combine == "add" else limits(x.dtype)[0], x.rank - len(windows)
    shape, kernel = (*x.shape[:outer], *(each.count for each in windows)), [each.kernel for each in windows]
    taps = range(x.rank, x.rank + len(windows))
    reads = map(Window.position, windows, range(outer, x.rank), taps)
    # The second operand is there to give the window's loops their bounds.
    accesses: list[Access] = [
        (padded(x, windows, identity), [*range(outer), *reads]),
        (full(kernel, 0, x.dtype), taps),
    ]
    return generic(
        lambda element, _, total: element.binary(combine, total),
        accesses,
        (*shape, *kernel),
        x.dtype,
        taps,
        full(shape, identity, x.dtype),
    )


def average(sums: Tensor, windows: Sequence[Window], counted: Sequence[tuple[int, int]]) -> Tensor:
    """Divides the windows' sums by their numbers of taps between the two `counted` positions of each axis."""
    if not is_ranged(each.size for each in windows):
        pairs = zip(windows, counted, strict=True)
        counts = [((each.taps() >= low) & (each.taps() < high)).sum(1) for each, (low, high) in pairs]
        table = functools.reduce(np.multiply.outer, counts)
        return divide(sums, constant(table if np.ptp(table) else table.flat[0], sums.dtype))

    def count(window: Window, low: int, high: int, place: Scalar) -> Scalar:
        first = place * window.stride - window.before
        taps = (first + tap * window.dilation for tap in range(window.kernel))
        inside = [(tap.compare("ge", low) & tap.compare("lt", high)).to(np.int32) for tap in taps]
        return functools.reduce(Scalar.__add__, inside)

    def total(*places: Scalar) -> Scalar:
        counts = (
            count(each, *ends, place) for each, ends, place in zip(windows, counted, places, strict=True)
        )
        return functools.reduce(Scalar.__mul__, counts).to(sums.dtype)

    return divide(sums, tabulate([each.count for each in windows], sums.dtype, total))


def overlapped(x: Tensor, axis: int, window: Window) -> Tensor:
    """Along the axis are the taps of each window in turn. Each pixel is the sum of those that lie on it."""

    def share(at: Sequence[Scalar], back: int) -> Scalar:
        reach = at[axis] + window.before
        number = reach / window.stride - back
        offset = reach.binary("rem", window.stride) + back * window.stride
        tap = offset / window.dilation
        is_there = Scalar(are_below([(number.value, window.count), (tap.value, window.kernel)]))
        element = x.unchecked_at(*at[:axis], number * window.kernel + tap, *at[axis + 1 :])
        return element.where(is_there & offset.binary("rem", window.dilation).compare("eq", 0), 0)

    steps = range((window.kernel - 1) * window.dilation // window.stride + 1)
    shape = [*x.shape[:axis], window.size, *x.shape[axis + 1 :]]
    return tabulate(
        shape, x.dtype, lambda *at: functools.reduce(Scalar.__add__, (share(at, n) for n in steps))
    )
