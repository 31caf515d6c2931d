"""Custom ops: the opaque ops that have a plugin's kernel. From `fuse` on, each is alone in its dispatch."""

from torch_mlir import ir

from pipeline_ir.attributes import SPIRV
from pipeline_ir.remembering import remembered_of_bodies
from pipeline_ir.traversal import body_of


def is_custom(op: ir.Operation) -> bool:
    return SPIRV.is_on(op)


@remembered_of_bodies
def is_custom_dispatch(dispatch: ir.Operation) -> bool:
    return is_custom(custom_op(dispatch))


def custom_op(dispatch: ir.Operation) -> ir.Operation:
    return body_of(dispatch).operations[0].operation
