"""The integer LSTM's sigmoid and tanh of every int16, with the roundings of gemmlowp's 16-bit fractions.

A number's `bits` are those between its sign and its point. The results have none.
"""

import math

import numpy as np

from pipeline._frontends.litert.codes.tables import every_code
from pipeline_ir.dtypes import Array

ONE = (1 << 15) - 1


def logistic_table() -> Array:
    """For numbers of 3 bits."""
    x = every_code(np.int16).astype(np.int64)
    above = np.minimum(2 * _twice_the_inverse(_exp(-abs(x), 3)), ONE)
    return np.select([x > 0, x < 0], [above, ONE - above], _fixed(0.5)).astype(np.int16)


def tanh_table(bits: int) -> Array:
    x = every_code(np.int16).astype(np.int64)
    above = 4 * (_twice_the_inverse(_exp(-abs(x), bits + 1)) - _fixed(1, 2))
    return (np.sign(x) * np.minimum(above, ONE)).astype(np.int16)


def _exp(x: Array, bits: int) -> Array:
    """Of a negative number: a Taylor series at -1/8, times a factor for each higher bit."""
    quarter = _fixed(0.25, bits)
    low = (x & quarter - 1) - quarter
    offset = (low << bits) + _fixed(1 / 8)
    square = _product(offset, offset)
    cubic = _product(_shifted(_product(square, square), 2) + _product(square, offset), _fixed(1 / 3))
    centre = _fixed(math.exp(-1 / 8))
    result = np.minimum(centre + _product(offset + _shifted(cubic + square, 1), centre), ONE)
    for size in (2.0**power for power in range(-2, min(bits, 5))):
        result = np.where(low - x & _fixed(size, bits), _product(result, _fixed(math.exp(-size))), result)
    return np.where(x < _fixed(-32, bits), 0, result)


def _twice_the_inverse(x: Array) -> Array:
    """`2 / (1 + x)` with 2 bits, by three steps of Newton's method."""
    half = (x + ONE + 1) // 2
    estimate = _product(half, _fixed(-32 / 17, 2)) + _fixed(48 / 17, 2)
    for _ in range(3):
        estimate = estimate + 4 * _product(estimate, _fixed(1, 2) - _product(half, estimate))
    return estimate


def _product(x: Array, y: Array | int) -> Array:
    return (x * y + (1 << 14)) // (1 << 15)


def _shifted(x: Array, by: int) -> Array:
    """With ties away from zero."""
    shifted: Array = np.sign(x) * ((abs(x) + (1 << by - 1)) >> by)
    return shifted


def _fixed(number: float, bits: int = 0) -> int:
    return round(number * (1 << 15 - bits))
