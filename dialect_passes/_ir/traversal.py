"""Ways around the IR that hide the bindings' two views of an op."""

from torch_mlir import ir


def producer(value: ir.Value, *names: str) -> ir.Operation | None:
    """The op that defines a value, provided that it has one of `names`, where any are given."""
    owner = value.owner
    if isinstance(owner, ir.Block):
        return None
    op = owner.operation
    return op if not names or op.name in names else None


def users(value: ir.Value) -> list[ir.Operation]:
    """The ops that read a value, once each."""
    return list(dict.fromkeys(use.owner.operation for use in value.uses))


def is_used(value: ir.Value) -> bool:
    return next(iter(value.uses), None) is not None


def has_one_user(value: ir.Value) -> bool:
    """Stops at the second user, so a value with thousands costs no more."""
    owners = (use.owner.operation for use in value.uses)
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
        *(each for region in op.regions for block in region.blocks for each in block.arguments),
    ]


def dependencies(op: ir.Operation) -> list[ir.Value]:
    """An op's operands, and the values that its regions capture."""
    ops = nested_ops(op)
    inner = {value for each in ops for value in defined_values(each)}
    return [operand for each in ops for operand in each.operands if operand not in inner]


def body_of(op: ir.Operation) -> ir.Block:
    return op.regions[0].blocks[0]


def symbol_name(op: ir.Operation | ir.OpView) -> str:
    return op.attributes["sym_name"].value
