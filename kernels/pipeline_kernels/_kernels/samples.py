"""Where the range of a dispatch's rows is cut, and the call that stands for each part."""

import bisect
from functools import lru_cache

from pipeline_ir.ranges import Symbols
from pipeline_ir.sizes import Dim, evaluate, most, symbols_of
from pipeline_kernels._targets import Target

# Each variant is one more kernel to compile. On a CPU, a tile's time is nearly in proportion to its rows.
_CPU_LIMITS = (1, 4, 16)
_SHORT_PROMPT = 128


def samples(rows: Dim, symbols: Symbols, target: Target) -> list[tuple[int, tuple[int, ...]]]:
    """The most rows of each part, or 0 for the last, with the sizes of a call that has about as many."""
    limits = _CPU_LIMITS if target.simd_lanes else (1, target.vector_rows, _SHORT_PROMPT)
    found = ((limit, _largest_call(rows, symbols, limit)) for limit in limits if 2 * limit <= most(rows))
    smaller = [(limit, call) for limit, call in found if call and 2 * evaluate(rows, call) > limit]
    return [*smaller, (0, tuple(each.most for each in symbols))]


@lru_cache(maxsize=256)
def _largest_call(rows: Dim, symbols: Symbols, limit: int) -> tuple[int, ...]:
    """Empty where even the smallest has too many rows. The last symbol grows first, as a length does."""
    varied = symbols_of(rows)
    call = [each.least if each in varied else each.most for each in symbols]
    for symbol in reversed(varied):

        def rows_at(size: int, slot: int = symbol.slot) -> int:
            return evaluate(rows, (*call[:slot], size, *call[slot + 1 :]))

        fitting = bisect.bisect_right(range(symbol.least, symbol.most + 1), limit, key=rows_at)
        if not fitting:
            return ()
        call[symbol.slot] += fitting - 1
    return tuple(call) if varied else ()
