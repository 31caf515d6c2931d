"""IEEE 754 arithmetic on the bits of an f64, in 32-bit integers. Results round to nearest, ties to even.

Each op takes its operands apart, computes a few more bits than it keeps, and rounds once. The lowest of those
bits is sticky: it is set if anything was dropped below it.
"""

from __future__ import annotations

from typing import NamedTuple

from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._codegen.wide import Wide, multiply_words

SIGN = 0x80000000
# High words. The low word of each is zero.
_INFINITY, _NAN = 0x7FF00000, 0x7FF80000


class FloatFormat(NamedTuple):
    exponent_bits: int
    fraction_bits: int

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1


SINGLE, DOUBLE = FloatFormat(8, 23), FloatFormat(11, 52)


class Parts(NamedTuple):
    """A finite magnitude, `mantissa * 2**exponent`."""

    mantissa: Wide
    exponent: Reg

    @staticmethod
    def of(bits: Wide) -> Parts:
        field = (bits.high >> 20) & 0x7FF
        leading_one = field.equals(0).select(0, 1 << 20)
        exponent = field.builder.apply("arith.maxsi", field, 1) - (DOUBLE.bias + DOUBLE.fraction_bits)
        return Parts(Wide(bits.low, bits.high & 0xFFFFF | leading_one), exponent)

    def normalized(self, width: int = 53) -> Parts:
        """With a mantissa of exactly this many bits, unless it is zero."""
        shift = self.mantissa.leading_zeros() - (64 - width)
        return Parts(self.mantissa << shift, self.exponent - shift)

    def rounded(self, form: FloatFormat = DOUBLE, *, to_odd: bool = False) -> Wide:
        """The code of the nearest float. Rounding `to_odd` makes a second, coarser rounding right."""
        b, (mantissa, exponent) = self.exponent.builder, self.normalized(64)
        field = exponent + (63 + form.bias)
        # A subnormal keeps fewer bits. Two more than are kept decide the rounding.
        long = _shift_sticky(mantissa, b.apply("arith.maxsi", 1 - field, 0) + (61 - form.fraction_bits))
        code = long.shift_right(b.constant(2), signed=False)
        is_odd = code.low & 1
        step = (
            (long.low & 3).equals(0).select(0, is_odd ^ 1) if to_odd else ((long.low & 3) + is_odd + 1) >> 2
        )
        # The mantissa's leading one adds the last step to the exponent's field.
        fraction_bits, last_field = b.constant(form.fraction_bits), 2 * form.bias + 1
        code += Wide.extend(b.apply("arith.maxsi", field - 1, 0), signed=False) << fraction_bits
        code += Wide.extend(step, signed=False)
        code = code.where(field < last_field, Wide.constant(b, last_field << form.fraction_bits))
        return mantissa.where(mantissa.is_zero(), code)


def magnitude(bits: Wide) -> Wide:
    return Wide(bits.low, bits.high & ~SIGN)


def signed(size: Wide, sign: Reg) -> Wide:
    """Only the top bit of `sign` counts."""
    return Wide(size.low, size.high | sign & SIGN)


def is_finite(bits: Wide) -> Reg:
    return magnitude(bits).high < _INFINITY


def is_nan(bits: Wide) -> Reg:
    return magnitude(bits).compare("ugt", _from_high(bits, _INFINITY))


def add(left: Wide, right: Wide) -> Wide:
    is_ordered = magnitude(left).compare("uge", magnitude(right))
    large, small = left.where(is_ordered, right), right.where(is_ordered, left)
    top, bottom, spare = Parts.of(large), Parts.of(small), left.low.builder.constant(9)
    addend = _shift_sticky(bottom.mantissa << spare, top.exponent - bottom.exponent)
    is_difference = (left.high ^ right.high) < 0
    total = (top.mantissa << spare) + (-addend).where(is_difference, addend)
    sign = total.is_zero().select(left.high & right.high, large.high)
    special = _from_high(left, _NAN).where(is_difference & ~is_finite(small), large)
    return signed(Parts(total, top.exponent - spare).rounded(), sign).where(is_finite(large), special)


