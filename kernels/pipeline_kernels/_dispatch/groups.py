"""The first half of fusion: each contraction, attention and reduction takes in the ops that follow it."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch_mlir import ir

from pipeline_ir.dtypes import bit_width
from pipeline_ir.signature import KEPT
from pipeline_ir.structured import read_values
from pipeline_ir.traversal import is_used, producer, top_level_ops, users
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_kernels._analysis.attention import is_logits
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.index import ZERO, Index, variable, variables
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._analysis.propagation import Points, propagate, result_points, row_loops
from pipeline_kernels._analysis.records import ROLE, text
from pipeline_kernels._dispatch.costs import cost, is_free

_MAX_MEMBERS = 64
# A tile repeats its epilogue for each element that it holds.
_MAX_EPILOGUE_COST = 120


@dataclass(eq=False)
class Group:
    """The ops of one dispatch. `members` belong to it alone, and `inlined` ops may be in other groups too."""

    members: list[ir.Operation]
    # The op that the dispatch takes the place of.
    last: ir.Operation
    inlined: list[ir.Operation] = field(default_factory=list)
    points: Points = field(default_factory=dict)

    @property
    def kept(self) -> str:
        return text(self.last, KEPT)


class Graph:
    """A function's ops in order, and the group that each belongs to."""

    def __init__(self, function: ir.Operation, stored: list[ir.Value]) -> None:
        self.function = function
        self.ops = top_level_ops(function)
        self.position = {op: n for n, op in enumerate(self.ops)}
        self.stored = set(stored)
        self.group_of: dict[ir.Operation, Group] = {}

    def readers(self, value: ir.Value) -> list[ir.Operation]:
        """The top-level ops that use a value, in their bodies or otherwise. The return is one."""
        found = []
        for op in users(value):
            while op.parent != self.function:
                op = op.parent
            found.append(op)
        return list(dict.fromkeys(found))

    def rank(self, op: ir.Operation) -> int:
        return self.position.get(op, len(self.ops))

    def add(self, group: Group) -> Group:
        self.group_of.update(dict.fromkeys(group.members, group))
        return group


def grow_groups(graph: Graph) -> None:
    for op in graph.ops:
        generic = Generic.of(op)
        if op in graph.group_of or generic is None or (generic.reduced_size == 1 and not Contraction.of(op)):
            continue
        if Contraction.of(op):
            members = _attention_ops(graph, op) or [op]
            result = members[-1].result
            group = _grow(graph, members, {result: variables("tile", shape_of(result))}, ZERO)
            graph.add(_join_twin(graph, members, group.points) or group)
        else:
            row, column = variable("row", size_of(op.results[0])), variable("column", generic.reduced_size)
            graph.add(_grow(graph, [op], result_points(generic, row_loops(generic, row, column)), column))


def _attention_ops(graph: Graph, scores: ir.Operation) -> list[ir.Operation]:
    """Everything from the scores to the contraction that mixes the values."""
    if not is_logits(graph.readers(scores.result)[0]):
        return []
    members, known = [scores], {scores.result}
    for op in graph.ops[graph.rank(scores) + 1 :]:
        if known.intersection(read_values(op)):
            members.append(op)
            known.update(op.results)
            if Contraction.of(op):
                break
    return members


def _grow(graph: Graph, members: list[ir.Operation], points: Points, column: Index) -> Group:
    """Adds readers to `members` in order until one does not fit, so no dependency can leave and return.

    The group ends where there is least to store, which may be short of that.
    """
    best, least = len(members), _live_bits(graph, members, column, points)
    for op in _followers(graph, members, points, column):
        members.append(op)
        if not is_free(op) or op.results[0] in graph.stored:
            live = _live_bits(graph, members, column, points)
            if len(live) <= 1 or sum(live) <= sum(least):
                best, least = len(members), live
    return Group(members[:best], members[best - 1], points=points)


def _followers(
    graph: Graph, members: list[ir.Operation], points: Points, column: Index
) -> Iterator[ir.Operation]:
    anchor, budget = members[-1], _MAX_EPILOGUE_COST * (1 if column == ZERO else 8)
    siblings = _siblings(graph, anchor, points)
    queue = sorted(
        {graph.rank(op) for op in (*siblings, *(x for y in anchor.results for x in graph.readers(y)))}
    )
    while queue and (rank := heapq.heappop(queue)) < len(graph.ops) and len(members) < _MAX_MEMBERS:
        op = graph.ops[rank]
        is_follower = any(value in points for value in read_values(op))
        if op in members or not (is_follower or op in siblings):
            continue
        budget -= cost(op)
        is_foreign = text(op, KEPT) != text(anchor, KEPT) and not is_free(op)
        if op in graph.group_of or text(op, ROLE) or is_foreign or budget < 0:
            return
        if (found := propagate(op, points, column) if is_follower else siblings[op]) is None:
            return
        points.update(found)
        yield op
        for reader in (each for result in op.results for each in graph.readers(result)):
            heapq.heappush(queue, graph.rank(reader))


def _siblings(graph: Graph, anchor: ir.Operation, points: Points) -> dict[ir.Operation, Points]:
    """Later reductions of the same rows, such as the maximum beside the minimum of a dynamic quantize."""
    first = Generic(anchor)
    if Contraction.of(anchor) or not first.first_output:
        return {}
    source, found = first.operands[0], {}
    if (conversion := producer(source)) and _is_conversion(conversion):
        source = conversion.operands[0]
    near = graph.readers(source)
    for op in [*near, *(x for each in filter(_is_conversion, near) for x in graph.readers(each.results[0]))]:
        other = Generic.of(op)
        if other and graph.rank(op) > graph.rank(anchor) and op not in graph.group_of and not text(op, ROLE):
            is_alike = other.extents == first.extents and other.reduced == first.reduced
            if is_alike and other.first_output == 1 and other.indices[0] == first.indices[0]:
                found[op] = result_points(other, first.loops_for(0, points[anchor.results[0]]))
    return found


def _is_conversion(op: ir.Operation) -> bool:
    return (generic := Generic.of(op)) is not None and generic.is_plain and generic.first_output == 1


def _live_bits(graph: Graph, members: list[ir.Operation], column: Index, points: Points) -> list[int]:
    """The width of each value that the group would have to store. One per row is too small to count."""
    inside = set(members)
    return [
        bit_width(type_of(value))
        for op in members
        for value in op.results
        if is_used(value) and value in points
        if column == ZERO or column.depends_on(*points[value])
        if value in graph.stored or not inside.issuperset(graph.readers(value))
    ]


def _join_twin(graph: Graph, members: list[ir.Operation], points: Points) -> Group | None:
    """Two linears of one input whose results meet in one epilogue, as in a gated MLP, become one kernel."""
    outside = [
        x for op in members for result in op.results for x in graph.readers(result) if x not in members
    ]
    twin = graph.group_of.get(outside[0]) if outside else None
    if twin is None or any(graph.group_of.get(op) is not twin for op in outside):
        return None
    first, *others = (each for op in members + twin.members if (each := Contraction.of(op)))
    if (
        len(others) != 1
        or others[0].op in members
        or not first.is_like(others[0])
        or first.sizes != others[0].sizes
    ):
        return None
    if not all(propagate(op, twin.points | points) for op in outside):
        return None
    twin.members = sorted(twin.members + members, key=graph.rank)
    return twin
