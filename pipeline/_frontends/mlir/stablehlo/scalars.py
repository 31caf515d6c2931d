"""What the elementwise ops do to one element. The same functions serve for tensors and inside regions."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch_mlir import ir

from pipeline._frontends.mlir.stablehlo.node import enum, is_complex, name_of, part_type
from pipeline._tensor_ops import scalar_functions as functions
from pipeline._tensor_ops.arithmetic import limits
from pipeline._tensor_ops.complex_numbers import ComplexScalar, Element
from pipeline._tensor_ops.lines import as_position
from pipeline._tensor_ops.loops import for_loop
from pipeline._tensor_ops.scalar import Scalar, bits_of, is_floating
from pipeline._tensor_ops.scalar_functions import absolute, bitcast
from pipeline_ir.dtypes import DType, bit_width, dtype_of
from pipeline_ir.opaque import element_types
from pipeline_ir.values import type_of

Function = Callable[..., Any]


def element_function(op: ir.Operation) -> Function | None:
    """From an element of each operand to one of the result. None unless it is such an op, on these types."""
    name, (operands, results) = plain_name(op), element_types(op)
    if name == "compare":
        relation, is_total = str(enum(op, "comparison_direction")), enum(op, "compare_type") == "TOTALORDER"
        key = total_order if is_total else lambda x: x
        return lambda a, b: key(a).compare(relation.lower(), key(b))
    if name == "convert":
        return partial(_convert, part_type(results[0]), is_complex(results[0]))
    if any(map(is_complex, operands)):
        return _COMPLEX.get(name)
    if name == "bitcast_convert" and not is_complex(results[0]) and operands[0].width == results[0].width:
        return lambda x: bitcast(x, dtype_of(results[0]))
    if name == "reduce_precision":
        return partial(
            _reduce_precision, *(op.attributes[f"{x}_bits"].value for x in ("exponent", "mantissa"))
        )
    is_logic = [str(element) for element in results] == ["i1"] and name in _LOGIC
    return REAL.get(_LOGIC[name] if is_logic else name)


def plain_name(op: ir.Operation) -> str:
    """`add` for `chlo.broadcast_add` too."""
    return name_of(op).removeprefix("chlo.broadcast_")


def total_order(x: Scalar) -> Scalar:
    """An integer, in whose order -NaN < -inf < -0 < 0 < inf < NaN."""
    if not x.floating:
        return x
    bits = bitcast(x, dtype_of(f"i{_width(x)}"))
    return bits.binary("xor", (1 << _width(x) - 1) - 1).where(bits.compare("lt", 0), bits)


def _width(x: Scalar) -> int:
    return bit_width(type_of(x.value))


def _convert(dtype: DType, to_complex: bool, x: Element) -> Element:
    """A float saturates in an integer, and NaN gives 0, as in XLA."""
    if to_complex:
        real = (x.real if isinstance(x, ComplexScalar) else x).to(dtype)
        return ComplexScalar(real, x.imag.to(dtype) if isinstance(x, ComplexScalar) else real.like(0))
    if isinstance(x, ComplexScalar):
        x = abs(x) if dtype == np.bool_ else x.real
    if not x.floating or is_floating(dtype) or dtype == np.bool_:
        return x.to(dtype)
    x, (low, high) = _widened(x), limits(dtype)
    x = x.where(x.compare("eq", x), 0).binary("max", low)
    if bits_of(dtype) < 32:
        return x.binary("min", high).to(dtype)
    fits = x.compare("lt", high + 1)
    return x.where(fits, 0).to(dtype).where(fits, high)


def _widened(x: Scalar) -> Scalar:
    return x.to(np.float32) if _width(x) < 32 else x


def _rounded_once(function: Callable[[Scalar], Scalar]) -> Function:
    return lambda x: function(_widened(x)).to(dtype_of(x.value.type))


def _divide(name: str, a: Scalar, b: Scalar) -> Scalar:
    """As in XLA, an integer over zero is all ones, and leaves itself. The least over -1 wraps."""
    if a.floating:
        return a.binary(name, b)
    is_zero = b.compare("eq", 0)
    wraps = is_zero if a.unsigned else a.compare("eq", 1 << _width(a) - 1) & b.compare("eq", -1)
    result = a.binary(name, b.like(1).where(is_zero | wraps, b))
    return (a.like(-1) if name == "div" else a).where(is_zero, result)


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    def step(_: Scalar, total: Scalar, square: Scalar, rest: Scalar) -> list[Scalar]:
        return [(total * square).where((rest & 1).compare("ne", 0), total), square * square, rest / 2]

    if base.floating:
        return base.apply("math.powf", exponent)
    if not base.unsigned:
        return functions.integer_power(base, exponent)
    return for_loop(as_position(0), as_position(_width(base)), [base.like(1), base, exponent], step)[0]


def _shift(function: Callable[[Scalar, Scalar], Scalar], unsigned: bool, x: Scalar, count: Scalar) -> Scalar:
    return Scalar(function(Scalar(x.value, unsigned), Scalar(count.value)).value, x.unsigned)


def _bit_count(x: Scalar) -> Scalar:
    bits = Scalar(x.value, unsigned=True)
    count = functions.bit_count(bits.to(np.uint32))
    if _width(x) > 32:
        count += functions.bit_count(bits.binary("shr", 32).to(np.uint32))
    return Scalar(count.to(dtype_of(x.value.type)).value, x.unsigned)


def _reduce_precision(exponent_bits: int, mantissa_bits: int, x: Scalar) -> Scalar:
    """It rounds to the nearest even, overflows to infinity, and keeps no subnormals."""
    wide = _widened(x)
    dtype = dtype_of(wide.value.type)
    if (dropped := np.finfo(dtype).nmant - mantissa_bits) > 0:
        bits = bitcast(wide, f"uint{_width(wide)}")
        half = (bits.binary("shr", dropped) & 1) + ((1 << dropped - 1) - 1)
        wide = bitcast(bits + half & -1 << dropped, dtype)
    if exponent_bits < np.finfo(dtype).nexp:
        size, top = absolute(wide), 1 << exponent_bits - 1
        size = size.where(size.compare("lt", 2.0**top), math.inf).where(
            size.compare("ge", 2.0 ** (2 - top)), 0
        )
        wide = size.apply("math.copysign", wide)
    return wide.to(dtype_of(x.value.type)).where(x.compare("eq", x), x)


def _binary(name: str) -> Function:
    return lambda a, b: a.binary(name, b)


def _math(name: str) -> Function:
    return lambda x, *others: x.apply(f"math.{name}", *others)


def _extreme(relation: str) -> Function:
    return lambda a, b: a.where(a.compare(relation, b), b)


# What arithmetic means for booleans.
_LOGIC = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_EITHER: dict[str, Function] = {
    "add": operator.add,
    "chlo.square": lambda x: x * x,
    "multiply": operator.mul,
    "negate": operator.neg,
    "select": lambda condition, a, b: a.where(condition, b),
    "subtract": operator.sub,
}
REAL: dict[str, Function] = {
    **_EITHER,
    **{name: _binary(name) for name in ("and", "or", "xor")},
    **{
        name: _math(name)
        for name in ("atan2", "cbrt", "ceil", "floor", "log", "rsqrt", "sqrt", "tan", "tanh")
    },
    **{f"chlo.{x}": _math(x) for x in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh")},
    **{f"chlo.{name}": _math(name) for name in ("erf", "erfc", "tan")},
    "abs": absolute,
    "chlo.conj": lambda x: x,
    "clamp": lambda low, x, high: x.clamp(low, high),
    "complex": ComplexScalar,
    "cosine": _math("cos"),
    "count_leading_zeros": _math("ctlz"),
    "divide": partial(_divide, "div"),
    "exponential": _math("exp"),
    "exponential_minus_one": _math("expm1"),
    "imag": lambda x: x.like(0),
    "is_finite": lambda x: absolute(_widened(x)).compare("lt", math.inf),
    "log_plus_one": _math("log1p"),
    "logistic": _rounded_once(functions.sigmoid),
    "maximum": _binary("max"),
    "minimum": _binary("min"),
    "not": lambda x: x.binary("xor", -1),
    "popcnt": _bit_count,
    "power": _power,
    "real": lambda x: x,
    "remainder": partial(_divide, "rem"),
    "round_nearest_afz": _math("round"),
    "round_nearest_even": _math("roundeven"),
    "shift_left": partial(_shift, functions.shift_left, False),
    "shift_right_arithmetic": partial(_shift, functions.shift_right, False),
    "shift_right_logical": partial(_shift, functions.shift_right, True),
    "sign": partial(functions.sign, keeps_nan=True),
    "sine": _math("sin"),
}
_COMPLEX: dict[str, Function] = {
    **_EITHER,
    **{name: getattr(ComplexScalar, name) for name in ("log", "power", "sign", "sqrt", "tanh")},
    **dict.fromkeys(("tan", "chlo.tan"), lambda z: z.turned(1).tanh().turned(-1)),
    "abs": abs,
    "chlo.conj": ComplexScalar.conjugate,
    "chlo.cosh": lambda z: z.turned(1).cos(),
    "chlo.sinh": lambda z: z.turned(1).sin().turned(-1),
    "cosine": ComplexScalar.cos,
    "divide": operator.truediv,
    "exponential": ComplexScalar.exp,
    "exponential_minus_one": ComplexScalar.expm1,
    "imag": lambda z: z.imag,
    "log_plus_one": ComplexScalar.log1p,
    "logistic": lambda z: z.like(1) / (z.like(1) + (-z).exp()),
    "maximum": _extreme("ge"),
    "minimum": _extreme("le"),
    "real": lambda z: z.real,
    "rsqrt": lambda z: z.like(1) / z.sqrt(),
    "sine": ComplexScalar.sin,
}
NAMES = frozenset({*REAL, "compare", "convert", "reduce_precision"})
