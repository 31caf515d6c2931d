"""The zero point that spreads `[-below, above]` over the codes of an int8.

LiteRT finds it in f64, whose roundings decide a range like ±1. Most GPUs have no f64, so this gets the same
from exact remainders in f32.
"""

import numpy as np

from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import absolute, bitcast

STEPS = 255
_EXPONENT, _FIRST_15_BITS = 0x7F800000, 0x7FFFFE00


def zero_point(below: Scalar, above: Scalar, scale: Scalar) -> Scalar:
    """Counts the steps from the nearer end to zero. `scale` is a step, rounded to f32."""
    from_below = (below * 128).compare("lt", above * 127)
    end, remainder = below.where(from_below, above), below + above - scale * (STEPS + 1) + scale
    tie, head = (end / scale).apply("math.floor") + 0.5, _masked(scale, _FIRST_15_BITS)
    excess = (end - tie * head - tie * (scale - head)) * STEPS - tie * remainder
    excess = excess.where(excess.compare("ne", 0), _drift(tie, scale, remainder))
    # A true tie gives the code that is further from 0.
    is_up = excess.compare("gt", 0).where(excess.compare("ne", 0), tie.compare("gt", 127))
    steps = tie + tie.like(0.5).where(is_up, -0.5)
    return (steps - 128).where(from_below, -steps + 127).to(np.int8)


def _drift(tie: Scalar, scale: Scalar, remainder: Scalar) -> Scalar:
    """Its sign says which way a quotient in f64 leaves an exact tie, if it does."""
    power = _masked(scale, _EXPONENT)
    # What rounding to f64 takes off a step, in 255ths of its last place. That is 2**-29 of an f32's, and
    # 2**29 is 2**5 modulo 255.
    lost = remainder / power * 2 ** (23 + 5)
    lost -= (lost * (1 / STEPS) + 0.5).apply("math.floor") * STEPS
    # It must pass half the last place of a quotient from 64 to 128. A smaller one's drift is rounded off.
    drift = tie * lost * power
    return drift.where(absolute(drift).compare("gt", scale * (32 * STEPS)), 0)


def _masked(x: Scalar, mask: int) -> Scalar:
    return bitcast(bitcast(x, np.int32) & mask, np.float32)
