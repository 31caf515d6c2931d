"""The geometry of convolutions and pools: how a window slides along each spatial axis."""

from collections.abc import Sequence

from pipeline._frontends.onnx.node import Node
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.tensor import Tensor
from pipeline._tensor_ops.windows import Window
from pipeline_errors import ModelError
from pipeline_ir.sizes import maximum, minimum


def geometry(node: Node, kernel: Sequence[int]) -> list[tuple[int, int, int, int, int]]:
    """For each axis: the kernel, the stride, the dilation and the two pads."""
    rank = len(kernel)
    strides, dilations = node.get("strides") or [1] * rank, node.get("dilations") or [1] * rank
    pads = node.get("pads") or [0] * (2 * rank)
    lengths = len(strides), len(dilations), len(pads)
    if lengths != (rank, rank, 2 * rank) or min(*kernel, *strides, *dilations) < 1:
        raise ModelError(f"its strides, dilations or pads do not fit a kernel of shape {tuple(kernel)}")
    return list(zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True))


def auto_pad(node: Node) -> str:
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def split_padding(node: Node, total: int) -> tuple[int, int]:
    before = total // 2 if node.get("auto_pad") == "SAME_UPPER" else total - total // 2
    return before, total - before


def windows_of(node: Node, x: Tensor, kernel: Sequence[int]) -> list[Window]:
    if len(kernel) != x.rank - 2:
        raise ModelError(f"a kernel of shape {tuple(kernel)} does not fit an input of shape {x.shape}")
    windows, automatic = [], auto_pad(node)
    for size, (taps, stride, dilation, before, after) in zip(
        x.shape[2:], geometry(node, kernel), strict=True
    ):
        span = (taps - 1) * dilation + 1
        if automatic.startswith("SAME"):
            before, after = split_padding(node, maximum((-(-size // stride) - 1) * stride + span - size, 0))
        elif automatic == "VALID":
            before = after = 0
        slack = size + before + after - span
        count = slack // stride + 1
        if node.get("ceil_mode"):
            # One more window may reach past the padding, unless it would start past the input.
            count = maximum(count, minimum(-(-slack // stride) + 1, -(-(size + before) // stride)))
        require_at_most(
            1, count, f"a kernel of shape {tuple(kernel)} is larger than its input of shape {x.shape}"
        )
        windows.append(Window(size, taps, stride, dilation, before, after, count))
    return windows
