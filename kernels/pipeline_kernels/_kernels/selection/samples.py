"""Splits a range of rows among variants, and finds for each a sample call to choose its configuration for."""

import bisect
from collections.abc import Sequence
from functools import lru_cache

from pipeline_ir.sizes import Dim, Symbols, evaluate, most, symbols_of
from pipeline_kernels._kernels.sizing import FEW_BLOCKS, SHORT_PROMPT, SHORT_TILE
from pipeline_kernels._targets import Target


def row_limits(target: Target, *, needs_tall_tiles: bool, is_linear: bool) -> tuple[int, ...]:
    """Each limit is one more kernel to compile. On a CPU, a tile of `SHORT_TILE` rows suits other calls."""
    if target.simd_lanes:
        return (1, SHORT_TILE) if needs_tall_tiles else (1,)
    few = (FEW_BLOCKS * target.vector_rows,) if is_linear else ()
    return 1, target.vector_rows, *few, SHORT_PROMPT


def samples(rows: Dim, symbols: Symbols, limits: Sequence[int]) -> list[tuple[int, tuple[int, ...]]]:
    """The most rows of each part, or 0 for the last, with the sizes of a call that has about as many."""
    found = ((limit, _largest_call(rows, symbols, limit)) for limit in limits if 2 * limit <= most(rows))
    smaller = [(limit, call) for limit, call in found if call and 2 * evaluate(rows, call) > limit]
    return [*smaller, (0, tuple(symbol.most for symbol in symbols))]


@lru_cache(maxsize=256)
def _largest_call(rows: Dim, symbols: Symbols, limit: int) -> tuple[int, ...]:
    """The largest sizes with at most `limit` rows, if any. The last symbol, often a length, grows first."""
    varied = symbols_of(rows)
    call = [symbol.least if symbol in varied else symbol.most for symbol in symbols]
    for symbol in reversed(varied):

        def rows_at(size: int, slot: int = symbol.slot) -> int:
            return evaluate(rows, (*call[:slot], size, *call[slot + 1 :]))

        fitting = bisect.bisect_right(range(symbol.least, symbol.most + 1), limit, key=rows_at)
        if not fitting:
            return ()
        call[symbol.slot] += fitting - 1
    # A call in which all those sizes are zero is not worth a kernel.
    return tuple(call) if any(call[symbol.slot] for symbol in varied) else ()
