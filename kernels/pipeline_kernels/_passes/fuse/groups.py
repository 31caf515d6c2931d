"""The first half of fusion: each contraction, attention and reduction takes in the ops that follow it."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch_mlir import ir

from pipeline_ir.attributes import KEPT, ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.blocks import BLOCK
from pipeline_ir.dtypes import bit_width
from pipeline_ir.structured import read_values
from pipeline_ir.traversal import is_used, producer, top_level_ops, users
from pipeline_ir.values import size_of, type_of
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.blocks import LEAST_SHARE
from pipeline_kernels._analysis.columns import Columns
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.control import stretches
from pipeline_kernels._analysis.custom import is_custom
from pipeline_kernels._analysis.epilogue import Epilogue
from pipeline_kernels._analysis.index import variable
from pipeline_kernels._analysis.masks import is_masked
from pipeline_kernels._analysis.ops import UPDATES, Generic, reduction_of
from pipeline_kernels._analysis.propagation import Points, propagate, result_points, row_loops
from pipeline_kernels._analysis.split_halves import is_overflow
from pipeline_kernels._passes.common.attention import attention_ops
from pipeline_kernels._passes.common.costs import cost, is_free
from pipeline_kernels._targets import Target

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
    # Whether its epilogue slices the columns of a contraction, as a rotary embedding does.
    is_cut: bool = False
    # Whether its reductions run first, as a prologue to its own work.
    has_prologue: bool = False

    @property
    def kept(self) -> str | None:
        return KEPT.get(self.last)

    @property
    def is_closed(self) -> bool:
        """Whether no other group may join it."""
        return bool(self.kept) or is_custom(self.members[0])

    @property
    def contractions(self) -> list[Contraction]:
        return [contraction for op in self.members if (contraction := Contraction.of(op))]

    @property
    def results(self) -> list[ir.Value]:
        return [result for op in self.members for result in op.results]

    @property
    def reductions(self) -> list[Generic]:
        """Other than contractions."""
        return [
            reduction for op in self.members if (reduction := reduction_of(op)) and not Contraction.of(op)
        ]

    @property
    def updates(self) -> list[ir.Operation]:
        return [op for op in self.members if op.name in UPDATES]


class Graph:
    """A function's ops in order, and the group that each belongs to."""

    def __init__(self, function: ir.Operation, stored: list[ir.Value]) -> None:
        self.function = function
        self.stored = set(stored)
        self.group_of: dict[ir.Operation, Group] = {}
        self.read_ops()

    def read_ops(self) -> None:
        self.ops = top_level_ops(self.function)
        self.position = {op: n for n, op in enumerate(self.ops)}
        # No group has members in two of these.
        self.stretch = stretches(self.ops)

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

    def ops_of(self, *groups: Group) -> list[ir.Operation]:
        return sorted({op for group in groups for op in (*group.members, *group.inlined)}, key=self.rank)

    def inputs_of(self, group: Group) -> list[ir.Value]:
        ops = self.ops_of(group)
        inside = {result for op in ops for result in op.results}
        return list(dict.fromkeys(value for op in ops for value in read_values(op) if value not in inside))

    def add(self, group: Group) -> Group:
        self.group_of.update(dict.fromkeys(group.members, group))
        return group

    def absorb(self, host: Group, guest: Group) -> None:
        host.members += guest.members
        host.inlined = list(dict.fromkeys(host.inlined + guest.inlined))
        host.is_cut |= guest.is_cut
        self.add(host)


