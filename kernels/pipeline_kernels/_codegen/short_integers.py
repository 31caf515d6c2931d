"""Arithmetic on `index` and i64 in one word, where the operands' bounds prove that the result fits."""

import itertools
import operator
from collections.abc import Callable

from pipeline_kernels._codegen.wide import WORD_RANGE, Short

_Span = tuple[int, int]

# Each is monotonic in either operand while the other is fixed, so its extremes are at the corners.
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.maxsi": max,
    "arith.minsi": min,
}
_SHIFTS: dict[str, Callable[[int, int], int]] = {
    "arith.shli": operator.lshift,
    "arith.shrsi": operator.rshift,
    "arith.shrui": operator.rshift,
}


def result_span(name: str, left: Short, right: Short) -> _Span | None:
    """The least and the most that an op can give, if the same op on i32 gives the same."""
    span = _span(name, left, right)
    return span if span and span[0] in WORD_RANGE and span[1] in WORD_RANGE else None


def _span(name: str, left: Short, right: Short) -> _Span | None:
    is_natural = left.least >= 0 and right.least >= 0
    if name.endswith("ui") and not is_natural:
        return None
    if name in _MONOTONIC or (name in _SHIFTS and 0 <= right.least <= right.most < 32):
        corners = itertools.product((left.least, left.most), (right.least, right.most))
        values = list(itertools.starmap((_MONOTONIC | _SHIFTS)[name], corners))
        return min(values), max(values)
    if name in ("arith.andi", "arith.ori", "arith.xori", "arith.maxui", "arith.minui"):
        return (0, (1 << max(left.most, right.most).bit_length()) - 1) if is_natural else Short.ANY
    if "div" in name and right.least > 0:
        return min(left.least // right.least, 0), max(-(-left.most // right.least), 0)
    if "div" in name:
        size = max(-left.least, left.most)
        return 0 if is_natural else -size, size
    if "rem" in name and (right.least >= 0 or left.least > Short.ANY[0]):
        size = max(-right.least, right.most, 1) - 1
        return 0 if left.least >= 0 else -size, size
    return None
