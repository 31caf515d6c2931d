"""Gives every tensor a place: weights and state for good, and the rest in an arena for their lifetimes."""

from __future__ import annotations

from collections.abc import Hashable

from torch_mlir import ir

from pipeline_ir import signature
from pipeline_ir.attributes import ALLOCATIONS, CHECKS, PLACEMENT
from pipeline_ir.attributes.records import Allocation, MemoryKind, Placement
from pipeline_ir.layout import BINDING_ALIGNMENT, Layout, round_up
from pipeline_ir.traversal import arguments_of, functions_by_name, top_level_ops
from pipeline_kernels._analysis.checks import check_messages
from pipeline_kernels._analysis.specializations import with_specializations
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import Callees, callees, with_regions
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.memory import lifetimes, memory_owners, state_arguments, take_layouts
from pipeline_kernels._passes.plan_memory.arena import Block, Use, pack
from pipeline_kernels._targets import Target


@module_pass(
    needs="Kernels selected. A tensor with no layout is row-major",
    leaves="The module lists its allocations, and every tensor has a placement in one",
    keeps_bodies=True,
)
def plan_memory(module: ir.Module, options: KernelOptions) -> None:
    """Place weights and state for good, and pack the other tensors into an arena by their lifetimes."""
    callee_of, planner = callees(functions_by_name(module)), MemoryPlanner(options.target)
    for entries in with_specializations(module):
        functions = with_regions(entries, callee_of)
        layouts = {value: layout for x in functions for value, layout in take_layouts(x, callee_of).items()}
        planner.plan(entries, callee_of, layouts)
    ALLOCATIONS.set(module.operation, tuple(planner.allocations))


class MemoryPlanner:
    """Any tensors in one allocation can share a binding, but for a tensor that is larger than that itself."""

    def __init__(self, target: Target) -> None:
        self.allocations: list[Allocation] = []
        self._limit, self._bindings = target.max_buffer_bytes, target.max_bindings
        self._permanent: dict[Hashable, Placement] = {}

    def plan(self, entries: list[ir.Operation], callee_of: Callees, layouts: dict[ir.Value, Layout]) -> None:
        """Entry points share their weights and state by content and name, and take turns in the arena.

        `entries` are one of them and its specializations, which have its inputs and results too.
        """
        functions = with_regions(entries, callee_of)
        ops = [op for function in functions for op in top_level_ops(function)]
        calls = [op for op in ops if op.name == "func.call"]
        states = (state for entry in entries for state in state_arguments(entry).items())
        homes = {x: self._keep("state", name, layouts[x]) for name, x in states}
        for value in (x for call in calls for x in call.operands if isinstance(x, ir.OpResult)):
            if (op := value.owner.operation).name == "arith.constant":
                homes[value] = self._keep("weights", (op.attributes["value"], layouts[value]), layouts[value])

        owners = memory_owners(entries, callee_of)
        spans = lifetimes(entries, owners, callee_of)
        blocks: dict[Hashable, Block] = {
            value: Block(layouts[value].nbytes, *span) for value, span in spans.items() if value not in homes
        }
        checks = {
            call: Layout.dense([n], 32) for call in calls if (n := len(check_messages(callee_of(call))))
        }
        end = max((last for _, last in spans.values()), default=0)
        blocks.update({call: Block(layout.nbytes, 0, end) for call, layout in checks.items()})

        def use(call: ir.Operation) -> Use:
            own = [call, *(owners.get(value, value) for value in (*call.operands, *call.results))]
            elsewhere = {homes[value].buffer for value in own if value in homes}
            return Use([blocks[x] for x in own if x in blocks], self._bindings - len(elsewhere))

        uses = [use(call) for call in calls if len(call.operands) + len(call.results) >= self._bindings]
        pack(list(blocks.values()), uses, self._buffers("arena"), len(self.allocations), self._limit)
        for block in sorted(blocks.values(), key=lambda block: block.buffer):
            self._extend("arena", block.buffer, block.offset + block.size)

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

    def _buffers(self, kind: MemoryKind) -> list[int]:
        return [n for n, allocation in enumerate(self.allocations) if allocation.kind == kind]

    def _extend(self, kind: MemoryKind, buffer: int, size: int) -> None:
        if buffer == len(self.allocations):
            self.allocations.append(Allocation(kind, buffer, size))
        self.allocations[buffer] = Allocation(kind, buffer, max(size, self.allocations[buffer].size))
