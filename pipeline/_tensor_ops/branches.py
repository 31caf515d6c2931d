"""A branch on the data. Its ops always run, and the caller selects. Where it is not taken, no check fails."""

from collections.abc import Callable

from torch_mlir import ir

from pipeline._tensor_ops.arithmetic import compare, where
from pipeline._tensor_ops.checks import checked
from pipeline._tensor_ops.conditions import deferred_conditions
from pipeline._tensor_ops.masks import faulting_operands, mask_operand
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_ir import build
from pipeline_ir.editing import before
from pipeline_ir.traversal import nested_ops


def build_branch(is_taken: Tensor, define: Callable[[], list[Tensor]]) -> list[Tensor]:
    """`is_taken` has rank zero. Where it is false, the results may be anything."""
    flag, block = is_taken.value, ir.InsertionPoint.current.block
    start = len(block.operations)
    with deferred_conditions() as conditions:
        results = define()
    for size, message in conditions.items():
        results = [checked(result, compare("eq", constant(size), 0), message) for result in results]
    for op in list(block.operations)[start:]:
        _mask_faults(op.operation, flag)
    return results


def _mask_faults(op: ir.Operation, flag: ir.Value) -> None:
    """Where the flag is false, each index, divisor and check in the op gets a value that cannot fault."""
    if op.name == "tensor.scatter":
        with before(op):
            op.operands[2] = where(Tensor(flag, bool), Tensor.of(op.operands[2]), 0).value
    for inner in nested_ops(op)[:-1]:
        for operand, safe in faulting_operands(inner):
            with before(inner):
                mask_operand(inner, operand, build.extract(flag, []), safe)
