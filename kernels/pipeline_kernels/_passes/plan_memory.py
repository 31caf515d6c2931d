"""Gives every tensor a place: weights and state for good, and the rest in an arena for their lifetimes."""

from __future__ import annotations

import bisect
from collections.abc import Hashable
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir import signature
from pipeline_ir.attributes import ALLOCATIONS, CHECKS, PLACEMENT
from pipeline_ir.attributes.records import Allocation, MemoryKind, Placement
from pipeline_ir.layout import BINDING_ALIGNMENT, Layout, round_up
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import arguments_of, functions_by_name, top_level_ops
from pipeline_kernels._analysis.checks import check_messages
from pipeline_kernels._analysis.specializations import with_specializations
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import Callees, callees, with_regions
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.memory import lifetimes, memory_owners, state_arguments, take_layouts

_BRIEF = 16


@module_pass(
    needs="Kernels selected. A tensor with no layout is row-major",
    leaves="The module lists its allocations, and every tensor has a placement in one",
    keeps_bodies=True,
)
def plan_memory(module: ir.Module, options: KernelOptions) -> None:
    """Place weights and state for good, and pack the other tensors into an arena by their lifetimes."""
    callee_of, planner = callees(functions_by_name(module)), MemoryPlanner(options.target.max_buffer_bytes)
    for entries in with_specializations(module):
        functions = with_regions(entries, callee_of)
        layouts = {value: layout for x in functions for value, layout in take_layouts(x, callee_of).items()}
        planner.plan(entries, callee_of, layouts)
    ALLOCATIONS.set(module.operation, tuple(planner.allocations))


@dataclass(eq=False)
class _Block:
    """Arena memory that is in use from step `first` to step `last`."""

    size: int
    first: int
    last: int
    buffer: int = -1
    offset: int = 0


class MemoryPlanner:
    """No allocation is larger than `limit`, so any tensors in one can share a binding."""

    def __init__(self, limit: int) -> None:
        self.allocations: list[Allocation] = []
        self._limit = limit
        self._permanent: dict[Hashable, Placement] = {}

    def plan(self, entries: list[ir.Operation], callee_of: Callees, layouts: dict[ir.Value, Layout]) -> None:
        """Entry points share their weights and state by content and name, and take turns in the arena.

        `entries` are one of them and its specializations, which have its inputs and results too.
        """
        functions = with_regions(entries, callee_of)
        ops = [op for function in functions for op in top_level_ops(function)]
        calls = [op for op in ops if op.name == "func.call"]
        for value, layout in layouts.items():
            if layout.nbytes > self._limit:
                raise CompileError(
                    f"{describe_location(value.location)}: a {value.type} takes {layout.nbytes} bytes, "
                    f"and the target binds at most {self._limit}"
                )
        states = (state for entry in entries for state in state_arguments(entry).items())
        homes = {x: self._keep("state", name, layouts[x]) for name, x in states}
        for value in (x for call in calls for x in call.operands if isinstance(x, ir.OpResult)):
            if (op := value.owner.operation).name == "arith.constant":
                homes[value] = self._keep("weights", (op.attributes["value"], layouts[value]), layouts[value])

        owners = memory_owners(entries, callee_of)
        spans = lifetimes(entries, owners, callee_of)
        blocks: dict[Hashable, _Block] = {
            value: _Block(layouts[value].nbytes, *span) for value, span in spans.items() if value not in homes
        }
        checks = {
            call: Layout.dense([n], 32) for call in calls if (n := len(check_messages(callee_of(call))))
        }
        end = max((last for _, last in spans.values()), default=0)
        blocks.update({call: _Block(layout.nbytes, 0, end) for call, layout in checks.items()})
        self._pack(list(blocks.values()))

        def placement(value: ir.Value) -> Placement:
            owner = owners.get(value, value)
            home = homes.get(owner) or blocks[owner]
            return Placement(self.allocations[home.buffer].kind, home.buffer, home.offset, layouts[value])

        placed = homes.keys() | blocks.keys()
        # An op's hash changes with its attributes, so the calls are looked up before any is edited.
        for call, block, layout in [(call, blocks[call], layout) for call, layout in checks.items()]:
            CHECKS.set(call, Placement("arena", block.buffer, block.offset, layout))
        for op in ops:
            if any(owners.get(value, value) in placed for value in op.results):
                PLACEMENT.set(op, [placement(value) for value in op.results])
        for entry in functions:
            ports = zip(signature.argument_attributes(entry), arguments_of(entry), strict=True)
            signature.set_argument_attributes(
                entry, [port | PLACEMENT.entry(placement(argument)) for port, argument in ports]
            )

    def _keep(self, kind: MemoryKind, key: Hashable, layout: Layout) -> Placement:
        if key not in self._permanent:
            last = self._buffers(kind)[-1:]
            offset = round_up(self.allocations[last[0]].size, BINDING_ALIGNMENT) if last else self._limit
            buffer, offset = (
                (last[0], offset) if offset + layout.nbytes <= self._limit else (len(self.allocations), 0)
            )
            self._extend(kind, buffer, offset + layout.nbytes)
            self._permanent[key] = Placement(kind, buffer, offset, layout)
        return self._permanent[key]

    def _pack(self, blocks: list[_Block]) -> None:
        """Largest first, each into the lowest gap that is free for its whole life."""
        by_start: list[_Block] = []
        long_lived: list[_Block] = []
        for block in sorted(blocks, key=lambda block: -block.size):
            # Most blocks live for a few steps, so those that overlap one in time start near it.
            start, stop = (
                bisect.bisect_left(by_start, x, key=lambda y: y.first)
                for x in (block.first - _BRIEF, block.last + 1)
            )
            rivals = [
                x
                for x in (*long_lived, *by_start[start:stop])
                if x.first <= block.last and block.first <= x.last
            ]
            for block.buffer in (*self._buffers("arena"), len(self.allocations)):
                block.offset = _lowest_gap([x for x in rivals if x.buffer == block.buffer], block.size)
                if block.offset + block.size <= self._limit:
                    break
            self._extend("arena", block.buffer, block.offset + block.size)
            if block.last - block.first > _BRIEF:
                long_lived.append(block)
            else:
                bisect.insort(by_start, block, key=lambda other: other.first)

    def _buffers(self, kind: MemoryKind) -> list[int]:
        return [n for n, allocation in enumerate(self.allocations) if allocation.kind == kind]

    def _extend(self, kind: MemoryKind, buffer: int, size: int) -> None:
        if buffer == len(self.allocations):
            self.allocations.append(Allocation(kind, buffer, size))
        self.allocations[buffer] = Allocation(kind, buffer, max(size, self.allocations[buffer].size))


def _lowest_gap(rivals: list[_Block], size: int) -> int:
    offset = 0
    for rival in sorted(rivals, key=lambda rival: rival.offset):
        if offset + size <= rival.offset:
            break
        offset = max(offset, round_up(rival.offset + rival.size, BINDING_ALIGNMENT))
    return offset
