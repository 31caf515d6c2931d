"""The range of keys that each query's masks leave it, so that a cache is read only where it matters."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.constants import read_constant
from pipeline_ir.predicates import compare, predicate_name
from pipeline_ir.ranges import are_below, size_value
from pipeline_ir.reductions import reduce_each
from pipeline_ir.sizes import Dim
from pipeline_ir.structured import neutral_number
from pipeline_kernels._analysis.index import ZERO, Index, Point
from pipeline_kernels._analysis.terms import Term, materialize
from pipeline_kernels._passes.common.softmax import hidden_in, uncast


class VisibleKeys(NamedTuple):
    """For each query, one past the last key that it sees, and the first. None where nothing is known."""

    end: Term | None
    first: Term | None = None

    def hide_others(self, logit: ir.Value, *bounds: ir.Value) -> ir.Value:
        """In the body of a generic over `(batch, query, key)`, given the values of those that are known."""
        for predicate, bound in zip(("slt", "sge"), bounds, strict=False):
            logit = _select(compare(predicate, _key(), bound), logit, -math.inf)
        return logit


@dataclass(frozen=True)
class _Mask:
    """Either numbers that are added to the logits, or a condition that selects them or a `filler`."""

    term: Term
    # A logit at or below this has no weight beside one that is shown.
    hidden: float
    filler: float | None = None
    shows_if: bool = True

    def exceeds(self, value: ir.Value, floor: float) -> ir.Value:
        """Whether, where the mask has this value, a logit stays above `floor`."""
        if self.filler is None:
            return compare("ugt", build.convert(value, "f32"), build.scalar(floor, "f32"))
        is_kept = compare("eq", value, build.scalar(self.shows_if, "i1"))
        return build.scalar(True, "i1") if self.filler > floor else is_kept

    def is_prefix(self, key: Index) -> bool:
        """Whether it is `positions[key] <= x`, so that a query sees key 0 if it sees any."""
        if not (self.term.op and (pair := self.term.match("arith.cmpi")) and (place := pair[0].element)):
            return False
        positions = read_constant(place.value)
        return (
            self.shows_if
            and predicate_name(self.term.op) in ("sle", "slt")
            and not pair[1].depends_on(key)
            and [index for index in place.point if index != ZERO] == [key]
            and positions is not None
            and np.array_equal(positions.ravel(), np.arange(positions.size))
        )


def visible_keys(
    path: list[Term], point: Point, valid: Dim | None, reads_scores: Callable[[Term], bool]
) -> VisibleKeys:
    """`path` leads from the logits to the scores. Where the keys have a range, `valid` is their number.

    A query that sees no key still weighs those that a finite number hides.
    """
    masks = [mask for mask in _masks(path, reads_scores) if mask.term.depends_on(point[2])]
    if not masks:
        if valid is None:
            return VisibleKeys(None)
        return VisibleKeys(Term(build.fill([1, 1], size_value(valid, "i32")), (ZERO, ZERO), is_pinned=True))
    space = tuple(x if any(mask.term.depends_on(x) for mask in masks) else ZERO for x in point)
    keys = point[2].high + 1

    def ranks(number: Callable[[], ir.Value]) -> ir.Value:
        """A key's number from one, plus `keys` if it is shown. So the largest is a shown key's, if any is."""

        def rank(*values: ir.Value) -> ir.Value:
            found, bonus = number(), build.scalar(keys, "i32")
            for mask, value in zip(masks, values, strict=True):
                bonus = _select(mask.exceeds(value, mask.hidden), bonus, 0)
            found = build.apply("arith.addi", found, bonus)
            for mask, value in zip(masks, values, strict=True):
                found = _select(mask.exceeds(value, -math.inf), found, 0)
            return if_valid(found, valid, neutral_number("arith.maxsi", "i32"))

        return materialize(
            [mask.term for mask in masks], space, tuple(x.high + 1 for x in space), "i32", rank
        )

    def number_of(rank: ir.Value) -> ir.Value:
        count = build.scalar(keys, "i32")
        return build.apply("arith.subi", rank, _select(compare("sgt", rank, count), count, 0))

    def mirrored(number: ir.Value) -> ir.Value:
        return build.apply("arith.subi", build.scalar(keys, "i32"), number)

    sides = [ranks(lambda: build.apply("arith.addi", _key(), build.scalar(1, "i32")))]
    if not all(mask.is_prefix(point[2]) for mask in masks):
        sides.append(ranks(lambda: mirrored(_key())))
    largest = reduce_each(sides, 2, ["arith.maxsi"] * len(sides), 0)
    formulas = (number_of, lambda rank: mirrored(number_of(rank)))
    bounds = (build.elementwise([x], "i32", formula) for x, formula in zip(largest, formulas, strict=False))
    return VisibleKeys(*(Term(bound, space[:2]) for bound in bounds))


def if_valid(value: ir.Value, keys: Dim | None, otherwise: float) -> ir.Value:
    return value if keys is None else _select(are_below([(build.loop_index(2), keys)]), value, otherwise)


def _masks(path: list[Term], reads_scores: Callable[[Term], bool]) -> Iterator[_Mask]:
    """The last mask that is applied, and the conditions before it whose minus infinity survives it."""
    steps = (pair for pair in itertools.pairwise(path) if not pair[0].match("arith.extf", "arith.truncf"))
    for number, (step, below) in enumerate(steps):
        mask = _mask_in(step, below)
        if mask is None or reads_scores(mask.term):
            return
        if not number or mask.filler == -math.inf:
            yield mask
        if mask.filler not in (None, -math.inf):
            return


def _mask_in(step: Term, logit: Term) -> _Mask | None:
    others = [operand for operand in step.operands if operand is not logit]
    if step.name == "arith.addf":
        return _Mask(others[0], hidden_in(uncast(others[0]).type))
    filler = others[1].constant if step.name == "arith.select" else None
    if filler is None or filler > hidden_in(step.type):
        return None
    return _Mask(others[0], hidden_in(step.type), filler, step.operands[1] is logit)


def _key() -> ir.Value:
    return build.convert(build.loop_index(2), "i32")


def _select(condition: ir.Value, value: ir.Value, otherwise: float) -> ir.Value:
    return build.apply("arith.select", condition, value, build.scalar(otherwise, value.type))
