"""A plugin's kernel computes nothing but its op, so all that it reads and writes has to be in memory."""

from torch_mlir import ir

from pipeline_ir.dtypes import bit_width
from pipeline_ir.editing import before
from pipeline_ir.traversal import producer, top_level_ops
from pipeline_ir.values import type_of
from pipeline_kernels._analysis.custom import is_custom
from pipeline_kernels._passes.common.constants import is_stored_constant
from pipeline_kernels._passes.common.editing import copy


def store_custom_tensors(function: ir.Operation) -> list[ir.Value]:
    """Inserts the copies that are needed, and returns the values that must be stored."""
    stored: list[ir.Value] = []
    for op in filter(is_custom, top_level_ops(function)):
        for n, operand in enumerate(op.operands):
            if _needs_copy(operand):
                with before(op):
                    op.operands[n] = copy(operand)
        stored += [
            x for x in (*op.operands, *op.results) if producer(x) and not producer(x, "arith.constant")
        ]
    return stored


def _needs_copy(operand: ir.Value) -> bool:
    """A splat and an empty tensor have no memory, and a constant of under a byte is packed."""
    if (op := producer(operand, "arith.constant", "tensor.empty")) is None:
        return False
    return not is_stored_constant(op) or 1 < bit_width(type_of(operand)) < 8
