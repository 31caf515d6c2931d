"""Sets of calls, for the branches of a model.

A set is a formula of the calls' sizes that is zero just on the set: `max(4 - n, 0)` stands for `n >= 4`.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pipeline_ir import sizes
from pipeline_ir.dtypes import Array
from pipeline_ir.sizes import Dim, Symbol

# The size of each of some symbols.
Point = Mapping[Symbol, int]

# Past so many combinations, a search samples. What it misses is refused by a call's conditions.
_MOST_TRIED = 1 << 20


# By the name of the `arith` op, for flags: sizes that are 1 or 0.
FLAG_LOGIC: dict[str, Callable[..., Dim]] = {
    "andi": sizes.minimum,
    "ori": sizes.maximum,
    "xori": lambda x, y: abs(x - y),
}


def comparison_flag(relation: str, left: Dim, right: Dim) -> Dim:
    """1 where a relation such as "le" holds, and else 0. Each has a formula that is positive just there."""
    gap = left - right
    gaps = {"eq": 1 - abs(gap), "ne": abs(gap), "lt": -gap, "le": 1 - gap, "gt": gap, "ge": gap + 1}
    return sizes.minimum(sizes.maximum(gaps[relation], 0), 1)


def complement(formula: Dim) -> Dim:
    """The other calls. `formula` must never be negative. The result is 1 on its set, and 0 elsewhere."""
    return sizes.maximum(1 - formula, 0)


def outside(size: Dim, symbol: Symbol) -> Dim:
    """Zero where a size is in the symbol's range."""
    return sizes.maximum(size - symbol.most, symbol.least - size, 0)


def value_at(size: Dim, point: Point) -> int:
    """A symbol that the point lacks is at its upper bound."""
    return sizes.substitute(size, lambda symbol: point.get(symbol, symbol.most))


def largest_point(formula: Dim) -> Point | None:
    """The call of the set whose sizes have the largest product."""
    members = _members(formula)
    if members is None:
        return None
    best = np.argmax(math.prod(values + 1.0 for values in members.values()))
    return {symbol: int(values[best]) for symbol, values in members.items()}


def sizes_taken(formula: Dim) -> dict[Symbol, Array]:
    """The sorted sizes that each symbol has in the set. Empty where there are too many to try."""
    members = _members(formula) if _count(sizes.symbols_of(formula)) <= _MOST_TRIED else {}
    if members is None:
        return {symbol: np.arange(0) for symbol in sizes.symbols_of(formula)}
    return {symbol: np.unique(values) for symbol, values in members.items()}


def _members(formula: Dim) -> dict[Symbol, Array] | None:
    """A column of sizes for each symbol, or None for the empty set."""
    symbols = sizes.symbols_of(formula)
    if not symbols:
        return None if formula else {}
    per_symbol = (
        _MOST_TRIED if _count(symbols) <= _MOST_TRIED else max(int(_MOST_TRIED ** (1 / len(symbols))), 2)
    )
    tried = {symbol: _sample(symbol, per_symbol) for symbol in symbols}
    found = np.nonzero(sizes.tabulate(formula, tried) == 0)
    return (
        {x: values[at] for (x, values), at in zip(tried.items(), found, strict=True)}
        if found[0].size
        else None
    )


def _count(symbols: Sequence[Symbol]) -> int:
    return math.prod(symbol.most - symbol.least + 1 for symbol in symbols)


def _sample(symbol: Symbol, count: int) -> Array:
    """About `count` sizes of its range, with both ends. They are dense among the small ones."""
    if symbol.most - symbol.least < count:
        return np.arange(symbol.least, symbol.most + 1)
    return (
        np.unique(np.geomspace(1, symbol.most - symbol.least + 1, count).round().astype(int))
        + symbol.least
        - 1
    )
