"""Replacing ops and copying modules, outside the pattern driver."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from torch_mlir import ir

from pipeline_ir.remembering import forget_ops
from pipeline_ir.traversal import nested_ops


@contextmanager
def before(op: ir.Operation) -> Iterator[None]:
    """Builds ops in front of `op`, at its source location."""
    with ir.InsertionPoint(op), op.location:
        yield


def replace_op(op: ir.Operation, *values: ir.Value) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()
    forget_ops()


def rename(op: ir.Operation, name: str) -> ir.Operation:
    """Replaces an op by one of another name, with its operands, attributes and regions."""
    attributes = {key: op.attributes[key] for key in op.attributes}
    with before(op):
        new = ir.Operation.create(
            name, op.results.types, list(op.operands), attributes, regions=len(op.regions)
        )
    for source, destination in zip(op.regions, new.regions, strict=True):
        for block in list(source.blocks):
            block.append_to(destination)
    replace_op(op, *new.results)
    return new.operation


def retype(value: ir.Value, type_: ir.Type, restore: Callable[[ir.Value, ir.Type], ir.Value]) -> None:
    """Gives a result or an argument another type. Its users now read `restore(value, the old type)`."""
    old, uses = value.type, [(use.owner, use.operand_number) for use in value.uses]
    value.set_type(type_)
    start = ir.InsertionPoint.at_block_begin if isinstance(value.owner, ir.Block) else ir.InsertionPoint.after
    with start(value.owner), value.location:
        restored = restore(value, old)
    for user, position in uses:
        user.operands[position] = restored


def move_to_front(ops: Sequence[ir.Operation]) -> None:
    """Puts them first in their block, in this order."""
    for op in reversed(ops):
        if op != (first := op.block.operations[0].operation):
            op.move_before(first)


def relocate(op: ir.Operation, location: ir.Location) -> None:
    for inner in nested_ops(op):
        inner.location = location


def clone_module(module: ir.Module) -> ir.Module:
    """A copy in the same context. It shares the weights, which the context owns."""
    clone = ir.Module.create(module.operation.location)
    for name in module.operation.attributes:
        clone.operation.attributes[name] = module.operation.attributes[name]
    for op in module.body.operations:
        op.operation.clone(ir.InsertionPoint(clone.body))
    return clone


@contextmanager
def replacing(op: ir.Operation) -> Iterator[Callable[..., None]]:
    """Builds in front of an op, at its location. The function that it gives puts values in the op's place."""
    replacements: list[Sequence[ir.Value]] = []
    with before(op):
        yield lambda *values: replacements.append(values)
    for values in replacements:
        replace_op(op, *values)


def clone_ops(ops: Sequence[ir.Operation], values: dict[ir.Value, ir.Value]) -> list[ir.Operation]:
    """Copies ops to the insertion point. They read what `values` maps to, and their results join it."""
    clones = []
    for op in ops:
        clones.append(op.clone().operation)
        for inner in nested_ops(clones[-1]):
            for n, operand in enumerate(inner.operands):
                if operand in values:
                    inner.operands[n] = values[operand]
        values.update(zip(op.results, clones[-1].results, strict=True))
    return clones