def multiply(left: Wide, right: Wide) -> Wide:
    first, second = Parts.of(left).normalized(64), Parts.of(right).normalized(64)
    *dropped, low, high = multiply_words(first.mantissa.words, second.mantissa.words)
    product = Parts(_sticky(Wide(low, high), Wide(*dropped)), first.exponent + second.exponent + 64)
    is_undefined = is_nan(left) | is_nan(right) | magnitude(left).is_zero() | magnitude(right).is_zero()
    special = _from_high(left, is_undefined.select(_NAN, _INFINITY))
    return signed(
        product.rounded().where(is_finite(left) & is_finite(right), special), left.high ^ right.high
    )


def divide(left: Wide, right: Wide) -> Wide:
    """A long division, whose digits of 19 bits are estimated in f32."""
    b, top, bottom = left.low.builder, Parts.of(left).normalized(), Parts.of(right).normalized()
    quotient, rest, bits = Wide.constant(b, 0), top.mantissa, b.constant(19)
    factor = 2.0**19 / bottom.mantissa.to_float(signed=False)
    for _ in range(3):
        digit = Wide.nearest(rest.to_float(signed=True) * factor)
        # What is left is smaller than the divisor, so it fits though both terms wrap.
        quotient, rest = (quotient << bits) + digit, (rest << bits) - digit * bottom.mantissa
    size = Parts(_settled(quotient, rest), top.exponent - bottom.exponent - 57).rounded()
    by_zero = magnitude(right).is_zero()
    is_undefined = is_nan(left) | is_nan(right) | ~(is_finite(left) | is_finite(right))
    is_undefined |= by_zero & magnitude(left).is_zero()
    special = _from_high(left, is_undefined.select(_NAN, is_finite(right).select(_INFINITY, 0)))
    return signed(size.where(is_finite(left) & is_finite(right) & ~by_zero, special), left.high ^ right.high)


def square_root(bits: Wide) -> Wide:
    """An f32's root, extended twice as in a long division."""
    b, (square, exponent) = bits.low.builder, Parts.of(bits).normalized()
    square, places = square << (exponent & 1), (14, 15)
    root = Wide.nearest(b.apply("math.sqrt", square.to_float(signed=False)))
    rest = square - root * root
    for count in places:
        digit = Wide.nearest(rest.to_float(signed=True) / root.to_float(signed=False) * 2.0 ** (count - 1))
        before = root << b.constant(count)
        root = before + digit
        rest = (rest << b.constant(2 * count)) - digit * (before + root)
    size = Parts(_settled(root, rest), (exponent >> 1) - sum(places)).rounded()
    is_own_root = magnitude(bits).is_zero() | (bits.high >= _INFINITY)
    return bits.where(is_own_root, _from_high(bits, _NAN).where(bits.high < 0, size))


def from_single(value: Reg) -> Wide:
    b, bits = value.builder, value.bitcast("i32")
    size = bits & ~SIGN
    # A subnormal moves up until its leading one counts as the exponent's last step.
    shift = b.apply("arith.maxsi", b.apply("math.ctlz", size) - SINGLE.exponent_bits, 0)
    rebias = (size < 0x7F800000).select((DOUBLE.bias - SINGLE.bias) - shift, 0x7FF - 0xFF)
    high = size.equals(0).select(0, (size << shift >> 3) + (rebias << 20))
    return signed(Wide(size << shift << 29, high), bits)


def to_single(bits: Wide, *, to_odd: bool) -> Reg:
    size = is_nan(bits).select(0x7FC00000, Parts.of(bits).rounded(SINGLE, to_odd=to_odd).low)
    return (size | bits.high & SIGN).bitcast("f32")


def _from_high(like: Wide, high: Reg | int) -> Wide:
    b = like.low.builder
    return Wide(b.constant(0), b.register(high, "i32"))


def _settled(nearest: Wide, rest: Wide) -> Wide:
    """The floor with a sticky bit, from an integer that is within one of the result, and its remainder."""
    return _sticky(nearest + Wide.extend(rest.high >> 31, signed=True), rest)


def _sticky(kept: Wide, dropped: Wide) -> Wide:
    return Wide(kept.low | dropped.is_zero().select(0, 1), kept.high)


def _shift_sticky(value: Wide, by: Reg) -> Wide:
    by = by.builder.apply("arith.minsi", by, 63)
    kept = value.shift_right(by, signed=False)
    # A shift of 63 can keep only the top bit, which the sticky one then stands for.
    return _sticky(kept, value - (kept << by))