class _Tile:
    """Decides which ops join a contraction's epilogue. Only a linear's may update or slice its result."""

    budget = _MAX_EPILOGUE_COST

    def __init__(self, graph: Graph, members: list[ir.Operation], target: Target) -> None:
        self.graph, self.epilogue = graph, Epilogue([Columns(members[-1].result)])
        is_linear = len(members) == 1 and not Contraction(members[0]).is_depthwise
        self.may_cut = is_linear and target.saves_dispatches
        self.updates_left = target.max_updates if is_linear else 0
        self.siblings: dict[ir.Operation, Points] = {}
        self.may_quantize = target.saves_dispatches and _may_quantize(members, target)

    @property
    def is_cut(self) -> bool:
        return len(self.epilogue.columns) > 1

    def leads_to(self, op: ir.Operation) -> bool:
        return self.epilogue.leads_to(op)

    def take(self, op: ir.Operation) -> bool:
        if op.name in UPDATES:
            self.updates_left -= 1
            # A stored source means that the update must wait until others have read what it overwrites.
            if self.updates_left < 0 or op.operands[0] in self.graph.stored:
                return False
        elif op.name in ("tensor.concat", "tensor.extract_slice") and not self.may_cut:
            return False
        if reduction_of(op) and not self.may_quantize:
            return False
        return self.epilogue.take(op, may_cut=self.may_cut)

    def is_large(self, value: ir.Value) -> bool:
        return value in self.epilogue.covers and not producer(value, *UPDATES)

    def must_store(self, op: ir.Operation) -> bool:
        """Whether it would cost a dispatch if left out: it applies a block's scale, or a window reads it."""
        known = [value for value in read_values(op) if value in self.epilogue.covers]
        if len({self.epilogue.is_per_block(value) for value in known}) > 1:
            return True
        return cost(op) > 1 and _is_read_by_window(self.graph, op.results[0])


def _is_read_by_window(graph: Graph, value: ir.Value) -> bool:
    """Whether a convolution reads each element for several taps, through nothing but masks and views."""
    pending = graph.readers(value)
    while pending:
        if ROLE.get(op := pending.pop()) == Role.OPERAND:
            if size_of(op.result) > size_of(value):
                return True
        elif len(op.results) == 1 and is_free(op):
            pending += graph.readers(op.result)
    return False


def _may_quantize(members: list[ir.Operation], target: Target) -> bool:
    """Whether the invocations that hold a block of the result can shuffle. With f16, some redo their sums."""
    last = Contraction(members[-1])
    if len(members) > 1:
        attention = Attention(Contraction(members[0]), Generic(members[1]), last)
        is_suited = attention.parts == 1 and not attention.rounds_weights
    else:
        is_suited = last.factors.input_scale is not None
    return is_suited and target.subgroup >= BLOCK // LEAST_SHARE


class _Row:
    """Decides which ops join a reduction: those that need only the row at hand."""

    is_cut = False

    def __init__(self, graph: Graph, reduction: Generic, target: Target) -> None:
        self.graph, self.target = graph, target
        row = variable("row", size_of(reduction.op.results[0]))
        self.column = variable("column", reduction.reduced_size)
        self.points = result_points(reduction, row_loops(reduction, row, self.column))
        self.budget = _MAX_EPILOGUE_COST * 8
        self.siblings = _siblings(graph, reduction.op, self.points)

    def leads_to(self, op: ir.Operation) -> bool:
        return any(value in self.points for value in read_values(op))

    def take(self, op: ir.Operation) -> bool:
        found = propagate(op, self.points, self.column) if self.leads_to(op) else self.siblings[op]
        self.points.update(found or {})
        return found is not None

    def is_large(self, value: ir.Value) -> bool:
        """A tensor with one value for each row is too small to count."""
        return value in self.points and self.column.depends_on(*self.points[value])

    def must_store(self, op: ir.Operation) -> bool:
        """Whether a contraction reads the op. Left out of this group, it would cost a dispatch."""
        readers = (reader for result in op.results for reader in self.graph.readers(result))
        return self.target.saves_dispatches and any(ROLE.get(reader) == Role.OPERAND for reader in readers)


def grow_groups(graph: Graph, target: Target) -> None:
    for op in graph.ops:
        generic = Generic.of(op)
        if op in graph.group_of or generic is None or (generic.reduced_size == 1 and not Contraction.of(op)):
            continue
        if Contraction.of(op):
            members = attention_ops(op, graph.ops[graph.rank(op) + 1 :]) or [op]
            group = _grow(graph, members, _Tile(graph, members, target))
            graph.add(_join_partner(graph, members) or group)
        else:
            graph.add(_grow(graph, [op], _Row(graph, generic, target)))


