"""Gives a reduction one stage, or two where its few long rows would leave the device idle."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from torch_mlir import ir

from pipeline_ir import build, tensors
from pipeline_ir.attributes import KEPT, ROLE
from pipeline_ir.editing import before
from pipeline_ir.layout import round_up
from pipeline_ir.reductions import reduce_each
from pipeline_ir.remembering import unchanging
from pipeline_ir.sizes import Extent
from pipeline_ir.structured import neutral_number
from pipeline_ir.traversal import is_used
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_kernels._analysis.extents import flattened
from pipeline_kernels._analysis.index import Point, unflatten, variables
from pipeline_kernels._analysis.masks import box_within, masked, neutral_for, unmasked
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._analysis.terms import Reduction, Term, materialize
from pipeline_kernels._passes.common.costs import has_control_flow
from pipeline_kernels._targets import Target

# With fewer, the second dispatch costs more than the split saves.
LEAST_PARTS = 4
# A part is whole loads of 16 bytes, even of 4-bit weights.
ALIGNMENT = 32
# Up to so many elements, a workgroup of its own is the fastest way through a row.
_SHORT_ROW, _LEAST_PART, _LANES = 16384, 2048, 256
_FLOAT_BYTES = 4


def split_rows(ops: Sequence[ir.Operation], target: Target) -> None:
    """Reductions of the same elements, such as a dynamic quantize's minimum and maximum, become one op."""
    with unchanging():
        groups = _long_or_staged(ops, target)
    for alike in groups:
        invocations, length = size_of(alike[0].result) * (target.simd_lanes or _LANES), alike[0].length
        parts = min(target.parallelism // invocations, length // _LEAST_PART)
        parts = max(parts * (length > _SHORT_ROW), parts_to_bind(length, target))
        if parts >= LEAST_PARTS:
            row_extent = functools.reduce(Extent.__or__, (rows.extent for rows in alike))
            _rebuild(
                alike,
                part_size(length, parts) if row_extent.is_whole else _ranged_part_size(row_extent),
                row_extent,
            )
        elif any(rows.stages for rows in alike):
            _rebuild(alike, length, Extent.whole(length))


def _long_or_staged(ops: Sequence[ir.Operation], target: Target) -> list[list[_Rows]]:
    groups: dict[object, list[_Rows]] = defaultdict(list)
    absorbed: set[ir.Operation] = set()
    for op in (op for op in reversed(ops) if op not in absorbed):
        for rows in map(_Rows.with_earlier_stages, _Rows.all_of(op)):
            if rows.stages or rows.length > _SHORT_ROW or parts_to_bind(rows.length, target):
                groups[rows.key].insert(0, rows)
                absorbed.update(rows.stages)
    return list(groups.values())


def parts_to_bind(elements: int, target: Target) -> int:
    """For a sum over floats that fill more than half a binding: parts that `split-tensors` can keep apart."""
    needed = -(-elements * _FLOAT_BYTES * 2 // target.max_buffer_bytes)
    return needed * LEAST_PARTS if needed > 1 else 0


def part_size(length: int, parts: int) -> int:
    return round_up(-(-length // parts), ALIGNMENT)


def _ranged_part_size(row_extent: Extent) -> int:
    """Small, and aligned to the subaxes, so that a call computes only the parts that it needs."""
    size = 1
    for radix, _ in reversed(row_extent.subaxes):
        share = max(divisor for divisor in range(1, _LEAST_PART // size + 1) if radix % divisor == 0)
        if share < radix and size * share < ALIGNMENT:
            # The radix has no large divisor. The outermost needs none, and another can be taken whole.
            if size * radix == row_extent.padded:
                return _LEAST_PART // size * size
            share = radix if row_extent.padded >= LEAST_PARTS * size * radix else share
            return size * share
        size *= share
        if share < radix:
            break
    return size


@dataclass(frozen=True)
class _Rows:
    """A result whose every element is an order-free reduction."""

    result: ir.Value
    point: Point
    reduction: Reduction
    # The earlier ops whose work `reduction` includes.
    stages: tuple[ir.Operation, ...] = ()

    @staticmethod
    def all_of(op: ir.Operation) -> list[_Rows]:
        """An op's used results, provided that all are such."""
        generic = Generic.of(op)
        if not generic or generic.reduced_size <= 1 or not _may_rebuild(generic):
            return []
        points = {result: variables("row", shape_of(result)) for result in op.results if is_used(result)}
        reductions = (
            (result, point, Term(result, point).reduction("column")) for result, point in points.items()
        )
        return [
            _Rows(result, point, found) for result, point, found in reductions if found and size_of(result)
        ]

    def with_earlier_stages(self) -> _Rows:
        """torch-mlir takes a maximum over several dimensions one at a time, which is a dispatch for each."""
        outer = self.reduction
        earlier = Generic.of(outer.step.op) if outer.step.is_leaf and outer.step.is_sole_use else None
        if not earlier or not _may_rebuild(earlier):
            return self
        inner = outer.step.reduction(f"column{len(self.stages)}_")
        is_repeated = size_of(self.result) * self.length > size_of(earlier.op.results[0])
        if (
            not inner
            or is_repeated
            or (inner.combiner, inner.start.constant) != (outer.combiner, self.neutral)
        ):
            return self
        joined = replace(outer, step=inner.step, variables=(*outer.variables, *inner.variables))
        return replace(self, reduction=joined, stages=(*self.stages, earlier.op)).with_earlier_stages()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(loop.high + 1 for loop in self.reduction.variables)

    @property
    def length(self) -> int:
        return math.prod(self.shape)

    @property
    def neutral(self) -> float:
        return neutral_number(self.reduction.combiner, type_of(self.result))

    @property
    def extent(self) -> Extent:
        limits = unmasked(self.reduction.step, neutral_for(self.reduction.combiner, type_of(self.result)))[1]
        return flattened(box_within(self.reduction.variables, limits))

    @property
    def key(self) -> object:
        terms = (x for x in self.reduction.step.walk(into=lambda _: False) if x.constant is None)
        read = frozenset(x.element or x for x in terms if x.element or x.is_leaf)
        return shape_of(self.result), self.shape, read

    def steps(self) -> ir.Value:
        """A matrix of what each row takes in."""
        shape = (size_of(self.result), self.length)
        row, column = space = variables("flat", shape)
        indices = (*unflatten(row, shape_of(self.result)), *unflatten(column, self.shape))
        loops = zip((*self.point, *self.reduction.variables), indices, strict=True)
        step = self.reduction.step.substitute({loop: index for loop, index in loops if loop.atom})
        return materialize([step], space, shape, type_of(self.result))

    def from_totals(self, totals: ir.Value) -> ir.Value:
        shape, reduction = shape_of(self.result), self.reduction
        totals = tensors.reshape(totals, shape)
        if reduction.start.constant == self.neutral:
            return totals
        terms = [reduction.start, Term(totals, self.point, is_pinned=True)]
        return materialize(
            terms, self.point, shape, type_of(totals), partial(build.apply, reduction.combiner)
        )


def _may_rebuild(generic: Generic) -> bool:
    op = generic.op
    if KEPT.is_on(op) or ROLE.get(op) or has_control_flow(generic):
        return False
    return generic.reduced_size > 0 and generic.is_order_free


def _rebuild(alike: list[_Rows], size: int, row_extent: Extent) -> None:
    count, parts = size_of(alike[0].result), -(-alike[0].length // size)
    combiners = [rows.reduction.combiner for rows in alike]

    def within(values: list[ir.Value], axis: int, extent: Extent) -> list[ir.Value]:
        pairs = zip(values, alike, strict=True)
        return (
            values if row_extent.is_whole else [masked(x, {axis: extent}, rows.neutral) for x, rows in pairs]
        )

    with before(alike[0].result.owner.operation):
        values = [tensors.pad_to(rows.steps(), (count, parts * size), rows.neutral) for rows in alike]
        if parts > 1:
            values = [tensors.reshape(value, (count, parts, size)) for value in values]
            values = within(
                reduce_each(within(values, 2, row_extent.within_runs(size)), 2, combiners),
                1,
                row_extent.runs(size),
            )
        values = reduce_each(values, 1, combiners)
    for rows, totals in zip(alike, values, strict=True):
        with before(rows.result.owner.operation):
            rows.result.replace_all_uses_with(rows.from_totals(totals))
