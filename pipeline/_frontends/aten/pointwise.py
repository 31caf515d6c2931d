"""Pointwise ops. Their tensors come in the type that they compute in."""

import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.formulas import absolute, floored_remainder, shift_left, shift_right
from pipeline._tensor_ops.loops import Body, elementwise
from pipeline._tensor_ops.scalar import Scalar, is_floating
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir.dtypes import DType

_FUNCTIONS = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "sin", "sinh", "tan", "tanh"),
    *("erf", "erfc", "exp", "exp2", "expm1", "log", "log10", "log1p", "log2", "rsqrt", "sqrt"),
)
_ROUNDINGS = {"ceil": "ceil", "floor": "floor", "round": "roundeven", "trunc": "trunc"}


def converted(x: Tensor, dtype: DType) -> Tensor:
    """PyTorch saturates into the 8-bit float that has no infinity."""
    if dtype != ml_dtypes.float8_e4m3fn or x.dtype == dtype:
        return cast(x, dtype)
    largest = float(ml_dtypes.finfo(dtype).max)
    return elementwise(lambda a: a.to(np.float32).clamp(-largest, largest).to(dtype), x, dtype=dtype)


def as_tensor(number: Any, dtype: DType) -> Tensor:
    """A number, known or read from a tensor, in the type that it is computed in. An integer wraps."""
    return converted(number if isinstance(number, Tensor) else constant(number), dtype)


def _map(call: Call, body: Body, *operands: Any) -> Tensor:
    # Only a comparison has operands of another type than its result.
    tensors = [each for each in operands if isinstance(each, Tensor)]
    dtype = tensors[0].dtype if call.dtype == np.bool_ and tensors else call.dtype
    return elementwise(body, *(as_tensor(each, dtype) for each in operands), dtype=call.dtype)


def _unary(body: Callable[[Scalar], Scalar]) -> Lowering:
    return lambda call: _map(call, body, call[0])


def _binary(body: Callable[[Scalar, Scalar], Scalar]) -> Lowering:
    return lambda call: _map(call, body, call[0], call[1])


def _function(name: str) -> Body:
    return lambda x, *others: x.apply(f"math.{name}", *others)


def _operator(name: str) -> Lowering:
    return _binary(lambda a, b: a.binary(name, b))


def _comparison(name: str) -> Lowering:
    return _binary(lambda a, b: a.compare(name, b))


def _rounding(name: str) -> Lowering:
    return lambda call: _map(call, _function(name), call[0]) if is_floating(call.dtype) else call[0]


def _add_or_subtract(call: Call) -> Tensor:
    if call["alpha"] == 1:
        return _map(call, lambda a, b: a.binary(call.name, b), call[0], call[1])
    return _map(call, lambda a, b, alpha: a.binary(call.name, b * alpha), call[0], call[1], call["alpha"])


def _divide(call: Call) -> Tensor:
    def truncated(a: Scalar, b: Scalar) -> Scalar:
        return (a / b).apply("math.trunc") if a.floating else a / b

    bodies = {None: Scalar.__truediv__, "trunc": truncated, "floor": _floored_quotient}
    return _map(call, bodies[call.get("rounding_mode")], call[0], call[1])


def _floored_quotient(a: Scalar, b: Scalar) -> Scalar:
    """It comes from the remainder, as Python's does: a rounded quotient may already be the next integer."""
    rest = a.binary("rem", b)
    is_above = rest.compare("ne", 0) & rest.compare("lt", 0).binary("xor", b.compare("lt", 0))
    quotient = (a - rest) / b if a.floating else a / b
    quotient = (quotient - 1).where(is_above, quotient)
    if not a.floating:
        return quotient
    whole = quotient.apply("math.floor")
    whole = (whole + 1).where((quotient - whole).compare("gt", 0.5), whole)
    whole = whole.where(quotient.compare("ne", 0), a.like(0).apply("math.copysign", a / b))
    return whole.where(b.compare("ne", 0), a / b)


def _power(call: Call) -> Tensor:
    base, exponent = call[0], call[1]
    if not isinstance(exponent, Tensor) and exponent in (1, 2, 3):
        return _map(call, lambda x: functools.reduce(Scalar.__mul__, [x] * int(exponent)), base)
    if not is_floating(call.dtype):
        return _map(call, lambda a, b: _integer_power(a, b).to(call.dtype), base, exponent)
    roots: dict[float, Body] = {
        0.5: _function("sqrt"),
        -0.5: _function("rsqrt"),
        -1: lambda x: x.like(1) / x,
        -2: lambda x: x.like(1) / (x * x),
    }
    if not isinstance(exponent, Tensor) and exponent in roots:
        return _map(call, roots[exponent], base)
    return _map(call, _function("powf"), base, exponent)


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    if base.unsigned:
        base, exponent = base.to(np.int32), exponent.to(np.int32)
    # To a negative power, zero gives zero as two does, and does not divide.
    base = base.where(base.compare("ne", 0) | exponent.compare("ge", 0), 2)
    return base.apply("math.ipowi", exponent)


