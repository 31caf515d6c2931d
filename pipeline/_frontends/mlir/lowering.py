"""From any mix of the torch dialect and upstream's, down to the IR that the `imported` phase promises."""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline._frontends.common import opaque
from pipeline._frontends.common.functions import (
    functions,
    module_ops,
    remove_unused_ops,
    return_of,
)
from pipeline._frontends.common.in_place import update_in_place
from pipeline._frontends.mlir import boundary
from pipeline._frontends.mlir.dialects import lower_dialects
from pipeline._frontends.mlir.static_shapes import has_dynamic_shapes, refine_shapes
from pipeline._frontends.mlir.tm_tensor import legalize_tm_tensor
from pipeline._frontends.mlir.torch_dialect import lower_torch_dialect
from pipeline._frontends.mlir.torch_values import is_vtensor, literal, shape_and_dtype
from pipeline_errors import ModelError
from pipeline_ir.constants import make_attribute, read_attribute
from pipeline_ir.editing import before, replace_op
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import arguments_of, nested_ops


def lower_to_linalg(module: ir.Module, *, keep: Sequence[str], stays_dynamic: bool) -> None:
    """An op that cannot be lowered stays, or leaves a refusal in its place."""
    boundary.record_unsigned_types(module)
    lower_dialects(module)
    _load_weights(module)
    if _is_in_torch_dialect(module):
        lower_torch_dialect(module, keep=keep, stays_dynamic=stays_dynamic)
    if has_dynamic_shapes(module):
        opaque.hide(module)
        refine_shapes(module, in_torch=False)
    legalize_tm_tensor(module)
    update_in_place(module)
    boundary.drop_signs(module)
    boundary.expose_storage_types(module)
    opaque.reveal(module)
    remove_unused_ops(module)


def _is_in_torch_dialect(module: ir.Module) -> bool:
    ports = (
        port
        for function in functions(module)
        for port in (*arguments_of(function), *return_of(function).operands)
    )
    return any(is_vtensor(port.type) for port in ports) or any(
        op.name.startswith("torch") for op in module_ops(module)
    )


def _load_weights(module: ir.Module) -> None:
    """Resources become dense constants, which every later phase reads without a copy."""
    for op in nested_ops(module.operation):
        if op.name not in ("arith.constant", "torch.vtensor.literal"):
            continue
        attribute = op.attributes["value"]
        if op.name == "arith.constant" and isinstance(
            attribute, ir.DenseElementsAttr | ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr
        ):
            continue
        try:
            array = read_attribute(attribute)
        except ModelError as error:
            raise ModelError(f"{describe_location(op.location)}: {error}") from None
        if op.name == "arith.constant":
            op.attributes["value"] = make_attribute(array)
        else:
            with before(op):
                replace_op(op, literal(array.view(shape_and_dtype(op.result)[1])))
