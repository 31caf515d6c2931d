"""Ops that draw random numbers. They follow PyTorch's distributions, but not its generator."""

import math

import ml_dtypes
import numpy as np

from pipeline._frontends.aten.call import Call, Lowering, as_constant
from pipeline._tensor_ops import random
from pipeline._tensor_ops.arithmetic import (
    add,
    cast,
    compare,
    divide,
    limits,
    multiply,
    widened,
    widened_type,
)
from pipeline._tensor_ops.checks import checked
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.reductions import reduction
from pipeline._tensor_ops.scalar import Scalar, is_floating
from pipeline._tensor_ops.sort import sort
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import DType


def _uniform(call: Call) -> Tensor:
    low, high = call.get("from", 0), call.get("to", 1)
    if low > high:
        raise ModelError(f"its range from {low} to {high} is empty")
    return random.uniform(call.shape, _float_type(call), low, high)


def _normal(call: Call) -> Tensor:
    standard = random.normal(call.shape, wide := widened_type(_float_type(call)))
    mean, deviation = (cast(as_constant(call.get(*named)), wide) for named in (("mean", 0), ("std", 1)))
    return add(multiply(standard, _within(deviation, math.inf, "normal: std must not be negative")), mean)


def _integers(call: Call) -> Tensor:
    """With no upper end, any number from zero on that the type holds exactly."""
    largest = 2 << ml_dtypes.finfo(call.dtype).nmant if is_floating(call.dtype) else limits(call.dtype)[1]
    low, high = call.get("low", 0), call.get("high", call.get("to", largest + 1))
    if isinstance(high, Tensor):
        raise CompileError("its upper end must be a number, not a tensor")
    require_at_most(low + 1, high, f"its range from {low} to {high} is empty")
    return random.integers(call.shape, call.dtype, low, high)


def _bernoulli(call: Call) -> Tensor:
    probability = call.get("p", call[0])
    probability = probability if isinstance(probability, Tensor) else constant(probability, np.float32)
    return random.bernoulli(_within(widened(probability), 1, "bernoulli: p must be from 0 to 1"), call.shape)


def _dropout(call: Call) -> tuple[Tensor, Tensor]:
    if not (call.get("train", True) and call["p"]):
        return call[0], full(call.shape, True, np.bool_)
    return random.dropout(call[0], constant(call["p"]))


def _multinomial(call: Call) -> Tensor:
    weights, count = widened(call[0]), call["num_samples"]
    weights = reshape(weights, (math.prod(weights.shape[:-1]), weights.shape[-1]))
    largest = float(np.finfo(weights.dtype).max)
    weights = _within(weights, largest, "multinomial: the probabilities must be finite, and not negative")
    top = reshape(reduction("max", weights, [1]), (weights.shape[0], 1))
    weights = divide(
        weights, checked(top, compare("gt", top, 0), "multinomial: a row's probabilities are all 0")
    )
    if call["replacement"] or count == 1:
        return random.categorical(weights, count)
    # Of exponential times with these rates, the shortest come in the order of draws without replacement.
    return sort(divide(weights, cast(random.exponential(weights.shape), weights.dtype)), 1, True, count)[1]


def _permutation(call: Call) -> Tensor:
    return sort(random.integers(call.shape, np.dtype(np.int64), 0, 1 << 62), 0, False)[1]


def _exponential(call: Call) -> Tensor:
    times = cast(random.exponential(call.shape), widened_type(_float_type(call)))
    return divide(times, call["lambd"])


def _geometric(call: Call) -> Tensor:
    rate = -math.log1p(-call["p"])
    return elementwise(lambda time: (time / rate).apply("math.ceil"), random.exponential(call.shape))


def _log_normal(call: Call) -> Tensor:
    return elementwise(lambda number: number.apply("math.exp"), _normal(call))


def _cauchy(call: Call) -> Tensor:
    def element(angle: Scalar) -> Scalar:
        return angle.apply("math.tan") * call["sigma"] + call["median"]

    wide = widened_type(_float_type(call))
    return elementwise(element, random.uniform(call.shape, wide, -math.pi / 2, math.pi / 2))


def _float_type(call: Call) -> DType:
    if not is_floating(call.dtype):
        raise CompileError(f"it draws only real floats, not {call.dtype.name}")
    return call.dtype


def _within(x: Tensor, largest: float, message: str) -> Tensor:
    """`x`, and an error where it is not from zero to `largest`."""
    if x.array is not None and not ((x.array >= 0) & (x.array <= largest)).all():
        raise ModelError(message)
    holds = elementwise(lambda a: a.compare("ge", 0) & a.compare("le", largest), x, dtype=np.bool_)
    return x if x.array is not None else checked(x, holds, message)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("normal", "normal_functional", "randn", "randn_like"), _normal),
    **dict.fromkeys(("rand", "rand_like", "uniform"), _uniform),
    **dict.fromkeys(("randint", "randint_like", "random"), _integers),
    "bernoulli": _bernoulli,
    "cauchy": _cauchy,
    "exponential": _exponential,
    "geometric": _geometric,
    "log_normal": _log_normal,
    "multinomial": _multinomial,
    "native_dropout": _dropout,
    "randperm": _permutation,
}
