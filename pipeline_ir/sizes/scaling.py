"""A size times a float, rounded as the floats themselves round it.

In f64, `int(n * 0.7)` is `7 * n // 10` up to 89. But 0.7 is stored a little low, and 90 gives 62. So the
formula is a line `(slope * n + offset) // divisor`, whose offset changes at a few values of `n`.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np

from pipeline_ir.dtypes import Array
from pipeline_ir.sizes.size import Dim, RangeError, Size, describe, least, maximum, minimum, most

_MOST_VALUES, _MOST_OFFSETS = 1 << 25, 64
# A power of two, whose product with any float is exact.
_FAR = 1 << 40


def scaled(size: Dim, rounded: Callable[[Array], Array]) -> Dim:
    """The formula that equals `rounded` at every value of the size.

    `rounded` maps an array of sizes to whole numbers, and is a straight line but for its rounding.
    """
    if not isinstance(size, Size):
        return int(rounded(np.array([size]))[0])
    # A size such as `300 * n` takes few values, and has a simpler formula in `n`.
    spacing = math.gcd(*(coefficient for product, coefficient in size.terms if product))
    n, rest = size // spacing, size % spacing
    lines = []
    if most(n) - least(n) < _MOST_VALUES:
        numbers = np.arange(least(n), most(n) + 1)
        values = rounded(numbers * spacing + rest).astype(np.int64)
        for slope in _slopes(Fraction(int(rounded(np.array([_FAR]))[0]) * spacing, _FAR), numbers):
            lowest = values * slope.denominator - numbers * slope.numerator
            if offsets := _offsets(lowest, lowest + slope.denominator - 1):
                lines.append((slope, offsets))
                if len(offsets) == 1:
                    break
    if not lines:
        raise RangeError(
            f"{describe(size)}, which is too wide a range to follow how its scaling rounds. Narrow it, or "
            "compute the size in integers, as in n * 13 // 10"
        )
    slope, offsets = min(lines, key=lambda line: len(line[1]))
    total, previous = slope.numerator * n, 0
    for position, offset in offsets.items():
        has_begun = minimum(maximum(n - int(numbers[position]) + 1, 0), 1)
        total, previous = total + (offset - previous) * has_begun, offset
    return total // slope.denominator


def _slopes(true: Fraction, numbers: Array) -> Iterator[Fraction]:
    """Simplest first: the fractions that stay near the true line, and keep the formula within 32 bits."""
    for slope in dict.fromkeys(true.limit_denominator(1 << bits) for bits in range(31)):
        drift = abs(slope - true) * slope.denominator * len(numbers)
        reach = abs(slope.numerator) * int(np.abs(numbers[[0, -1]]).max()) + slope.denominator
        if drift < _MOST_OFFSETS and reach < 1 << 31:
            yield slope


def _offsets(lowest: Array, highest: Array) -> dict[int, int] | None:
    """The fewest offsets that stay between these bounds, by the position at which each begins."""
    offsets, start = {}, 0
    for _ in range(_MOST_OFFSETS):
        low, high = np.maximum.accumulate(lowest[start:]), np.minimum.accumulate(highest[start:])
        length = int(np.count_nonzero(low <= high))
        offsets[start] = int(np.clip(0, low[length - 1], high[length - 1]))
        if (start := start + length) == len(lowest):
            return offsets
    return None
