"""Functions: their ops, their types, and calls between them."""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir import signature
from pipeline_ir.attributes import KEPT
from pipeline_ir.editing import before, replace_op
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import body_of, is_used, nested_ops, symbol_name


def functions(module: ir.Module) -> list[ir.Operation]:
    """The functions that have a body."""
    ops = [op.operation for op in module.body.operations]
    return [op for op in ops if op.name == "func.func" and len(op.regions[0].blocks)]


def return_of(function: ir.Operation) -> ir.Operation:
    return body_of(function).operations[-1].operation


def module_ops(module: ir.Module) -> list[ir.Operation]:
    """The ops of every function, with its return, but not those nested in them."""
    return [op.operation for function in functions(module) for op in body_of(function).operations]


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


def update_type(function: ir.Operation) -> None:
    """Makes the function's type that of its arguments and of what it returns."""
    inputs = [value.type for value in body_of(function).arguments]
    results = [value.type for value in return_of(function).operands]
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))


def thread_argument(
    function: ir.Operation,
    argument: ir.Value,
    accesses: Sequence[ir.Operation],
    store: str,
    mark: dict[str, ir.Attribute],
) -> None:
    """Replaces the loads and stores of a variable, whose first value is `argument`, by the values themselves.

    If the variable changes, its last value becomes a result with the attributes `mark`.
    """
    current, results = argument, signature.result_attributes(function)
    for op in accesses:
        if op.name == store:
            current = op.operands[0]
            op.erase()
        else:
            replace_op(op, current)
    if current != argument:
        terminator = return_of(function)
        with before(terminator):
            ir.Operation.create("func.return", operands=[*terminator.operands, current])
        terminator.erase()
        results.append(mark)
    update_type(function)
    signature.set_result_attributes(function, results)


def inline_calls(module: ir.Module) -> None:
    """Inlines all but kept ops. Upstream's inliner would fold quantize-dequantize pairs away."""
    callees = {symbol_name(each): each for each in functions(module) if not KEPT.is_on(each)}
    entries = signature.entry_points(module)
    pending: list[tuple[ir.Operation, tuple[str, ...]]] = [
        (op, (symbol_name(entry),)) for entry in entries for op in nested_ops(entry) if op.name == "func.call"
    ]
    while pending:
        call, callers = pending.pop()
        name = call.attributes["callee"].value
        if name in callers:
            raise CompileError(f"{describe_location(call.location)}: @{name} is recursive")
        if name in callees:
            pending += [(op, (*callers, name)) for op in _inline(call, callees[name])]
    for function in callees.values():
        if function not in entries:
            function.erase()


def _inline(call: ir.Operation, callee: ir.Operation) -> list[ir.Operation]:
    """Replaces one call, and returns the calls that came with the body."""
    copy = callee.clone(ip=False).operation
    calls = [op for op in nested_ops(copy) if op.name == "func.call"]
    for argument, operand in zip(body_of(copy).arguments, call.operands, strict=True):
        argument.replace_all_uses_with(operand)
    *ops, terminator = body_of(copy).operations
    for op in ops:
        op.move_before(call)
    replace_op(call, *terminator.operands)
    copy.erase()
    return calls


def remove_unused_ops(module: ir.Module) -> None:
    """Ops on tensors have no effect but their results."""
    for op in reversed(module_ops(module)):
        if len(op.results) and not any(is_used(result) for result in op.results):
            op.erase()
