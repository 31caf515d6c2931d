"""Sizes that are known only at run time, as formulas of symbols that each have a range.

A `Size` stands wherever an int would. With `n` in 1..8:

    (2 * n + 4) // 2     is the size `n + 2`, in 3..10
    n + 2 > 1            is True, since that holds for every `n`
    n > 4, range(n)      raise a `RangeError`

So code that was written for ints is either right for a range, or refuses it.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache, partial, reduce, wraps
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeAlias, TypeVar, cast

import numpy as np
import numpy.typing as npt

from pipeline_errors import CompileError
from pipeline_ir.remembering import lazy

# An int, or a `Size`. To a type checker, `Size` is a subclass of int.
Dim: TypeAlias = int
if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object
_Function = TypeVar("_Function", bound=Callable[..., Any])
# Up to this many combinations of its symbols, a size's range is found by trying them all.
_MOST_TRIED = 1 << 18


class RangeError(CompileError):
    """Something needs a fixed size, and was given a range."""


@dataclass(frozen=True)
class Symbol:
    """A number in `least..most`, which each call has at `slot` in its tensor of sizes.

    A formula does not care who writes that slot. It is the size of an input, or else the device measures it.
    """

    slot: int
    name: str
    least: int
    most: int
    is_measured: bool = field(default=False, kw_only=True)

    # Whether it holds IR, as the symbol for a `?` does.
    holds_ir: ClassVar[bool] = False

    @property
    def size(self) -> Dim:
        return self.least if self.least == self.most else Size((((self,), 1),))

    @lazy
    def order(self) -> tuple[int, Any]:
        """Its place in a formula's canonical order."""
        return self.slot, ""

    def __str__(self) -> str:
        return self.name


Symbols = tuple[Symbol, ...]


@dataclass(frozen=True)
class _Nonlinear:
    """`left // right`, `min(left, right)` or `max(left, right)`, which a polynomial treats as a variable."""

    op: str
    left: Dim
    right: Dim
    least: int = field(compare=False)
    most: int = field(compare=False)

    @lazy
    def order(self) -> tuple[int, Any]:
        return 1 << 30, size_text(Size((((self,), 1),)))


_Variable = Symbol | _Nonlinear
# A product of variables, and its coefficient.
_Term = tuple[tuple[_Variable, ...], int]


@dataclass(frozen=True, repr=False, eq=False)
class Size(_Integer):
    """A polynomial in canonical order. Arithmetic whose result is a constant gives an int.

    `==` says whether two are the same formula, so a size that may be 1 is still `!= 1`.
    """

    terms: tuple[_Term, ...]

    @staticmethod
    def of(size: Dim) -> Size:
        """A `Size` even for a constant, such as one that a tensor's type gives as `?`."""
        return size if isinstance(size, Size) else Size(_terms(size))

    @lazy
    def symbols(self) -> Symbols:
        found: dict[Symbol, None] = {}
        for product, _ in self.terms:
            for variable in product:
                own = (
                    [variable] if isinstance(variable, Symbol) else symbols_of(variable.left, variable.right)
                )
                found |= dict.fromkeys(own)
        return tuple(sorted(found, key=_order))

    @property
    def symbol(self) -> Symbol | None:
        """The symbol that this size is, with no factor or offset."""
        match self.terms:
            case [([Symbol() as symbol], 1)]:
                return symbol
        return None

    @lazy
    def _key(self) -> int | tuple[_Term, ...]:
        product, coefficient = self.terms[0]
        return self.terms if product else coefficient

    @lazy
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Size):
            return self._key == other._key
        return self._key == other if isinstance(other, int) else NotImplemented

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
        return _print(self, str)


def is_ranged(*shapes: Iterable[Dim]) -> bool:
    return any(isinstance(size, Size) for shape in shapes for size in shape)


def least(size: Dim) -> int:
    return span(size)[0]


def most(size: Dim) -> int:
    return span(size)[1]


def span(size: Dim) -> tuple[int, int]:
    """Inclusive bounds. They may be loose only for a formula that falls as well as rises."""
    return _span(size) if isinstance(size, Size) else (size, size)


def is_at_most(size: Dim, limit: Dim) -> bool:
    """Whether that holds in every call. Unlike `<=`, it is False where it depends on the call."""
    return least(limit - size) >= 0


def minimum(*sizes: Dim) -> Dim:
    return reduce(partial(_extreme, "min"), sizes) if Size in map(type, sizes) else min(sizes)


def maximum(*sizes: Dim) -> Dim:
    return reduce(partial(_extreme, "max"), sizes) if Size in map(type, sizes) else max(sizes)


def symbols_of(*sizes: Dim) -> list[Symbol]:
    found = dict.fromkeys(symbol for size in sizes if isinstance(size, Size) for symbol in size.symbols)
    return sorted(found, key=_order)


