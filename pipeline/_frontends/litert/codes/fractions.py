"""Functions on i32 that stand for fractions. Each rounds where gemmlowp, which LiteRT's kernels call, does.

"Q5" says that 5 bits lie between the sign and the point. The `product` of a Qm and a Qn is a Q(m + n).
"""

import math

from pipeline._tensor_ops.scalar import Scalar
from pipeline_ir.fixed_point import FixedPoint, Rounding, doubling_high_product, rounding_shift

# The nearest that a Q0 comes to 1.
ONE = 2**31 - 1
# It builds the code for any shift that an i32 allows.
_ANY_SCALE = FixedPoint.of([2.0**-32, 2.0**29])
_ROOT_OF_HALF = math.sqrt(0.5)


def product(x: Scalar, y: Scalar | int) -> Scalar:
    return Scalar(doubling_high_product(x.value, y.value if isinstance(y, Scalar) else y))


def shifted_right(x: Scalar, by: Scalar | int) -> Scalar:
    """Rounds, with ties away from zero. `by` is at least 1."""
    return Scalar(rounding_shift(x.value, by.value if isinstance(by, Scalar) else by))


def scaled(x: Scalar, multiplier: Scalar, shift: Scalar) -> Scalar:
    """By a scale that is known only at run time: a Q0 times `2**shift`."""
    return Scalar(_ANY_SCALE.multiply(x.value, multiplier.value, shift.value, rounding=Rounding.DOUBLE))


def headroom(x: Scalar) -> Scalar:
    """How far a number that is not negative can be shifted left."""
    return x.apply("math.ctlz") - 1


def exp(x: Scalar) -> Scalar:
    """From a Q5 that is not positive to a Q0: a Taylor series at -1/8, times a factor per high bit."""
    quarter = _fixed(0.25, 5)
    low = (x & (quarter - 1)) - quarter
    offset = (low << 5) + _fixed(1 / 8)
    square = product(offset, offset)
    cubic = product(shifted_right(product(square, square), 2) + product(square, offset), _fixed(1 / 3))
    centre = _fixed(math.exp(-1 / 8))
    result, high = product(offset + shifted_right(cubic + square, 1), centre) + centre, low - x
    for size in (2.0**power for power in range(-2, 5)):
        is_set = (high & _fixed(size, 5)).compare("ne", 0)
        result = product(result, _fixed(math.exp(-size))).where(is_set, result)
    return result.where(x.compare("ne", 0), ONE)


def reciprocal(x: Scalar) -> tuple[Scalar, Scalar]:
    """For a positive integer: a Q0 and a count, such that `1 / x` is that fraction over `2**count`."""
    room = headroom(x)
    return _inverse_of_sum(((x << room) - _fixed(1, 1)) << 1), x.like(30) - room


def inverse_root(x: Scalar) -> tuple[Scalar, Scalar]:
    """`1 / sqrt(x)` for an integer, as a multiplier and a shift for `scaled`. Zero is taken for 1."""
    # An even shift brings it into [2**27, 2**29), which halved is a Q3 in [1/4, 1).
    pairs = (headroom(x.binary("max", 1)) >> 1) - 1
    normal = (x >> 2).where(pairs.compare("lt", 0), x << (pairs.binary("max", 0) << 1))
    half, root = shifted_right(normal >> 1, 1), x.like(_fixed(1, 3))
    for _ in range(5):
        cube = _shifted_left(product(product(root, root), root), 6)
        root = _shifted_left(product(root, _fixed(1.5, 3)) - product(half, cube), 3)
    shift, is_large = pairs - 11, x.compare("gt", 1)
    multiplier = product(root, _fixed(_ROOT_OF_HALF)) << shift.binary("max", 0)
    return multiplier.where(is_large, ONE), shift.binary("min", 0).where(is_large, 0)


def log(x: Scalar) -> Scalar:
    """From a Q12 of at least 1 to a Q5.

    It is split into a power of sqrt(2) and a `ratio` near 2**(-1/4), for a rational function.
    """
    room, lowered_room = headroom(x), headroom(product(x, _fixed(_ROOT_OF_HALF)))
    raised = _shifted_left(product(x << room, _fixed(_ROOT_OF_HALF)), 1)
    ratio = raised.binary("min", _shifted_left(x, lowered_room))
    quarters = (x.like(45) - (room << 2)).binary("max", x.like(47) - (lowered_room << 2))

    fourth_root = 2**0.25
    centre = _fixed(1 / fourth_root)
    mean, gap = ((ratio - centre + 1) >> 1) + centre, (ratio - centre) << 1
    square = product(gap, gap)
    above = product(gap, ratio) + product(product(gap, square), _fixed(11 / 240 * fourth_root))
    series = gap + product(square, _fixed(fourth_root / 20)) + _fixed(2 / fourth_root - fourth_root)
    below = product(mean, series) + product(gap, _fixed(fourth_root / 4))
    whole = product(quarters * _fixed(0.25, 6), _fixed(math.log(2)))
    return (whole + product(shifted_right(above, 6), _inverse_of_sum(below))) << 1


def _inverse_of_sum(x: Scalar) -> Scalar:
    """`1 / (1 + x)` from a Q0 to a Q0, by three steps of Newton's method in Q2."""
    half = (x >> 1) + _fixed(0.5)
    estimate = product(half, _fixed(-32 / 17, 2)) + _fixed(48 / 17, 2)
    for _ in range(3):
        estimate += product(estimate, x.like(_fixed(1, 2)) - product(half, estimate)) << 2
    return _shifted_left(estimate, 1)


def _shifted_left(x: Scalar, by: Scalar | int) -> Scalar:
    """For a number that is not negative. It saturates."""
    return (x << by).where(x.compare("le", x.like(ONE) >> by), ONE)


def _fixed(number: float, integer_bits: int = 0) -> int:
    return round(number * (1 << 31 - integer_bits))
