"""Elementwise ops. torch-mlir takes only the float functions, since it reads unsigned integers as signed."""

import functools
import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from pipeline._frontends.onnx.model import dtype_from_onnx
from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.stock import stock
from pipeline._tensor_ops import arithmetic
from pipeline._tensor_ops.arithmetic import add, cast, multiply, widened
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.formulas import absolute, floored_remainder, shift_left, shift_right
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.scalar import Scalar, bits_of, is_floating
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_errors import CompileError, ModelError
from pipeline_ir.build import create
from pipeline_ir.dtypes import DType, element_type
from pipeline_ir.sizes import minimum

_FLOAT_FUNCTIONS = (
    *("Ceil", "Erf", "Exp", "Floor", "Log", "Round", "Sigmoid", "Sqrt"),
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh"),
)
# Up to here a constant exponent becomes multiplications, which are exact for a negative base too.
_LARGEST_MULTIPLIED_POWER = 8


def function(op_type: str, x: Tensor) -> Tensor:
    """A float function. Narrow floats are rounded once, at its end."""
    if not is_floating(x.dtype):
        raise CompileError(f"{op_type} of {x.dtype.name} is not supported")
    return cast(stock(op_type, [widened(x)], x.shape), x.dtype)


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """torch-mlir's approximation takes pi to be 3.14."""

    def through_tanh(a: Scalar) -> Scalar:
        # (1 + tanh z) / 2 is the logistic function of 2z, which keeps its digits where it is small.
        exponent = (a + a * a * a * 0.044715) * (-2 * math.sqrt(2 / math.pi))
        return a / (exponent.apply("math.exp") + 1)

    return (
        cast(elementwise(through_tanh, widened(x)), x.dtype) if approximate == "tanh" else function("Gelu", x)
    )


def convert(x: Tensor, dtype: DType, saturate: bool = True) -> Tensor:
    if dtype == ml_dtypes.float8_e8m0fnu and x.dtype != dtype:
        raise CompileError(f"conversion to {dtype.name} is not supported")
    if x.dtype != dtype and is_floating(dtype) and (bits_of(dtype) < 8 or (bits_of(dtype) == 8 and saturate)):
        largest = float(ml_dtypes.finfo(dtype).max)
        return elementwise(lambda a: a.to(np.float32).clamp(-largest, largest).to(dtype), x, dtype=dtype)
    return cast(x, dtype)


def leaky_relu(x: Tensor, slope: Tensor | float) -> Tensor:
    return arithmetic.where(arithmetic.compare("lt", x, 0), multiply(x, slope), x)


def _unary(body: Callable[[Scalar], Scalar]) -> Lowering:
    return lambda node: elementwise(body, node[0])


def _widened_unary(body: Callable[[Scalar], Scalar]) -> Lowering:
    return lambda node: cast(elementwise(body, widened(node[0])), node[0].dtype)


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


def _sign(x: Scalar) -> Scalar:
    return x.like(1).where(x.compare("gt", 0), x.like(-1).where(x.compare("lt", 0), x))


def softplus(x: Scalar) -> Scalar:
    return x.binary("max", 0) + (-absolute(x)).apply("math.exp").apply("math.log1p")


def check_divisor(divisor: Tensor) -> None:
    """As far as it is known. The device checks the rest."""
    if divisor.known is None or divisor.is_ranged or is_floating(divisor.dtype):
        return
    message = "an integer is divided by zero"
    if divisor.array is None:
        require_at_most(1, minimum(*map(abs, divisor.known.flat)), message)
    elif not divisor.array.all():
        raise ModelError(message)


def _div(node: Node) -> Tensor:
    check_divisor(node[1])
    return arithmetic.divide(node[0], node[1])


def _mod(node: Node) -> Tensor:
    check_divisor(node[1])
    return (
        arithmetic.binary("rem")(node[0], node[1])
        if node.get("fmod")
        else elementwise(floored_remainder, node[0], node[1])
    )


def _pow(node: Node) -> Tensor:
    base, exponent = node[0], node[1]
    known = exponent.array.item() if exponent.array is not None and exponent.size == 1 else None
    if known in range(1, _LARGEST_MULTIPLIED_POWER + 1):
        return elementwise(
            lambda a: functools.reduce(Scalar.__mul__, [a] * int(known or 1)), base, shape=node.shape
        )
    if is_floating(base.dtype):
        wide = widened(base)
        return cast(elementwise(functools.partial(_float_power, wide.dtype), wide, exponent), base.dtype)
    if is_floating(exponent.dtype):
        raise CompileError("an integer to a float power is not supported")
    return elementwise(_integer_power, base, cast(exponent, base.dtype))


