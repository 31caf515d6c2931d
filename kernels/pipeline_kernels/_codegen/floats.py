"""Every float up to f32 in an f32 register, from integer operations where a device promises no better."""

import math
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.traversal import producer
from pipeline_kernels._codegen.registers import Reg

_SIGN = 0x80000000
_HALF, _INFINITY = 0x3F000000, 0x7F800000
# The leading bit of a mantissa.
_ONE = 1 << 23
# A constant of so few bits, such as 6, 49 or 255, is cheap to divide by.
_SHORT_DIVISOR = 8


@dataclass(frozen=True)
class _Format:
    """A small format with subnormals.

    Codes past `largest` are infinite and then NaN, as far as it has them.
    """

    exponent_bits: int
    mantissa_bits: int
    largest: int
    has_infinity: bool

    @property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @property
    def sign_bit(self) -> int:
        return self.exponent_bits + self.mantissa_bits

    @property
    def last_code(self) -> int:
        return (1 << self.sign_bit) - 1

    @property
    def smallest(self) -> float:
        return 2.0 ** (1 - self.bias - self.mantissa_bits)


_FORMATS = {
    "f16": _Format(5, 10, 0x7BFF, has_infinity=True),
    "f8E5M2": _Format(5, 2, 0x7B, has_infinity=True),
    "f8E4M3FN": _Format(4, 3, 0x7E, has_infinity=False),
    "f4E2M1FN": _Format(2, 1, 0x7, has_infinity=False),
}


def decode(bits: Reg, element: str) -> Reg:
    """The value of a code. Bits above the format's own are ignored."""
    if element in ("f32", "bf16"):
        return (bits << (16 if element == "bf16" else 0)).bitcast("f32")
    if element == "f8E8M0FNU":
        code = bits & 0xFF
        return code.equals(0xFF).select(math.nan, code.equals(0).select(1 << 22, code << 23).bitcast("f32"))
    if element == "f16" and bits.builder.use("exact_float16"):
        return unpack_half(bits)
    if element == "f16" and bits.builder.use("preserve_infinity"):
        return _with_subnormals(unpack_half(bits), bits)
    form = _FORMATS[element]
    code = bits & form.last_code
    normal = ((code << 23 - form.mantissa_bits) + (127 - form.bias << 23)).bitcast("f32")
    subnormal = bits.builder.pure("arith.sitofp", "f32", code) * form.smallest
    size = (code < 1 << form.mantissa_bits).select(subnormal, normal)
    if form.largest < form.last_code:
        special = code.equals(form.largest + 1).select(math.inf, math.nan) if form.has_infinity else math.nan
        size = (code > form.largest).select(special, size)
    return (size.bitcast("i32") | ((bits << 31 - form.sign_bit) & _SIGN)).bitcast("f32")


def unpack_half(bits: Reg) -> Reg:
    """The device's own conversion. Unlike `decode`, it may flush subnormals, which small scales are."""
    pair = bits.builder.pure("spirv.GL.UnpackHalf2x16", "vector<2xf32>", bits)
    return bits.builder.pure("vector.extract", "f32", pair, static_position=ir.DenseI64ArrayAttr.get([0]))


def _with_subnormals(converted: Reg, bits: Reg) -> Reg:
    """A subnormal counts steps of 2 ** -24, as the mantissa of 0.5 does. Any other f16 is at least that."""
    size = (bits & 0x7FFF | _HALF).bitcast("f32") - 0.5
    return (size >= abs(converted)).select(
        (bits << 16 & _SIGN | size.bitcast("i32")).bitcast("f32"), converted
    )


def encode(value: Reg, element: str) -> Reg:
    """The nearest code, ties to even."""
    b, bits = value.builder, value.bitcast("i32")
    if element == "f32":
        return bits
    if element == "bf16":
        return ((bits & 0x7FFFFFFF) > _INFINITY).select(0x7FC0, _drop_bits(bits, 16))
    if element == "f8E8M0FNU":
        return (bits + (1 << 22)).shift_in_zeros(23) & 0xFF
    if element == "f16" and b.use("exact_float16"):
        return pack_halves(value, b.constant(0, "f32"))
    # The tests are on the bits, which a driver that assumes finite floats cannot fold away.
    form, size = _FORMATS[element], bits & 0x7FFFFFFF
    normal = _drop_bits(size - (127 - form.bias << 23), 23 - form.mantissa_bits)
    steps = b.apply("math.roundeven", size.bitcast("f32") * (1 / form.smallest))
    code = (size < 128 - form.bias << 23).select(b.pure("arith.fptosi", "i32", steps), normal)
    code = b.apply("arith.minsi", code, min(form.largest + 1, form.last_code))
    return (size > _INFINITY).select(form.last_code, code) | (bits.shift_in_zeros(31) << form.sign_bit)


