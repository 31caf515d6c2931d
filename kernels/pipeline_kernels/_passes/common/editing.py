"""Small changes to a function that several passes make."""

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.remembering import forget_ops
from pipeline_ir.traversal import is_used, top_level_ops
from pipeline_ir.values import type_of
from pipeline_kernels._analysis.records import ROLE, text

# The role of a generic that runs for the sake of its checks.
CHECK = "check"
# Tells an op from its equals, so that CSE leaves it to its own readers. Outlining removes it.
PRIVATE = "pipeline.private"


def erase_dead_ops(function: ir.Operation) -> None:
    """Unlike upstream's, this also drops an unused gather, whose bounds check counts there as an effect."""
    for op in reversed(top_level_ops(function)):
        if len(op.results) and not any(map(is_used, op.results)) and text(op, ROLE) != CHECK:
            op.erase()
    forget_ops()


def copy(value: ir.Value) -> ir.Value:
    return build.elementwise([value], type_of(value), lambda x: x)
