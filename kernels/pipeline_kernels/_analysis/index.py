"""Symbolic indices with known ranges.

Reshapes, tiles and packed layouts are all sums of quotients and remainders. Simplifying those against their
ranges is what makes a reshape free, proves a load aligned, and lets four bytes share one word.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import Literal, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., object])


def _remembered(function: _Function) -> _Function:
    """An unrolled kernel asks for the same few indices over and over."""
    return cast(_Function, lru_cache(maxsize=4096, typed=True)(function))


def _digest(*parts: object) -> bytes:
    # Indices nest deeply and share parts, so atoms compare by digest. That also gives them a stable order.
    return blake2b(repr(parts).encode(), digest_size=12).digest()


@dataclass(frozen=True, eq=False, slots=True)
class Atom:
    """A variable, or an operation on `of` that no sum can express. `low` and `high` are inclusive."""

    kind: Literal["variable", "quotient", "remainder", "clamp"]
    key: bytes
    low: int
    high: int
    of: Index
    divisor: int = 1

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key


class Index:
    """A constant plus multiples of atoms."""

    __slots__ = ("_hash", "constant", "high", "low", "terms", "variables")

    def __init__(self, constant: int = 0, terms: Iterable[tuple[Atom, int]] = ()) -> None:
        kept = [term for term in terms if term[1]]
        if len(kept) > 1:
            kept.sort(key=lambda term: (-abs(term[1]), term[0].key))
        self.constant = self.low = self.high = constant
        self.terms = tuple(kept)
        self.variables: frozenset[Atom] = frozenset()
        for atom, factor in kept:
            self.low += factor * (atom.low if factor > 0 else atom.high)
            self.high += factor * (atom.high if factor > 0 else atom.low)
            self.variables |= {atom} if atom.kind == "variable" else atom.of.variables
        self._hash = hash((constant, self.terms))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    @property
    def key(self) -> bytes:
        return _digest(self.constant, *((atom.key, factor) for atom, factor in self.terms))

    @property
    def atom(self) -> Atom | None:
        """The atom that this index is, with no factor or offset."""
        is_bare = not self.constant and len(self.terms) == 1 and self.terms[0][1] == 1
        return self.terms[0][0] if is_bare else None

    def depends_on(self, *others: Index) -> bool:
        return any(self.variables & other.variables for other in others)

    @_remembered
    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms) if other else self
        terms = dict(self.terms)
        for atom, factor in other.terms:
            terms[atom] = terms.get(atom, 0) + factor
        return _rejoin(Index(self.constant + other.constant, terms.items()))

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    @_remembered
    def __mul__(self, factor: int) -> Index:
        return (
            self if factor == 1 else Index(self.constant * factor, ((a, n * factor) for a, n in self.terms))
        )

    @_remembered
    def __floordiv__(self, divisor: int) -> Index:
        if divisor == 1:
            return self
        whole, rest = self._split(divisor)
        if rest.low // divisor == rest.high // divisor:
            return whole + rest.low // divisor
        if common := rest._common_factor(divisor):
            return whole + rest._split(common)[0] // (divisor // common)
        if inner := next((a for a, n in rest.terms if n == 1 and a.kind == "quotient"), None):
            others = Index(rest.constant, (term for term in rest.terms if term[0] != inner))
            return whole + (others * inner.divisor + inner.of) // (inner.divisor * divisor)
        if (atom := rest.atom) and atom.kind == "remainder" and atom.divisor % divisor == 0:
            return whole + atom.of // divisor % (atom.divisor // divisor)
        return whole + _wrap("quotient", rest, rest.low // divisor, rest.high // divisor, divisor)

    @_remembered
    def __mod__(self, divisor: int) -> Index:
        _, rest = self._split(divisor)
        if rest.low // divisor == rest.high // divisor:
            return rest - rest.low // divisor * divisor
        if common := rest._common_factor(divisor):
            coarse, fine = rest._split(common)
            return coarse % (divisor // common) * common + fine
        if (atom := rest.atom) and atom.kind == "remainder" and atom.divisor % divisor == 0:
            return atom.of % divisor
        return _wrap("remainder", rest, 0, divisor - 1, divisor)

    def clamp(self, low: int, high: int) -> Index:
        if low <= self.low and self.high <= high:
            return self
        low, high = (min(max(bound, low), high) for bound in (self.low, self.high))
        return Index(low) if low == high else _wrap("clamp", self, low, high)

    def substitute(self, values: Mapping[Index, Index]) -> Index:
        """Puts indices in the place of variables, and simplifies again."""
        done = {variable.atom: value for variable, value in values.items() if variable.atom}

        def replace(atom: Atom) -> Index:
            if atom not in done:
                inner = atom.of._map(replace)
                match atom.kind:
                    case "variable":
                        done[atom] = Index(0, [(atom, 1)])
                    case "quotient":
                        done[atom] = inner // atom.divisor
                    case "remainder":
                        done[atom] = inner % atom.divisor
                    case "clamp":
                        done[atom] = inner.clamp(atom.low, atom.high)
            return done[atom]

        return self._map(replace)

    def _map(self, replace: Callable[[Atom], Index]) -> Index:
        return sum((replace(atom) * factor for atom, factor in self.terms), ZERO + self.constant)

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """`whole` and `rest` such that this is `whole * divisor + rest`."""
        whole = Index(
            self.constant // divisor, ((a, n // divisor) for a, n in self.terms if n % divisor == 0)
        )
        return whole, Index(self.constant % divisor, ((a, n) for a, n in self.terms if n % divisor))

    def _common_factor(self, divisor: int) -> int | None:
        """A factor of `divisor` under which the small terms stay, so that they never carry."""
        common = divisor
        for _, factor in self.terms:
            common = math.gcd(common, factor)
            if common == 1:
                return None
            fine = self._split(common)[1]
            if fine.low >= 0 and fine.high < common:
                return common
        return None


ZERO = Index()
Point = tuple[Index, ...]


@_remembered
def constant_index(value: int) -> Index:
    return Index(value)


@_remembered
def variable(name: str, size: int) -> Index:
    """A variable in `range(size)`. Equal names and sizes mean the same variable."""
    return ZERO if size <= 1 else Index(0, [(Atom("variable", _digest(name, size), 0, size - 1, ZERO), 1)])


def variables(name: str, shape: Sequence[int]) -> Point:
    return tuple(variable(f"{name}{axis}", size) for axis, size in enumerate(shape))


def flatten(point: Sequence[Index], shape: Sequence[int]) -> Index:
    """The row-major position of a point."""
    flat = ZERO
    for index, size in zip(point, shape, strict=True):
        flat = flat * size + index
    return flat


def unflatten(flat: Index, shape: Sequence[int]) -> Point:
    """The point at a row-major position."""
    sizes = [max(size, 1) for size in shape]
    return tuple(flat // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


def substitute(point: Point, values: Mapping[Index, Index]) -> Point:
    return tuple(index.substitute(values) for index in point)


def _wrap(
    kind: Literal["quotient", "remainder", "clamp"], of: Index, low: int, high: int, divisor: int = 1
) -> Index:
    return Index(0, [(Atom(kind, _digest(kind, of.key, low, high, divisor), low, high, of, divisor), 1)])


def _rejoin(index: Index) -> Index:
    """Simplifies `x // c * c + x % c` to `x`, and `x // c % d * c + x % c` to `x % (c * d)`."""
    if len(index.terms) < 2:
        return index
    factors = dict(index.terms)
    for low, factor in index.terms:
        if low.kind != "remainder":
            continue
        quotient = low.of // low.divisor
        for high in (atom for atom, n in factors.items() if n == factor * low.divisor):
            if high == quotient.atom:
                joined = low.of
            elif high.kind == "remainder" and (quotient % high.divisor).atom == high:
                joined = low.of % (low.divisor * high.divisor)
            else:
                continue
            if low not in dict(joined.terms):
                others = ((atom, n) for atom, n in index.terms if atom not in (low, high))
                return Index(index.constant, others) + joined * factor
    return index


def fits_bits(index: Index, bits: int) -> bool:
    """Whether this many bits compute the index. Partial sums may wrap, but no dividend or result may."""
    inner = (atom.of for atom, _ in index.terms if atom.kind != "variable")
    return (
        index.low >= -(1 << bits - 2)
        and index.high < 1 << bits - 1
        and all(x.high - x.low < 1 << bits - 1 and fits_bits(x, bits) for x in inner)
    )
