"""Interval arithmetic for the ops of `arith` and `math`, which also keeps the formula of a whole number.

Integers are signed, and an `i1` is 0 or 1. A float in any interval may also be NaN.
"""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeGuard

import numpy as np
from torch_mlir import ir

from pipeline_ir import sizes
from pipeline_ir.dtypes import Array, bit_width, dtype_of, is_float
from pipeline_ir.predicates import predicate_name
from pipeline_ir.scalar_ops import compute
from pipeline_ir.sizes import Dim, RangeError, Symbol
from pipeline_ir.sizes.scaling import scaled
from pipeline_ir.values import type_of

# Up to here, f32 holds every whole number.
_EXACT_FLOATS = 1 << 24


class Unknown(Symbol):
    """Stands in a formula for a number that depends on the data."""


class Scaling(NamedTuple):
    """A float that is a size under arithmetic with constants, each step of which rounds."""

    size: Dim
    of: Callable[[Array], Array]


class Interval(NamedTuple):
    low: float
    high: float
    formula: Dim | None = None
    scaling: Scaling | None = None

    @staticmethod
    def of(formula: Dim) -> "Interval":
        return Interval(*sizes.span(formula), formula)

    def __or__(self, other: "Interval") -> "Interval":
        formula = self.formula if self.formula == other.formula else None
        return Interval(min(self.low, other.low), max(self.high, other.high), formula)


def is_known(formula: Dim | None) -> TypeGuard[Dim]:
    return formula is not None and not any(isinstance(x, Unknown) for x in sizes.symbols_of(formula))


def anything(element: str) -> Interval:
    if is_float(element):
        return Interval(-math.inf, math.inf)
    half = 1 << bit_width(element) - 1
    return Interval(0, 1) if element == "i1" else Interval(-half, half - 1)


def of_array(array: Array, element: str) -> Interval:
    numbers = array.astype(np.float64 if is_float(element) else np.int64)
    low, high = (numbers.min().item(), numbers.max().item()) if array.size else (0, 0)
    return _in_type(Interval(low, high, int(low) if low == high and low % 1 == 0 else None), element)


def of_op(op: ir.Operation, operands: Sequence[Interval]) -> Interval:
    result = _by_rule(op, operands)
    if result.formula is not None or not (scaling := _scaling_after(op, operands)):
        return result
    if op.name in _ROUNDINGS:
        with suppress(RangeError):
            return _in_type(result._replace(formula=scaled(*scaling)), type_of(op.result))
        return result
    return result._replace(scaling=scaling)