def _float_power(dtype: DType, base: Scalar, exponent: Scalar) -> Scalar:
    if exponent.floating:
        return base.apply("math.powf", exponent.to(dtype))
    # A large integer loses its parity as a float.
    magnitude = absolute(base).apply("math.powf", exponent.to(dtype))
    return magnitude.apply("math.copysign", base).where((exponent & 1).compare("ne", 0), magnitude)


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    """By squaring. Past six bits of exponent all overflow but 0, 1 and -1, which need only its parity."""
    exponent = exponent.where(exponent.compare("lt", 64), (exponent & 1) + 62)
    result, square = base.like(1), base
    for bit in range(6):
        result = (result * square).where((exponent & 1 << bit).compare("ne", 0), result)
        square = square * square
    return result.where(exponent.compare("ge", 0) | absolute(base).compare("eq", 1), 0)


def _bit_shift(node: Node) -> Tensor:
    shift = shift_left if node.choice("direction", "LEFT", "RIGHT") == "LEFT" else shift_right
    return elementwise(shift, node[0], node[1])


def _bit_cast(node: Node) -> Tensor:
    dtype = node.dtype
    if np.bool_ in (dtype, node[0].dtype):
        return cast(node[0], dtype)
    return elementwise(
        lambda a: Scalar(create("arith.bitcast", element_type(dtype), [a.value])), node[0], dtype=dtype
    )


def _is_infinite(node: Node) -> Tensor:
    wanted = [
        sign * math.inf
        for sign, name in ((1, "detect_positive"), (-1, "detect_negative"))
        if node.get(name, 1)
    ]
    tests = [arithmetic.compare("eq", widened(node[0]), each) for each in wanted]
    return functools.reduce(arithmetic.binary("or"), tests) if tests else full(node.shape, False, np.bool_)


def _dropout(node: Node) -> tuple[Tensor, Tensor]:
    if node.get("training_mode", operand=2) and node.get("ratio", 0.5, operand=1):
        raise CompileError("training mode is not supported")
    return node[0], full(node[0].shape, True, np.bool_ if node.opset >= 10 else node[0].dtype)


def _quick_gelu(node: Node) -> Tensor:
    return multiply(node[0], function("Sigmoid", arithmetic.scaled(node[0], node.get("alpha", 1.702))))


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_FLOAT_FUNCTIONS, lambda node: function(node.op_type, node[0])),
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
    "Div": _div,
    "Dropout": _dropout,
    "Equal": _comparison("eq"),
    "Expm1": _widened_unary(lambda x: x.apply("math.expm1")),
    "Gelu": lambda node: gelu(node[0], node.choice("approximate", "none", "tanh")),
    "Greater": _comparison("gt"),
    "GreaterOrEqual": _comparison("ge"),
    "IsInf": _is_infinite,
    "IsNaN": lambda node: arithmetic.compare("ne", wide := widened(node[0]), wide),
    "LeakyRelu": lambda node: leaky_relu(node[0], node.get("alpha", 0.01)),
    "Less": _comparison("lt"),
    "LessOrEqual": _comparison("le"),
    "Log1p": _widened_unary(lambda x: x.apply("math.log1p")),
    "Max": _variadic("max"),
    "Mean": lambda node: arithmetic.divide(_variadic("add")(node), len(node.inputs)),
    "Min": _variadic("min"),
    "Mod": _mod,
    "Mul": _variadic("mul"),
    "Neg": _unary(lambda x: -x),
    "Not": _unary(lambda x: x.binary("xor", 1)),
    "Or": _variadic("or"),
    "Pow": _pow,
    "PRelu": lambda node: leaky_relu(node[0], node[1]),
    "Reciprocal": _unary(lambda x: x.like(1) / x),
    "Relu": lambda node: arithmetic.maximum(node[0], 0),
    "Sign": _unary(_sign),
    "Softplus": _widened_unary(softplus),
    "Sub": _variadic("sub"),
    "Sum": _variadic("add"),
    "Where": lambda node: arithmetic.where(node[0], node[1], node[2]),
    "Xor": _variadic("xor"),
    "com.microsoft.BiasGelu": lambda node: gelu(add(node[0], node[1])),
    "com.microsoft.FastGelu": lambda node: gelu(add(node[0], node.optional(1)), "tanh"),
    "com.microsoft.Gelu": lambda node: gelu(node[0]),
    "com.microsoft.QuickGelu": _quick_gelu,
}
