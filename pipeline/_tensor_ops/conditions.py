"""What a model asks of its sizes. Whatever their ranges do not settle, each call is checked for."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from pipeline_errors import ModelError
from pipeline_ir import ranges, sizes
from pipeline_ir.sizes import Dim, Size, Symbol

_DEFERRED: ContextVar[dict[Dim, str] | None] = ContextVar("deferred", default=None)


class TieError(Exception):
    """A symbol has turned out to equal another size. The import starts again with that in its place."""

    def __init__(self, symbol: Symbol, size: Dim) -> None:
        self.symbol, self.size = symbol, size


@contextmanager
def deferred_conditions() -> Iterator[dict[Dim, str]]:
    """For code that not every call runs. Collects the sizes that it needs to be zero, and ties no symbols."""
    conditions: dict[Dim, str] = {}
    token = _DEFERRED.set(conditions)
    try:
        yield conditions
    finally:
        _DEFERRED.reset(token)


def require_zero(size: Dim, message: str) -> None:
    least, most = sizes.span(size)
    if least > 0 or most < 0:
        raise ModelError(message)
    if least != most:
        known = ", ".join(sizes.describe(each.size) for each in sizes.symbols_of(size))
        if (deferred := _DEFERRED.get()) is not None:
            deferred.setdefault(size, f"{message}, where {known}")
        else:
            ranges.add_condition(ranges.current_function(), size, f"{message}, where {known}")


def require_at_most(size: Dim, limit: Dim, message: str) -> None:
    require_zero(sizes.maximum(size - limit, 0), message)


def agree(first: Dim, second: Dim) -> Dim:
    """One of two sizes that have to be equal."""
    if sizes.span(first - second) != (0, 0):
        can_tie = _DEFERRED.get() is None
        symbols = [x for x in (first, second) if can_tie and isinstance(x, Size) and x.symbol]
        for one in sorted(symbols, key=lambda each: -each.symbols[0].slot):
            other, (symbol,) = second if one is first else first, one.symbols
            if not isinstance(other, Size):
                raise sizes.RangeError(f"it needs a size of {other}, and {sizes.describe(one)}")
            if symbol not in other.symbols:
                raise TieError(symbol, other)
        require_zero(first - second, f"the model needs {first} to equal {second}")
    return first if isinstance(second, Size) else second


def require_equal_products(first: Sequence[Dim], second: Sequence[Dim], message: str) -> None:
    """Where the shapes differ in one size alone, it is those two that must agree."""
    own, other = (list((Counter(x) - Counter(y)).elements()) for x, y in ((first, second), (second, first)))
    if len(own) == len(other) == 1 and all(isinstance(each, Size) for each in own + other):
        agree(own[0], other[0])
    else:
        require_zero(math.prod(first) - math.prod(second), message)


def are_alike(first: Sequence[Dim], second: Sequence[Dim]) -> bool:
    """Whether two shapes can be equal. If so, they are required to be."""
    pairs = [(x, y) for x, y in zip(first, second, strict=False) if x != y]
    if len(first) != len(second) or any(isinstance(x - y, int) for x, y in pairs):
        return False
    for pair in pairs:
        agree(*pair)
    return True
