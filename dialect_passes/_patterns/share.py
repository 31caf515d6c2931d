"""Q(x), Q(x)  →  Q(x), and likewise for the storage casts and the cats of codes that follow."""

from itertools import islice

from torch_mlir import ir

from dialect_passes._rewriting.pattern import Declined, Pattern, Replacement
from pipeline_ir.build import attributes_of
from pipeline_ir.traversal import producer

# How many of a value's latest uses are searched, so that thousands of users do not cost millions of steps.
_WINDOW = 64


def _match(op: ir.Operation) -> ir.Operation | Declined | None:
    if isinstance(getattr(op.result.type, "element_type", None), ir.FloatType):
        return None  # Equal float cats are what split-quantized-cat makes.
    uses = islice(op.operands[0].uses, _WINDOW)
    alike = [user for use in uses if _is_alike(user := use.owner.operation, op)]
    equal = next((other for other in alike if attributes_of(other) == attributes_of(op)), None)
    if equal is None and alike and op.name == "quant.qcast":
        return Declined(
            "another quantize of this value has the same parameters, but rounds by another formula"
        )
    return equal


def _is_alike(other: ir.Operation, op: ir.Operation) -> bool:
    return (
        other.name == op.name
        and other != op
        and other.result.type == op.result.type
        and list(other.operands) == list(op.operands)
        and other.block == op.block
    )


def _rewrite(op: ir.Operation, equal: ir.Operation) -> Replacement:
    # Asking which op is first renumbers the block, so a cast just moves up to its operand.
    source = producer(op.operands[0])
    if len(op.operands) > 1:
        if op.is_before_in_block(equal):
            equal.move_before(op)
    elif source is not None and source.block == op.block:
        equal.move_after(source)
    elif (first := op.block.operations[0].operation) != equal:
        equal.move_before(first)
    return [equal.result]


SHARE_QUANTIZE = Pattern(
    "share-quantize", ("quant.qcast",), _match, _rewrite, "equal quantizes of one value became one"
)
SHARE_CODES = Pattern(
    "share-codes", ("quant.scast", "tensor.concat"), _match, _rewrite, "equal tensors of codes became one"
)
