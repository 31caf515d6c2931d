"""Pools."""

import functools
from collections.abc import Sequence

import numpy as np

from pipeline._frontends.emit.arithmetic import cast, divide, limits, mean, reduction, widened
from pipeline._frontends.emit.loops import Access, elementwise, generic
from pipeline._frontends.emit.tensor import Tensor, constant, full
from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.elementwise import absolute
from pipeline._frontends.onnx.ops.windows import Window, padded, windows_of
from pipeline._frontends.onnx.stock import stock
from pipeline_errors import CompileError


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
