"""64-bit integers as pairs of words, since many devices have no such type."""

from __future__ import annotations

from collections.abc import Sequence

from torch_mlir import ir

from pipeline_kernels._codegen.registers import Reg, RegisterBuilder

WORD_RANGE = range(-(1 << 31), 1 << 31)
_WORD = float(1 << 32)


class Wide:
    def __init__(self, low: Reg, high: Reg) -> None:
        self.low, self._high = low, high

    @property
    def high(self) -> Reg:
        return self._high

    @staticmethod
    def constant(builder: RegisterBuilder, value: int) -> Wide:
        if value in WORD_RANGE:
            return Short(builder.constant(value), value, value)
        return Wide(builder.constant(value), builder.constant(value >> 32))

    @staticmethod
    def extend(word: Reg, *, signed: bool) -> Wide:
        if word.constant is not None:
            return Wide.constant(word.builder, int(word.constant) if signed else int(word.constant) % 2**32)
        return Short(word, *Short.ANY) if signed else Wide(word, word.builder.constant(0))

    @staticmethod
    def from_float(value: Reg) -> Wide:
        """Rounds toward zero. Both halves of a float's magnitude are exact floats."""
        b, size = value.builder, abs(value)
        high = b.apply("math.floor", size * (1 / _WORD))
        magnitude = Wide(
            b.pure("arith.fptoui", "i32", size - high * _WORD), b.pure("arith.fptoui", "i32", high)
        )
        return (-magnitude).where(value < 0, magnitude)

    @staticmethod
    def nearest(value: Reg) -> Wide:
        """To a float that fits one word."""
        b = value.builder
        return Wide.extend(b.pure("arith.fptosi", "i32", b.apply("math.roundeven", value)), signed=True)

    @staticmethod
    def product(left: Reg, right: Reg) -> Wide:
        """Of two unsigned words."""
        a, b = (x.shift_in_zeros(16) for x in (left, right))
        c, d = left & 0xFFFF, right & 0xFFFF
        middle = a * d + (c * d).shift_in_zeros(16)
        carry = a * b + middle.shift_in_zeros(16) + (c * b + (middle & 0xFFFF)).shift_in_zeros(16)
        return Wide(left * right, carry)

    @property
    def words(self) -> list[Reg]:
        return [self.low, self.high]

    @property
    def known(self) -> int | None:
        """Its signed value, if that is a constant."""
        if self.low.constant is None or self.high.constant is None:
            return None
        return int(self.high.constant) << 32 | int(self.low.constant) & 0xFFFFFFFF

    def is_zero(self) -> Reg:
        return (self.low | self.high).equals(0)

    def leading_zeros(self) -> Reg:
        low, high = (word.builder.apply("math.ctlz", word) for word in self.words)
        return self.high.equals(0).select(low + 32, high)

    def to_float(self, *, signed: bool) -> Reg:
        b = self.low.builder
        size = abs(self) if signed else self
        # Keeps the top 32 bits and a sticky one, so that there is one rounding.
        excess = 32 - b.apply("math.ctlz", size.high)
        top = size.shift_right(excess, signed=False)
        inexact = ~(top << excess).equals(size)
        scale = ((excess + 127) << 23).bitcast("f32")
        result = b.pure("arith.uitofp", "f32", top.low | inexact.select(1, 0)) * scale
        return (self.high < 0).select(-result, result) if signed else result

    def saturate(self) -> Reg:
        """As a word, such that an index that is out of range stays so."""
        return self.fits_a_word().select(self.low, (self.high >> 31) ^ 0x7FFFFFFF)

    def fits_a_word(self) -> Reg:
        return self.high.equals(self.low >> 31)

    def where(self, condition: Reg, otherwise: Wide) -> Wide:
        return Wide(condition.select(self.low, otherwise.low), condition.select(self.high, otherwise.high))

    def equals(self, other: Wide) -> Reg:
        return self.low.equals(other.low) & self.high.equals(other.high)

    def compare(self, predicate: str, other: Wide) -> Reg:
        if predicate in ("eq", "ne"):
            return self.equals(other) if predicate == "eq" else ~self.equals(other)
        by_low = self.low.compare("u" + predicate[1:], other.low)
        return self.high.equals(other.high).select(by_low, self.high.compare(predicate, other.high))

    def __add__(self, other: Wide) -> Wide:
        low = self.low + other.low
        return Wide(low, self.high + other.high + low.compare("ult", self.low).select(1, 0))

    def __sub__(self, other: Wide) -> Wide:
        borrow = self.low.compare("ult", other.low).select(1, 0)
        return Wide(self.low - other.low, self.high - other.high - borrow)

    def __neg__(self) -> Wide:
        return Wide.constant(self.low.builder, 0) - self

    def __abs__(self) -> Wide:
        return (-self).where(self.high < 0, self)

    def __mul__(self, other: Wide) -> Wide:
        low, carry = Wide.product(self.low, other.low).words
        return Wide(low, carry + self.low * other.high + self.high * other.low)

    def __lshift__(self, by: Reg) -> Wide:
        bits = by & 31
        low, high = (
            self.low << bits,
            (self.high << bits) | self.low.shift_in_zeros(1).shift_in_zeros(31 - bits),
        )
        return Wide(low, high).where(by < 32, Wide(by.builder.constant(0), low))

    def shift_right(self, by: Reg, *, signed: bool) -> Wide:
        bits = by & 31
        high = self.high >> bits if signed else self.high.shift_in_zeros(bits)
        if by.constant is not None and by.constant >= 32:
            return Wide.extend(high, signed=signed)
        if by.constant:
            return Wide(self.low.shift_in_zeros(bits) | (self.high << (32 - bits)), high)
        low = self.low.shift_in_zeros(bits) | (self.high << 1 << (31 - bits))
        return Wide(low, high).where(by < 32, Wide.extend(high, signed=signed))

    def divide(self, other: Wide, *, signed: bool) -> Wide:
        """Rounds toward zero."""
        if signed:
            quotient = abs(self).divide(abs(other), signed=False)
            return (-quotient).where((self.high ^ other.high) < 0, quotient)
        b = self.low.builder
        if (known := other.known) and known > 0 and known.bit_count() == 1:
            return self.shift_right(b.constant(known.bit_length() - 1), signed=False)

        def in_one_word() -> list[Reg]:
            return [b.apply("arith.divui", self.low, other.low), b.constant(0)]

        def by_estimates() -> list[Reg]:
            """Adds 18 bits of quotient, and never overshoots. A loop would count against lavapipe's limit."""
            quotient, rest, factor = Wide.constant(b, 0), self, (1 - 2.0**-19) / other.to_float(signed=False)
            for _ in range(4):
                estimate = Wide.from_float(rest.to_float(signed=False) * factor)
                quotient, rest = quotient + estimate, rest - estimate * other
            return (quotient + Wide.extend(rest.compare("uge", other).select(1, 0), signed=False)).words

        return Wide(*b.branch((self.high | other.high).equals(0), ["i32"] * 2, in_one_word, by_estimates))


