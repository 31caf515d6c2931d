"""One op as a function of its own, over buffers."""

from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import func

from pipeline_ir.traversal import dependencies, nested_ops


def inputs_of(op: ir.Operation) -> list[ir.Value]:
    """The values that an op or its regions take from the function, less the scalar constants."""
    return [value for value in _captured(op) if not _is_scalar_constant(value)]


def outline(op: ir.Operation, inputs: Sequence[ir.Value], name: str) -> ir.Operation:
    """A function whose arguments are a status word, a buffer for each input, and one for each result."""
    status = ir.MemRefType.get([], ir.IntegerType.get_signless(32))
    types = [status, *(_buffer_type(value.type) for value in [*inputs, *op.results])]
    function = func.FuncOp(name, (types, []))
    with ir.InsertionPoint(function.add_entry_block()) as end:
        _, *buffers = function.arguments
        local = {value: _read(buffer, value.type) for value, buffer in zip(inputs, buffers, strict=False)}
        local |= {value: value.owner.clone(end).result for value in _captured(op) if value not in local}
        clone = op.clone(end).operation
        for nested in nested_ops(clone):
            for position, operand in enumerate(nested.operands):
                if operand in local:
                    nested.operands[position] = local[operand]
        for result, buffer in zip(clone.results, buffers[len(inputs) :], strict=True):
            _write(result, buffer)
        func.ReturnOp([])
    return function.operation


def _captured(op: ir.Operation) -> list[ir.Value]:
    return list(dict.fromkeys(dependencies(op)))


def _is_scalar_constant(value: ir.Value) -> bool:
    return (
        isinstance(value, ir.OpResult)
        and value.owner.name == "arith.constant"
        and not isinstance(value.type, ir.ShapedType)
    )


def _buffer_type(type: ir.Type) -> ir.Type:
    if isinstance(type, ir.ShapedType):
        return ir.MemRefType.get(type.shape, type.element_type)
    return ir.MemRefType.get([], type)


def _read(buffer: ir.Value, type: ir.Type) -> ir.Value:
    if isinstance(type, ir.ShapedType):
        restrict = {"restrict": ir.UnitAttr.get()}
        return ir.Operation.create("bufferization.to_tensor", [type], [buffer], restrict).result
    return ir.Operation.create("memref.load", [type], [buffer]).result


def _write(value: ir.Value, buffer: ir.Value) -> None:
    if isinstance(value.type, ir.ShapedType):
        writable = {"writable": ir.UnitAttr.get()}
        ir.Operation.create("bufferization.materialize_in_destination", [], [value, buffer], writable)
    else:
        ir.Operation.create("memref.store", [], [value, buffer])
