"""Ops that a compilation may keep whole, as a call of a function that holds their decomposition."""

from collections.abc import Sequence
from types import MappingProxyType

from torch_mlir import ir

from pipeline._frontends.common.functions import create_function, module_ops, update_type
from pipeline._frontends.common.torch_values import is_vtensor, torch_name
from pipeline_errors import UsageError
from pipeline_ir import signature
from pipeline_ir.build import attributes_of
from pipeline_ir.editing import before
from pipeline_ir.traversal import body_of, is_used

# The name that users give, and the torch ops that it covers.
KEEPABLE = MappingProxyType(
    {
        "embedding_bag_byte_unpack": ("quantized.embedding_bag_byte_unpack",),
        "embedding_bag_4bit_unpack": ("quantized.embedding_bag_4bit_unpack",),
        "layer_norm": ("aten.layer_norm", "aten.native_layer_norm"),
        "softmax": ("aten._softmax", "aten.softmax.int", "aten._safe_softmax"),
    }
)


def check_keep(names: Sequence[str]) -> tuple[str, ...]:
    names = (names,) if isinstance(names, str) else tuple(names)
    for name in names:
        if name not in KEEPABLE:
            raise UsageError(f"cannot keep '{name}'. The ops that can be kept are {', '.join(KEEPABLE)}")
    return names


def outline_kept_ops(module: ir.Module, keep: Sequence[str]) -> None:
    kept = {op: name for name in keep for op in KEEPABLE[name]}
    symbols = ir.SymbolTable(module.operation)
    for op in module_ops(module):
        if torch_name(op) in kept and signature.KEPT not in op.parent.attributes:
            _outline(op, kept[torch_name(op)], module, symbols)


def _outline(op: ir.Operation, name: str, module: ir.Module, symbols: ir.SymbolTable) -> None:
    tensors = list(dict.fromkeys(operand for operand in op.operands if is_vtensor(operand.type)))
    results = [result for result in op.results if is_used(result)]
    with op.location:
        function = create_function(module, name, [tensor.type for tensor in tensors])
    function.attributes["sym_visibility"] = ir.StringAttr.get("private")
    function.attributes[signature.KEPT] = ir.StringAttr.get(name)
    callee = ir.FlatSymbolRefAttr.get(symbols.insert(function).value)
    with before(op):
        call = ir.Operation.create("func.call", [each.type for each in results], tensors, {"callee": callee})
    for old, new in zip(results, call.results, strict=True):
        old.replace_all_uses_with(new)
    body = body_of(function)
    with ir.InsertionPoint(body), op.location:
        for position, operand in enumerate(op.operands):
            is_argument = operand in tensors
            op.operands[position] = body.arguments[tensors.index(operand)] if is_argument else _copy(operand)
        op.move_before(ir.Operation.create("func.return", operands=results))
    update_type(function)


def _copy(option: ir.Value) -> ir.Value:
    """Rebuilds a constant, or a list of constants, at the insertion point."""
    op = option.owner.operation
    return ir.Operation.create(
        op.name, [option.type], [_copy(each) for each in op.operands], attributes_of(op)
    ).result
