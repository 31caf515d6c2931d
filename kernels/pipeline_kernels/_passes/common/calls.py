"""An entry point after fusion: calls of dispatch functions."""

from collections.abc import Callable, Mapping
from functools import partial

from torch_mlir import ir

from pipeline_ir.signature import entry_points
from pipeline_ir.traversal import functions_by_name, top_level_ops
from pipeline_kernels._analysis.records import text

# Gives the function that a `func.call` calls.
Callees = Callable[[ir.Operation], ir.Operation]


def callees(functions: Mapping[str, ir.Operation]) -> Callees:
    return partial(_callee, functions)


def _callee(functions: Mapping[str, ir.Operation], call: ir.Operation) -> ir.Operation:
    return functions[text(call, "callee")]


def calls_in(entry: ir.Operation) -> list[ir.Operation]:
    return [op for op in top_level_ops(entry) if op.name == "func.call"]


def dispatch_functions(module: ir.Module) -> list[ir.Operation]:
    entries = entry_points(module)
    return [function for function in functions_by_name(module).values() if function not in entries]