def _scaling_after(op: ir.Operation, operands: Sequence[Interval]) -> Scaling | None:
    varying = [position for position, x in enumerate(operands) if x.low != x.high]
    if (
        op.name not in (*_LINEAR, *_ROUNDINGS)
        or len(varying) != 1
        or (op.name == "arith.divf" and varying != [0])
    ):
        return None
    x, dtype = operands[varying[0]], dtype_of(type_of(op.operands[0]))
    if (
        not (before := Scaling(x.formula, np.asarray) if is_known(x.formula) else x.scaling)
        or min(dtype.itemsize, bit_width(type_of(op.result)) // 8) < 4
    ):
        return None

    def after(numbers: Array) -> Array:
        arrays = [np.asarray(before.of(numbers) if own is x else own.low, dtype) for own in operands]
        return np.trunc(arrays[0]) if op.name == "arith.fptosi" else compute(op, arrays)

    return Scaling(before.size, after)


def _by_rule(op: ir.Operation, operands: Sequence[Interval]) -> Interval:
    name, element = op.name.partition(".")[2], type_of(op.results[0])
    if name == "cmpi":
        return _compared(predicate_name(op), *operands)
    if name in _WIDENING_UNSIGNED and operands[0].low < 0:
        return _in_type(Interval(0, (1 << bit_width(type_of(op.operands[0]))) - 1), element)
    if name in ("fptosi", "fptoui"):
        # What does not fit is undefined, so it is taken to saturate.
        least, most = anything(element)[:2]
        low, high = (int(min(max(end, least), most)) for end in operands[0][:2])
        return (
            Interval(low, high, operands[0].formula) if name == "fptosi" or high < most else anything(element)
        )
    if name in _UNSIGNED and min(operand.low for operand in operands) >= 0:
        name = _UNSIGNED[name]
    is_signed_flag = type_of(op.operands[0]) == "i1" and name.endswith(("si", "sitofp", "index_cast"))
    result = _RULES[name](*operands) if name in _RULES and not is_signed_flag else None
    return anything(element) if result is None else _in_type(result, element)


def of_extreme(is_maximum: bool, x: Interval, y: Interval) -> Interval:
    pick, on_formulas = (max, sizes.maximum) if is_maximum else (min, sizes.minimum)
    return Interval(pick(x.low, y.low), pick(x.high, y.high), _formula(on_formulas, x, y))


def of_reduction(combiner: ir.Operation, initial: Interval, step: Interval, count: int) -> Interval:
    """Of `count` steps that are each within `step`, though not the same."""
    element, step = type_of(combiner.result), Interval(step.low, step.high)
    if combiner.name in ("arith.addi", "arith.addf"):
        total = Interval(initial.low + count * step.low, initial.high + count * step.high)
        ends = (*initial[:2], *step[:2], *total[:2])
        if is_float(element) and not all(end % 1 == 0 and _is_exact(end, element) for end in ends):
            # Each addition rounds, in an order that is the kernel's.
            total = Interval(total.low - abs(total.low) / 128, total.high + abs(total.high) / 128)
        return _in_type(total, element)
    if combiner.name.startswith(("arith.max", "arith.min")):
        return _by_rule(combiner, [initial, step])
    return anything(element)


def _in_type(x: Interval, element: str) -> Interval:
    """Rounded, or wrapped. The arithmetic of sizes is taken not to overflow 32 bits, so its formulas stay."""
    whole = anything(element)
    if is_known(x.formula):
        x = Interval.of(x.formula)
    if is_float(element):
        with np.errstate(over="ignore"):
            low, high = np.array([x.low, x.high], np.float64).astype(dtype_of(element)).astype(float).tolist()
        is_exact = _is_exact(x.low, element) and _is_exact(x.high, element)
        return Interval(low, high, x.formula if is_exact else None) if low <= high else whole
    if whole.low <= x.low and x.high <= whole.high:
        return x._replace(formula=int(x.low)) if x.low == x.high else x
    return whole if bit_width(element) < 32 or is_known(x.formula) else whole._replace(formula=x.formula)


def _is_exact(end: float, element: str) -> bool:
    return abs(end) <= (_EXACT_FLOATS if bit_width(element) >= 32 else 1)


def _formula(combine: Callable[..., Dim], *operands: Interval) -> Dim | None:
    formulas = [operand.formula for operand in operands]
    with suppress(RangeError):
        return None if None in formulas else combine(*formulas)
    return None


def _at_corners(
    on_ends: Callable[[float, float], float], on_formulas: Callable[..., Dim] | None, x: Interval, y: Interval
) -> Interval | None:
    """For a function that is monotonic in each operand."""
    corners = [end for a in x[:2] for b in y[:2] if not math.isnan(end := on_ends(a, b))]
    return (
        Interval(min(corners), max(corners), on_formulas and _formula(on_formulas, x, y)) if corners else None
    )


def _quotient(on_ends: Callable[[float, float], float], x: Interval, y: Interval) -> Interval | None:
    if y.low <= 0 <= y.high:
        return None
    rounds_down = on_ends is operator.floordiv or (on_ends is _truncated and x.low >= 0 < y.low)
    return _at_corners(on_ends, operator.floordiv if rounds_down else None, x, y)


def _truncated(x: float, y: float) -> float:
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def _remainder(x: Interval, y: Interval) -> Interval:
    reach = max(-y.low, y.high) - 1
    formula = _formula(operator.mod, x, y) if x.low >= 0 < y.low else None
    return Interval(max(min(x.low, 0), -reach), min(max(x.high, 0), reach), formula)


def _rounded(to_whole: Callable[[float], float], x: Interval) -> Interval:
    return Interval(float(to_whole(x.low)), float(to_whole(x.high)), x.formula)


def _conjunction(x: Interval, y: Interval) -> Interval | None:
    highs = [operand.high for operand in (x, y) if operand.low >= 0]
    return Interval(0, min(highs)) if highs else None


def _selected(condition: Interval, x: Interval, y: Interval) -> Interval:
    return x if condition.low == 1 else y if condition.high == 0 else x | y


def _compared(predicate: str, x: Interval, y: Interval) -> Interval:
    if predicate[0] == "u" and min(x.low, y.low) < 0:
        return anything("i1")
    difference = _formula(operator.sub, x, y)
    low, high = sizes.span(difference) if is_known(difference) else (x.low - y.high, x.high - y.low)
    outcomes = [getattr(operator, predicate[-2:])(end, 0) for end in (low, high, min(max(0, low), high))]
    return _in_type(Interval(int(min(outcomes)), int(max(outcomes))), "i1")


_LINEAR = tuple(f"arith.{name}" for name in ("addf", "subf", "mulf", "divf", "negf", "extf", "truncf"))
_ROUNDINGS = ("arith.fptosi", "math.ceil", "math.floor", "math.roundeven", "math.trunc")
_WIDENING_UNSIGNED = ("extui", "index_castui", "uitofp")
# What each is for operands that are not negative.
_UNSIGNED = {"divui": "quotient", "remui": "remainder", "maxui": "maximumf", "minui": "minimumf"}
_CONVERSIONS = ("extsi", "trunci", "index_cast", "sitofp", "extf", "truncf", *_WIDENING_UNSIGNED)
_RULES: dict[str, Callable[..., Interval | None]] = {
    **dict.fromkeys(_CONVERSIONS, lambda x: x),
    **dict.fromkeys(("addi", "addf"), partial(_at_corners, operator.add, operator.add)),
    **dict.fromkeys(("subi", "subf"), partial(_at_corners, operator.sub, operator.sub)),
    **dict.fromkeys(("muli", "mulf"), partial(_at_corners, operator.mul, operator.mul)),
    **dict.fromkeys(("maxsi", "maximumf"), partial(of_extreme, True)),
    **dict.fromkeys(("minsi", "minimumf"), partial(of_extreme, False)),
    **dict.fromkeys(("divsi", "quotient"), partial(_quotient, _truncated)),
    **dict.fromkeys(("remsi", "remainder"), _remainder),
    **dict.fromkeys(("sin", "cos", "tanh", "erf"), lambda _: Interval(-1.001, 1.001)),
    "absf": lambda x: Interval(max(x.low, -x.high, 0), max(-x.low, x.high), _formula(abs, x)),
    "andi": _conjunction,
    "ceil": partial(_rounded, np.ceil),
    "divf": partial(_quotient, operator.truediv),
    "exp": lambda x: Interval(0, 1 if x.high <= 0 else math.exp(x.high) * 1.001 if x.high < 64 else math.inf),
    "floor": partial(_rounded, np.floor),
    "floordivsi": partial(_quotient, operator.floordiv),
    "negf": lambda x: Interval(-x.high, -x.low, _formula(operator.neg, x)),
    "roundeven": partial(_rounded, np.rint),
    "select": _selected,
    "sqrt": lambda x: Interval(0, math.sqrt(max(x.high, 0)) * 1.001),
    "trunc": partial(_rounded, np.trunc),
}
