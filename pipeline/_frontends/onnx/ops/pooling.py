"""Pools."""

import functools

import numpy as np

from pipeline._frontends.emit.arithmetic import cast, divide, mean, reduction, widened
from pipeline._frontends.emit.formulas import absolute
from pipeline._frontends.emit.loops import elementwise
from pipeline._frontends.emit.tensor import Tensor, constant
from pipeline._frontends.emit.windows import padded, window_reduce
from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.windows import windows_of
from pipeline._frontends.onnx.stock import stock
from pipeline_errors import CompileError


def average_pool(node: Node, x: Tensor) -> Tensor:
    windows, counts = windows_of(node, x, node.require("kernel_shape")), []
    for each in windows:
        if node.get("count_include_pad") and each.dilation > 1 and each.reach > each.after:
            raise CompileError(
                "ONNX and ONNX Runtime count a dilated window that reaches past the padding differently"
            )
        low, high = (
            (-each.before, each.size + each.after) if node.get("count_include_pad") else (0, each.size)
        )
        counts.append(((each.taps() >= low) & (each.taps() < high)).sum(1))
    table = functools.reduce(np.multiply.outer, counts)
    sums = window_reduce("add", widened(x), windows)
    return cast(divide(sums, constant(table if np.ptp(table) else table.flat[0], sums.dtype)), x.dtype)


def global_average_pool(x: Tensor) -> Tensor:
    return cast(mean(widened(x), range(2, x.rank)), x.dtype)


def _max_pool(node: Node) -> Tensor:
    x, kernel = node[0], node.require("kernel_shape")
    windows = windows_of(node, x, kernel)
    if x.rank != 4 or x.dtype != np.float32:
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
}
