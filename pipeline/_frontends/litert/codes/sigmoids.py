"""The logistic function and tanh from int16 to int16. Both interpolate one table, of `sigmoid(x) - 1/2`."""

import numpy as np

from pipeline._frontends.litert.codes.coding import Coding
from pipeline._frontends.litert.codes.tables import entry, lines, start_and_rise
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import absolute
from pipeline._tensor_ops.tensor import Tensor, constant

# Samples have 16 fractional bits, and lie 1/24 apart. An argument has 9 bits between two of them.
_SAMPLES, _SAMPLES_PER_UNIT, _BITS = 256, 24, 9


def logistic(code: Scalar, source: Coding) -> Scalar:
    """In steps of 1/32768."""
    excess = _excess(_argument(code, source, powers=(-12,)), _BITS, most=32766)
    return ((excess + (1 << 15 + _BITS) + (1 << _BITS)) >> _BITS + 1).to(np.int16)


def tanh(code: Scalar, source: Coding) -> Scalar:
    """In steps of 1/32768. It is `2 * sigmoid(2 * x) - 1`, and one bit less doubles `x`."""
    bits = _BITS - 1
    excess = _excess(_argument(code, source, powers=(-12, -11)), bits, most=32767)
    return ((excess + (1 << bits - 1)) >> bits).to(np.int16)


def _argument(code: Scalar, source: Coding, powers: tuple[int, ...]) -> Scalar:
    """A scale that is near one of these powers of two is taken for it."""
    is_near = source.power is not None and source.power in powers
    scale = 2.0 ** (source.power or 0) if is_near else source.scale
    multiplier, shift = scale * (_SAMPLES_PER_UNIT << _BITS), 0
    while multiplier <= 32767 / 2 and shift < 31:
        multiplier, shift = 2 * multiplier, shift + 1
    return (source.steps(code) * int(multiplier) + (1 << shift >> 1)) >> shift


def _excess(x: Scalar, bits: int, most: int) -> Scalar:
    """With `bits` more fractional bits than a sample has. It is `most` from the last sample on."""
    size = absolute(x)
    start, rise = start_and_rise(entry(_table(most), (size >> bits).binary("min", _SAMPLES - 1).to(np.uint8)))
    excess = (start << bits) + rise * (size & (1 << bits) - 1)
    return excess.binary("xor", x >> 31)


def _table(most: int) -> Tensor:
    """Each sample is raised by half of the error that its line has in the middle."""
    places = np.arange(_SAMPLES - 1) + np.array([[0], [0.5], [1]])
    start, middle, end = 65536 / (1 + np.exp(-places / _SAMPLES_PER_UNIT)) - 32768
    samples = np.append(np.rint(start + (middle - (start + end) / 2) / 2), 32767)
    return constant(np.append(lines(samples), most << 16), np.int32)
