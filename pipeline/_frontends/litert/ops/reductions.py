"""Reductions, softmax and the norms, and running sums."""

import functools
import math
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from pipeline._frontends.litert.activations import fused
from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.elementwise import floats
from pipeline._frontends.litert.ops.operands import integers, refuse_bare_codes
from pipeline._tensor_ops import norms
from pipeline._tensor_ops.arithmetic import binary, cast, compare, divide, multiply, scaled, where, widened
from pipeline._tensor_ops.computed import elements_of
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.pools import window_reduce
from pipeline._tensor_ops.reductions import identity_of, mean, reduction
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.scan import cumulative
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline._tensor_ops.windows import Window
from pipeline_errors import ModelError
from pipeline_ir.dtypes import DType
from pipeline_ir.sizes import least, maximum, most

# Keeps the axes, with size 1.
Reducer = Callable[[Tensor, Sequence[int]], Tensor]

_COMBINERS = {
    **{"REDUCE_ALL": "and", "REDUCE_ANY": "or", "REDUCE_MAX": "max"},
    **{"REDUCE_MIN": "min", "REDUCE_PROD": "mul", "SUM": "add"},
}
_LEAST_NORM = 1e-6


def reduced_axes(node: Node) -> list[int]:
    """An axis may be named twice. With none, nothing is reduced."""
    integers(node, 1)
    return sorted({node[0].axis(axis) for axis in node.known(1).ravel().tolist()}) if node[0].rank else []


def reduced(node: Node, x: Tensor, reducer: Reducer) -> Tensor:
    axes = reduced_axes(node)
    result, kept = reducer(x, axes), [size for axis, size in enumerate(x.shape) if axis not in axes]
    return result if node.option("keepDims") else reshape(result, kept)


def of_nothing(combine: str, dtype: DType) -> float:
    """The maximum or the minimum of no floats is the last finite one."""
    identity = identity_of(combine, dtype)
    return math.copysign(ml_dtypes.finfo(dtype).max, identity) if math.isinf(identity) else identity


def _reduce(node: Node) -> Tensor:
    name = _COMBINERS[node.op]
    if name in ("and", "or") and node[0].dtype != np.bool_:
        raise ModelError(f"it takes booleans, not {node[0].dtype.name}")
    if name == "add":
        refuse_bare_codes(node[0])

    def reducer(x: Tensor, axes: Sequence[int]) -> Tensor:
        if x.known is not None and x.known.dtype == object and x.rank == len(axes) == 1:
            # One op for each size gives a formula, such as the product of a shape.
            return reshape(functools.reduce(binary(name), elements_of(x)), [1])
        result, count = cast(reduction(name, widened(x), axes), x.dtype), math.prod(x.shape[n] for n in axes)
        if least(count) > 0:
            return result
        return where(compare("gt", constant(count), 0), result, of_nothing(name, x.dtype))

    return reduced(node, node[0], reducer)


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    if is_floating(x.dtype):
        return cast(mean(widened(x), axes), x.dtype)
    refuse_bare_codes(x)
    count = maximum(math.prod(x.shape[axis] for axis in axes), 1)
    return cast(divide(reduction("add", cast(x, np.int64), axes), count), x.dtype)


def _softmax(node: Node) -> Tensor:
    return cast(norms.softmax(scaled(floats(node[0]), node.option("beta")), node[0].axis(-1)), node[0].dtype)


def _l2_normalization(node: Node) -> Tensor:
    x, activation = floats(node[0]), node.option("fusedActivationFunction")
    squares = reduction("add", multiply(x, x), [-1])
    norm = elementwise(lambda total: total.apply("math.sqrt").binary("max", _LEAST_NORM), squares)
    return elementwise(lambda a, by: fused(activation, a / by), x, norm)


def _local_response_normalization(node: Node) -> Tensor:
    x = floats(node[0])
    channels, (bias, alpha, beta) = x.shape[x.axis(-1)], map(node.option, ("bias", "alpha", "beta"))
    if (radius := min(node.option("radius"), most(channels))) < 0:
        raise ModelError(f"its radius cannot be {radius}")
    window = Window(channels, 2 * radius + 1, 1, 1, radius, radius, channels)
    squares = window_reduce("add", multiply(x, x), [window])
    return elementwise(lambda a, total: a * (total * alpha + bias).apply("math.powf", -beta), x, squares)


def _cumsum(node: Node) -> Tensor:
    axis = node[0].axis(node.number(1))
    return cumulative(
        node[0], axis, "add", exclusive=node.option("exclusive"), reverse=node.option("reverse")
    )


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_COMBINERS, _reduce),
    "CUMSUM": _cumsum,
    "L2_NORMALIZATION": _l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": _local_response_normalization,
    "LOG_SOFTMAX": lambda node: cast(norms.log_softmax(floats(node[0]), node[0].axis(-1)), node[0].dtype),
    "MEAN": lambda node: reduced(node, node[0], _mean),
    "SOFTMAX": _softmax,
}
