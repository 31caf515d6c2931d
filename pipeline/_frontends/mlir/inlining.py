"""Calls between the functions of a file, replaced by their bodies."""

from torch_mlir import ir

from pipeline._frontends.common.functions import functions, module_ops
from pipeline._frontends.mlir.legality import check_structure
from pipeline_errors import CompileError
from pipeline_ir import signature
from pipeline_ir.attributes import KEPT
from pipeline_ir.build import attributes_of
from pipeline_ir.editing import replace_op
from pipeline_ir.locations import describe_location
from pipeline_ir.opaque import is_unregistered
from pipeline_ir.traversal import body_of, nested_ops, symbol_name

# The attribute in which each kind of call names its callee. A composite means what that function does.
_CALLS = {"func.call": "callee", "stablehlo.composite": "decomposition"}


def inline_calls(module: ir.Module) -> None:
    """Inlines all but kept ops. Upstream's inliner would fold quantize-dequantize pairs away.

    A function that an opaque op names stays too, for its lowering to call.
    """
    check_structure(module)
    callees = {symbol_name(callee): callee for callee in functions(module) if not KEPT.is_on(callee)}
    entries = signature.entry_points(module)
    if len(callees) > len(entries):
        entries += [callees[name] for name in _named_by_opaque_ops(module) if name in callees]
    pending: list[tuple[ir.Operation, tuple[str, ...]]] = [
        (op, (symbol_name(entry),)) for entry in entries for op in nested_ops(entry) if op.name in _CALLS
    ]
    while pending:
        call, callers = pending.pop()
        name = call.attributes[_CALLS[call.name]].value
        if name in callers:
            raise CompileError(f"{describe_location(call.location)}: @{name} is recursive")
        if name in callees:
            pending += [(op, (*callers, name)) for op in _inline(call, callees[name])]
    for function in callees.values():
        if function not in entries:
            function.erase()


def _named_by_opaque_ops(module: ir.Module) -> dict[str, None]:
    unknown = filter(is_unregistered, module_ops(module))
    attributes = (attribute for op in unknown for attribute in attributes_of(op).values())
    return dict.fromkeys(x.value for x in attributes if isinstance(x, ir.FlatSymbolRefAttr))


def _inline(call: ir.Operation, callee: ir.Operation) -> list[ir.Operation]:
    """Replaces one call, and returns the calls that came with the body."""
    copy = callee.clone(ip=False).operation
    calls = [op for op in nested_ops(copy) if op.name in _CALLS]
    for argument, operand in zip(body_of(copy).arguments, call.operands, strict=True):
        argument.replace_all_uses_with(operand)
    *ops, terminator = body_of(copy).operations
    for op in ops:
        op.move_before(call)
    replace_op(call, *terminator.operands)
    copy.erase()
    return calls
