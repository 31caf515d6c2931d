"""What must hold of the memory plan: tensors that are in use at once do not overlap."""

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.attributes import CHECKS, PLACEMENT, PROGRESS
from pipeline_ir.attributes.records import Placement
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import functions_by_name, producer, top_level_ops
from pipeline_kernels._analysis.checks import check_messages
from pipeline_kernels._analysis.specializations import with_specializations
from pipeline_kernels._passes.common.calls import Callees, callees, calls_in, with_regions
from pipeline_kernels._passes.common.memory import lifetimes, memory_owners, state_arguments, take_layouts


@dataclass(frozen=True)
class _Tenant:
    placement: Placement
    location: ir.Location
    # The first and the last call in which it is in use. Weights and state always are.
    first: float = 0
    last: float = float("inf")


def placement_problems(module: ir.Module) -> Iterator[str]:
    callee_of, permanent = callees(functions_by_name(module)), dict[Hashable, _Tenant]()
    for entries in with_specializations(module):
        functions = with_regions(entries, callee_of)
        calls = [call for function in functions for call in calls_in(function)]
        owners = memory_owners(entries, callee_of)
        layouts = {value: layout for x in functions for value, layout in take_layouts(x, callee_of).items()}
        for value in dict.fromkeys(
            [*(x for call in calls for x in (*call.operands, *call.results)), *owners]
        ):
            own, home = PLACEMENT.of(value), PLACEMENT.of(owners.get(value, value))
            if (own.address, own.layout) != (home.address, layouts[value]):
                right = Placement(home.kind, home.buffer, home.offset, layouts[value])
                yield f'{describe_location(value.location)}: it shares its memory, and must lie at "{right}"'
        states = {value: name for entry in entries for name, value in state_arguments(entry).items()}
        loops = (op for function in functions for op in top_level_ops(function) if PROGRESS.is_on(op))
        arena = [*_check_words(calls, callee_of), *(_Tenant(PROGRESS.of(op), op.location) for op in loops)]
        for value, (first, last) in lifetimes(entries, owners, callee_of).items():
            placement, constant = PLACEMENT.of(value), producer(value, "arith.constant")
            if constant or value in states:
                content = constant.attributes["value"] if constant else states[value]
                permanent[content, placement] = _Tenant(placement, value.location)
            else:
                arena.append(_Tenant(placement, value.location, first, last))
        yield from _overlaps(arena)
    yield from _overlaps(list(permanent.values()))


def _check_words(calls: list[ir.Operation], callee_of: Callees) -> Iterator[_Tenant]:
    for call in calls:
        if count := len(check_messages(callee_of(call))):
            words = CHECKS.get(call)
            if words is None or words.layout.subaxes[0].size != count:
                raise CHECKS.refusal(f"must place a word for each of the dispatch's {count} checks", call)
            yield _Tenant(words, call.location)


def _overlaps(tenants: list[_Tenant]) -> Iterator[str]:
    ordered = sorted(tenants, key=lambda tenant: (tenant.placement.buffer, tenant.placement.offset))
    for position, tenant in enumerate(ordered):
        place = tenant.placement
        for other in itertools.islice(ordered, position + 1, None):
            if other.placement.buffer != place.buffer or other.placement.offset >= place.end:
                break
            if other.first <= tenant.last and tenant.first <= other.last:
                yield (
                    f"{describe_location(other.location)}: {other.placement.address} overlaps the tensor at "
                    f"{place.address}, of {describe_location(tenant.location)}, while both are in use"
                )
