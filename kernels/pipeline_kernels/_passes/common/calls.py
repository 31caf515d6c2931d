"""An entry point after fusion: calls of dispatch functions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.build import attributes_of
from pipeline_ir.control import graphs
from pipeline_ir.editing import replacing
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import functions_by_name, top_level_ops
from pipeline_kernels._analysis.control import controls_among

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
    for call in (call for entry in graphs(module) for call in calls_in(entry)):
        if calls.setdefault(name := callee_name(call), call) != call:
            raise CompileError(
                f"{describe_location(call.location)}: @{name} is called twice. Give each call a copy of it"
            )
    return calls


def with_regions(functions: Iterable[ir.Operation], callee_of: Callees) -> list[ir.Operation]:
    """Each function, followed by those of its loops and branches, and theirs."""
    found = []
    for function in functions:
        calls = (call for control in controls_among(top_level_ops(function)) for call in control.calls)
        found += [function, *with_regions(map(callee_of, calls), callee_of)]
    return found


def add_operands(call: ir.Operation, operands: Sequence[ir.Value]) -> None:
    """For a call of a function that has gained arguments."""
    with replacing(call) as replace:
        replace(
            *ir.Operation.create(
                "func.call", call.results.types, [*call.operands, *operands], attributes_of(call)
            ).results
        )


def calls_in(entry: ir.Operation) -> list[ir.Operation]:
    return [op for op in top_level_ops(entry) if op.name == "func.call"]


def dispatch_functions(module: ir.Module) -> list[ir.Operation]:
    entries = graphs(module)
    return [function for function in functions_by_name(module).values() if function not in entries]
