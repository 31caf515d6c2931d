"""Replacing ops and copying modules, outside the pattern driver."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch_mlir import ir


@contextmanager
def before(op: ir.Operation) -> Iterator[None]:
    """Builds ops in front of `op`, at its source location."""
    with ir.InsertionPoint(op), op.location:
        yield


def replace_op(op: ir.Operation, *values: ir.Value) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def clone_module(module: ir.Module) -> ir.Module:
    """A copy in the same context. It shares the weights, which the context owns."""
    clone = ir.Module.create(module.operation.location)
    for name in module.operation.attributes:
        clone.operation.attributes[name] = module.operation.attributes[name]
    for op in module.body.operations:
        op.operation.clone(ir.InsertionPoint(clone.body))
    return clone
