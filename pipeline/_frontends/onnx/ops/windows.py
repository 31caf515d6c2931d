"""The geometry of convolutions and pools: how a window slides along each spatial axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from pipeline._frontends.emit.movement import pad
from pipeline._frontends.emit.tensor import Tensor
from pipeline._frontends.onnx.node import Node
from pipeline_errors import ModelError
from pipeline_ir.dtypes import Array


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
        return max(
            (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1 - self.before - self.size,
            0,
        )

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


def geometry(node: Node, kernel: Sequence[int]) -> list[tuple[int, int, int, int, int]]:
    """For each axis: the kernel, the stride, the dilation and the two pads."""
    rank = len(kernel)
    strides, dilations = node.get("strides") or [1] * rank, node.get("dilations") or [1] * rank
    pads = node.get("pads") or [0] * (2 * rank)
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank) or min(
        *kernel, *strides, *dilations
    ) < 1:
        raise ModelError(f"its strides, dilations or pads do not fit a kernel of shape {tuple(kernel)}")
    return list(zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True))


def split_padding(node: Node, total: int) -> tuple[int, int]:
    before = total // 2 if node.get("auto_pad") == "SAME_UPPER" else total - total // 2
    return before, total - before


def windows_of(node: Node, x: Tensor, kernel: Sequence[int]) -> list[Window]:
    if len(kernel) != x.rank - 2:
        raise ModelError(f"a kernel of shape {tuple(kernel)} does not fit an input of shape {x.shape}")
    windows, automatic = [], node.get("auto_pad", "NOTSET")
    for size, (taps, stride, dilation, before, after) in zip(
        x.shape[2:], geometry(node, kernel), strict=True
    ):
        span = (taps - 1) * dilation + 1
        if automatic.startswith("SAME"):
            before, after = split_padding(node, max((-(-size // stride) - 1) * stride + span - size, 0))
        elif automatic == "VALID":
            before = after = 0
        room = size + before + after - span
        count = room // stride + 1
        if node.get("ceil_mode") and room % stride and count * stride < size + before:
            count += 1
        if count < 1:
            raise ModelError(f"a kernel of shape {tuple(kernel)} is larger than its input of shape {x.shape}")
        windows.append(Window(size, taps, stride, dilation, before, after, count))
    return windows


def padded(x: Tensor, windows: Sequence[Window], value: float) -> Tensor:
    return pad(x, [each.before for each in windows], [each.reach for each in windows], value)
