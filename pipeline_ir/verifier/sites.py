"""What an attribute stands on, and what lies around that. Each part is read from the IR only if needed."""

from dataclasses import dataclass
from typing import Any

from torch_mlir import ir

from pipeline_ir import attributes, ranges
from pipeline_ir.attributes.declaration import (
    ARGUMENT,
    RESULT,
    Holder,
)
from pipeline_ir.attributes.records import Allocation
from pipeline_ir.remembering import lazy
from pipeline_ir.sizes import Symbols
from pipeline_ir.traversal import top_level_ops


@dataclass(frozen=True)
class ModuleScope:
    op: ir.Operation

    @lazy
    def allocations(self) -> tuple[Allocation, ...]:
        return attributes.ALLOCATIONS.get(self.op) or ()

    @lazy
    def table(self) -> Any:
        return ir.SymbolTable(self.op)

    def lookup(self, name: str) -> ir.Operation | None:
        return self.table[name].operation if name in self.table else None

    @lazy
    def callers(self) -> dict[str, ir.Operation]:
        """The entry point that calls each dispatch."""
        functions = (view.operation for view in self.op.regions[0].blocks[0].operations)
        entries = (op for op in functions if op.name == "func.func" and ranges.sizes_position(op) is not None)
        calls = (op for entry in entries for op in top_level_ops(entry) if op.name == "func.call")
        return {call.attributes["callee"].value: call.parent for call in calls}


@dataclass(frozen=True)
class FunctionScope:
    """A function, or another op at the top of the module."""

    op: ir.Operation
    module: ModuleScope

    @lazy
    def type(self) -> Any:
        return self.op.attributes["function_type"].value

    @lazy
    def symbols(self) -> Symbols:
        return ranges.symbols_in(self.op)


@dataclass
class Site:
    """What one attribute stands on. For an argument or a result, `op` is the function."""

    place: str
    holder: Holder
    op: ir.Operation
    function: FunctionScope
    position: int = 0

    @property
    def types(self) -> tuple[ir.Type, ...]:
        if self.place in (ARGUMENT, RESULT):
            types = self.function.type.inputs if self.place == ARGUMENT else self.function.type.results
            return (types[self.position],)
        return tuple(self.op.results.types)