def _grow(graph: Graph, members: list[ir.Operation], reach: _Tile | _Row) -> Group:
    """Adds readers to `members` in order until one does not fit, so no dependency can leave and return.

    The group ends where there is least to store, which may be short of that.
    """
    best, least = Group(list(members), members[-1]), _stored_bits(graph, members, reach)
    for op in _followers(graph, members, reach):
        members.append(op)
        if not is_free(op) or op.results[0] in graph.stored:
            stored = _stored_bits(graph, members, reach)
            if len(stored) <= 1 or sum(stored) <= sum(least) or reach.must_store(op):
                best, least = Group(list(members), op, is_cut=reach.is_cut), stored
    return best


def _followers(graph: Graph, members: list[ir.Operation], reach: _Tile | _Row) -> Iterator[ir.Operation]:
    anchor, budget = members[-1], reach.budget
    queue = sorted(
        {graph.rank(op) for op in (*reach.siblings, *(x for y in anchor.results for x in graph.readers(y)))}
    )
    while queue and (rank := heapq.heappop(queue)) < len(graph.ops) and len(members) < _MAX_MEMBERS:
        op = graph.ops[rank]
        if graph.stretch[op] != graph.stretch[anchor] or is_custom(op):
            return
        if op in members or not (reach.leads_to(op) or op in reach.siblings):
            continue
        budget -= cost(op)
        is_foreign = KEPT.get(op) != KEPT.get(anchor) and not is_free(op)
        # The kernel computes only valid elements, so it would never write the padding that a mask sets.
        if op in graph.group_of or ROLE.get(op) or is_foreign or budget < 0 or is_masked(op):
            return
        if not reach.take(op):
            return
        yield op
        for reader in (reader for result in op.results for reader in graph.readers(result)):
            heapq.heappush(queue, graph.rank(reader))


def _siblings(graph: Graph, anchor: ir.Operation, points: Points) -> dict[ir.Operation, Points]:
    """Later reductions of the same rows, such as the maximum beside the minimum of a dynamic quantize."""
    first = Generic(anchor)
    if not first.first_output:
        return {}
    source, found = first.operands[0], {}
    if (conversion := producer(source)) and _is_conversion(conversion):
        source = conversion.operands[0]
    near = graph.readers(source)
    for op in [
        *near,
        *(x for converter in filter(_is_conversion, near) for x in graph.readers(converter.results[0])),
    ]:
        other = Generic.of(op)
        if other and graph.rank(op) > graph.rank(anchor) and op not in graph.group_of and not ROLE.get(op):
            is_alike = other.loop_sizes == first.loop_sizes and other.reduced == first.reduced
            if is_alike and other.first_output == 1 and other.indices[0] == first.indices[0]:
                found[op] = result_points(other, first.loops_for(0, points[anchor.results[0]]))
    return found


def _is_conversion(op: ir.Operation) -> bool:
    return (generic := Generic.of(op)) is not None and generic.is_plain and generic.first_output == 1


def _stored_bits(graph: Graph, members: list[ir.Operation], reach: _Tile | _Row) -> list[int]:
    """The size of each tensor that the group would have to write to memory."""
    inside = set(members)
    return [
        bit_width(type_of(value)) * size_of(value)
        for op in members
        for value in op.results
        if is_used(value) and reach.is_large(value) and not is_overflow(value)
        if value in graph.stored or not inside.issuperset(graph.readers(value))
    ]


def _join_partner(graph: Graph, members: list[ir.Operation]) -> Group | None:
    """Two linears of one input whose results meet in one epilogue, as in a gated MLP, become one kernel."""
    outside = [
        x for op in members for result in op.results for x in graph.readers(result) if x not in members
    ]
    partner = graph.group_of.get(outside[0]) if outside else None
    if partner is None or any(graph.group_of.get(op) is not partner for op in outside):
        return None
    first, *others = (contraction for op in members + partner.members if (contraction := Contraction.of(op)))
    if len(others) != 1 or others[0].op in members or not first.may_partner(others[0]):
        return None
    joined = sorted(partner.members + members, key=graph.rank)
    epilogue = Epilogue([Columns(first.result), Columns(others[0].result)])
    if not all(epilogue.take(op) for op in joined if not Contraction.of(op)):
        return None
    partner.members = joined
    return partner
