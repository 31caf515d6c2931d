"""The arithmetic of each format. Every one computes in f32, in the order that its definition does."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import bitcast
from pipeline_ir.dtypes import Array, bit_width
from pipeline_ir.weight_format import Field, WeightFormat, planes_for

# A quartic in the code, from its highest power down. It is within 0.44 of each level less the first.
_IQ4_FIT, _IQ4_FIRST = (1.44801846e-03, 3.62732496e-02, -1.43856375, 24.5005993), -127
# A float of this size counts in ones, so the low bits of a sum with it are the other term, rounded.
_ROUNDER = 1.5 * 2**23
_ONES = 0x01010101


# From the array of a format's last field, a size for each row that none of its weights can exceed.
Bound = Callable[[Array], Array]


@dataclass(frozen=True, kw_only=True)
class StoredFormat(WeightFormat):
    bound: Bound


def _format(
    code: str, formula: Callable[..., Scalar], bound: Bound, *tables: Field, signed: bool = True
) -> StoredFormat:
    def decode(*elements: ir.Value) -> ir.Value:
        return formula(*map(Scalar, elements)).value

    planes = planes_for(bit_width(code)) if bit_width(code) < 8 else ()
    return StoredFormat(code, tables, decode, planes, signed, bound=bound)


def _largest(numbers: Array) -> Array:
    """Floats order as their bits do, but for the sign, and numpy is many times quicker on those."""
    signed, unsigned = (numbers.view(f"{kind}{numbers.itemsize}") for kind in "iu")
    extremes = np.stack([signed.max(-1).view(unsigned.dtype), unsigned.max(-1)])
    return np.asarray(np.abs(extremes.view(numbers.dtype).astype(np.float32)).max(0), np.float64)


def _scale_times(most: int) -> Bound:
    return lambda scales: most * _largest(scales)


def _pair_times(first: int, second: int) -> Bound:
    def bound(pairs: Array) -> Array:
        halves = pairs.view(np.float16)
        return first * _largest(halves[..., ::2]) + second * _largest(halves[..., 1::2])

    return bound


def _float(x: Scalar) -> Scalar:
    return x.to(np.float32)


def _parts(x: Scalar, bits: int) -> tuple[Scalar, Scalar]:
    """Two unsigned numbers that share an element, so that one load fetches both."""
    word, mask = x.to(np.int32), (1 << bits) - 1
    return word & mask, word.binary("shr", bits) & mask


def _halves(word: Scalar) -> list[Scalar]:
    return [_float(bitcast(half.to(np.int16), np.float16)) for half in _parts(word, 16)]


def _scaled(code: Scalar, scale: Scalar) -> Scalar:
    return _float(code) * _float(scale)


def _scaled_twice(code: Scalar, step: Scalar, scale: Scalar) -> Scalar:
    return _float(code) * (_float(scale) * _float(step))


def _with_offset(code: Scalar, pair: Scalar) -> Scalar:
    # The product fits an f32's mantissa, so it makes no difference whether a device fuses the two steps.
    return _float(code).apply("math.fma", *_halves(pair))


def _with_minimum(code: Scalar, steps: Scalar, pair: Scalar) -> Scalar:
    counts = _parts(steps, bit_width(str(steps.value.type)) // 2)
    scale, minimum = (unit * _float(count) for unit, count in zip(_halves(pair), counts, strict=True))
    return _float(code).apply("math.fma", scale, -minimum)


def _iq4_level(code: Scalar) -> Scalar:
    """Rounds a polynomial, which takes half the instructions of picking from the table."""
    x = _float(code)
    level = x.like(_IQ4_FIT[0])
    for coefficient in (*_IQ4_FIT[1:], _ROUNDER + _IQ4_FIRST):
        level = level.apply("math.fma", x, coefficient)
    return bitcast(level, np.int32).to(np.int8)


def _fp4_levels(word: ir.Value) -> ir.Value:
    """Twice the numbers in E2M1, four at once. Sizes 0 to 7 stand for 0, 1, 2, 3, 4, 6, 8 and 12."""
    codes = Scalar(word)
    sizes, fours, signs = (codes & bits * _ONES for bits in (7, 4, 8))
    past_four = codes & (fours - fours.binary("shr", 2))
    levels = sizes + past_four + ((sizes + _ONES).binary("shr", 2) & 2 * _ONES)
    # `128 - level` never carries into the next byte. With its top bit flipped, it is `-level`.
    ones, tops = signs.binary("shr", 3), signs.binary("shl", 4)
    return (levels.binary("xor", tops - ones) + ones).binary("xor", tops).value


def _mxfp4(level: Scalar, exponent: Scalar) -> Scalar:
    power = Scalar(exponent.value, unsigned=True).to(np.int32)
    # Half of 2 ** (power - 127). The two smallest are subnormal.
    bits = power.like(1 << 21).binary("shl", power).where(power.compare("lt", 2), (power - 1) * (1 << 23))
    return _float(level) * bitcast(bits, np.float32)


def _mxfp4_bound(exponents: Array) -> Array:
    return np.asarray(6 * 2.0 ** (exponents.view(np.uint8).max(-1) - 127.0))


@functools.cache
def floats(element: str) -> StoredFormat:
    return _format(element, _float, _largest)


@functools.cache
def with_zero_points(bits: int, run: int, scale: str) -> StoredFormat:
    """GPTQ's and AWQ's `(code - zero) * scale`. Codes and zero points are held less half their range."""

    def formula(code: Scalar, zero: Scalar, factor: Scalar) -> Scalar:
        return (_float(code) - _float(zero)) * _float(factor)

    return _format(f"i{bits}", formula, _scale_times(1 << bits), Field("i8", run), Field(scale, run))


@functools.cache
def symmetric(bits: int, run: int, scale: str = "f16") -> StoredFormat:
    return _format(f"i{bits}", _scaled, _scale_times(1 << bits - 1), Field(scale, run))


_SCALE, _PAIR = Field("f16", 32), Field("i32", 32)
_BLOCK_SCALE, _BLOCK_PAIR = Field("f16", 256), Field("i32", 256)

GGML = {
    "F32": floats("f32"),
    "F16": floats("f16"),
    "BF16": floats("bf16"),
    "Q4_0": symmetric(4, 32),
    "Q4_1": _format("i4", _with_offset, _pair_times(15, 1), _PAIR, signed=False),
    "Q5_0": symmetric(5, 32),
    "Q5_1": _format("i5", _with_offset, _pair_times(31, 1), _PAIR, signed=False),
    "Q8_0": symmetric(8, 32),
    "Q2_K": _format("i2", _with_minimum, _pair_times(3 * 15, 15), Field("i8", 16), _BLOCK_PAIR, signed=False),
    "Q3_K": _format("i3", _scaled_twice, _scale_times(4 * 32), Field("i8", 16), _BLOCK_SCALE),
    "Q4_K": _format(
        "i4", _with_minimum, _pair_times(15 * 63, 63), Field("i16", 32), _BLOCK_PAIR, signed=False
    ),
    "Q5_K": _format(
        "i5", _with_minimum, _pair_times(31 * 63, 63), Field("i16", 32), _BLOCK_PAIR, signed=False
    ),
    "Q6_K": _format("i6", _scaled_twice, _scale_times(32 * 128), Field("i8", 16), _BLOCK_SCALE),
    "IQ4_NL": _format(
        "i4", lambda code, scale: _scaled(_iq4_level(code), scale), _scale_times(127), _SCALE, signed=False
    ),
    "IQ4_XS": _format(
        "i4",
        lambda code, *scales: _scaled_twice(_iq4_level(code), *scales),
        _scale_times(127 * 32),
        Field("i8", 32),
        _BLOCK_SCALE,
        signed=False,
    ),
    "MXFP4": replace(_format("i4", _mxfp4, _mxfp4_bound, Field("i8", 32)), levels=_fp4_levels),
}
