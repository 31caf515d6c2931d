"""Kernels read every size from the tensor of sizes, so an op that measures one no longer has a reader."""

from torch_mlir import ir
from torch_mlir.dialects import cf

from pipeline_ir import build
from pipeline_ir.attributes import ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.measured import measuring_ops, read_from_slots
from pipeline_ir.traversal import body_of, top_level_ops


def pin_measures(function: ir.Operation) -> None:
    """Our passes keep such an op for its role, and upstream's for its assertion, which may have folded."""
    read_from_slots(function)
    for op in measuring_ops(function).values():
        ROLE.set(op, Role.MEASURE)
        if not any(inner.name == "cf.assert" for inner in top_level_ops(op)):
            with ir.InsertionPoint.at_block_begin(body_of(op)), op.location:
                cf.assert_(build.scalar(1, "i1"), "a size is past its bound")
