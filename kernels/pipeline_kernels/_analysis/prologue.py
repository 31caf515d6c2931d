"""A prologue: reductions, such as a norm's, that a kernel computes first, to save their own dispatch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.attributes import ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.structured import read_values
from pipeline_ir.traversal import captured_values, producer, top_level_ops
from pipeline_ir.values import shape_of, size_of
from pipeline_kernels._analysis.index import Index, Point, unflatten, variable, variables
from pipeline_kernels._analysis.ops import (
    UPDATES,
    VIEWS,
    Generic,
    concat_parts,
    pad_source,
    part_point,
    reduction_of,
    view_source,
    written_value,
)


def mark_prologue(function: ir.Operation) -> None:
    for op in top_level_ops(function):
        if reduction_of(op) and not ROLE.get(op):
            ROLE.set(op, Role.PROLOGUE)


def prologue_of(function: ir.Operation) -> list[Generic]:
    return [Generic(op) for op in top_level_ops(function) if ROLE.get(op) == Role.PROLOGUE]


@dataclass(frozen=True)
class ReducedRows:
    """A result seen as rows, each of which needs just one element of every reduction that it depends on.

    Within a row, an element may read other columns, as in a rotary embedding of a normalized query.
    """

    row: Index
    column: Index
    # In the result, or for an update in its source.
    point: Point
    needs: list[tuple[Generic, Point]]

    @staticmethod
    def of(result: ir.Value, ops: Sequence[ir.Operation]) -> ReducedRows | None:
        """`ops` compute the result, in order. Others among them do not count."""
        following = _following_reductions(ops)
        source, update = written_value(result), producer(result, *UPDATES)
        if source not in following or (update and following.keys() & list(update.operands)[1:]):
            return None
        rows, length = size_of(following[source].op.results[0]), following[source].reduced_size
        if not 0 < size_of(source) == rows * length:
            return None
        row, column = variable("row", rows), variable("column", length)
        point = unflatten(row * length + column, shape_of(source))
        wanted, needs = {source: [point]}, dict[ir.Operation, Point]()
        for op in reversed(ops):
            asked = [(value, at) for value in op.results for at in dict.fromkeys(wanted.get(value, ()))]
            if asked and following.keys() & captured_values(op):
                return None
            for value, at in asked:
                if generic := reduction_of(op):
                    first = generic.point_of(generic.first_output, generic.loops_for(value.result_number, at))
                    if needs.setdefault(op, first) != first or any(
                        x.variables - row.variables for x in first
                    ):
                        return None
                for operand, read in (pair for pair in _reads(op, value, at) if pair[0] in following):
                    wanted.setdefault(operand, []).append(read)
        return ReducedRows(row, column, point, [(Generic(op), at) for op, at in reversed(needs.items())])


def _following_reductions(ops: Sequence[ir.Operation]) -> dict[ir.Value, Generic]:
    """For each value that depends on reductions, one of those."""
    following: dict[ir.Value, Generic] = {}
    for op in ops:
        if reduction := next((following[x] for x in read_values(op) if x in following), reduction_of(op)):
            following.update(dict.fromkeys(op.results, reduction))
    return following


def _reads(op: ir.Operation, result: ir.Value, point: Point) -> Iterator[tuple[ir.Value, Point]]:
    """The elements of its operands that an op may read for one of a result."""
    if generic := Generic.of(op):
        loops = generic.loops_for(result.result_number, point, variables("step", generic.reduced_shape))
        yield from ((generic.operands[n], generic.point_of(n, loops)) for n in generic.read_operands)
    elif op.name in VIEWS:
        yield op.operands[0], view_source(op, point)
    elif op.name == "tensor.pad":
        yield op.operands[0], pad_source(op, point)[1]
    elif op.name == "tensor.concat":
        axis, parts = concat_parts(op)
        yield from ((part, part_point(point, axis, part, start)) for part, start in parts)
    else:
        yield from ((value, variables("any", shape_of(value))) for value in read_values(op))
