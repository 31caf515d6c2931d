"""The one matcher for `(convert(codes) - zero) * scale`, however it is spelled.

It matches only the form, and leaves the rest to its users. `raise-quant` asks whether the arithmetic is
exactly a quant op's. `integer-ops` and the back end ask whether a product can take the codes themselves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, Self, TypeVar

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.dtypes import bit_width, is_float

_MAX_SCALES = 3


class Expression(Protocol):
    """What the matcher walks: a tensor, or a scalar in a loop's body. It has a number at each position."""

    @property
    def type(self) -> str: ...

    @property
    def constant(self) -> float | None:
        """The number, where it is the same at every position."""

    def match(self, *names: str) -> Sequence[Self]:
        """The operands of the op that computes the number, provided that it has one of these names."""


E = TypeVar("E", bound=Expression)


@dataclass(frozen=True)
class Number(Generic[E]):
    """A term without its widening conversions, and the types that those went `through`.

    `sitofp(extsi(x : i8 to i32) to f32)` is the term `x`, through ("i32", "f32").
    """

    term: E
    signed: bool = True
    through: tuple[str, ...] = ()

    @classmethod
    def behind(cls, term: E) -> Self:
        through: tuple[str, ...] = ()
        while operands := term.match("arith.sitofp", "arith.extsi", "arith.extf"):
            term, through = operands[0], (term.type, *through)
        if operands := term.match("arith.uitofp", "arith.extui"):
            return cls(operands[0], False, (term.type, *through))
        return cls(term, True, through)

    @property
    def bits(self) -> int:
        return bit_width(self.term.type)

    @property
    def is_integer(self) -> bool:
        constant = self.term.constant
        return not is_float(self.term.type) or (constant is not None and constant % 1 == 0)

    def convert(self, value: ir.Value, element: str) -> ir.Value:
        """This number's value in a body, as another type."""
        return build.convert(value, element, signed=self.signed)


@dataclass(frozen=True)
class Dequantized(Generic[E]):
    """`(codes - zero) * scales`. `rounding` is the narrowest float type that the product passes through."""

    codes: Number[E]
    zero: Number[E] | None = None
    # The subtraction itself, where there is a zero point.
    difference: Number[E] | None = None
    scales: tuple[E, ...] = ()
    rounding: str = "f32"

    @property
    def terms(self) -> list[E]:
        return [self.codes.term, *([self.zero.term] if self.zero else []), *self.scales]

    @property
    def is_integer(self) -> bool:
        return not is_float(self.codes.term.type) and (self.zero is None or self.zero.is_integer)

    @property
    def may_wrap(self) -> bool:
        """Whether the zero point is taken off in a type no wider than the codes'."""
        return self.difference is not None and self.difference.bits <= self.codes.bits

    @property
    def has_narrow_codes(self) -> bool:
        """Whether the codes have at most 16 bits, and are widened before any arithmetic."""
        return bool(self.codes.through) and 1 < self.codes.bits <= 16 and not self.may_wrap

    def map(self, change: Callable[[E], E]) -> Dequantized[E]:
        zero, difference = (x and replace(x, term=change(x.term)) for x in (self.zero, self.difference))
        codes = replace(self.codes, term=change(self.codes.term))
        return Dequantized(codes, zero, difference, tuple(map(change, self.scales)), self.rounding)

    def rounded(self, element: str) -> Dequantized[E]:
        return replace(self, rounding=min(self.rounding, element, key=bit_width))


def readings(term: E, depth: int = _MAX_SCALES) -> Iterator[Dequantized[E]]:
    """Each way to read a term as `(codes - zero) * scales`. Either side of a product may be the scale."""
    if operands := term.match("arith.mulf"):
        for inner, scale in (operands, operands[::-1]) if depth else ():
            for found in readings(inner, depth - 1):
                yield replace(found, scales=(*found.scales, scale)).rounded(term.type)
        return
    for inner in term.match("arith.truncf", "arith.extf") if depth else ():
        yield from (found.rounded(term.type) for found in readings(inner, depth - 1) if found.scales)
    number = Number.behind(term)
    if number.signed and (operands := number.term.match("arith.subf", "arith.subi")):
        found = Dequantized(Number.behind(operands[0]), Number.behind(operands[1]), number)
        yield found
        # A difference that may have wrapped is itself the code.
        if not found.may_wrap:
            return
    yield Dequantized(number)
