"""Clamps to constant bounds, whether spelled as maximum and minimum or as compare and select."""

import math
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.elements import definition, number_of, tensor_of
from pipeline_ir.predicates import predicate_name

_MAXIMA = ("arith.maximumf", "arith.maxnumf")
_MINIMA = ("arith.minimumf", "arith.minnumf")
_GREATER, _LESS = ("ogt", "oge", "ugt", "uge"), ("olt", "ole", "ult", "ule")
_MOST_BOUNDS = 4


@dataclass(frozen=True)
class Clamp:
    inner: ir.Value
    low: float = -math.inf
    high: float = math.inf


def read_clamps(term: ir.Value) -> list[Clamp]:
    """Each way to read a term as a clamp, from the one with the fewest bounds to the one with the most."""
    clamps = [Clamp(term)]
    while len(clamps) <= _MOST_BOUNDS and (step := _read_bound(clamps[-1].inner)):
        low, high = max(step.low, clamps[-1].low), min(step.high, clamps[-1].high)
        if not low <= high:
            break
        clamps.append(Clamp(step.inner, low, high))
    return clamps[1:]


def _read_bound(term: ir.Value) -> Clamp | None:
    op = definition(term, *_MAXIMA, *_MINIMA, "arith.select")
    if op is None:
        return None
    is_maximum = _selects_greater(op) if op.name == "arith.select" else op.name in _MAXIMA
    if is_maximum is None:
        return None
    first, second = list(op.operands)[-2:]
    for inner, other in ((first, second), (second, first)):
        bound = number_of(other)
        if bound is not None and not math.isnan(bound):
            return Clamp(inner, low=bound) if is_maximum else Clamp(inner, high=bound)
    return None


def _selects_greater(select: ir.Operation) -> bool | None:
    condition, chosen, other = select.operands
    compare = definition(condition, "arith.cmpf")
    if compare is None or predicate_name(compare) not in _GREATER + _LESS:
        return None
    greater = predicate_name(compare) in _GREATER
    left, right = compare.operands
    if _same(left, chosen) and _same(right, other):
        return greater
    return not greater if _same(left, other) and _same(right, chosen) else None


def _same(first: ir.Value, second: ir.Value) -> bool:
    if (tensor_of(first) or first) == (tensor_of(second) or second):
        return True
    return (number := number_of(first)) is not None and number == number_of(second)
