"""Takes whole quarter turns off an angle of any size, without losing the digits of what is left."""

import math
from fractions import Fraction
from functools import cache

from pipeline_kernels._codegen.doubles import Double
from pipeline_kernels._codegen.reals import where
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._codegen.soft_float import Parts, is_finite
from pipeline_kernels._codegen.wide import Wide, multiply_words

# Below this, a count of quarter turns has few enough bits for its products with `_PIECES` to be exact.
_MODEST = 50_000
# Of pi/2, by the last binary place of each.
_PIECES = (7, 16, 25, 34, 60)
# An f64 takes so many words of 2/pi, from a place that its exponent picks.
_WINDOW, _LARGEST_EXPONENT = 6, 971


@cache
def _two_over_pi(places: int) -> int:
    """Its first binary places, by Machin's formula."""
    one = 1 << places + 32

    def arccot(x: int) -> int:
        return sum((-1) ** n * (one // x ** (2 * n + 1) // (2 * n + 1)) for n in range(places // 4))

    return (one << places) // (8 * arccot(5) - 2 * arccot(239))


# These reach 94 places past the last bit of the largest f32.
_TWO_OVER_PI = _two_over_pi(198)


def quarter_turns(x: Reg) -> tuple[Reg, Reg]:
    """A count that is right modulo four, and the rest, which is about pi/4 in size at most."""
    b = x.builder
    turns = b.apply("math.roundeven", x * (2 / math.pi))
    rest, remaining = x, Fraction(2**198, _TWO_OVER_PI)
    for bits in _PIECES:
        piece = Fraction(math.floor(remaining * 2**bits), 2**bits)
        rest, remaining = rest - turns * float(piece), remaining - piece
    modest = [b.pure("arith.fptosi", "i32", turns), rest]
    is_huge = (abs(x) > _MODEST) & (abs(x) < math.inf)
    count, rest = b.branch(is_huge, ["i32", "f32"], lambda: _in_integers(x), lambda: modest)
    return count, rest


def _in_integers(x: Reg) -> list[Reg]:
    """Payne and Hanek's method: of 2/pi, only the places near the float's last bit affect the result."""
    b, bits = x.builder, x.bitcast("i32")
    mantissa, zero = (bits & 0x7FFFFF) | 0x800000, b.constant(0)
    shift = 254 - ((bits >> 23) & 0xFF)

    def word(position: int) -> Reg:
        chosen = b.constant(_TWO_OVER_PI >> 32 * position)
        for skipped in range(1, 4):
            chosen = (shift >= 32 * skipped).select(_TWO_OVER_PI >> 32 * (position + skipped), chosen)
        return chosen

    tail, low, high = (Wide(word(n), word(n + 1)).shift_right(shift & 31, signed=False).low for n in range(3))
    carry = (Wide(mantissa, zero) * Wide(tail, zero)).high
    # Quarter turns, with two whole bits and 62 of fraction.
    turns = Wide(mantissa, zero) * Wide(low, high) + Wide(carry, zero)
    count = (turns.high + (1 << 29)) >> 30
    rest = (turns << b.constant(2)).to_float(signed=True) * (math.pi / 2**65)
    return [(bits < 0).select(-count, count), (bits < 0).select(-rest, rest)]


def double_quarter_turns(x: Double) -> tuple[Reg, Double]:
    """The same for an f64, whose rest can lose 61 bits to cancellation."""
    b, (mantissa, exponent) = x.builder, Parts.of(x.bits)
    table, shift = _two_over_pi(_LARGEST_EXPONENT + 32 * _WINDOW - 2), _LARGEST_EXPONENT - exponent
    words = [b.constant(table >> 32 * place) for place in range(64 + _WINDOW)]
    for skipped in (32, 16, 8, 4, 2, 1):
        is_skipped = (shift & 32 * skipped).compare("ne", 0)
        words = [is_skipped.select(words[n + skipped], words[n]) for n in range(skipped + _WINDOW)]
    window = [Wide(*words[n : n + 2]).shift_right(shift & 31, signed=False).low for n in range(_WINDOW)]
    # Quarter turns, with two whole bits.
    *_, low, lower_middle, upper_middle, high = multiply_words(mantissa.words, window)[:_WINDOW]
    count = (high + (1 << 29)) >> 30
    head = Double.from_integer(Wide(upper_middle, high - (count << 30)), is_signed=True, exponent=-62)
    rest = (head + Double.from_integer(Wide(low, lower_middle), is_signed=False, exponent=-126)) * (
        math.pi / 2
    )
    rest = where(~is_finite(x.bits), math.nan, where(x.is_negative(), -rest, rest))
    is_small = abs(x) < math.pi / 4
    return is_small.select(0, x.is_negative().select(-count, count)), where(is_small, x, rest)
