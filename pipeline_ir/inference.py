"""What the IR of a function that is being built says of an element: its interval, and its formula.

An integer with no formula becomes an `Unknown`, so `(k + 4) - k` is 4 for any `k`. Once `k + 4` has been
measured as `n`, `k` is `n - 4`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice

import numpy as np
from torch_mlir import ir

from pipeline_ir import intervals, ranges, sizes, tensors
from pipeline_ir.affine import evaluate_map
from pipeline_ir.attributes import MEASURES
from pipeline_ir.constants import read_constant
from pipeline_ir.dtypes import is_float
from pipeline_ir.equivalence import are_same
from pipeline_ir.intervals import Interval, Unknown, anything, is_known
from pipeline_ir.predicates import predicate_name
from pipeline_ir.sizes import Dim, Symbol
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import integers, producer, returned_values
from pipeline_ir.values import shape_of, size_of, type_of

# The coordinates of an element, or None for any.
_Point = tuple[int, ...] | None

# What lies more ops back than this may be anything.
_DEEPEST = 96
# Only so many of the latest measured sizes are looked through.
_MOST_RECALLED = 12
# Past the slots of all sizes.
_FIRST_UNKNOWN = 1 << 20


@dataclass(frozen=True)
class _Body:
    """One step of a linalg op, or with no op the scalars of the function itself."""

    op: Structured | None = None
    loops: _Point = None
    scalars: dict[ir.Value, Interval] = field(default_factory=dict)


class Inference:
    """For the current insertion point, as long as nothing more is measured."""

    def __init__(self, step_counts: Mapping[ir.Value, Dim]) -> None:
        """`step_counts` has the number of each loop's step, and how many steps the loop takes at most."""
        function = ranges.current_function()
        self._sizes, self._symbols = ranges.sizes_argument(function), ranges.symbols_in(function)
        self._elements: dict[tuple[ir.Value, _Point], Interval] = {}
        self._unknowns: list[tuple[ir.Value, _Point, Dim]] = []
        # Formulas of unknowns, as formulas of measured sizes.
        self._measured: dict[Dim, Dim] = {}
        self._last_steps: dict[Dim, Dim] = {}
        self._recalled: list[tuple[ir.Value, _Point, Dim]] = []
        self._depth = 0
        for number, count in step_counts.items():
            step = self._as_unknown(number, (), Interval(0, max(sizes.most(count) - 1, 1)))
            assert step.formula is not None
            self._elements[number, ()], self._last_steps[step.formula] = step, count - 1
        count = min(sum(symbol.is_measured for symbol in self._symbols), _MOST_RECALLED)
        for op in reversed(list(islice(_latest_measures(), count))):
            self._learn(self.element(op.result, ()).formula, self._symbols[MEASURES.of(op)].size)
        # Only these are compared with the unknowns of later questions.
        self._recalled = list(self._unknowns)

    def element(self, tensor: ir.Value, at: _Point = None) -> Interval:
        at = (0,) * len(shape_of(tensor)) if size_of(tensor) == 1 else at
        if (tensor, at) not in self._elements:
            found = self._traced(tensor, at)
            is_nameless = found.formula is None and at is not None and not is_float(type_of(tensor))
            self._elements[tensor, at] = self._as_unknown(tensor, at, found) if is_nameless else found
        found = self._elements[tensor, at]
        size = self.known(found.formula)
        return found if size is None else Interval(*sizes.span(size), found.formula)

    def known(self, formula: Dim | None) -> Dim | None:
        """The same number in terms of sizes alone, if all its unknowns have been measured."""
        if formula is None or is_known(formula):
            return formula
        varying, rest = _parts(formula)
        for measured, size in self._measured.items():
            if is_known(factor := sizes.exact_quotient(varying, measured)):
                return factor * size + rest
        solved = sizes.substitute(formula, lambda symbol: self._measured.get(symbol.size, symbol.size))
        return solved if is_known(solved) else None

    def is_at_most(self, x: Interval, limit: Dim) -> bool:
        """Whether that holds in every call. A formula that is linear in a loop's step peaks at one end."""
        if x.formula is None or x.high <= sizes.least(limit):
            return x.high <= sizes.least(limit)
        peak = x.formula
        for step, last in self._last_steps.items():
            slope = sizes.exact_quotient(peak - (first := _with(peak, step, 0)), step)
            if not is_known(slope) or sizes.least(slope) < 0 < sizes.most(slope):
                return False
            peak = first + slope * last if sizes.most(slope) > 0 else first
        return (size := self.known(peak)) is not None and sizes.is_at_most(size, limit)

    def _learn(self, formula: Dim | None, size: Dim) -> None:
        if formula is not None and self.known(formula) is None:
            varying, rest = _parts(formula)
            factor = sizes.fixed_factor(varying)
            for divisor in (1, factor, -factor):
                self._measured[varying // divisor] = (size - rest) // divisor

    def _as_unknown(self, tensor: ir.Value, at: _Point, found: Interval) -> Interval:
        for other, other_at, unknown in self._recalled:
            if at == other_at and are_same(tensor, other):
                return found._replace(formula=unknown)
        slot = _FIRST_UNKNOWN + len(self._unknowns)
        unknown = Unknown(slot, f"?{slot}", int(found.low), int(found.high)).size
        self._unknowns.append((tensor, at, unknown))
        return found._replace(formula=unknown)

    def _traced(self, tensor: ir.Value, at: _Point) -> Interval:
        if (op := producer(tensor)) is None or self._depth > _DEEPEST:
            return anything(type_of(tensor))
        if (array := read_constant(tensor)) is not None:
            return intervals.of_array(array if at is None else array[at], type_of(tensor))
        self._depth += 1
        if structured := Structured.of(op):
            found = self._of_loops(structured, at)
        elif sources := _sources(op, at):
            found = reduce(Interval.__or__, (self._of_source(*source) for source in sources))
        else:
            found = anything(type_of(tensor))
        self._depth -= 1
        return found

    def _of_source(self, source: ir.Value, at: _Point) -> Interval:
        is_scalar = not isinstance(source.type, ir.RankedTensorType)
        return self._scalar(source, _Body()) if is_scalar else self.element(source, at)

    def _of_loops(self, op: Structured, at: _Point) -> Interval:
        if not op.reduced:
            order = op.loop_numbers[-1]
            loops = at and tuple(at[order.index(loop)] for loop in range(len(order)))
            return self._scalar(op.yielded, _Body(op, loops))
        # A product of matrices has no bound that is worth reading its weights for.
        if op.first_output > 1 or not (combiner := op.combiner(0)):
            return anything(type_of(op.op.result))
        initial, step = self.element(op.operands[-1], at), self._scalar(combiner[1], _Body(op))
        return intervals.of_reduction(combiner[0], initial, step, op.reduced_size)

    def _scalar(self, value: ir.Value, body: _Body) -> Interval:
        if value not in body.scalars:
            self._depth += 1
            body.scalars[value] = (
                anything(type_of(value)) if self._depth > _DEEPEST else self._computed(value, body)
            )
            self._depth -= 1
        return body.scalars[value]

    def _computed(self, value: ir.Value, body: _Body) -> Interval:
        if (op := producer(value)) is None:
            if body.op is None or value.owner != body.op.body:
                return anything(type_of(value))
            mapping = body.op.maps[value.arg_number]
            at = None if body.loops is None else tuple(evaluate_map(mapping, body.loops))
            return self._of_source(body.op.operands[value.arg_number], at)
        if (array := read_constant(value)) is not None:
            return intervals.of_array(array, type_of(value))
        if op.name == "linalg.index" and body.op:
            loop = op.attributes["dim"].value
            return Interval.of(body.loops[loop]) if body.loops else Interval(0, body.op.loop_sizes[loop] - 1)
        if op.name == "tensor.extract":
            table, *indices = op.operands
            at = _point_in(table, [self._scalar(index, body).formula for index in indices])
            return (
                Interval.of(self._symbols[at[0]].size)
                if at and self._symbols and table == self._sizes
                else self.element(table, at)
            )
        if not op.name.startswith(("arith.", "math.")):
            return anything(type_of(value))
        operands = [self._scalar(operand, body) for operand in op.operands]
        if op.name == "arith.select" and (is_maximum := _picks_greater(op)) is not None:
            return intervals.of_extreme(is_maximum, *operands[1:])
        return intervals.of_op(op, operands)


def _picks_greater(select: ir.Operation) -> bool | None:
    """For a select between the two numbers that its condition orders. None for any other."""
    if not (test := producer(select.operands[0], "arith.cmpi", "arith.cmpf")):
        return None
    predicate, chosen = predicate_name(test), list(select.operands)[1:]
    if predicate[1:] not in ("lt", "le", "gt", "ge") or (test.name, predicate[0]) == ("arith.cmpi", "u"):
        return None
    for pair, is_swapped in ((chosen, False), (chosen[::-1], True)):
        if all(map(are_same, test.operands, pair)):
            return (predicate[1] == "g") != is_swapped
    return None


def _sources(op: ir.Operation, at: _Point) -> list[tuple[ir.Value, _Point]]:
    """For an op that only moves elements: where the one at this point may come from."""
    if op.name in tensors.RESHAPES:
        source = op.operands[0]
        if at is None:
            return [(source, None)]
        position = np.ravel_multi_index(at, shape_of(op.result)) if at else 0
        return [(source, tuple(map(int, np.unravel_index(position, shape_of(source)))))]
    if op.name == "tensor.extract_slice":
        offsets, strides = integers(op, "static_offsets"), integers(op, "static_strides")
        if at is None or len(op.operands) > 1 or len(at) != len(offsets):
            return [(op.operands[0], None)]
        return [(op.operands[0], tuple(np.add(offsets, np.multiply(at, strides)).tolist()))]
    if op.name == "tensor.concat" and at is not None:
        axis, inner = op.attributes["dim"].value, list(at)
        for part in op.operands:
            if inner[axis] < shape_of(part)[axis]:
                return [(part, tuple(inner))]
            inner[axis] -= shape_of(part)[axis]
    if op.name == "tensor.pad":
        return [(op.operands[0], None), (returned_values(op)[0], None)]
    counts = {"tensor.concat": len(op.operands), "tensor.insert_slice": 2, "tensor.scatter": 2}
    return [(source, None) for source in list(op.operands)[: counts.get(op.name, 0)]]


def _point_in(table: ir.Value, indices: list[Dim | None]) -> _Point:
    at = tuple(index for index in indices if isinstance(index, int))
    is_inside = len(at) == len(indices) and all(0 <= i < n for i, n in zip(at, shape_of(table), strict=True))
    return at if is_inside else None


def _parts(formula: Dim) -> tuple[Dim, Dim]:
    """As the sum of what varies with its unknowns, and what it is where they are zero."""
    rest = sizes.substitute(formula, lambda symbol: 0 if isinstance(symbol, Unknown) else symbol.size)
    return formula - rest, rest


def _with(formula: Dim, old: Dim, new: Dim) -> Dim:
    def value_of(symbol: Symbol) -> Dim:
        return new if symbol.size == old else symbol.size

    return sizes.substitute(formula, value_of)


def _latest_measures() -> Iterator[ir.Operation]:
    """The measuring ops whose sizes hold at the insertion point, from the last."""
    block = ir.InsertionPoint.current.block
    while True:
        yield from (op.operation for op in reversed(list(block.operations)) if MEASURES.is_on(op.operation))
        if (owner := block.owner.operation).name == "func.func":
            return
        block = owner.block
