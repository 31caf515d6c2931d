"""A norm joins the first dispatch that reads it, whose kernel then takes its reductions as a prologue.

Here a norm is any reduction with the ops that follow it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from torch_mlir import ir

from pipeline_ir.attributes import ROLE
from pipeline_ir.structured import read_values
from pipeline_ir.values import size_of, type_of
from pipeline_kernels._analysis.attention import is_logits
from pipeline_kernels._analysis.ops import UPDATES, reduction_of
from pipeline_kernels._analysis.prologue import ReducedRows
from pipeline_kernels._passes.common.costs import cost
from pipeline_kernels._passes.fuse.groups import Graph, Group
from pipeline_kernels._targets import Target

# These bound what every workgroup of a linear repeats: its passes over the input, the work on an element in
# all of them, and the work on one each time that the sum loads it.
_MAX_REDUCTIONS, _MAX_INPUT, _MAX_COST, _MAX_LOAD_COST = 3, 1 << 15, 48, 9
# For more results than this, such as a large vocabulary's logits, the repeats cost more than a dispatch.
_MAX_RESULTS = 1 << 16


def join_row_readers(graph: Graph, groups: list[Group]) -> list[Group]:
    """Joins a norm to its only reader, if that works row by row, as a rotation or a cache write does."""

    def fits(norm: Group, readers: Sequence[Group]) -> bool:
        reader, *others = readers
        if others or reader.members != [reader.last] or len(reader.last.results) > 1:
            return False
        if reader.reductions or ROLE.get(reader.last) or graph.stored.intersection(norm.results):
            return False
        rows = ReducedRows.of(reader.last.result, graph.ops_of(norm, reader))
        return rows is not None and len(rows.needs) == len(norm.reductions)

    return _join(graph, groups, fits)


def join_thin_linears(graph: Graph, groups: list[Group], target: Target) -> list[Group]:
    """Joins a norm to a linear of few rows that reads it first. The linear stores what later readers need."""

    def fits(norm: Group, readers: Sequence[Group]) -> bool:
        reader, reductions = readers[0], norm.reductions
        if not _is_thin_linear(reader, target) or len(reader.reductions + reductions) > _MAX_REDUCTIONS:
            return False
        most = size_of(reader.contractions[0].left)
        long_ops = [op for op in graph.ops_of(norm) if size_of(op.results[0]) > target.vector_rows]
        return (
            all(
                reduction.is_order_free and 0 < math.prod(reduction.loop_sizes) <= most
                for reduction in reductions
            )
            and not any(reduction.op in long_ops for reduction in reductions)
            and sum(map(cost, long_ops + [reduction.op for reduction in reductions])) <= _MAX_COST
            and _cost_of(graph.inputs_of(reader), long_ops) <= _MAX_LOAD_COST
            and not any(_shares_memory(graph, value) for value in norm.results)
        )

    return _join(graph, groups, fits)


def _join(graph: Graph, groups: list[Group], fits: Callable[[Group, Sequence[Group]], bool]) -> list[Group]:
    """`fits` takes a norm and those who read it, in the order that they run."""
    position = {group: n for n, group in enumerate(groups)}
    readers_of: dict[ir.Value, list[Group]] = defaultdict(list)
    for group in groups:
        for value in graph.inputs_of(group):
            readers_of[value].append(group)
    joined: set[Group] = set()
    for norm in filter(_is_norm, groups):
        readers = sorted({x for value in norm.results for x in readers_of[value]}, key=position.__getitem__)
        is_near = bool(readers) and graph.stretch[readers[0].last] == graph.stretch[norm.last]
        if is_near and not readers[0].is_closed and fits(norm, readers):
            readers[0].has_prologue = True
            graph.absorb(readers[0], norm)
            joined.add(norm)
    return [group for group in groups if group not in joined]


def _is_norm(group: Group) -> bool:
    is_plain = not group.kept and not any(ROLE.get(op) for op in group.members)
    return is_plain and reduction_of(group.members[0]) is not None


def _is_thin_linear(group: Group, target: Target) -> bool:
    linears = group.contractions
    if not linears or linears[0].is_depthwise or any(map(is_logits, group.members)):
        return False
    left, results = linears[0].left, sum(size_of(linear.result) for linear in linears)
    is_small = size_of(left) <= _MAX_INPUT and results <= _MAX_RESULTS
    return is_small and type_of(left) == "f32" and linears[0].sizes.rows <= target.vector_rows


def _cost_of(values: Sequence[ir.Value], ops: Sequence[ir.Operation]) -> int:
    """The cost of one element of the values, counting only these ops."""
    wanted, total = set(values), 0
    for op in reversed(ops):
        if wanted.intersection(op.results):
            wanted.update(read_values(op))
            total += cost(op)
    return total


def _shares_memory(graph: Graph, value: ir.Value) -> bool:
    """Whether a value is written into a concat, or updated in place. Either expects it where it is."""
    return value in graph.stored and any(
        op.name in ("tensor.concat", *UPDATES) for op in graph.readers(value)
    )
