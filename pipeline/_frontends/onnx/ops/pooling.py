"""Pools."""

import math

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.indexing import scatter_nd
from pipeline._frontends.onnx.ops.windows import windows_of
from pipeline._frontends.onnx.stock import stock
from pipeline._tensor_ops.arithmetic import add, cast, mean, reduction, widened
from pipeline._tensor_ops.formulas import absolute
from pipeline._tensor_ops.gather import take
from pipeline._tensor_ops.loops import Access, elementwise, generic
from pipeline._tensor_ops.movement import move_axis, reshape
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, check_size, constant, full
from pipeline._tensor_ops.windows import Window, average, padded, window_reduce
from pipeline_errors import CompileError, ModelError


def average_pool(node: Node, x: Tensor) -> Tensor:
    windows, counted = windows_of(node, x, node.require("kernel_shape")), []
    for each in windows:
        if node.get("count_include_pad") and each.dilation > 1 and each.reach > each.after:
            raise CompileError(
                "ONNX and ONNX Runtime count a dilated window that reaches past the padding differently"
            )
        low, high = (
            (-each.before, each.size + each.after) if node.get("count_include_pad") else (0, each.size)
        )
        if node.get("count_include_pad") and node.op_type == "QLinearAveragePool":
            # This one also counts what `ceil_mode` reaches past the padding.
            high = each.size + each.reach
        counted.append((low, high))
    return cast(average(window_reduce("add", widened(x), windows), windows, counted), x.dtype)


def global_average_pool(x: Tensor) -> Tensor:
    return cast(mean(widened(x), range(2, x.rank)), x.dtype)


def _max_pool(node: Node) -> tuple[Tensor, ...]:
    greatest = _greatest(node, node[0])
    return (greatest, _places_of(greatest, node)) if node.wants(1) else (greatest,)


def _places_of(greatest: Tensor, node: Node) -> Tensor:
    """Where in the flattened input each window first has its maximum."""
    x, windows = node[0], windows_of(node, node[0], node.require("kernel_shape"))
    sizes, taps = x.shape[2:], range(x.rank, x.rank + len(windows))
    pixels, reads = math.prod(sizes), list(map(Window.position, windows, range(2, x.rank), taps))
    kernel = [each.kernel for each in windows]
    accesses: list[Access] = [
        (padded(x, windows, 0), [0, 1, *reads]),
        (padded(constant(np.arange(pixels).reshape(sizes), np.int32), windows, pixels), reads),
        (greatest, range(x.rank)),
        (full(kernel, 0, x.dtype), taps),
    ]

    def earliest(element: Scalar, place: Scalar, best: Scalar, _: Scalar, first: Scalar) -> Scalar:
        found = element.compare("eq", best) | element.compare("ne", element)
        return place.where(found, pixels).binary("min", first)

    last = full(greatest.shape, pixels - 1, np.int32)
    places = generic(earliest, accesses, (*greatest.shape, *kernel), np.int32, taps, last)
    if node.get("storage_order"):
        places = take(constant(np.arange(pixels).reshape(sizes, order="F").ravel(), np.int32), places, 0)
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(sizes))
    return add(cast(places, np.int64), constant(planes * pixels, np.int64))


def _max_unpool(node: Node) -> Tensor:
    shape = node.get("output_shape", operand=2) or node.shape
    check_size(shape)
    if node[1].shape != node[0].shape or min(shape) < 1:
        raise ModelError(f"indices of shape {node[1].shape} do not fit values of shape {node[0].shape}")
    zeros = full([math.prod(shape)], 0, node[0].dtype)
    return reshape(scatter_nd(zeros, reshape(node[1], (-1, 1)), node[0]), shape)


def _greatest(node: Node, x: Tensor) -> Tensor:
    kernel = node.require("kernel_shape")
    windows = windows_of(node, x, kernel)
    if x.rank != 4 or x.dtype != np.float32 or x.is_ranged:
        return window_reduce("max", x, windows)
    shape = (*x.shape[:2], *(each.count for each in windows))
    steps = {"strides": [each.stride for each in windows], "dilations": [each.dilation for each in windows]}
    return stock("MaxPool", [padded(x, windows, -np.inf)], shape, kernel_shape=kernel, **steps)


def _lp_pool(node: Node) -> Tensor:
    x, power = widened(node[0]), node.get("p", 2)
    powers = elementwise(lambda each: absolute(each).apply("math.powf", power), x)
    if node.op_type == "GlobalLpPool":
        sums = reduction("add", powers, range(2, x.rank))
    else:
        sums = window_reduce("add", powers, windows_of(node, x, node.require("kernel_shape")))
    return cast(elementwise(lambda each: each.apply("math.powf", 1 / power), sums), node[0].dtype)


LOWERINGS: dict[str, Lowering] = {
    "AveragePool": lambda node: average_pool(node, node[0]),
    "GlobalAveragePool": lambda node: global_average_pool(node[0]),
    "GlobalLpPool": _lp_pool,
    "GlobalMaxPool": lambda node: reduction("max", node[0], range(2, node[0].rank)),
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
    "com.microsoft.NhwcMaxPool": lambda node: move_axis(_greatest(node, move_axis(node[0], -1, 1)), 1, -1),
}
