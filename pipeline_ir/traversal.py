"""Finding producers, users and nested ops. Each comes as an `ir.Operation`, never as an `OpView`."""

from collections.abc import Iterator

from torch_mlir import ir

from pipeline_ir.remembering import remembered_of_ops


def producer(value: ir.Value, *names: str) -> ir.Operation | None:
    """The op that defines a value, provided that it has one of `names`, where any are given."""
    owner = value.owner
    if isinstance(owner, ir.Block):
        return None
    op = owner.operation
    return op if not names or op.name in names else None


def users(value: ir.Value) -> list[ir.Operation]:
    """The ops that read a value's elements, once each."""
    return list(dict.fromkeys(_readers(value)))


def asks_size(op: ir.Operation) -> bool:
    """Whether an op only asks for the size of a tensor that has a `?`. That needs none of its elements."""
    return op.name == "tensor.dim" and not op.operands[0].type.has_static_shape


def _readers(value: ir.Value) -> Iterator[ir.Operation]:
    return (op for use in value.uses if not asks_size(op := use.owner.operation))


def is_used(value: ir.Value) -> bool:
    return next(iter(value.uses), None) is not None


def has_one_user(value: ir.Value) -> bool:
    """Stops at the second user, so a value with thousands costs no more."""
    owners = _readers(value)
    first = next(owners, None)
    return first is not None and all(owner == first for owner in owners)


def nested_ops(root: ir.Operation) -> list[ir.Operation]:
    """Every op under `root`, and `root`, each after those nested in it."""
    found: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op)
        return ir.WalkResult.ADVANCE

    root.walk(visit)
    return found


def defined_values(op: ir.Operation) -> list[ir.Value]:
    """An op's results, and the arguments of its own blocks."""
    return [
        *op.results,
        *(argument for region in op.regions for block in region.blocks for argument in block.arguments),
    ]


def body_of(op: ir.Operation) -> ir.Block:
    return op.regions[0].blocks[0]


def symbol_name(op: ir.Operation | ir.OpView) -> str:
    return op.attributes["sym_name"].value


def top_level_ops(function: ir.Operation) -> list[ir.Operation]:
    """A function's ops in order, less the return."""
    return [op.operation for op in body_of(function).operations][:-1]


def arguments_of(op: ir.Operation) -> list[ir.Value]:
    return list(body_of(op).arguments)


def terminator(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def returned_values(function: ir.Operation) -> list[ir.Value]:
    return list(terminator(body_of(function)).operands)


def integers(op: ir.Operation, attribute: str) -> list[int]:
    return list(op.attributes[attribute])


@remembered_of_ops
def captured_values(op: ir.Operation) -> list[ir.Value]:
    """What an op's regions read from outside it."""
    read: list[ir.Value] = []
    defined: set[ir.Value] = set()
    for region in op.regions:
        for block in region.blocks:
            defined.update(block.arguments)
            for inner in block.operations:
                if len(inner.regions):
                    read += captured_values(inner.operation)
                read += inner.operands
                defined.update(inner.results)
    return [value for value in dict.fromkeys(read) if value not in defined]


def dependencies(op: ir.Operation) -> list[ir.Value]:
    """What an op's regions capture, and its operands."""
    return [*captured_values(op), *op.operands]


def functions_by_name(module: ir.Module) -> dict[str, ir.Operation]:
    ops = (op.operation for op in module.body.operations)
    return {op.attributes["sym_name"].value: op for op in ops if op.name == "func.func"}
