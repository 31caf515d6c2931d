"""Reductions, scans and selection."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.elementwise import math_function
from pipeline._tensor_ops import arithmetic
from pipeline._tensor_ops.arithmetic import cast, widened
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.reductions import position_of, reduction
from pipeline._tensor_ops.scalar_functions import absolute
from pipeline._tensor_ops.scan import cumulative
from pipeline._tensor_ops.sort import sort
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir.sizes import maximum, most

Reducer = Callable[[Tensor, Sequence[int]], Tensor]


def _sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduction("add", x, axes)


def _sum_of_squares(x: Tensor, axes: Sequence[int]) -> Tensor:
    return _sum(arithmetic.multiply(x, x), axes)


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The sum of integers need not fit their type. In ONNX Runtime, the mean of nothing is 0."""
    total = _sum(cast(x, np.int64) if x.dtype in (np.int32, np.uint32) else x, axes)
    return arithmetic.divide(total, maximum(math.prod(x.shape[axis] for axis in axes), 1))


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    shift = elementwise(lambda top: top.where((top - top).compare("eq", 0), 0), reduction("max", x, axes))
    total = _sum(math_function("exp", arithmetic.subtract(x, shift)), axes)
    return arithmetic.add(math_function("log", total), shift)


REDUCERS: dict[str, Reducer] = {
    "ReduceL1": lambda x, axes: _sum(elementwise(absolute, x), axes),
    "ReduceL2": lambda x, axes: math_function("sqrt", _sum_of_squares(x, axes)),
    "ReduceLogSum": lambda x, axes: math_function("log", _sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes: reduction("max", x, axes),
    "ReduceMean": _mean,
    "ReduceMin": lambda x, axes: reduction("min", x, axes),
    "ReduceProd": lambda x, axes: reduction("mul", x, axes),
    "ReduceSum": _sum,
    "ReduceSumSquare": _sum_of_squares,
}


def reduce_node(node: Node, x: Tensor, axes: Sequence[int] | None, reducer: Reducer) -> Tensor:
    if not axes:
        axes = [] if node.get("noop_with_empty_axes") else range(x.rank)
    axes = sorted({x.axis(axis) for axis in axes})
    result = cast(reducer(widened(x), axes), x.dtype)
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return result if node.get("keepdims", 1) else reshape(result, kept)


def _reduce(node: Node) -> Tensor:
    return reduce_node(node, node[0], node.get("axes", operand=1), REDUCERS[node.op_type])


def _arg_extreme(node: Node) -> Tensor:
    extreme, axis = node.op_type.removeprefix("Arg").lower(), node[0].axis(node.get("axis", 0))
    found = position_of(extreme, node[0], axis, node.get("select_last_index"))
    return reshape(cast(found, np.int64), node.shape)


def _scan(node: Node) -> Tensor:
    combine, axis = "add" if node.op_type == "CumSum" else "mul", node[0].axis(node.number(1))
    return cumulative(node[0], axis, combine, exclusive=node.get("exclusive"), reverse=node.get("reverse"))


def _top_k(node: Node) -> tuple[Tensor, Tensor]:
    x, axis = node[0], node[0].axis(node.get("axis", -1))
    count = node.size(1, most=most(x.shape[axis])) if node.optional(1) else node.require("k")
    values, indices = sort(x, axis, node.get("largest", 1), count)
    return values, cast(indices, np.int64)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(REDUCERS, _reduce),
    "ArgMax": _arg_extreme,
    "ArgMin": _arg_extreme,
    "CumProd": _scan,
    "CumSum": _scan,
    "TopK": _top_k,
}
