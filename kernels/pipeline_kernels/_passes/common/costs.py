"""The cost of recomputing an op's elements in its readers, in place of storing them."""

from torch_mlir import ir

from pipeline_ir.attributes import JOIN_HALVES, ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.dtypes import bit_width
from pipeline_ir.traversal import arguments_of
from pipeline_ir.values import is_tensor, size_of, type_of
from pipeline_kernels._analysis.masks import mask_of
from pipeline_kernels._analysis.ops import VIEWS, Generic

# About as many instructions as a dispatch costs to start.
DISPATCH_COST = 20_000
_DEQUANTIZE_STEPS = 5
_LOOP_COST = 1000
_HEAVY_COST = 8


def cost(op: ir.Operation) -> int:
    """About how many instructions one element takes."""
    generic = Generic.of(op)
    if generic is None:
        return len(op.operands)
    total, varying = 0, set(arguments_of(op))
    for step in generic.body_ops:
        if step.name == "linalg.index" or len(step.regions) or varying.intersection(step.operands):
            varying.update(step.results)
            total += _LOOP_COST if len(step.regions) else _HEAVY_COST if step.name.startswith("math.") else 1
    return total


def is_free(op: ir.Operation) -> bool:
    """Whether an op is indexing, a mask, or a decoding whose input is cheaper to read than its result."""
    if op.name in (*VIEWS, "arith.constant", "tensor.empty", "tensor.pad") or not is_tensor(op.results[0]):
        return True
    generic = Generic.of(op)
    if generic is None or ROLE.get(op):
        return ROLE.get(op) == Role.OPERAND
    if JOIN_HALVES.is_on(op) or (len(op.results) == 1 and mask_of(op.result)[1]):
        return True
    if not generic.is_plain or len(op.results) > 1 or (steps := cost(op)) > _DEQUANTIZE_STEPS:
        return False
    inputs = [generic.operands[n] for n in generic.read_operands if size_of(generic.operands[n]) > 1]
    largest = max(inputs, key=size_of, default=None)
    if not steps or largest is None:
        return not steps or not generic.read_operands
    is_alone = sum(size_of(operand) == size_of(largest) for operand in inputs) == 1
    return is_alone and 1 < bit_width(type_of(largest)) < min(32, bit_width(type_of(op.result)))


def has_control_flow(generic: Generic) -> bool:
    return any(len(op.regions) or op.name == "cf.assert" for op in generic.body_ops)
