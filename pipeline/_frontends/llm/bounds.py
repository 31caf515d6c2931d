"""How large a layer's activations can get on any text, which decides where f16 can hold them.

Before its gain, the result of an RMS norm over `n` features is a vector no longer than `sqrt(n)`.
"""

import math
from typing import NamedTuple

import numpy as np

from pipeline_ir.dtypes import Array
from pipeline_ir.halves import LARGEST_HALF, Halves

# A margin for rounding on the way.
_LIMIT = 0.99 * LARGEST_HALF
# A bound is up to some 2 ** 14 times a typical element, so this leaves those far above f16's subnormals.
_SCALE = 2.0**-8
# Weights that are all under this are mostly subnormal as f16.
_TINY = 2.0**-12
# Under this bound, too much of a cache would be subnormal in f16, and some GPUs read those as zero.
_LEAST_BOUND = 1


class CacheFormat(NamedTuple):
    """A cache holds its numbers times `scale`, which is a power of two and so costs no precision."""

    dtype: type[np.generic] = np.float32
    scale: float = 1

    @property
    def is_plain_half(self) -> bool:
        return self == CacheFormat(np.float16)

    @classmethod
    def holding(cls, bound: float) -> "CacheFormat":
        scales = (scale for scale in (1, _SCALE) if _LEAST_BOUND <= bound * scale <= _LIMIT)
        return next((cls(np.float16, scale) for scale in scales), cls())


def fits_half(bound: float) -> bool:
    return bound <= _LIMIT


def for_linear(input_bound: float, row_bounds: Array, *, is_amplified: bool) -> Halves:
    """Whether f16 can hold a linear's operands.

    A row of tiny weights is subnormal in f16. That matters if all rows are tiny, or if its result
    `is_amplified`, as queries are by huge keys.
    """
    largest = row_bounds.max()
    critical = row_bounds if is_amplified else largest
    if not fits_half(largest) or ((critical > 0) & (critical < _TINY)).any():
        return Halves.UNFIT
    return Halves.FIT if fits_half(input_bound) else Halves.MAY_OVERFLOW


def after_norm(gain: Array) -> float:
    """A bound on each feature of an RMS norm's result. It bounds the length of any pair of them too."""
    return float(np.abs(gain).max()) * math.sqrt(len(gain))


def after_linear(gain: Array, largest_weight: float, bias: Array) -> float:
    """A bound on the results of a linear that reads an RMS norm, by the Cauchy-Schwarz inequality."""
    longest_row = largest_weight * float(np.linalg.norm(gain.astype(np.float64)))
    return longest_row * math.sqrt(len(gain)) + float(np.abs(bias).max())
