"""What can go wrong while a dispatch runs."""

import math

from torch_mlir import ir

from pipeline_ir.build import DYNAMIC
from pipeline_ir.constants import read_constant
from pipeline_ir.dtypes import bit_width
from pipeline_ir.remembering import remembered_of_bodies
from pipeline_ir.traversal import integers, nested_ops, producer
from pipeline_ir.values import shape_of, type_of


def check_message(op: ir.Operation) -> str | None:
    """What to tell the user if this op fails. None where it cannot."""
    if op.name == "cf.assert":
        return str(op.attributes["msg"].value)
    if op.name == "scf.for":
        return (
            "a loop's bounds pass 32 bits, "
            "or the driver ended a loop early, as lavapipe does after 65,535 steps"
        )
    if op.name == "tensor.extract":
        shape, indices = shape_of(op.operands[0]), list(op.operands)[1:]
        if not all(_bound(index) <= size for index, size in zip(indices, shape, strict=True)):
            return f"an index is out of range for a tensor of shape {list(shape)}"
    if op.name == "tensor.scatter" or (
        op.name == "tensor.insert_slice" and DYNAMIC in integers(op, "static_offsets")
    ):
        return f"an index is out of range: it writes outside a tensor of shape {list(shape_of(op.result))}"
    return None


def _bound(index: ir.Value) -> float:
    """The least size that is sure to hold an index: a constant, or a code that looks itself up in a table."""
    if (number := read_constant(index)) is not None:
        return int(number) + 1 if number >= 0 else math.inf
    if cast := producer(index, "arith.index_castui"):
        return 1 << bit_width(type_of(cast.operands[0]))
    shift = producer(index, "arith.shrui")
    if shift and (by := read_constant(shift.operands[1])) is not None:
        return _bound(shift.operands[0]) / 2.0 ** int(by)
    return math.inf


@remembered_of_bodies
def check_messages(function: ir.Operation) -> list[str]:
    """A dispatch has one word for each of these, which its kernel sets to report it."""
    return list(dict.fromkeys(filter(None, map(check_message, nested_ops(function)))))
