"""Loops and branches on tensors: `scf.for`, `scf.while` and `scf.if` among the ops of a function.

The same ops may stand in the body of a linalg op, where they compute scalars. Nothing here looks in there.
"""

from collections.abc import Iterator

from torch_mlir import ir

from pipeline_ir.attributes import MOST_STEPS, REGION
from pipeline_ir.locations import describe_location, without_folders
from pipeline_ir.signature import is_public
from pipeline_ir.traversal import functions_by_name

CONTROL_OPS = ("scf.for", "scf.while", "scf.if")
# How many steps a loop may take if only the data says when it ends, and the name by which to change that.
DEFAULT_MOST_STEPS, STEPS = 200_000, "steps"
# A count that follows from the sizes is refused past this.
MOST_COUNTED_STEPS = 1 << 24


def graphs(module: ir.Module) -> list[ir.Operation]:
    """The entry points, and the functions into which the back end has moved their regions."""
    return [op for op in functions_by_name(module).values() if is_public(op) or REGION.is_on(op)]


def blocks_of(op: ir.Operation) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def graph_blocks(op: ir.Operation) -> Iterator[ir.Block]:
    """The body of a function, and those of its loops and branches, each after those inside it."""
    for block in blocks_of(op):
        for inner in block.operations:
            if inner.operation.name in CONTROL_OPS:
                yield from graph_blocks(inner.operation)
        yield block


def graph_ops(function: ir.Operation) -> list[ir.Operation]:
    """The ops of those blocks, in the order of the text but each after those inside it."""
    found = []
    for op in (view.operation for block in blocks_of(function) for view in block.operations):
        found += [*graph_ops(op), op] if op.name in CONTROL_OPS else [op]
    return found


def function_of(op: ir.Operation) -> ir.Operation:
    while op.name != "func.func":
        op = op.parent
    return op


def step_limit(loop: ir.Operation) -> tuple[int, str]:
    """The most steps that a loop may take if the data says when it ends, and the error for one more."""
    most = MOST_STEPS.get(function_of(loop).parent) or DEFAULT_MOST_STEPS
    place = without_folders(describe_location(loop.location))
    advice = f"If it needs more, compile with --bound {STEPS}=N"
    return most, f"the loop at {place} does not end within {most:,} steps. {advice}"
