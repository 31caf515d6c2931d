"""The geometry of a window that slides along an axis, in a pool or a convolution."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.loops import tabulate
from pipeline._tensor_ops.movement import pad, replace_axis, reshape
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError
from pipeline_ir.dtypes import Array
from pipeline_ir.ranges import are_below
from pipeline_ir.sizes import maximum, most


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
        starts = np.arange(self.count) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.kernel) * self.dilation)

    def inner_taps(self) -> Array:
        """`taps`, where one that lies in the padding repeats the window's nearest tap that does not."""
        inside = np.ma.masked_outside(self.taps(), 0, self.size - 1)
        if not inside.count(1).all():
            raise CompileError("a window that holds nothing but padding is not supported")
        return np.clip(self.taps(), inside.min(1).data[:, None], inside.max(1).data[:, None])


def sliding(size: int, kernel: int, stride: int, dilation: int, before: int, after: int) -> Window:
    """It stops wherever it fits in the padded axis."""
    count = maximum((size + before + after - (kernel - 1) * dilation - 1) // stride + 1, 0)
    return Window(size, kernel, stride, dilation, before, after, count)


def window_attributes(windows: Sequence[Window]) -> dict[str, ir.Attribute]:
    """Those of a named linalg op."""
    steps = {"strides": [w.stride for w in windows], "dilations": [w.dilation for w in windows]}
    return {name: ir.DenseElementsAttr.get(np.array(step, np.int64)) for name, step in steps.items() if step}


def padded(x: Tensor, windows: Sequence[Window], value: float) -> Tensor:
    return pad(x, [window.before for window in windows], [window.reach for window in windows], value)


def unfolded(x: Tensor, axis: int, length: int, step: int) -> Tensor:
    """Frames of `length`, one every `step`. The axis counts them, and a new last one runs along each."""
    require_at_most(length, x.shape[axis], f"frames of {length} do not fit a size of {x.shape[axis]}")
    count = maximum((x.shape[axis] - length) // step + 1, 0)
    return tabulate(
        (*replace_axis(x.shape, axis, count), length),
        x.dtype,
        lambda *at: x.unchecked_at(*at[:axis], at[axis] * step + at[-1], *at[axis + 1 : -1]),
    )


def overlap_add(x: Tensor, windows: Sequence[Window]) -> Tensor:
    """From [batch, channels, count, kernel, count, kernel, ...], sums the taps that lie on each pixel."""
    x = reshape(x, (*x.shape[:2], *(window.count * window.kernel for window in windows)))
    for axis, window in enumerate(windows, 2):
        x = _overlap(x, axis, window)
    return x


def _overlap(x: Tensor, axis: int, window: Window) -> Tensor:
    """Along the axis are the taps of each window in turn."""

    def share(at: Sequence[Scalar], back: int) -> Scalar:
        """What a pixel gets from the window that is so many before the last one to start at or before it."""
        reach = Scalar(at[axis].value, unsigned=True) + window.before
        number = reach / window.stride - back
        offset = reach.binary("rem", window.stride) + back * window.stride
        tap = offset / window.dilation
        is_there = Scalar(are_below([(number.value, window.count), (tap.value, window.kernel)]))
        place = (number * window.kernel + tap).binary("min", most(x.shape[axis]) - 1)
        element = x.unchecked_at(*at[:axis], place, *at[axis + 1 :])
        return element.where(is_there & offset.binary("rem", window.dilation).compare("eq", 0), 0)

    steps = sorted({tap * window.dilation // window.stride for tap in range(window.kernel)})
    return tabulate(
        replace_axis(x.shape, axis, window.size),
        x.dtype,
        lambda *at: functools.reduce(Scalar.__add__, (share(at, back) for back in steps)),
    )
