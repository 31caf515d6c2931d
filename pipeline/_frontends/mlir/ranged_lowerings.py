"""A plugin's lowering of an op on tensors with ranges, for the front ends that pad as they build.

The plugin sees the op alone, with a `?` for each range. What it builds is padded like an MLIR file's ops.
"""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline._frontends.mlir.dynamic.blocks import rebuild_block
from pipeline._frontends.mlir.dynamic.ops import signless
from pipeline._frontends.mlir.dynamic.values import Values
from pipeline._frontends.mlir.lowering import lower_for_padding
from pipeline._tensor_ops.conditions import agree
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.opaque import Builder, ResultType, current_claims
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_errors import CompileError, ModelError
from pipeline_ir import build
from pipeline_ir.dtypes import DType
from pipeline_ir.opaque import is_opaque, is_unregistered, opaque_ops
from pipeline_ir.sizes import is_ranged
from pipeline_ir.traversal import body_of


def lower_with_ranges(
    create: Builder, operands: Sequence[Tensor], results: Sequence[ResultType]
) -> list[Tensor] | None:
    """None if no pattern takes the op."""
    module, types = ir.Module.create(), [_dynamic_type(*result) for result in results]
    with ir.InsertionPoint(module.body):
        given = [_dynamic_type(x.shape, x.dtype) for x in operands]
        build.define_function("main", given, lambda *values: create(values, types).results, "public")
    fired = current_claims().lower(module, is_opaque)
    if not fired or any(map(is_unregistered, opaque_ops(module.operation))):
        return None
    lower_for_padding(module)
    if opaque_ops(module.operation):
        return None
    tensors = rebuild_block(body_of(module.body.operations[0]), list(map(signless, operands)), Values())
    return [_as_declared(x, *result) for x, result in zip(tensors, results, strict=True)]


def _dynamic_type(shape: Shape, dtype: DType) -> ir.Type:
    return build.tensor_type([build.DYNAMIC if is_ranged([size]) else size for size in shape], dtype)


def _as_declared(x: Tensor, shape: Shape, dtype: DType) -> Tensor:
    try:
        agreed = list(map(agree, x.shape, shape))
    except ModelError:
        raise CompileError(f"a plugin lowers it to the shape {x.shape}, but it has {shape}") from None
    return reshape(x.alike(x.padded, dtype), agreed)
