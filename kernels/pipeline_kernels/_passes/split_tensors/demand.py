"""Works back from slices of a dispatch's results to the slices that each of its ops must compute."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from torch_mlir import ir

from pipeline_ir.attributes import ROLE
from pipeline_ir.structured import read_values
from pipeline_ir.traversal import captured_values, nested_ops, top_level_ops
from pipeline_ir.values import is_tensor, shape_of
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.index import Index, variable
from pipeline_kernels._analysis.ops import VIEWS, Generic, pad_source, reduction_of, view_source
from pipeline_kernels._passes.split_tensors.reach import index_of
from pipeline_kernels._passes.split_tensors.slices import (
    Slice,
    counters,
    halves,
    hull,
    overlaps,
    point_in,
    reach,
    volume,
    whole,
)

Wanted = Mapping[ir.Value, Slice]
# An op may read this many times the elements that it computes, before it is cut at the rows' ends.
_MOST_EXCESS = 1.5


class Demand(NamedTuple):
    # For each op in order, the slices of its loops if it is a generic, and else of its result.
    work: dict[ir.Operation, list[Slice]]
    reads: dict[ir.Value, list[Slice]]


class Body:
    """The ops of a dispatch, down to its `inputs`: values that are in memory, of which some are `large`."""

    def __init__(self, function: ir.Operation, inputs: set[ir.Value], large: set[ir.Value]) -> None:
        self.inputs, self.large = inputs, large
        self.ops = [op for op in top_level_ops(function) if not inputs.issuperset(op.results)]
        # A kernel's tiles follow these ops, so no part may compute more of them than its share.
        self.anchors = {
            op for op in self.ops if reduction_of(op) or Contraction.of(op) or len(op.results) > 1
        }
        self._epilogues = self._following({result for op in self.anchors for result in op.results})
        self._from_large = self._following(large)

    def demand(self, wanted: Wanted) -> Demand:
        asked, work = defaultdict[ir.Value, list[Slice]](list), dict[ir.Operation, list[Slice]]()
        for value, part in wanted.items():
            asked[value].append(part)
        for op in reversed(self.ops):
            parts = [_loops(result, part) for result in op.results for part in asked.pop(result, ())]
            if not parts:
                continue
            if op.results[0] in self._epilogues:
                work[op] = _merged(parts, always=True)
            else:
                work[op] = list(dict.fromkeys(row for part in parts for row in self._in_rows(op, part)))
            for value, read in (pair for part in work[op] for pair in self.reads(op, part)):
                asked[value].append(read)
        reads = {value: _merged(parts, always=value not in self.large) for value, parts in asked.items()}
        return Demand(dict(reversed(work.items())), reads)

    def reads(self, op: ir.Operation, part: Slice) -> list[tuple[ir.Value, Slice]]:
        """What it takes to compute a slice: first of the op's operands, and then of what its body uses."""
        return [*operand_slices(op, part), *self.captured_slices(op, part).items()]

    def captured_slices(self, op: ir.Operation, part: Slice) -> dict[ir.Value, Slice]:
        """A table is read whole, unless it follows from a large input."""
        narrowed: dict[ir.Value, Slice] = {}
        for gather in self.large_gathers(op):
            table, *positions = gather.operands
            found = (index_of(position, point_in(part)) for position in positions)
            read = reach([*map(_or_any, found, shape_of(table))], shape_of(table))
            narrowed[table] = hull(read, narrowed.get(table, read))
        return {value: narrowed.get(value) or whole(shape_of(value)) for value in captured_values(op)}

    def large_gathers(self, op: ir.Operation) -> Iterator[ir.Operation]:
        if self._from_large.intersection(captured_values(op)) and Generic.of(op):
            gathers = (inner for inner in nested_ops(op) if inner.name == "tensor.extract")
            yield from (gather for gather in gathers if gather.operands[0] in self._from_large)

    def _in_rows(self, op: ir.Operation, part: Slice) -> list[Slice]:
        """A slice of merged axes that begins or ends within a long row, cut so that none reads whole rows."""
        generic = Generic.of(op)
        if op.results[0] not in self._from_large or ROLE.is_on(op) or not (generic or op.name in VIEWS):
            return [part]
        for n, (value, read) in enumerate(operand_slices(op, part)):
            if value in self._from_large and volume(read) > _MOST_EXCESS * volume(part):
                point = generic.point_of(n, point_in(part)) if generic else view_source(op, point_in(part))
                for index, (axis, counter) in itertools.product(point, enumerate(counters(part))):
                    if starts := _row_starts(index, counter):
                        first = starts[0] if starts[0] < starts.step else starts[-1]
                        return [row for half in halves(part, axis, first) for row in self._in_rows(op, half)]
        return [part]

    def _following(self, values: set[ir.Value]) -> set[ir.Value]:
        found = set(values)
        for op in self.ops:
            if found.intersection(read_values(op)):
                found.update(op.results)
        return found


