"""An entry point after fusion: calls of dispatch functions."""

from collections.abc import Callable, Mapping
from functools import partial

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.locations import describe_location
from pipeline_ir.signature import entry_points
from pipeline_ir.traversal import functions_by_name, top_level_ops

# Gives the function that a `func.call` calls.
Callees = Callable[[ir.Operation], ir.Operation]


def callees(functions: Mapping[str, ir.Operation]) -> Callees:
    return partial(_callee, functions)


def _callee(functions: Mapping[str, ir.Operation], call: ir.Operation) -> ir.Operation:
    return functions[callee_name(call)]


def callee_name(call: ir.Operation) -> str:
    return str(call.attributes["callee"].value)


def calls_by_callee(module: ir.Module) -> dict[str, ir.Operation]:
    """The one call of each dispatch, which says where its tensors lie."""
    calls: dict[str, ir.Operation] = {}
    for call in (call for entry in entry_points(module) for call in calls_in(entry)):
        if calls.setdefault(name := callee_name(call), call) != call:
            raise CompileError(
                f"{describe_location(call.location)}: @{name} is called twice. Give each call a copy of it"
            )
    return calls


def calls_in(entry: ir.Operation) -> list[ir.Operation]:
    return [op for op in top_level_ops(entry) if op.name == "func.call"]


def dispatch_functions(module: ir.Module) -> list[ir.Operation]:
    entries = entry_points(module)
    return [function for function in functions_by_name(module).values() if function not in entries]
