"""Functions of one code that are computed at compile time, and looked up."""

import ctypes
import ctypes.util
import functools
from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from pipeline._frontends.litert.codes.coding import Coding
from pipeline._tensor_ops.filters import evaluated
from pipeline._tensor_ops.loops import Body, elementwise
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import ModelError
from pipeline_ir.dtypes import Array
from pipeline_ir.scalar_ops import round_away

RealFunction = Callable[[Array], Array]

# A function of an int16 is a line between each two of 513 samples.
_SEGMENTS, _SEGMENT_BITS = 512, 7


def every_code(dtype: npt.DTypeLike) -> Array:
    """In the order of a table: that of their bits."""
    size = np.dtype(dtype).itemsize
    return np.arange(1 << 8 * size, dtype=f"u{size}").view(dtype)


def entry(table: Tensor, code: Scalar, dropped_bits: int = 0) -> Scalar:
    """The code's bits are the index, which so needs no check."""
    index = Scalar(Scalar(code.value, unsigned=True).to_index().value, unsigned=True)
    return table.unchecked_at(index >> dropped_bits if dropped_bits else index)


def tabulated(body: Body, source: npt.DTypeLike, target: npt.DTypeLike) -> Tensor:
    """The table of a function that is written as IR."""
    return evaluated(elementwise(body, constant(every_code(source)), dtype=target))


def sampled(function: RealFunction, source: Coding, target: Coding) -> Body:
    """A function on f32 as one on codes."""
    with np.errstate(all="ignore"):
        if source.dtype == np.int16:
            if target.zero:
                raise ModelError("its int16 result must have the zero point 0")
            return interpolated(function, np.float32(source.scale), source.zero, np.float32(target.scale))
        reals = (every_code(source.dtype).astype(np.float32) - source.zero) * source.scale
        codes = round_away(function(reals) * (1 / np.float32(target.scale))) + target.zero
    return functools.partial(entry, constant(codes.clip(target.low, target.high), target.dtype))


def interpolated(function: RealFunction, scale: np.floating, zero: int, result_scale: np.floating) -> Body:
    """From int16 to int16. It is sampled in the type of the scales."""
    real = type(scale)
    first, last = scale * real(-32768 - zero), scale * real(32767 - zero)
    stride = (last - first) / _SEGMENTS
    places = first + np.arange(_SEGMENTS + 1, dtype=real) * stride
    factor = 65536 / (result_scale * 32767 - result_scale * -32768)
    ends, middles = function(places) * factor, round_away(function(places[:-1] + stride / 2) * factor)
    starts = round_away(ends[:-1])
    # Each sample takes on half of the error that its line has in the middle.
    errors = round_away((ends[1:] + starts) / 2) - middles
    samples = np.append(starts - round_away(errors / 2), round_away(function(np.array([last])) * factor))
    samples = np.where(np.isnan(samples), ends, samples).clip(-32768, 32767)
    table = constant(np.roll(lines(samples), _SEGMENTS // 2))

    def body(code: Scalar) -> Scalar:
        start, rise = start_and_rise(entry(table, code, _SEGMENT_BITS))
        along = rise * (code.to(np.int32) & (1 << _SEGMENT_BITS) - 1) + (1 << _SEGMENT_BITS - 1)
        return (start + (along >> _SEGMENT_BITS)).to(np.int16)

    return body


def lines(samples: Array) -> Array:
    """From each sample of int16 to the next. A line's start and its rise share a word, and so a load."""
    whole = samples.astype(np.int32)
    return np.asarray(whole[:-1] << 16 | np.diff(whole) & 0xFFFF)


def start_and_rise(line: Scalar) -> tuple[Scalar, Scalar]:
    return line >> 16, line << 16 >> 16


def libm(name: str, x: Array) -> Array:
    """A function of C's on f32. LiteRT calls these, and numpy's differ from them in the last bit."""
    function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, _math_library()))
    return np.array([*map(function, x.tolist())], np.float32)


@functools.cache
def _math_library() -> ctypes.CDLL:
    return ctypes.CDLL(ctypes.util.find_library("m"))