def operand_slices(op: ir.Operation, part: Slice) -> list[tuple[ir.Value, Slice]]:
    operands = list(op.operands)
    if not volume(part):
        return [(value, whole(shape_of(value))) for value in operands]
    if generic := Generic.of(op):
        points = (generic.point_of(n, point_in(part)) for n in range(len(operands)))
        return [(value, _read(value, *point)) for value, point in zip(operands, points, strict=True)]
    if op.name in VIEWS:
        return [(operands[0], _read(operands[0], *view_source(op, point_in(part))))]
    if op.name == "tensor.pad":
        return [(operands[0], _read(operands[0], *pad_source(op, point_in(part))[0]))]
    if op.name == "tensor.concat":
        axis = op.attributes["dim"].value
        return [(operands[n], x) for n, x in overlaps(part, axis, [shape_of(x)[axis] for x in operands])]
    if op.name == "tensor.extract":
        point = map(_or_any, (index_of(position, ()) for position in operands[1:]), shape_of(operands[0]))
        return [(operands[0], _read(operands[0], *point)), *((position, ()) for position in operands[1:])]
    return [(value, whole(shape_of(value))) for value in operands]


def result_slice(result: ir.Value, work: Slice) -> Slice:
    """The inverse of `_loops`."""
    if not (generic := Generic.producing(result)):
        return work
    loops = generic.loop_numbers[generic.first_output + result.result_number]
    return tuple(range(1) if loop is None else work[loop] for loop in loops)


def _loops(result: ir.Value, part: Slice) -> Slice:
    if not (generic := Generic.producing(result)):
        return part
    given = dict(zip(generic.loop_numbers[generic.first_output + result.result_number], part, strict=True))
    return tuple(given.get(loop, range(size)) for loop, size in enumerate(generic.loop_sizes))


def _read(value: ir.Value, *point: Index) -> Slice:
    shape = shape_of(value)
    return whole(shape) if 0 in shape or not is_tensor(value) else reach(point, shape)


def _or_any(index: Index | None, size: int) -> Index:
    return variable("any", size) if index is None else index


def _row_starts(index: Index, counter: Index) -> range:
    """The values of a counter at which an index's first quotient of it steps, but for 0."""
    for atom, _ in index.terms:
        if atom.kind == "quotient" and atom.of - atom.of.constant == counter:
            return range(-atom.of.constant % atom.divisor or atom.divisor, counter.high + 1, atom.divisor)
    return range(0)


def _merged(parts: list[Slice], *, always: bool) -> list[Slice]:
    """Two become their hull, `always` or else if that is no larger than both."""
    merged: list[Slice] = []
    for part in parts:
        near = (x for x in merged if always or volume(hull(x, part)) <= volume(x) + volume(part))
        if (other := next(near, None)) is None:
            merged.append(part)
        else:
            merged[merged.index(other)] = hull(other, part)
    return merged
