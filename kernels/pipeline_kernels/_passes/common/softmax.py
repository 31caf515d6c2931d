"""Softmax as generics: building it, and recognising it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.predicates import compare, predicate_name
from pipeline_ir.reductions import reduce_axis
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.index import Index
from pipeline_kernels._analysis.masks import Limit, unmasked
from pipeline_kernels._analysis.terms import Term

_HIDDEN = -1e30


def hidden_in(element: str) -> float:
    """An additive mask of this type hides a key if it is at or below this: the key's weight is then 0."""
    return float(np.finfo(np.float16).min) if element == "f16" else _HIDDEN


def softmax(logits: ir.Value, axis: int, *, guarded: bool = False) -> ir.Value:
    """Where `guarded`, a row of nothing but minus infinity gives zeros, and not NaN."""
    element, largest = type_of(logits), reduce_axis(logits, axis, "arith.maximumf")
    weights = with_row(logits, axis, largest, exponential)
    result = with_row(
        weights, axis, reduce_axis(weights, axis, "arith.addf"), partial(build.apply, "arith.divf")
    )

    def guard(probability: ir.Value, top: ir.Value) -> ir.Value:
        is_empty = compare("oeq", top, build.scalar(-math.inf, element))
        return build.apply("arith.select", is_empty, build.scalar(0, element), probability)

    return with_row(result, axis, largest, guard) if guarded else result


def exponential(logit: ir.Value, top: ir.Value) -> ir.Value:
    return build.apply("math.exp", build.apply("arith.subf", logit, top))


def rounded(weight: ir.Value) -> ir.Value:
    return build.convert(build.convert(weight, "f16"), "f32")


def with_row(values: ir.Value, axis: int, row: ir.Value, formula: build.Body) -> ir.Value:
    """`formula` of each element and its row's number."""
    loops = range(len(shape_of(values)))
    maps = [loops, [loop for loop in loops if loop != axis], loops]
    output = build.empty_like(values, type_of(values))
    return build.generic([values, row], [output], maps, lambda x, y, _: formula(x, y))[0]


@dataclass(frozen=True)
class Softmax:
    logits: Term
    guarded: bool
    # A condition under which a whole row is zeros, whatever its logits.
    blank: Term | None = None

    @staticmethod
    def match(term: Term, column: Index, valid: list[Limit]) -> "Softmax | None":
        """`exp(x - max(x)) / sum(exp(x - max(x)))` along `column`, with or without a guard for empty rows.

        Its reductions take in just the `valid` columns.
        """
        term, guard = uncast(term), None
        if (choice := term.match("arith.select")) and choice[1].constant == 0:
            guard, term = choice[0], uncast(choice[2])
        if not (quotient := term.match("arith.divf")):
            return None
        weight, total = map(uncast, quotient)
        if not (exponent := weight.match("math.exp")) or not (
            difference := uncast(exponent[0]).match("arith.subf")
        ):
            return None
        logits, largest = difference
        summed = _over_row(total, column, valid, ("arith.addf",), lambda start: start == 0)
        compared = _over_row(
            uncast(largest),
            column,
            valid,
            ("arith.maximumf", "arith.maxnumf"),
            lambda start: start <= hidden_in(logits.type),
        )
        if not (summed and compared and uncast(summed).same_as(weight)):
            return None
        if not uncast(compared).same_as(uncast(logits)):
            return None
        if guard is None or _is_nan_of(guard, term) or _is_empty_row(guard, logits, column, valid):
            return Softmax(logits, guarded=guard is not None)
        return None if guard.depends_on(column) else Softmax(logits, guarded=False, blank=guard)


def uncast(term: Term) -> Term:
    while operands := term.match("arith.extf", "arith.truncf"):
        (term,) = operands
    return term


def _over_row(
    term: Term,
    column: Index,
    valid: list[Limit],
    combiners: tuple[str, ...],
    is_neutral: Callable[[float], bool],
) -> Term | None:
    """What a reduction over all the columns takes in at `column`."""
    found = term.reduction("softmax")
    if not found or found.combiner not in combiners or term.depends_on(column):
        return None
    loops = [loop for loop in found.variables if loop.atom]
    if [loop.high for loop in loops] != [column.high] or found.start.constant is None:
        return None
    step, limits = unmasked(found.step.substitute({loops[0]: column}), is_neutral)
    return step if is_neutral(found.start.constant) and limits == valid else None


def _is_nan_of(guard: Term, probability: Term) -> bool:
    """ONNX's guard."""
    is_test = guard.name == "math.isnan" or _predicate(guard) in ("une", "uno")
    return is_test and all(uncast(operand).same_as(probability) for operand in guard.operands)


def _is_empty_row(guard: Term, logits: Term, column: Index, valid: list[Limit]) -> bool:
    """PyTorch's guard."""
    test = _over_row(guard, column, valid, ("arith.andi",), lambda start: start != 0)
    if test is None or _predicate(test) != "oeq":
        return False
    return uncast(test.operands[0]).same_as(uncast(logits)) and test.operands[1].constant == -math.inf


def _predicate(term: Term) -> str | None:
    return predicate_name(term.op) if term.op and term.name == "arith.cmpf" else None
