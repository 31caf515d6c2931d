"""Sizes that are known only at run time, each within a range.

A `Size` stands wherever an int would. Whatever needs its very value, or a comparison that its range does not
settle, raises a `RangeError`. So code that was written for ints is right for ranges, or refuses them.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
import numpy.typing as npt

from pipeline_errors import CompileError

# An int, or a `Size`. To a type checker the one is a kind of the other.
Dim: TypeAlias = int
if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object
# Up to so many combinations of its symbols, a size's range is found by trying them all.
_MOST_TRIED = 1 << 18


class RangeError(CompileError):
    """Something needs a fixed size, and was given a range."""


@dataclass(frozen=True)
class Symbol:
    """A size that a call's inputs decide. `slot` is its place in the function's tensor of sizes."""

    slot: int
    name: str
    least: int
    most: int

    @property
    def size(self) -> Dim:
        return self.least if self.least == self.most else Size((((self,), 1),))


@dataclass(frozen=True)
class Step:
    """An operation that no polynomial can express: "//", "min" or "max"."""

    op: str
    left: Dim
    right: Dim
    least: int = field(compare=False)
    most: int = field(compare=False)


Atom = Symbol | Step
_Product = tuple[Atom, ...]


@dataclass(frozen=True, repr=False)
class Size(_Integer):
    """A sum of multiples of products of atoms, in one canonical order. Never a constant: that is an int.

    `==` says whether two are the same formula, so a size that may be 1 is still `!= 1`.
    """

    terms: tuple[tuple[_Product, int], ...]

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        atoms = {atom for product, _ in self.terms for atom in product}
        found = ([x] if isinstance(x, Symbol) else symbols_of(x.left, x.right) for x in atoms)
        return tuple(sorted({each for some in found for each in some}, key=lambda each: each.slot))

    @property
    def atom(self) -> Atom | None:
        """The atom that this size is, with no factor or offset."""
        (product, factor), *others = self.terms
        return product[0] if not others and factor == len(product) == 1 else None

    @cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    def __hash__(self) -> int:
        return self._hash

    def __add__(self, other: Dim) -> Dim:
        return _collect((*self.terms, *_terms(other, self)))

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __neg__(self) -> Dim:
        return self * -1

    def __mul__(self, other: Dim) -> Dim:
        return _collect((x + y, m * n) for x, m in self.terms for y, n in _terms(other, self))

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, _collect(_terms(other, self)))

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(_collect(_terms(other, self)), self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __abs__(self) -> Dim:
        return maximum(self, -self)

    def __bool__(self) -> bool:
        return self > 0 if least(self) >= 0 else self < 0

    def __lt__(self, other: Dim) -> bool:
        low, high = span(self - other)
        return high < 0 if high < 0 or low >= 0 else self._refuse()

    def __ge__(self, other: Dim) -> bool:
        return not self < other

    def __gt__(self, other: Dim) -> bool:
        return self - other - 1 >= 0

    def __le__(self, other: Dim) -> bool:
        return not self > other

    def _refuse(self, *_: object) -> NoReturn:
        raise RangeError(f"it cannot take a range of sizes, and {describe(self)}")

    __index__ = __int__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _refuse

    def __repr__(self) -> str:
        return spell(self, lambda symbol: symbol.name)


def is_ranged(*shapes: Iterable[Dim]) -> bool:
    return any(isinstance(size, Size) for shape in shapes for size in shape)


def least(size: Dim) -> int:
    return span(size)[0]


def most(size: Dim) -> int:
    return span(size)[1]


def span(size: Dim) -> tuple[int, int]:
    """Inclusive bounds, which may be loose only for a formula that falls as well as rises."""
    return _span(size) if isinstance(size, Size) else (size, size)


def minimum(*sizes: Dim) -> Dim:
    return reduce(lambda x, y: _extreme("min", x, y), sizes)


def maximum(*sizes: Dim) -> Dim:
    return reduce(lambda x, y: _extreme("max", x, y), sizes)


def symbols_of(*sizes: Dim) -> list[Symbol]:
    found = {symbol for size in sizes if isinstance(size, Size) for symbol in size.symbols}
    return sorted(found, key=lambda each: each.slot)


def fixed_factor(size: Dim) -> int:
    """The largest number that its formula shows to divide it."""
    return math.gcd(*(factor for _, factor in _terms(size)))


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The size whose product with `divisor` is `dividend`, if there is one."""
    quotient: Dim = 0
    if divisor == 0:
        return None
    leading, factor = _terms(divisor)[0]
    while dividend != 0:
        product, multiple = _terms(dividend)[0]
        rest = list(product)
        if multiple % factor or any(product.count(atom) < leading.count(atom) for atom in leading):
            return None
        for atom in leading:
            rest.remove(atom)
        part = _collect([(tuple(rest), multiple // factor)])
        quotient, dividend = quotient + part, dividend - part * divisor
    return quotient


def fold(size: Dim, leaf: Callable[[Symbol | int], Any], ops: Mapping[str, Callable[[Any, Any], Any]]) -> Any:
    """Rebuilds a size from symbols and numbers, none negative, by ops with the names of `OPS`."""

    def of_atom(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return leaf(atom)
        return ops[atom.op](fold(atom.left, leaf, ops), fold(atom.right, leaf, ops))

    total = None
    for product, factor in sorted(_terms(size), key=lambda term: term[1] < 0):
        factors = [*map(of_atom, product), *([leaf(abs(factor))] if abs(factor) != 1 or not product else [])]
        term = reduce(ops["*"], factors)
        if factor < 0:
            total = ops["-"](leaf(0) if total is None else total, term)
        else:
            total = term if total is None else ops["+"](total, term)
    return total


_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
OPS: Mapping[str, Callable[[Any, Any], Any]] = _ARITHMETIC | {
    "//": lambda x, y: x // y if y != 0 else 0,
    "min": minimum,
    "max": maximum,
}


def substitute(size: Dim, value_of: Callable[[Symbol], Dim]) -> Dim:
    result: Dim = fold(size, lambda leaf: value_of(leaf) if isinstance(leaf, Symbol) else leaf, OPS)
    return result


def evaluate(size: Dim, values: tuple[int, ...]) -> int:
    """`values` has a number for each slot."""
    return int(substitute(size, lambda symbol: values[symbol.slot]))


def tabulate(size: Dim, values: Mapping[Symbol, npt.NDArray[np.int64]]) -> npt.NDArray[np.int64]:
    """Its value for each combination of these, with an axis for each symbol."""
    axes = dict(zip(values, np.ix_(*values.values()), strict=True))
    ops = _ARITHMETIC | {"//": np.floor_divide, "min": np.minimum, "max": np.maximum}
    table = fold(size, lambda leaf: axes[leaf] if isinstance(leaf, Symbol) else leaf, ops)
    return np.broadcast_to(table, [len(each) for each in values.values()])


def spell(size: Dim, name_of: Callable[[Symbol], str]) -> str:
    """As Python would read it."""

    def infix(op: str, rank: int) -> Callable[[tuple[str, int], tuple[str, int]], tuple[str, int]]:
        def bracketed(text: str, own: int, needed: int) -> str:
            return text if own >= needed else f"({text})"

        return lambda x, y: (f"{bracketed(*x, rank)} {op} {bracketed(*y, rank + 1)}", rank)

    ops = {op: infix(op, rank) for op, rank in (("+", 0), ("-", 0), ("*", 1), ("//", 1))}
    ops |= {op: lambda x, y, op=op: (f"{op}({x[0]}, {y[0]})", 2) for op in ("min", "max")}
    return str(fold(size, lambda x: (name_of(x) if isinstance(x, Symbol) else str(x), 2), ops)[0])


def describe(size: Dim) -> str:
    return f"{size} is {least(size)}..{most(size)}"


def _terms(size: Dim, beside: Size | None = None) -> tuple[tuple[_Product, int], ...]:
    if isinstance(size, Size):
        return size.terms
    if beside is not None and not isinstance(size, Integral):
        beside._refuse()
    return (((), int(size)),)


@lru_cache(maxsize=4096)
def _key(atom: Atom) -> tuple[int, str]:
    if isinstance(atom, Symbol):
        return atom.slot, ""
    return 1 << 30, spell(Size((((atom,), 1),)), lambda symbol: f"s{symbol.slot}")


def _collect(terms: Iterable[tuple[_Product, int]]) -> Dim:
    factors: dict[_Product, int] = defaultdict(int)
    for product, factor in terms:
        factors[tuple(sorted(product, key=_key))] += factor
    kept = sorted((x for x in factors.items() if x[1]), key=lambda x: (-len(x[0]), [*map(_key, x[0])]))
    return Size(tuple(kept)) if kept and kept[0][0] else factors[()]


def _step(op: str, left: Dim, right: Dim, low: int, high: int) -> Dim:
    return low if low == high else Size((((Step(op, left, right, low, high),), 1),))


@lru_cache(maxsize=4096)
def _extreme(op: str, left: Dim, right: Dim) -> Dim:
    low, high = span(left - right)
    if high <= 0 or low >= 0:
        return left if (high <= 0) == (op == "min") else right
    pick = min if op == "min" else max
    left, right = sorted((left, right), key=repr)
    return _step(op, left, right, *map(pick, span(left), span(right)))


@lru_cache(maxsize=4096)
def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if (quotient := exact_quotient(dividend, divisor)) is not None:
        return quotient
    if divisor < 0:
        return -dividend // -divisor
    if isinstance(divisor, Size):
        divisor = maximum(divisor, 1)
        corners = [x // y for x in span(dividend) for y in span(divisor)]
        return _step("//", dividend, divisor, min(corners), max(corners))
    whole = _collect((x, n // divisor) for x, n in _terms(dividend) if not x or n % divisor == 0)
    rest = dividend - whole * divisor
    if not isinstance(rest, Size):
        return whole
    if (common := math.gcd(divisor, *(n for x, n in rest.terms if x))) > 1:
        return whole + _collect((x, n // common) for x, n in rest.terms) // (divisor // common)
    for (inner, *others), factor in (term for term in rest.terms if term[0]):
        is_alone = not others and factor == 1
        if is_alone and isinstance(inner, Step) and inner.op == "//" and isinstance(inner.right, int):
            beside = rest - Size((((inner,), 1),))
            return whole + (inner.left + beside * inner.right) // (inner.right * divisor)
    return whole + _step("//", rest, divisor, least(rest) // divisor, most(rest) // divisor)


@lru_cache(maxsize=4096)
def _span(size: Size) -> tuple[int, int]:
    """A sum of ranges is exact where every term rises with the symbols, or every term falls."""
    low = high = 0
    for product, factor in size.terms:
        ends = [factor]
        for atom in product:
            ends = [end * bound for end in (min(ends), max(ends)) for bound in (atom.least, atom.most)]
        low, high = low + min(ends), high + max(ends)
    counts = [each.most - each.least + 1 for each in size.symbols]
    is_simple = len({n > 0 for x, n in size.terms if x}) == 1 and all(
        isinstance(atom, Symbol) for product, _ in size.terms for atom in product
    )
    if is_simple or math.prod(counts) > _MOST_TRIED or max(-low, high) >= 1 << 62:
        return low, high
    values = tabulate(size, {x: np.arange(x.least, x.most + 1) for x in size.symbols})
    return int(values.min()), int(values.max())