def _clamp(call: Call) -> Tensor:
    x = call[0]
    for bound, extreme, beyond in ((call["min"], "max", "lt"), (call["max"], "min", "gt")):
        if isinstance(bound, Tensor) or (isinstance(bound, float) and math.isnan(bound)):
            x = _map(call, lambda a, b, name=extreme: a.binary(name, b), x, bound)
        elif bound is not None:
            x = _map(call, lambda a, b, name=beyond: b.where(a.compare(name, b), a), x, bound)
    return x


def _where(call: Call) -> Tensor:
    operands = (cast(call["condition"], np.bool_), call["self"], call["other"])
    return elementwise(lambda condition, a, b: a.where(condition, b), *operands, dtype=call.dtype)


def _gelu(call: Call) -> Tensor:
    def exact(x: Scalar) -> Scalar:
        return x * (((x * math.sqrt(0.5)).apply("math.erf") + 1) * 0.5)

    def through_tanh(x: Scalar) -> Scalar:
        return x * _sigmoid((x + x * x * x * 0.044715) * (2 * math.sqrt(2 / math.pi)))

    return _map(call, through_tanh if call["approximate"] == "tanh" else exact, call[0])


def _sigmoid(x: Scalar) -> Scalar:
    return x.like(1) / ((-x).apply("math.exp") + 1)


def _sign(x: Scalar) -> Scalar:
    return x.like(1).where(x.compare("gt", 0), x.like(-1).where(x.compare("lt", 0), 0))


def _sign_bit(x: Scalar) -> Scalar:
    return (x.like(1).apply("math.copysign", x) if x.floating else x).compare("lt", 0)


def hypotenuse(a: Scalar, b: Scalar) -> Scalar:
    """The squares themselves could overflow or vanish."""
    a, b = absolute(a), absolute(b)
    long, short = a.binary("max", b), a.binary("min", b)
    ratio = (short / long).where(long.compare("ne", 0), 0)
    is_infinite = a.compare("eq", math.inf) | b.compare("eq", math.inf)
    return a.like(math.inf).where(is_infinite, long * (ratio * ratio + 1).apply("math.sqrt"))


def log_add_exp(a: Scalar, b: Scalar) -> Scalar:
    # Two equal infinities have no difference.
    gap = (-absolute(a - b)).where(a.compare("ne", b), 0)
    return a.binary("max", b) + gap.apply("math.exp").apply("math.log1p")


LOWERINGS: dict[str, Lowering] = {
    **{name: _unary(_function(name)) for name in _FUNCTIONS},
    **{name: _rounding(function) for name, function in _ROUNDINGS.items()},
    **{name: _comparison(name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{f"{kind}_{name}": _operator(name) for kind in ("bitwise", "logical") for name in ("and", "or", "xor")},
    **dict.fromkeys(("bitwise_not", "logical_not"), _unary(lambda x: x.binary("xor", -1))),
    "abs": _unary(absolute),
    "add": _add_or_subtract,
    "atan2": _binary(_function("atan2")),
    "bitwise_left_shift": _binary(shift_left),
    "bitwise_right_shift": _binary(shift_right),
    "clamp": _clamp,
    "copysign": _binary(_function("copysign")),
    "div": _divide,
    "fmod": _operator("rem"),
    "gelu": _gelu,
    "hypot": _binary(hypotenuse),
    "isinf": _unary(lambda x: absolute(x).compare("eq", math.inf) if x.floating else x.compare("ne", x)),
    "isnan": _unary(lambda x: x.compare("ne", x)),
    "logaddexp": _binary(log_add_exp),
    "maximum": _operator("max"),
    "minimum": _operator("min"),
    "mul": _operator("mul"),
    "neg": _unary(lambda x: -x),
    "pow": _power,
    "reciprocal": _unary(lambda x: x.like(1) / x),
    "relu": _unary(lambda x: x.like(0).where(x.compare("lt", 0), x)),
    "remainder": _binary(floored_remainder),
    "sigmoid": _unary(_sigmoid),
    "sign": _unary(_sign),
    "signbit": _unary(_sign_bit),
    "sub": _add_or_subtract,
    "where": _where,
}
