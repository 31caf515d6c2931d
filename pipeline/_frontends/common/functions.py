"""Functions: their ops and their types."""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline_ir import signature
from pipeline_ir.attributes import NAME
from pipeline_ir.control import CONTROL_OPS, blocks_of, graph_ops
from pipeline_ir.opaque import has_effects
from pipeline_ir.traversal import body_of, is_used


def functions(module: ir.Module) -> list[ir.Operation]:
    """The functions that have a body."""
    ops = [op.operation for op in module.body.operations]
    return [op for op in ops if op.name == "func.func" and len(op.regions[0].blocks)]


def return_of(function: ir.Operation) -> ir.Operation:
    return body_of(function).operations[-1].operation


def input_names(function: ir.Operation) -> list[str]:
    ports = enumerate(signature.argument_attributes(function))
    return [NAME.of(port) if NAME.is_on(port) else f"arg{position}" for position, port in ports]


def module_ops(module: ir.Module) -> list[ir.Operation]:
    """The ops of every function, with its return and those in its loops and branches, but no scalar body."""
    return [op for function in functions(module) for op in graph_ops(function)]


def create_function(module: ir.Module, name: str, arguments: Sequence[ir.Type]) -> ir.Operation:
    """A function with an empty body. Call `update_type` once it has a return."""
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(list(arguments), [])),
    }
    with ir.InsertionPoint(module.body):
        function = ir.Operation.create("func.func", attributes=attributes, regions=1).operation
    function.regions[0].blocks.append(*arguments)
    return function


def remove_unused_ops(module: ir.Module) -> None:
    """Ops on tensors have no effect but their results, unless they say so."""
    for function in functions(module):
        _remove_unused_in(function)


def _remove_unused_in(parent: ir.Operation) -> None:
    for op in reversed([view.operation for block in blocks_of(parent) for view in block.operations]):
        if len(op.results) and not any(map(is_used, op.results)) and not has_effects(op):
            op.erase()
        elif op.name in CONTROL_OPS:
            _remove_unused_in(op)
