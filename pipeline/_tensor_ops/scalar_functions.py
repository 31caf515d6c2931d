"""Scalar functions that take more than one op."""

import functools
import math

import numpy as np

from pipeline._tensor_ops.scalar import Scalar, is_unsigned
from pipeline_ir import build
from pipeline_ir.dtypes import bit_width, element_type


def absolute(x: Scalar) -> Scalar:
    return x.apply("math.absf") if x.floating else x if x.unsigned else x.binary("max", -x)


def floored_remainder(a: Scalar, b: Scalar) -> Scalar:
    """It has the divisor's sign."""
    rest = a.binary("rem", b)
    differs = rest.compare("lt", 0).binary("xor", b.compare("lt", 0))
    return (rest + b).where(differs & rest.compare("ne", 0), rest)


def shift_left(x: Scalar, count: Scalar) -> Scalar:
    return _shift("shl", x, count, x.like(0))


def shift_right(x: Scalar, count: Scalar) -> Scalar:
    emptied = x.like(0) if x.unsigned else x.binary("shr", bit_width(str(x.value.type)) - 1)
    return _shift("shr", x, count, emptied)


def _shift(name: str, x: Scalar, count: Scalar, emptied: Scalar) -> Scalar:
    """A count that is out of range shifts every bit out."""
    width = bit_width(str(x.value.type))
    return x.binary(name, count & width - 1).where(
        count.compare("ge", 0) & count.compare("lt", width), emptied
    )


def floored_quotient(a: Scalar, b: Scalar) -> Scalar:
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


def integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    if base.unsigned:
        base, exponent = base.to(np.int32), exponent.to(np.int32)
    # To a negative power, zero gives zero as two does, and does not divide.
    base = base.where(base.compare("ne", 0) | exponent.compare("ge", 0), 2)
    return base.apply("math.ipowi", exponent)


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


def whole_power(x: Scalar, exponent: int) -> Scalar:
    """By multiplications, which are exact for a negative base too."""
    return functools.reduce(Scalar.__mul__, [x] * exponent)


def sign(x: Scalar, *, keeps_nan: bool) -> Scalar:
    """Unless it `keeps_nan`, the sign of NaN is 0."""
    return x.like(1).where(x.compare("gt", 0), x.like(-1).where(x.compare("lt", 0), x if keeps_nan else 0))


def sigmoid(x: Scalar) -> Scalar:
    return _times_sigmoid(x.like(1), x)


def silu(x: Scalar) -> Scalar:
    return _times_sigmoid(x, x)


def gelu(x: Scalar) -> Scalar:
    return x * (((x * math.sqrt(0.5)).apply("math.erf") + 1) * 0.5)


def tanh_gelu(x: Scalar) -> Scalar:
    """(1 + tanh z) / 2 is computed as sigmoid(2z), which keeps its digits where it is small."""
    return _times_sigmoid(x, x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))


def _times_sigmoid(factor: Scalar, x: Scalar) -> Scalar:
    return factor / ((-x).apply("math.exp") + 1)


def bitcast(x: Scalar, dtype: np.typing.DTypeLike) -> Scalar:
    return Scalar(build.create("arith.bitcast", element_type(dtype), [x.value]), is_unsigned(np.dtype(dtype)))


def bit_count(word: Scalar) -> Scalar:
    """Of a uint32."""
    pairs = word - (word.binary("shr", 1) & 0x55555555)
    nibbles = (pairs & 0x33333333) + (pairs.binary("shr", 2) & 0x33333333)
    return ((nibbles + nibbles.binary("shr", 4) & 0x0F0F0F0F) * 0x01010101).binary("shr", 24)
