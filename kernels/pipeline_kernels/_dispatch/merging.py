"""Groups that do not wait for each other share a dispatch: linears of one input, and updates."""

from torch_mlir import ir

from pipeline_ir.dtypes import bit_width
from pipeline_ir.traversal import producer
from pipeline_ir.values import size_of, type_of
from pipeline_kernels._dispatch.groups import Graph, Group
from pipeline_kernels._dispatch.tables import is_stored_constant
from pipeline_kernels._targets import Target

_MAX_LINEARS = 4


def merge_groups(graph: Graph, groups: list[Group], target: Target) -> list[Group]:
    """A guest runs where its host does, and whatever it still waits for there moves ahead of both."""
    hosts: dict[ir.Value | None, Group] = {}
    merged: list[Group] = []
    for group in groups:
        contractions = group.contractions
        if len(contractions) > 1 or not (contractions or group.updates):
            merged.append(group)
            continue
        key = contractions[0].left if contractions else None
        host = hosts.get(key)
        if not (host and _fits(graph, host, group, target) and _join(graph, host, group, merged)):
            merged.append(group)
            hosts[key] = group
    return merged


def _fits(graph: Graph, host: Group, guest: Group, target: Target) -> bool:
    if len(host.updates + guest.updates) > target.max_updates:
        return False
    theirs = host.contractions
    if theirs and (len(theirs) >= _MAX_LINEARS or not theirs[0].is_like(guest.contractions[0])):
        return False
    # Such inputs lie in few enough allocations. An update's destination is counted above.
    destinations = [op.operands[1] for op in host.updates + guest.updates]
    inputs = (x for group in (host, guest) for x in graph.inputs_of(group) if x not in destinations)
    return sum(size_of(x) * bit_width(type_of(x)) // 8 for x in inputs) <= target.max_buffer_bytes // 2


def _join(graph: Graph, host: Group, guest: Group, merged: list[Group]) -> bool:
    # Updates that wait for other readers of what they overwrite come last, and must stay there.
    if _waits_for_readers(graph, guest) and not _waits_for_readers(graph, host):
        return False
    place = merged.index(host)
    if (awaited := _awaited(graph, guest, merged[place:])) is None:
        return False
    merged[place:] = sorted(merged[place:], key=lambda each: each not in awaited)
    for each in awaited:
        each.last = host.last
    host.members += guest.members
    host.inlined = list(dict.fromkeys(host.inlined + guest.inlined))
    host.is_cut |= guest.is_cut
    graph.add(host)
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
