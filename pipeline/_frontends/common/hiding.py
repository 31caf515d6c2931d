"""Ops that upstream passes must not see through, spelled as unregistered ops while those passes run.

The canonicalizer folds dcast(qcast(x)) to x, which deletes the rounding, and torch-mlir's folders
evaluate ops on constants one element at a time.
"""

from torch_mlir import ir

from pipeline_ir.editing import rename
from pipeline_ir.traversal import nested_ops

_PREFIX = "pending.hidden."
QCAST = f"{_PREFIX}quant.qcast"
CONSTANT = f"{_PREFIX}arith.constant"
# Shape arithmetic and scalars have to fold. Weights must not.
LARGEST_VISIBLE_CONSTANT = 64


def hide(module: ir.Module, *, weights: bool = True) -> None:
    for op in nested_ops(module.operation):
        if op.name == "quant.qcast" or (weights and _is_weight(op)):
            rename(op, _PREFIX + op.name)


def hide_whole(op: ir.Operation) -> None:
    """With the ops in its regions."""
    for inner in nested_ops(op):
        rename(inner, _PREFIX + inner.name)


def reveal(module: ir.Module) -> None:
    for op in nested_ops(module.operation):
        if op.name.startswith(_PREFIX):
            rename(op, op.name.removeprefix(_PREFIX))


def _is_weight(op: ir.Operation) -> bool:
    if op.name != "arith.constant" or not isinstance(value := op.attributes["value"], ir.DenseElementsAttr):
        return False
    return not value.is_splat and len(value) > LARGEST_VISIBLE_CONSTANT
