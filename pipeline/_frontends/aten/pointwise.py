"""Pointwise ops. Their tensors come in the type that they compute in."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from pipeline._frontends.aten.call import Call, Lowering
from pipeline._tensor_ops.arithmetic import cast, saturating_cast
from pipeline._tensor_ops.loops import Body, elementwise
from pipeline._tensor_ops.scalar import Scalar, is_floating
from pipeline._tensor_ops.scalar_functions import (
    absolute,
    floored_quotient,
    floored_remainder,
    gelu,
    hypotenuse,
    integer_power,
    log_add_exp,
    shift_left,
    shift_right,
    sigmoid,
    sign,
    tanh_gelu,
    whole_power,
)
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir.dtypes import DType

_FUNCTIONS = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "sin", "sinh", "tan", "tanh"),
    *("erf", "erfc", "exp", "exp2", "expm1", "log", "log10", "log1p", "log2", "rsqrt", "sqrt"),
)
_ROUNDINGS = {"ceil": "ceil", "floor": "floor", "round": "roundeven", "trunc": "trunc"}


def converted(x: Tensor, dtype: DType) -> Tensor:
    """PyTorch saturates into the 8-bit float that has no infinity."""
    return saturating_cast(x, dtype) if dtype == ml_dtypes.float8_e4m3fn != x.dtype else cast(x, dtype)


def as_tensor(number: Any, dtype: DType) -> Tensor:
    """A number, known or read from a tensor, in the type that it is computed in. An integer wraps."""
    return converted(number if isinstance(number, Tensor) else constant(number), dtype)


def _map(call: Call, body: Body, *operands: Any) -> Tensor:
    # Only a comparison has operands of another type than its result.
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    dtype = tensors[0].dtype if call.dtype == np.bool_ and tensors else call.dtype
    return elementwise(body, *(as_tensor(operand, dtype) for operand in operands), dtype=call.dtype)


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


def _ignoring_nan(relation: str) -> Lowering:
    return _binary(lambda a, b: a.where(b.compare("ne", b) | a.compare(relation, b), b))


def _rounding(name: str) -> Lowering:
    return lambda call: _map(call, _function(name), call[0]) if is_floating(call.dtype) else call[0]


def _add_or_subtract(call: Call) -> Tensor:
    if call["alpha"] == 1:
        return _map(call, lambda a, b: a.binary(call.name, b), call[0], call[1])
    return _map(call, lambda a, b, alpha: a.binary(call.name, b * alpha), call[0], call[1], call["alpha"])


def _divide(call: Call) -> Tensor:
    def truncated(a: Scalar, b: Scalar) -> Scalar:
        return (a / b).apply("math.trunc") if a.floating else a / b

    bodies = {None: Scalar.__truediv__, "trunc": truncated, "floor": floored_quotient}
    return _map(call, bodies[call.get("rounding_mode")], call[0], call[1])


def _power(call: Call) -> Tensor:
    base, exponent = call[0], call[1]
    if not isinstance(exponent, Tensor) and exponent in (1, 2, 3):
        return _map(call, lambda x: whole_power(x, int(exponent)), base)
    if not is_floating(call.dtype):
        return _map(call, lambda a, b: integer_power(a, b).to(call.dtype), base, exponent)
    roots: dict[float, Body] = {
        0.5: _function("sqrt"),
        -0.5: _function("rsqrt"),
        -1: lambda x: x.like(1) / x,
        -2: lambda x: x.like(1) / (x * x),
    }
    if not isinstance(exponent, Tensor) and exponent in roots:
        return _map(call, roots[exponent], base)
    return _map(call, _function("powf"), base, exponent)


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


def _sign_bit(x: Scalar) -> Scalar:
    return (x.like(1).apply("math.copysign", x) if x.floating else x).compare("lt", 0)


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
    "fmax": _ignoring_nan("gt"),
    "fmin": _ignoring_nan("lt"),
    "fmod": _operator("rem"),
    "gelu": lambda call: _map(call, tanh_gelu if call["approximate"] == "tanh" else gelu, call[0]),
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
    "sigmoid": _unary(sigmoid),
    "sign": _unary(lambda x: sign(x, keeps_nan=False)),
    "signbit": _unary(_sign_bit),
    "sub": _add_or_subtract,
    "where": _where,
}
