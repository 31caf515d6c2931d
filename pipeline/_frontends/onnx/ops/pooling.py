"""Pools."""

import math
from dataclasses import replace

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.indexing import scatter_nd
from pipeline._frontends.onnx.ops.windows import windows_of
from pipeline._tensor_ops import pools
from pipeline._tensor_ops.arithmetic import add, cast, widened
from pipeline._tensor_ops.gather import take
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import move_axis, reshape
from pipeline._tensor_ops.pools import position_of_largest, window_reduce
from pipeline._tensor_ops.reductions import mean, reduction
from pipeline._tensor_ops.scalar_functions import absolute
from pipeline._tensor_ops.tensor import Tensor, check_size, constant, full
from pipeline._tensor_ops.windows import Window
from pipeline_errors import CompileError, ModelError


def _windows(node: Node, x: Tensor) -> list[Window]:
    return windows_of(node, x, node.require("kernel_shape"))


def average_pool(node: Node, x: Tensor) -> Tensor:
    windows, counts_padding = _windows(node, x), node.get("count_include_pad")
    if counts_padding and any(window.dilation > 1 and window.reach > window.after for window in windows):
        raise CompileError(
            "ONNX and ONNX Runtime count a dilated window that reaches past the padding differently"
        )
    if node.op_type == "QLinearAveragePool":
        # This one also counts what `ceil_mode` reaches past the padding.
        windows = [replace(window, after=window.reach) for window in windows]
    return cast(pools.average_pool(widened(x), windows, counts_padding=counts_padding), x.dtype)


def global_average_pool(x: Tensor) -> Tensor:
    return cast(mean(widened(x), range(2, x.rank)), x.dtype)


def _largest(node: Node, x: Tensor) -> Tensor:
    return window_reduce("max", x, _windows(node, x))


def _max_pool(node: Node) -> tuple[Tensor, ...]:
    """Its indices count through the whole flattened input."""
    x, largest = node[0], _largest(node, node[0])
    if not node.wants(1):
        return (largest,)
    taps = [window.inner_taps() for window in _windows(node, x)]
    places, pixels = position_of_largest(x, largest, taps, last_nan=False), math.prod(x.shape[2:])
    if node.get("storage_order"):
        by_columns = np.arange(pixels).reshape(x.shape[2:], order="F")
        places = take(constant(by_columns.ravel(), np.int32), places, 0)
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(taps))
    return largest, add(cast(places, np.int64), constant(planes * pixels, np.int64))


def _max_unpool(node: Node) -> Tensor:
    shape = node.get("output_shape", operand=2) or node.shape
    check_size(shape)
    if node[1].shape != node[0].shape or min(shape) < 1:
        raise ModelError(f"indices of shape {node[1].shape} do not fit values of shape {node[0].shape}")
    zeros = full([math.prod(shape)], 0, node[0].dtype)
    return reshape(scatter_nd(zeros, reshape(node[1], (-1, 1)), node[0]), shape)


def _lp_pool(node: Node) -> Tensor:
    x, power = widened(node[0]), node.get("p", 2)
    powers = elementwise(lambda element: absolute(element).apply("math.powf", power), x)
    if node.op_type == "GlobalLpPool":
        sums = reduction("add", powers, range(2, x.rank))
    else:
        sums = window_reduce("add", powers, _windows(node, x))
    return cast(elementwise(lambda total: total.apply("math.powf", 1 / power), sums), node[0].dtype)


LOWERINGS: dict[str, Lowering] = {
    "AveragePool": lambda node: average_pool(node, node[0]),
    "GlobalAveragePool": lambda node: global_average_pool(node[0]),
    "GlobalLpPool": _lp_pool,
    "GlobalMaxPool": lambda node: reduction("max", node[0], range(2, node[0].rank)),
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
    "com.microsoft.NhwcMaxPool": lambda node: move_axis(_largest(node, move_axis(node[0], -1, 1)), 1, -1),
}
