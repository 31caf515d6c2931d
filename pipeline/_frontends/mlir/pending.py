"""Placeholders for ops that are not lowered. They are gone by the end of the import."""

from torch_mlir import ir

from pipeline_ir.editing import before, replace_op

# An op that cannot compile. Its `reason` is reported at the end, with those of the others.
REFUSED = "pending.refusal"
# A torch op with `?`, which is lowered once its sizes are formulas of the inputs' sizes. An op of StableHLO
# waits under this name, a dot and its own.
DEFERRED = "pending.call"
# On an argument: the model's name, or else `?`, for each of its dimensions.
DIMENSIONS = "pending.dimensions"
COMPLEX_PORT = "complex numbers cannot enter or leave a program: pass their real and imaginary parts"


def is_deferred(op: ir.Operation) -> bool:
    return bool(op.name.startswith(DEFERRED))


def size_name(source: ir.Operation | ir.Value) -> str:
    """For `--bound`: the line that gives the size."""
    return f"line{getattr(source.location, 'start_line', '')}"


def refuse(op: ir.Operation, reason: str) -> ir.Operation:
    """Leaves a placeholder for the op, so that lowering goes on and one error can name every such op."""
    with before(op):
        attributes = {"reason": ir.StringAttr.get(reason)}
        placeholder = ir.Operation.create(REFUSED, op.results.types, list(op.operands), attributes)
    replace_op(op, *placeholder.results)
    return placeholder.operation
