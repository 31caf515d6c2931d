"""64-bit integers as pairs of words, since many devices have no such type."""

from __future__ import annotations

from dataclasses import dataclass

from pipeline_kernels._emit.builder import Builder
from pipeline_kernels._emit.registers import Reg

_WORD = float(1 << 32)


@dataclass(frozen=True)
class Wide:
    low: Reg
    high: Reg

    @staticmethod
    def constant(builder: Builder, value: int) -> Wide:
        return Wide(builder.constant(value), builder.constant(value >> 32))

    @staticmethod
    def extend(word: Reg, *, signed: bool) -> Wide:
        return Wide(word, word >> 31 if signed else word.builder.constant(0))

    @staticmethod
    def from_float(value: Reg) -> Wide:
        """Rounds toward zero. Both halves of a float's magnitude are exact floats."""
        b, size = value.builder, abs(value)
        high = b.apply("math.floor", size * (1 / _WORD))
        magnitude = Wide(
            b.pure("arith.fptoui", "i32", size - high * _WORD), b.pure("arith.fptoui", "i32", high)
        )
        return (-magnitude).where(value < 0, magnitude)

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
        if self.high is self.low >> 31:
            return self.low
        return self.high.equals(self.low >> 31).select(self.low, (self.high >> 31) ^ 0x7FFFFFFF)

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
        a, b = (x.shift_in_zeros(16) for x in (self.low, other.low))
        c, d = self.low & 0xFFFF, other.low & 0xFFFF
        middle = a * d + (c * d).shift_in_zeros(16)
        carry = a * b + middle.shift_in_zeros(16) + (c * b + (middle & 0xFFFF)).shift_in_zeros(16)
        return Wide(self.low * other.low, carry + self.low * other.high + self.high * other.low)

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
        low = self.low.shift_in_zeros(bits) | (self.high << 1 << (31 - bits))
        return Wide(low, high).where(by < 32, Wide.extend(high, signed=signed))

    def divide(self, other: Wide, *, signed: bool) -> Wide:
        """Rounds toward zero."""
        if signed:
            quotient = abs(self).divide(abs(other), signed=False)
            return (-quotient).where((self.high ^ other.high) < 0, quotient)
        b = self.low.builder
        zero, one = b.constant(0), b.constant(1)

        def in_one_word() -> list[Reg]:
            return [b.apply("arith.divui", self.low, other.low), zero]

        def next_bit(_: object, words: list[Reg]) -> list[Reg]:
            quotient, rest = Wide(*words[:2]) << one, Wide(*words[2:]) << one
            rest = Wide(rest.low | words[1].shift_in_zeros(31), rest.high)
            fits = rest.compare("uge", other) | (words[3] < 0)
            rest = (rest - other).where(fits, rest)
            return [quotient.low | fits.select(1, 0), quotient.high, rest.low, rest.high]

        def bit_by_bit() -> list[Reg]:
            return b.loop(64, [self.low, self.high, zero, zero], next_bit)[:2]

        return Wide(*b.branch((self.high | other.high).equals(0), ["i32"] * 2, in_one_word, bit_by_bit))
