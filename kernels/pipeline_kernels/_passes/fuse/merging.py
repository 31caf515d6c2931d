"""Independent groups share a dispatch, if one kernel can compute them side by side."""

from collections.abc import Hashable

from pipeline_ir.attributes import REGION
from pipeline_ir.dtypes import bit_width
from pipeline_ir.traversal import producer
from pipeline_ir.values import size_of, type_of
from pipeline_kernels._passes.common.constants import is_stored_constant
from pipeline_kernels._passes.common.costs import cost
from pipeline_kernels._passes.fuse.groups import Graph, Group
from pipeline_kernels._targets import Target

_MAX_GROUPS = 4
# An elementwise dispatch within these takes longer to start than to run.
_SMALL_RESULT, _SMALL_COST = 1 << 14, 128


def merge_groups(graph: Graph, groups: list[Group], target: Target) -> list[Group]:
    """A later group (the guest) joins an earlier one (the host). Its dependencies move ahead of both."""
    # The latest host of each kind, and how many groups it is made of.
    hosts: dict[Hashable, tuple[Group, int]] = {}
    merged: list[Group] = []
    for group in groups:
        kind = _kind(graph, group, target)
        host, count = hosts.get(kind, (None, _MAX_GROUPS))
        if (
            host
            and count < _MAX_GROUPS
            and graph.stretch[host.last] == graph.stretch[group.last]
            and _fits(graph, host, group, target)
            and _join(graph, host, group, merged)
        ):
            hosts[kind] = host, count + 1
            continue
        merged.append(group)
        if kind is not None:
            hosts[kind] = group, 1
    return merged


def _kind(graph: Graph, group: Group, target: Target) -> Hashable:
    """Groups of one kind can share a kernel. For linears, that is their input."""
    if contractions := group.contractions:
        return contractions[0].input if len(contractions) == 1 else None
    if reductions := group.reductions:
        is_by_rows = group.has_prologue and all(reduction.is_order_free for reduction in reductions)
        return ("rows", reductions[0].reduced_size) if is_by_rows else None
    if group.is_closed:
        return None
    if group.updates:
        return "updates"
    # A loop pays for each dispatch in every step.
    is_worth_it = target.saves_dispatches or (REGION.is_on(graph.function) and target.max_updates > 0)
    if not is_worth_it or max(map(size_of, group.results)) > _SMALL_RESULT:
        return None
    return "small" if sum(map(cost, graph.ops_of(group))) <= _SMALL_COST else None


def _fits(graph: Graph, host: Group, guest: Group, target: Target) -> bool:
    if len(host.updates + guest.updates) > target.max_updates:
        return False
    if host.contractions and not host.contractions[0].is_like(guest.contractions[0]):
        return False
    # Inputs of this size span few enough allocations to bind. Destinations are limited above.
    destinations = [op.operands[1] for op in host.updates + guest.updates]
    inputs = (x for group in (host, guest) for x in graph.inputs_of(group) if x not in destinations)
    return sum(size_of(x) * bit_width(type_of(x)) // 8 for x in inputs) <= target.max_buffer_bytes // 2


def _join(graph: Graph, host: Group, guest: Group, merged: list[Group]) -> bool:
    # Updates that wait for other readers of what they overwrite come last, and must stay there.
    if _waits_for_readers(graph, guest) and not _waits_for_readers(graph, host):
        return False
    place = next(n for n in reversed(range(len(merged))) if merged[n] is host)
    if (awaited := _awaited(graph, guest, merged[place:])) is None:
        return False
    merged[place:] = sorted(merged[place:], key=lambda group: group not in awaited)
    for group in awaited:
        group.last = host.last
    graph.absorb(host, guest)
    return True


def _waits_for_readers(graph: Graph, group: Group) -> bool:
    return any(len(graph.readers(op.operands[1])) > 1 for op in group.updates)


def _awaited(graph: Graph, guest: Group, later: list[Group]) -> set[Group] | None:
    """Those of the `later` groups that the guest needs. None unless all can move ahead of the first."""
    awaited, pending, host = set[Group](), [guest], later[0]
    while pending:
        for op in filter(None, map(producer, graph.inputs_of(pending.pop()))):
            group = graph.group_of.get(op)
            if group is None:
                if not is_stored_constant(op) and graph.rank(op) >= graph.rank(host.last):
                    return None
            elif group in later and group not in awaited:
                if group is host or group.contractions or group.updates:
                    return None
                awaited.add(group)
                pending.append(group)
    return awaited
