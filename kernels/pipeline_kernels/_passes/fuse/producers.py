"""The second half of fusion: every other op is computed inside its readers, or else starts a dispatch."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.attributes import KEPT, ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.control import CONTROL_OPS
from pipeline_ir.remembering import remembered_of_ops
from pipeline_ir.structured import read_values
from pipeline_ir.traversal import captured_values, nested_ops, producer
from pipeline_ir.values import is_tensor, size_of
from pipeline_kernels._analysis.ops import UPDATES, Generic
from pipeline_kernels._passes.common.constants import constant_derived, is_stored_constant
from pipeline_kernels._passes.common.costs import DISPATCH_COST, cost, is_free
from pipeline_kernels._passes.fuse.groups import Graph, Group

# These bound a kernel's code, and the recursion that generates it.
_MAX_DEPTH, _MAX_COPIES = 40, 12
# A guess at the length of a loop inside a body.
_LOOP_STEPS = 16


@dataclass
class _Demand:
    """How a group reads a value. Inlining copies its code for each path, and runs each `repeats` times."""

    paths: frozenset[object]
    repeats: float
    depth: int
    # Whether some path runs through a loop or a gather, which may ask for its slowest element every time.
    is_nested: bool = False

    def __or__(self, other: _Demand) -> _Demand:
        return _Demand(
            self.paths | other.paths,
            max(self.repeats, other.repeats),
            max(self.depth, other.depth),
            self.is_nested or other.is_nested,
        )


def fuse_producers(graph: Graph, placed: list[ir.Operation]) -> list[Group]:
    """Returns the groups in the order that they run. The concats in `placed` belong to none."""
    demands: dict[ir.Operation, dict[Group, _Demand]] = defaultdict(dict)
    constants, skipped = constant_derived(graph.function), set(placed)
    for op in reversed(graph.ops):
        wanted = demands.pop(op, {})
        if is_stored_constant(op) or op in skipped or op.name in CONTROL_OPS:
            continue
        if op not in graph.group_of and _should_inline(graph, op, wanted, constants):
            for group in wanted:
                group.inlined.append(op)
        else:
            group = graph.group_of.get(op) or graph.add(Group([op], op))
            wanted = {group: _Demand(frozenset([()]), 1, 0)}
        nests = _loops_and_gathers(op) or ((x := Generic.of(op)) and x.reduced_size > 1)
        for value, path, repeats in _reads(op):
            if (source := producer(value)) is None:
                continue
            for group, demand in wanted.items():
                paths = frozenset((known, path) for known in demand.paths) if path else demand.paths
                new = _Demand(
                    paths, demand.repeats * repeats, demand.depth + 1, bool(demand.is_nested or nests)
                )
                demands[source][group] = demands[source].get(group, new) | new
    return sorted(dict.fromkeys(graph.group_of.values()), key=lambda group: graph.rank(group.last))


def _has_loop(op: ir.Operation) -> bool:
    return any(inner.name == "scf.for" for inner in _loops_and_gathers(op))


@remembered_of_ops
def _loops_and_gathers(op: ir.Operation) -> list[ir.Operation]:
    return [inner for inner in nested_ops(op) if inner.name in ("scf.for", "tensor.extract")]


def _reads(op: ir.Operation) -> list[tuple[ir.Value, object, float]]:
    """For each read: the value, a key (None if indexed like the result), and the reads per element."""
    generic = Generic.of(op)
    if generic is None:
        steps = size_of(op.operands[0] if op.name in UPDATES else op.results[0])
        is_concat = op.name == "tensor.concat"
        return [(value, op, 1 if is_concat else steps / max(size_of(value), 1)) for value in read_values(op)]
    if ROLE.get(op) == Role.PADDED_CHANNELS:
        # What it reads for the new channels is dropped.
        return [(generic.operands[0], op, 1)]
    reads: list[tuple[ir.Value, object, int]] = [
        (x, None, 1) for x in captured_values(op) if not is_tensor(x)
    ]
    for n in generic.read_operands:
        is_aligned = generic.reduced_size == 1 and generic.indices[n] == generic.indices[-1]
        reads.append((generic.operands[n], None if is_aligned else (op, n), 1))
    for gather in (inner for inner in _loops_and_gathers(op) if inner.name == "tensor.extract"):
        reads.append((gather.operands[0], gather, 1 if gather.parent == op else _LOOP_STEPS))
    return [
        (value, path, times * math.prod(generic.loop_sizes) / max(size_of(value), 1))
        for value, path, times in reads
    ]


def _should_inline(
    graph: Graph, op: ir.Operation, wanted: dict[Group, _Demand], constants: set[ir.Value]
) -> bool:
    result = op.results[0]
    if graph.stored.intersection(op.results) or ROLE.get(op) in (
        Role.CHECK,
        Role.MEASURE,
        Role.PADDED_CHANNELS,
    ):
        return False
    if not is_tensor(result) or (not read_values(op) and is_free(op)) or ROLE.get(op):
        return True
    copies = max((len(demand.paths) for demand in wanted.values()), default=0)
    if copies > _MAX_COPIES or any(demand.depth > _MAX_DEPTH for demand in wanted.values()):
        return False
    if KEPT.is_on(op) and any(group.kept != KEPT.get(op) for group in wanted):
        return False
    # What is left of the constants is packed weights being decoded, and must never be stored decoded.
    if is_free(op) or (result in constants and not KEPT.is_on(op)):
        return True
    if any(group.kept != KEPT.get(op) for group in wanted):
        return False
    if any(demand.is_nested for demand in wanted.values()) and _has_loop(op):
        return False
    extra = sum(demand.repeats * len(demand.paths) for demand in wanted.values()) - 1
    if extra <= 0.25 or (extra <= 8 and extra * size_of(result) * cost(op) <= DISPATCH_COST):
        return True
    tensors = [value for value in read_values(op) if size_of(value) > 1]
    return cost(op) <= 1 and len(tensors) == 1 and _is_stored(graph, tensors[0])


def _is_stored(graph: Graph, value: ir.Value) -> bool:
    """Whether a value is only a view of something that is in memory in any case."""
    for _ in range(_MAX_DEPTH):
        op = producer(value)
        if op is None or op in graph.group_of or value in graph.stored or is_stored_constant(op):
            return True
        sources = [source for source in read_values(op) if size_of(source) > 1]
        if not is_free(op) or len(sources) != 1:
            return False
        (value,) = sources
    return False