def pack_halves(low: Reg, high: Reg) -> Reg:
    """A word of the two nearest f16s, ties to even. Unlike `encode`, it lets a device flush subnormals."""
    b = low.builder
    if not (b.use("exact_float16") or b.use("round_float16")):
        return encode(low, "f16") | encode(high, "f16") << 16
    b.features.add("float16")
    halves = (b.pure("arith.truncf", "f16", value) for value in (low, high))
    return b.pure("spirv.Bitcast", "i32", b.pure("vector.from_elements", "vector<2xf16>", *halves))


def round_to(value: Reg, element: str) -> Reg:
    return value if element == "f32" else decode(encode(value, element), element)


def divide_exactly(dividend: Reg, divisor: Reg) -> Reg:
    """The correctly rounded quotient, though a device's own may be 2.5 ULP off.

    Any quotient may be rounded to a code later, so all are corrected but those of a softmax or a sigmoid.
    """
    b, known = dividend.builder, divisor.constant
    if known and is_power_of_two(known):
        return dividend * (1 / known)
    if known == 0:
        # lavapipe takes a division by a constant zero to be undefined.
        return dividend * math.copysign(math.inf, known)
    if _is_estimate(dividend.value) or _is_estimate(divisor.value) or b.use("exact_division"):
        return dividend / divisor
    if known and 1 < abs(known) < 2**24 and math.frexp(known)[0] * 2**_SHORT_DIVISOR % 1 == 0:
        return _divide_by_short(dividend, known)
    top, bottom = dividend.bitcast("i32"), divisor.bitcast("i32")
    # Subtracting the bits gives the sign and the exponent. The mantissa's leading one adds the last step.
    head = (top - (bottom - (126 << 23))) & (_SIGN | _INFINITY)
    quotient = head + _divide_mantissas(*(x & _ONE - 1 | _ONE for x in (top, bottom)))
    above, below = (x.shift_in_zeros(23) & 0xFF for x in (top, bottom))
    are_normal = [(above - 1).compare("ult", 254), (below - 1).compare("ult", 254)]
    is_usual = b.all_of([*are_normal, (above - (below - 125)).compare("ult", 253)])
    return is_usual.select(quotient.bitcast("f32"), dividend / divisor)


def is_power_of_two(number: float) -> bool:
    """Of either sign, and with a reciprocal that is a normal f32."""
    return abs(math.frexp(number)[0]) == 0.5 and 2.0**-126 <= abs(number) <= 2.0**126


def add_product(total: Reg, left: Reg, right: Reg | float) -> Reg:
    """A device may round the product or not, but may not reorder this with other ops."""
    return left.builder.pure("spirv.GL.Fma", "f32", left, right, total, no_contraction=ir.UnitAttr.get())


def _divide_by_short(dividend: Reg, divisor: float) -> Reg:
    """A guess of 16 bits times a divisor of 8 is exact, and so is the remainder.

    The corrected quotient of the mantissa is then within 2**-37 of the true one, which no tie is within
    2**-33 of.
    """
    bits = dividend.bitcast("i32")
    mantissa, power = (bits & _ONE - 1 | 127 << 23).bitcast("f32"), (bits & -_ONE).bitcast("f32")
    guess = ((mantissa * (1 / divisor)).bitcast("i32") & -(1 << _SHORT_DIVISOR)).bitcast("f32")
    quotient = add_product(guess, add_product(mantissa, guess, -divisor), 1 / divisor)
    return dividend.is_nan().select(dividend, quotient * power)


def _is_estimate(value: ir.Value) -> bool:
    """Whether it is an exponential, or a sum with one, in which a device errs by more than in dividing."""
    terms = total.operands if (total := producer(value, "spirv.FAdd")) else [value]
    return any(producer(term, "math.exp") for term in terms)


def _divide_mantissas(top: Reg, bottom: Reg) -> Reg:
    """The quotient of two integers of 24 bits, scaled to 24 bits and rounded. It is never a tie."""
    b = top.builder
    reciprocal = 1 / b.pure("arith.sitofp", "f32", bottom)

    def whole(number: Reg, factor: Reg) -> Reg:
        return b.pure("arith.fptosi", "i32", b.pure("arith.sitofp", "f32", number) * factor)

    top = (top < bottom).select(top << 1, top)
    # The guess falls a little short, so what it leaves is positive, and fits a word though the terms wrap.
    guess = whole(top, reciprocal * (_ONE - 8))
    rest = (top << 23) - guess * bottom
    # This is off by one only where the rest is nearly a whole multiple, which rounding puts right.
    steps = whole(rest, reciprocal)
    return guess + steps + (rest > steps * bottom + (bottom >> 1)).select(1, 0)


def _drop_bits(bits: Reg, count: int) -> Reg:
    return (bits + ((1 << count - 1) - 1) + (bits.shift_in_zeros(count) & 1)).shift_in_zeros(count)
