"""Copying and naming the parts of a module."""

from torch_mlir import ir


def clone_module(module: ir.Module) -> ir.Module:
    """A copy in the same context. It shares the weights, which the context owns."""
    clone = ir.Module.create(module.operation.location)
    for name in module.operation.attributes:
        clone.operation.attributes[name] = module.operation.attributes[name]
    for op in module.body.operations:
        op.operation.clone(ir.InsertionPoint(clone.body))
    return clone


def symbol_name(op: ir.Operation | ir.OpView) -> str:
    return op.attributes["sym_name"].value
