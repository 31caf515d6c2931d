"""Takes whole quarter turns off an angle of any size, without losing the digits of what is left."""

import math
from fractions import Fraction

from pipeline_kernels._emit.registers import Reg
from pipeline_kernels._emit.wide import Wide

# Below this, a count of quarter turns has few enough bits for its products with `_PIECES` to be exact.
_MODEST = 50_000
# Of pi/2, by the last binary place of each.
_PIECES = (7, 16, 25, 34, 60)
# The first 198 binary places of 2/pi, which reach 94 past the last bit of the largest float.
_TWO_OVER_PI = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F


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
