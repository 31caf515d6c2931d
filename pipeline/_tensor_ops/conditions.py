"""What a model needs of its sizes.

If their ranges prove it, nothing is left to do, and if they refute it, that is an error now. Otherwise it
becomes a *condition* of the entry point, which the runtime checks before each call. The device checks what is
needed of a measured size, or only inside a loop or a branch.
"""

import math
from collections import Counter
from collections.abc import Sequence

from torch_mlir.dialects import cf

from pipeline_errors import ModelError
from pipeline_ir import build, ranges, sizes
from pipeline_ir.predicates import compare
from pipeline_ir.sizes import Dim, Size, Symbol


class TieError(Exception):
    """A symbol has to equal another size. `define_entry` builds the model again with that in its place."""

    def __init__(self, symbol: Symbol, size: Dim) -> None:
        self.symbol, self.size = symbol, size


def require_zero(size: Dim, message: str) -> None:
    least, most = sizes.span(size)
    if least > 0 or most < 0:
        raise ModelError(message)
    if least != most:
        known = ", ".join(sizes.describe(symbol.size) for symbol in sizes.symbols_of(size))
        if _is_known_ahead(size):
            ranges.add_condition(ranges.current_function(), size, f"{message}, where {known}")
        else:
            with ranges.outside_bodies():
                is_zero = compare("eq", ranges.size_value(size), build.index(0))
                cf.assert_(is_zero, f"{message}, where {known}")


def _is_known_ahead(size: Dim) -> bool:
    """Whether every call needs this size, and its inputs' shapes give it."""
    return not ranges.is_in_control() and not any(symbol.is_measured for symbol in sizes.symbols_of(size))


def require_at_most(size: Dim, limit: Dim, message: str) -> None:
    require_zero(sizes.maximum(size - limit, 0), message)


def agree(first: Dim, second: Dim) -> Dim:
    """Requires two sizes to be equal, and returns one. If either is a bare symbol, the other replaces it."""
    if sizes.span(first - second) != (0, 0):
        pairs = ((first, second), (second, first)) if _is_known_ahead(first - second) else ()
        ties = [(size.symbol, other) for size, other in pairs if isinstance(size, Size) and size.symbol]
        for symbol, other in sorted(ties, key=lambda tie: -tie[0].slot):
            if not isinstance(other, Size):
                raise sizes.RangeError(f"it needs a size of {other}, and {sizes.describe(symbol.size)}")
            if symbol not in other.symbols:
                raise TieError(symbol, other)
        require_zero(first - second, f"the model needs {first} to equal {second}")
    return first if isinstance(second, Size) else second


def require_equal_products(first: Sequence[Dim], second: Sequence[Dim], message: str) -> None:
    """For a reshape. Where two shapes differ in one size alone, those two sizes must `agree`."""
    own, other = (list((Counter(x) - Counter(y)).elements()) for x, y in ((first, second), (second, first)))
    if len(own) == len(other) == 1 and all(isinstance(size, Size) for size in own + other):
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