def fixed_factor(size: Dim) -> int:
    """The largest number that its formula shows to divide it: 4 for `8 * n + 4`."""
    return math.gcd(*(coefficient for _, coefficient in _terms(size)))


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The size whose product with `divisor` is `dividend`, if there is one."""
    quotient: Dim = 0
    if divisor == 0:
        return None
    leading, factor = _terms(divisor)[0]
    while dividend != 0:
        product, coefficient = _terms(dividend)[0]
        if coefficient % factor or any(product.count(x) < leading.count(x) for x in leading):
            return None
        rest = list(product)
        for variable in leading:
            rest.remove(variable)
        part = _collect([(tuple(rest), coefficient // factor)])
        quotient, dividend = quotient + part, dividend - part * divisor
    return quotient


def divided_evenly(size: Dim, divisor: int) -> Dim:
    """For a caller who knows that nothing remains, though the formula does not show it.

    The coefficients become fractions, so that multiplying by `divisor` gives `size` again.
    """
    return _collect((product, cast(int, Fraction(n, divisor))) for product, n in _terms(size))


_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
# The ops that a formula is made of.
OPS: Mapping[str, Callable[[Any, Any], Any]] = _ARITHMETIC | {
    "//": lambda x, y: x // y if y != 0 else 0,
    "min": minimum,
    "max": maximum,
}


def fold(size: Dim, leaf: Callable[[Symbol | int], Any], ops: Mapping[str, Callable[[Any, Any], Any]]) -> Any:
    """Computes a formula in another domain, such as text, MLIR values or a shader's registers.

    `leaf` converts a symbol or a number, which is never negative. `ops` has a function for each of `OPS`.
    """

    def convert(variable: _Variable) -> Any:
        if isinstance(variable, Symbol):
            return leaf(variable)
        return ops[variable.op](fold(variable.left, leaf, ops), fold(variable.right, leaf, ops))

    total, denominator = None, math.lcm(*(coefficient.denominator for _, coefficient in _terms(size)))
    for product, coefficient in sorted(_terms(size), key=lambda term: term[1] < 0):
        number = int(abs(coefficient) * denominator)
        factors = [*map(convert, product), *([leaf(number)] if number != 1 or not product else [])]
        term = reduce(ops["*"], factors)
        if coefficient < 0:
            total = ops["-"](leaf(0) if total is None else total, term)
        else:
            total = term if total is None else ops["+"](total, term)
    return total if denominator == 1 else ops["//"](total, leaf(denominator))


def substitute(size: Dim, value_of: Callable[[Symbol], Dim]) -> Dim:
    result: Dim = fold(size, lambda leaf: value_of(leaf) if isinstance(leaf, Symbol) else leaf, OPS)
    return result


def upper_bound(size: Dim, unknown: Symbol) -> Dim:
    """A formula of the other symbols that is at least `size`, whatever `unknown` is."""

    def ends(leaf: Symbol | int) -> list[Dim]:
        if leaf == unknown:
            return [unknown.least, unknown.most]
        return [leaf.size if isinstance(leaf, Symbol) else leaf]

    def at_corners(op: Callable[[Dim, Dim], Dim], left: list[Dim], right: list[Dim]) -> list[Dim]:
        corners = [op(x, y) for x in left for y in right]
        return list(dict.fromkeys([minimum(*corners), maximum(*corners)]))

    bound: Dim = fold(size, ends, {name: partial(at_corners, op) for name, op in OPS.items()})[-1]
    return bound


def evaluate(size: Dim, values: tuple[int, ...]) -> int:
    """In one call. `values` has the size in each slot."""
    return int(substitute(size, lambda symbol: values[symbol.slot]))


def tabulate(size: Dim, values: Mapping[Symbol, npt.NDArray[np.int64]]) -> npt.NDArray[np.int64]:
    """Its value for each combination of these, with an axis for each symbol."""
    axes = dict(zip(values, np.ix_(*values.values()), strict=True))
    ops = _ARITHMETIC | {"//": np.floor_divide, "min": np.minimum, "max": np.maximum}
    table = fold(size, lambda leaf: axes[leaf] if isinstance(leaf, Symbol) else leaf, ops)
    return np.broadcast_to(table, list(map(len, values.values())))


def size_text(size: Dim) -> str:
    """The form in the IR, where symbols go by their slots: `s0 * s1 + 2`. `str` gives it with their names."""
    return _print(size, lambda symbol: f"s{symbol.slot}")


def describe(size: Dim) -> str:
    """For a message: `n + 2 is 3..10`."""
    return f"{size} is {least(size)}..{most(size)}"


def _print(size: Dim, name_of: Callable[[Symbol], str]) -> str:
    """As a Python expression. On the way, each part is its text and its precedence."""

    def bracketed(text: str, precedence: int, needed: int) -> str:
        return text if precedence >= needed else f"({text})"

    def infix(op: str, own: int) -> Callable[[tuple[str, int], tuple[str, int]], tuple[str, int]]:
        return lambda x, y: (f"{bracketed(*x, own)} {op} {bracketed(*y, own + 1)}", own)

    ops = {op: infix(op, precedence) for op, precedence in (("+", 0), ("-", 0), ("*", 1), ("//", 1))}
    ops |= {op: lambda x, y, op=op: (f"{op}({x[0]}, {y[0]})", 2) for op in ("min", "max")}
    return str(fold(size, lambda leaf: (name_of(leaf) if isinstance(leaf, Symbol) else str(leaf), 2), ops)[0])


_order = operator.attrgetter("order")


def _terms(size: Dim, other_operand: Size | None = None) -> tuple[_Term, ...]:
    if isinstance(size, Size):
        return size.terms
    if other_operand is not None and not isinstance(size, Integral):
        other_operand._refuse()
    return (((), int(size)),)


def _collect(terms: Iterable[_Term]) -> Dim:
    """Adds up like terms, and puts the highest degree first."""
    sums: dict[tuple[_Variable, ...], int] = defaultdict(int)
    for product, coefficient in terms:
        sums[tuple(sorted(product, key=_order)) if len(product) > 1 else product] += coefficient
    kept = [term for term in sums.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (-len(term[0]), [*map(_order, term[0])]))
    return Size(tuple(kept)) if kept and kept[0][0] else int(sums[()])


def _cached(function: _Function) -> _Function:
    """The cache outlives every module, so it keeps no size that holds IR."""
    cached = lru_cache(maxsize=4096)(function)

    @wraps(function)
    def choose(*arguments: Any) -> Any:
        for argument in arguments:
            # A constant `Size` equals its int, so the cache would give the one for the other.
            if isinstance(argument, Size) and (not argument.symbols or argument.symbols[0].holds_ir):
                return function(*arguments)
        return cached(*arguments)

    return cast(_Function, choose)


def _nonlinear(op: str, left: Dim, right: Dim, low: int, high: int) -> Dim:
    return low if low == high else Size((((_Nonlinear(op, left, right, low, high),), 1),))


@_cached
def _extreme(op: str, left: Dim, right: Dim) -> Dim:
    low, high = span(left - right)
    if high <= 0 or low >= 0:
        return left if (high <= 0) == (op == "min") else right
    pick = min if op == "min" else max
    left, right = sorted((left, right), key=repr)
    return _nonlinear(op, left, right, *map(pick, span(left), span(right)))


@_cached
def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if (quotient := exact_quotient(dividend, divisor)) is not None:
        return quotient
    if divisor < 0:
        return -dividend // -divisor
    if isinstance(divisor, Size):
        divisor = maximum(divisor, 1)
        corners = [x // y for x in span(dividend) for y in span(divisor)]
        return _nonlinear("//", dividend, divisor, min(corners), max(corners))
    # (4 * b + n + 5) // 4  is  b + 1 + (n + 1) // 4
    whole = _collect(
        (product, n // divisor) for product, n in _terms(dividend) if not product or n % divisor == 0
    )
    rest = dividend - whole * divisor
    if not isinstance(rest, Size):
        return whole
    # (2 * n + 1) // 4  is  n // 2
    if (common := math.gcd(divisor, *(n for product, n in rest.terms if product))) > 1:
        return whole + _collect((product, n // common) for product, n in rest.terms) // (divisor // common)
    # (n // 2 + 1) // 2  is  (n + 2) // 4
    for term in rest.terms:
        match term:
            case ([_Nonlinear("//", inner_dividend, int(inner_divisor))], 1):
                others = rest - Size((term,))
                return whole + (inner_dividend + others * inner_divisor) // (inner_divisor * divisor)
    return whole + _nonlinear("//", rest, divisor, least(rest) // divisor, most(rest) // divisor)


@_cached
def _span(size: Size) -> tuple[int, int]:
    """The sum of the terms' ranges. That is exact where all rise with the symbols, or all fall."""
    low = high = 0
    for product, coefficient in size.terms:
        ends = [coefficient]
        for variable in product:
            ends = [
                end * bound for end in (min(ends), max(ends)) for bound in (variable.least, variable.most)
            ]
        low, high = low + min(ends), high + max(ends)
    is_exact = len({n > 0 for product, n in size.terms if product}) <= 1 and all(
        isinstance(variable, Symbol) for product, _ in size.terms for variable in product
    )
    combinations = math.prod(symbol.most - symbol.least + 1 for symbol in size.symbols)
    if is_exact or combinations > _MOST_TRIED or max(-low, high) >= 1 << 62:
        return math.ceil(low), math.floor(high)
    values = tabulate(size, {symbol: np.arange(symbol.least, symbol.most + 1) for symbol in size.symbols})
    return int(values.min()), int(values.max())
