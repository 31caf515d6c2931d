"""Softmax as generics: building it, and recognising it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.predicates import compare, predicate_name
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.index import Index
from pipeline_kernels._analysis.terms import Term

# At or below this, a mask leaves a key no weight beside any key that it does not hide.
HIDDEN = -1e30


def softmax(logits: ir.Value, axis: int, *, guarded: bool = False) -> ir.Value:
    """Where `guarded`, a row of nothing but minus infinity gives zeros, and not NaN."""
    shape, element = shape_of(logits), type_of(logits)
    loops = range(len(shape))
    rows = [loop for loop in loops if loop != axis]

    def fold(values: ir.Value, name: str, start: float) -> ir.Value:
        output = build.fill([shape[row] for row in rows], build.scalar(start, element))
        iterators = ["reduction" if loop == axis else "parallel" for loop in loops]
        return build.generic(
            [values], [output], [loops, rows], lambda x, y: build.apply(name, x, y), iterators
        )[0]

    def with_row(values: ir.Value, row: ir.Value, body: build.Body) -> ir.Value:
        return build.generic([values, row], [build.empty(shape, element)], [loops, rows, loops], body)[0]

    largest = fold(logits, "arith.maximumf", -math.inf)
    weights = with_row(
        logits, largest, lambda x, y, _: build.apply("math.exp", build.apply("arith.subf", x, y))
    )
    result = with_row(
        weights, fold(weights, "arith.addf", 0), lambda x, y, _: build.apply("arith.divf", x, y)
    )

    def guard(probability: ir.Value, top: ir.Value, _: ir.Value) -> ir.Value:
        is_empty = compare("oeq", top, build.scalar(-math.inf, element))
        return build.apply("arith.select", is_empty, build.scalar(0, element), probability)

    return with_row(result, largest, guard) if guarded else result


@dataclass(frozen=True)
class Softmax:
    logits: Term
    guarded: bool

    @staticmethod
    def match(term: Term, column: Index) -> "Softmax | None":
        """`exp(x - max(x)) / sum(exp(x - max(x)))` along `column`, with or without a guard for empty rows."""
        term, guard = _uncast(term), None
        if (choice := term.match("arith.select")) and choice[1].constant == 0:
            guard, term = choice[0], _uncast(choice[2])
        if not (quotient := term.match("arith.divf")) or not (exponent := quotient[0].match("math.exp")):
            return None
        if not (difference := exponent[0].match("arith.subf")):
            return None
        logits, largest = difference
        summed = _over_row(quotient[1], column, ("arith.addf",), lambda start: start == 0)
        compared = _over_row(
            largest, column, ("arith.maximumf", "arith.maxnumf"), lambda start: start <= HIDDEN
        )
        if not (summed and summed.same_as(quotient[0]) and compared and compared.same_as(logits)):
            return None
        if guard is None or _is_nan_of(guard, term) or _is_empty_row(guard, logits, column):
            return Softmax(logits, guarded=guard is not None)
        return None


def _uncast(term: Term) -> Term:
    while operands := term.match("arith.extf", "arith.truncf"):
        (term,) = operands
    return term


def _over_row(
    term: Term, column: Index, combiners: tuple[str, ...], is_neutral: Callable[[float], bool]
) -> Term | None:
    """What a reduction over all the columns takes in at `column`."""
    found = term.reduction("softmax")
    if not found or found.combiner not in combiners or term.depends_on(column):
        return None
    loops = [loop for loop in found.variables if loop.atom]
    if [loop.high for loop in loops] != [column.high] or found.start.constant is None:
        return None
    return found.step.substitute({loops[0]: column}) if is_neutral(found.start.constant) else None


def _is_nan_of(guard: Term, probability: Term) -> bool:
    """ONNX's guard."""
    is_test = guard.name == "math.isnan" or _predicate(guard) in ("une", "uno")
    return is_test and all(_uncast(each).same_as(probability) for each in guard.operands)


def _is_empty_row(guard: Term, logits: Term, column: Index) -> bool:
    """PyTorch's guard."""
    test = _over_row(guard, column, ("arith.andi",), lambda start: start != 0)
    if test is None or _predicate(test) != "oeq":
        return False
    return _uncast(test.operands[0]).same_as(_uncast(logits)) and test.operands[1].constant == -math.inf


def _predicate(term: Term) -> str | None:
    return predicate_name(term.op) if term.op and term.name == "arith.cmpf" else None
