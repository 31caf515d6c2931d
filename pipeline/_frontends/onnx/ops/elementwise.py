"""Elementwise arithmetic, comparisons and conversions."""

import functools
import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from pipeline._frontends.onnx.model import dtype_from_onnx
from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops import arithmetic
from pipeline._tensor_ops.arithmetic import cast, saturating_cast, widened
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.scalar import Scalar, bits_of, is_floating
from pipeline._tensor_ops.scalar_functions import (
    absolute,
    bitcast,
    floored_remainder,
    integer_power,
    shift_left,
    shift_right,
    sign,
    whole_power,
)
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import DType
from pipeline_ir.sizes import minimum

# Each is the op of MLIR's math dialect that has its name in lower case.
_MATH_FUNCTIONS = (
    *("Ceil", "Erf", "Exp", "Expm1", "Floor", "Log", "Log1p", "Sqrt"),
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh"),
)
_LARGEST_MULTIPLIED_POWER = 8


def float_function(body: Callable[[Scalar], Scalar], x: Tensor) -> Tensor:
    """Narrow floats are computed in f32, and rounded once."""
    if not is_floating(x.dtype):
        raise CompileError(f"it is not supported on {x.dtype.name}")
    return cast(elementwise(body, widened(x)), x.dtype)


def math_function(name: str, x: Tensor) -> Tensor:
    return float_function(lambda element: element.apply(f"math.{name}"), x)


def convert(x: Tensor, dtype: DType, saturate: bool = True) -> Tensor:
    if dtype == ml_dtypes.float8_e8m0fnu and x.dtype != dtype:
        raise CompileError(f"conversion to {dtype.name} is not supported")
    if x.dtype != dtype and is_floating(dtype) and (bits_of(dtype) < 8 or (bits_of(dtype) == 8 and saturate)):
        return saturating_cast(x, dtype)
    return cast(x, dtype)


def _unary(body: Callable[[Scalar], Scalar]) -> Lowering:
    return lambda node: elementwise(body, node[0])


def _variadic(name: str) -> Callable[[Node], Tensor]:
    return lambda node: functools.reduce(arithmetic.binary(name), node.tensors())


def _comparison(name: str) -> Lowering:
    return lambda node: arithmetic.compare(name, node[0], node[1])


def _clip(node: Node) -> Tensor:
    """A bound that is left out is the last finite value of the type, so it clips an infinity."""
    largest = float(ml_dtypes.finfo(node[0].dtype).max) if is_floating(node[0].dtype) else None
    low = node.optional(1) or node.get("min", largest and -largest)
    high = node.optional(2) or node.get("max", largest)
    return arithmetic.minimum(arithmetic.maximum(node[0], low), high)


def check_divisor(divisor: Tensor) -> None:
    """Refuses an integer divisor that is known to be zero. The device checks those that are not known."""
    if divisor.known is None or divisor.is_ranged or is_floating(divisor.dtype):
        return
    message = "an integer is divided by zero"
    if divisor.array is None:
        require_at_most(1, minimum(*map(abs, divisor.known.flat)), message)
    elif not divisor.array.all():
        raise ModelError(message)


def _mod(node: Node) -> Tensor:
    return _variadic("rem")(node) if node.get("fmod") else elementwise(floored_remainder, node[0], node[1])


def _pow(node: Node) -> Tensor:
    base, exponent = node[0], node[1]
    known = exponent.array.item() if exponent.array is not None and exponent.size == 1 else None
    if known in range(1, _LARGEST_MULTIPLIED_POWER + 1):
        return elementwise(lambda a: whole_power(a, int(known or 1)), base, shape=node.shape)
    if is_floating(base.dtype):
        wide = widened(base)
        return cast(elementwise(functools.partial(_float_power, wide.dtype), wide, exponent), base.dtype)
    if is_floating(exponent.dtype):
        raise CompileError("an integer to a float power is not supported")
    return elementwise(integer_power, base, cast(exponent, base.dtype))


def _float_power(dtype: DType, base: Scalar, exponent: Scalar) -> Scalar:
    if exponent.floating:
        return base.apply("math.powf", exponent.to(dtype))
    # A large integer loses its parity as a float.
    magnitude = absolute(base).apply("math.powf", exponent.to(dtype))
    return magnitude.apply("math.copysign", base).where((exponent & 1).compare("ne", 0), magnitude)


def _bit_shift(node: Node) -> Tensor:
    shift = shift_left if node.choice("direction", "LEFT", "RIGHT") == "LEFT" else shift_right
    return elementwise(shift, node[0], node[1])


def _bit_cast(node: Node) -> Tensor:
    dtype = node.dtype
    if np.bool_ in (dtype, node[0].dtype):
        return cast(node[0], dtype)
    return elementwise(lambda a: bitcast(a, dtype), node[0], dtype=dtype)


def _is_infinite(node: Node) -> Tensor:
    infinities = {"detect_positive": math.inf, "detect_negative": -math.inf}
    wanted = [infinity for name, infinity in infinities.items() if node.get(name, 1)]
    tests = [arithmetic.compare("eq", widened(node[0]), infinity) for infinity in wanted]
    return functools.reduce(arithmetic.logical_or, tests) if tests else full(node.shape, False, np.bool_)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_MATH_FUNCTIONS, lambda node: math_function(node.op_type.lower(), node[0])),
    "Abs": _unary(absolute),
    "Add": _variadic("add"),
    "And": _variadic("and"),
    "BitCast": _bit_cast,
    "BitShift": _bit_shift,
    "BitwiseAnd": _variadic("and"),
    "BitwiseNot": _unary(lambda x: x.binary("xor", -1)),
    "BitwiseOr": _variadic("or"),
    "BitwiseXor": _variadic("xor"),
    "Cast": lambda node: convert(node[0], dtype_from_onnx(node.require("to")), node.get("saturate", True)),
    "CastLike": lambda node: convert(node[0], node[1].dtype, node.get("saturate", True)),
    "Clip": _clip,
    "Div": _variadic("div"),
    "Equal": _comparison("eq"),
    "Greater": _comparison("gt"),
    "GreaterOrEqual": _comparison("ge"),
    "IsInf": _is_infinite,
    "IsNaN": lambda node: arithmetic.compare("ne", wide := widened(node[0]), wide),
    "Less": _comparison("lt"),
    "LessOrEqual": _comparison("le"),
    "Max": _variadic("max"),
    "Mean": lambda node: arithmetic.divide(_variadic("add")(node), len(node.inputs)),
    "Min": _variadic("min"),
    "Mod": _mod,
    "Mul": _variadic("mul"),
    "Neg": _unary(lambda x: -x),
    "Not": _unary(lambda x: x.binary("xor", 1)),
    "Or": _variadic("or"),
    "Pow": _pow,
    "Reciprocal": _unary(lambda x: x.like(1) / x),
    "Round": lambda node: math_function("roundeven", node[0]),
    "Sign": _unary(lambda x: sign(x, keeps_nan=True)),
    "Sub": _variadic("sub"),
    "Sum": _variadic("add"),
    "Where": lambda node: arithmetic.where(node[0], node[1], node[2]),
    "Xor": _variadic("xor"),
}
