"""Reductions, scans and selection."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline._frontends.onnx.emit import arithmetic
from pipeline._frontends.onnx.emit.arithmetic import cast, reduction, widened
from pipeline._frontends.onnx.emit.loops import elementwise, generic
from pipeline._frontends.onnx.emit.movement import replace_axis, reshape
from pipeline._frontends.onnx.emit.scalar import Scalar, is_floating
from pipeline._frontends.onnx.emit.tensor import Tensor, full
from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.elementwise import absolute, function
from pipeline._frontends.onnx.ops.indexing import gather_elements, positions

Reducer = Callable[[Tensor, Sequence[int]], Tensor]


def _sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduction("add", x, axes)


def _sum_of_squares(x: Tensor, axes: Sequence[int]) -> Tensor:
    return _sum(arithmetic.multiply(x, x), axes)


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    shift = elementwise(lambda top: top.where((top - top).compare("eq", 0), 0), reduction("max", x, axes))
    return arithmetic.add(function("Log", _sum(function("Exp", arithmetic.subtract(x, shift)), axes)), shift)


_REDUCERS: dict[str, Reducer] = {
    "ReduceL1": lambda x, axes: _sum(elementwise(absolute, x), axes),
    "ReduceL2": lambda x, axes: function("Sqrt", _sum_of_squares(x, axes)),
    "ReduceLogSum": lambda x, axes: function("Log", _sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes: reduction("max", x, axes),
    "ReduceMean": arithmetic.mean,
    "ReduceMin": lambda x, axes: reduction("min", x, axes),
    "ReduceProd": lambda x, axes: reduction("mul", x, axes),
    "ReduceSum": _sum,
    "ReduceSumSquare": _sum_of_squares,
}


def reduce_node(node: Node, x: Tensor, axes: Sequence[int] | None, reducer: Reducer) -> Tensor:
    if not axes:
        axes = [] if node.get("noop_with_empty_axes") else range(x.rank)
    axes = [x.axis(axis) for axis in axes]
    result = cast(reducer(widened(x), axes), x.dtype)
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return result if node.get("keepdims", 1) else reshape(result, kept)


def _reduce(node: Node) -> Tensor:
    return reduce_node(node, node[0], node.get("axes", operand=1), _REDUCERS[node.op_type])


def _position_of(extreme: str, x: Tensor, axis: int, last: bool = False) -> Tensor:
    def candidate(position: Scalar, element: Scalar, best: Scalar) -> Scalar:
        found = element.compare("eq", best) | element.compare("ne", element)
        return position.where(found, 0 if last else x.shape[axis] - 1)

    steps = positions(x.shape[axis], axis, x.rank, np.int32)
    candidates = elementwise(candidate, steps, x, reduction(extreme, x, [axis]))
    return reduction("max" if last else "min", candidates, [axis])


def _arg_extreme(node: Node) -> Tensor:
    extreme, axis = node.op_type.removeprefix("Arg").lower(), node[0].axis(node.get("axis", 0))
    return reshape(
        cast(_position_of(extreme, node[0], axis, node.get("select_last_index")), np.int64), node.shape
    )


def _hardmax(node: Node) -> Tensor:
    x, axis = softmax_view(node, node[0], node.opset)
    chosen = arithmetic.compare(
        "eq", _position_of("max", x, axis), positions(x.shape[axis], axis, x.rank, np.int32)
    )
    return reshape(cast(chosen, x.dtype), node.shape)


def softmax_view(node: Node, x: Tensor, opset: int) -> tuple[Tensor, int]:
    """Before opset 13, the softmax family ran over all the axes from `axis` on."""
    axis = x.axis(node.get("axis", -1 if opset >= 13 else 1))
    return (x if opset >= 13 else reshape(x, (*x.shape[:axis], -1))), axis


def _against_all(body: Callable[..., Scalar], x: Tensor, axis: int, initial: Tensor, *own: Tensor) -> Tensor:
    """Folds the whole axis of `x` into each element. The body takes both positions first."""
    other = x.rank
    accesses = [
        (x, replace_axis(tuple(range(x.rank)), axis, other)),
        *((each, range(x.rank)) for each in own),
    ]

    def with_positions(*scalars: Scalar) -> Scalar:
        return body(Scalar.loop_index(axis), Scalar.loop_index(other), *scalars)

    return generic(with_positions, accesses, (*initial.shape, x.shape[axis]), initial.dtype, [other], initial)


def _scan(node: Node) -> Tensor:
    x, axis = widened(node[0]), node[0].axis(node.number(1))
    combine, identity = ("add", 0) if node.op_type == "CumSum" else ("mul", 1)
    order = ("g" if node.get("reverse") else "l") + ("t" if node.get("exclusive") else "e")

    def body(here: Scalar, there: Scalar, element: Scalar, total: Scalar) -> Scalar:
        return element.where(there.compare(order, here), identity).binary(combine, total)

    return cast(_against_all(body, x, axis, full(x.shape, identity, x.dtype)), node[0].dtype)


def _top_k(node: Node) -> tuple[Tensor, Tensor]:
    """Counts how many elements precede each one, then finds the element of each rank."""
    x, axis = node[0], node[0].axis(node.get("axis", -1))
    count, better = np.asarray(node.require("k", operand=1)).item(), "gt" if node.get("largest", 1) else "lt"

    def rank(here: Scalar, there: Scalar, other: Scalar, element: Scalar, total: Scalar) -> Scalar:
        precedes = other.compare(better, element) | (other.compare("eq", element) & there.compare("lt", here))
        return total + precedes.to(np.int32)

    def find(here: Scalar, there: Scalar, its_rank: Scalar, found: Scalar) -> Scalar:
        return there.to(np.int32).where(its_rank.to_index().compare("eq", here), 0).binary("max", found)

    keys = elementwise(lambda a: a.where(a.compare("eq", a), np.inf), x) if is_floating(x.dtype) else x
    ranks = _against_all(rank, keys, axis, full(x.shape, 0, np.int32), keys)
    indices = _against_all(find, ranks, axis, full(replace_axis(x.shape, axis, count), 0, np.int32))
    return gather_elements(x, indices, axis), cast(indices, np.int64)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_REDUCERS, _reduce),
    "ArgMax": _arg_extreme,
    "ArgMin": _arg_extreme,
    "CumProd": _scan,
    "CumSum": _scan,
    "Hardmax": _hardmax,
    "TopK": _top_k,
}
