"""FULLY_CONNECTED scales its sums as `round(double(sum) * scale)`. This gives the same in integers.

Most GPUs have no f64, and one emulated product costs hundreds of instructions.
"""

import numpy as np

from pipeline._frontends.litert.products.integers import Scaling
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import absolute
from pipeline_ir.dtypes import Array, DType

_LARGEST_SUM = (1 << 31) - 1
# No code is this far from its zero point.
_SATURATED = 1 << 16


def as_in_f64(scale: Array, dtype: DType) -> Scaling:
    if dtype == np.int64 and (scale * _LARGEST_SUM < _SATURATED).any():
        return Scaling(_in_f64, [scale])
    fraction, exponent = np.frexp(scale)
    mantissa = np.ldexp(fraction, 64).astype(np.uint64)
    words = [(mantissa >> np.uint64(32)).astype(np.uint32), mantissa.astype(np.uint32)]
    return Scaling(_in_integers, [*words, (-exponent - 2).astype(np.int32)])


def _in_f64(total: Scalar, scale: Scalar) -> Scalar:
    return (total.to(np.float64) * scale).clamp(-_SATURATED, _SATURATED).apply("math.round").to(np.int32)


def _in_integers(total: Scalar, high: Scalar, low: Scalar, shift: Scalar) -> Scalar:
    """The scale is `(high * 2**32 + low) / 2**(66 + shift)`, and `high` has its top bit set."""
    size = absolute(total)
    size = (size if size.value.type.width == 32 else size.binary("min", _LARGEST_SUM)).to(np.uint32)
    zeros = (size | 1).apply("math.ctlz")
    normal = (size << zeros).to(np.uint64)
    # The top 64 of the product's 96 bits. One of its first two is set.
    product = normal * high.to(np.uint64) + (normal * low.to(np.uint64) >> 32)
    # Rounding to 53 bits can lift a product onto a tie. Adding half of their last place does the same.
    top_bit = (product >> 63).to(np.uint32)
    product += (top_bit.like(1 << 9) << top_bit).to(np.uint64)
    halves = (product >> 33).to(np.uint32) >> (shift + zeros).clamp(0, 31)
    steps = (halves + 1 >> 1).to(np.int32)
    return steps.where(total.compare("ge", 0), -steps)