class Short(Wide):
    """An i64 whose bounds fit a signed word, as nearly every index's do. Its high word is made on demand."""

    ANY = WORD_RANGE[0], WORD_RANGE[-1]

    def __init__(self, low: Reg, least: int, most: int) -> None:
        self.low, self.least, self.most = low, least, most

    @property
    def high(self) -> Reg:
        return self.low >> 31 if self.least < 0 else self.low.builder.constant(0)

    def to_float(self, *, signed: bool) -> Reg:
        if signed or self.least >= 0:
            return self.low.builder.pure("arith.sitofp", "f32", self.low)
        return super().to_float(signed=False)

    def saturate(self) -> Reg:
        return self.low

    def fits_a_word(self) -> Reg:
        return self.low.builder.constant(True, "i1")

    def where(self, condition: Reg, otherwise: Wide) -> Wide:
        if not isinstance(otherwise, Short):
            return super().where(condition, otherwise)
        least, most = min(self.least, otherwise.least), max(self.most, otherwise.most)
        return Short(condition.select(self.low, otherwise.low), least, most)

    def compare(self, predicate: str, other: Wide) -> Reg:
        """Sign extension keeps the unsigned order too."""
        if isinstance(other, Short):
            return self.low.compare(predicate, other.low)
        return super().compare(predicate, other)

    def __mul__(self, other: Wide) -> Wide:
        if not isinstance(other, Short):
            return super().__mul__(other)
        b = self.low.builder
        pair = b.pure("spirv.SMulExtended", "!spirv.struct<(i32, i32)>", self.low, other.low)
        places = (ir.ArrayAttr.get([b.integer_attribute(word, "i32")]) for word in (0, 1))
        return Wide(*(b.pure("spirv.CompositeExtract", "i32", pair, indices=place) for place in places))


def multiply_words(left: Sequence[Reg], right: Sequence[Reg]) -> list[Reg]:
    """The whole product of two unsigned numbers of any length, each with its lowest word first."""
    zero = left[0].builder.constant(0)
    total = [zero] * (len(left) + len(right))
    for row, factor in enumerate(left):
        carry = zero
        for place, word in enumerate(right, row):
            total[place], carry = (
                Wide.product(factor, word) + Wide(total[place], zero) + Wide(carry, zero)
            ).words
        total[row + len(right)] = carry
    return total
