"""From any mix of the torch dialect and upstream's, down to the IR that the `imported` phase promises."""

from collections.abc import Callable, Sequence
from functools import partial

from torch_mlir import ir

from pipeline._frontends.common import opaque
from pipeline._frontends.common.functions import (
    functions,
    inline_calls,
    module_ops,
    remove_unused_ops,
    return_of,
    update_type,
)
from pipeline._frontends.common.in_place import update_in_place
from pipeline._frontends.common.legality import check_legal
from pipeline._frontends.common.torch_values import is_vtensor, literal, shape_and_dtype, torch_name
from pipeline._frontends.mlir import boundary
from pipeline._frontends.mlir.dialects import lower_dialects
from pipeline._frontends.mlir.dynamic_views import lower_dynamic_views
from pipeline._frontends.mlir.keep import outline_torch_ops
from pipeline._frontends.mlir.static_shapes import has_dynamic_shapes, refine_shapes
from pipeline._frontends.mlir.tm_tensor import legalize_tm_tensor
from pipeline._tensor_ops.kept import outline_kept_ops
from pipeline_errors import ModelError
from pipeline_ir import signature
from pipeline_ir.constants import make_attribute, read_attribute
from pipeline_ir.context import run_passes
from pipeline_ir.editing import before, replace_op
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import arguments_of, nested_ops, producer

# These are torch-mlir's own pipelines, less the passes that inline, quantize, and verify its contract.
_FROM_ONNX = "func.func(convert-torch-onnx-to-torch{allow-non-finites=true},canonicalize)"
_DECOMPOSE = (
    "func.func(torch-reduce-op-variants,canonicalize,torch-decompose-complex-ops,"
    "torch-recompose-complex-ops,canonicalize)"
)
_TO_LINALG = (
    "func.func(torch-restructure-non-constant-axes,convert-torch-to-tmtensor{allow-non-finites=true},"
    "canonicalize,convert-torch-to-linalg{allow-non-finites=true},canonicalize,convert-torch-to-scf,"
    "convert-torch-to-arith,convert-torch-to-tensor,memref-expand,canonicalize,"
    "resolve-shaped-type-result-dims,cse),torch-func-backend-type-conversion,func.func(canonicalize)"
)
_CROSSING = "torch_c.from_builtin_tensor"
_FINALIZE = "func.func(torch-finalizing-backend-type-conversion)"


def lower_module(module: ir.Module, *, keep: Sequence[str] = ()) -> None:
    """Lowers what a front end has built, in place, and raises a CompileError that lists whatever is left."""
    lower_to_linalg(module, partial(_lower_torch, keep=keep))
    check_legal(module)


def lower_to_linalg(module: ir.Module, lower_torch: Callable[[ir.Module], None]) -> None:
    """An op that cannot be lowered stays, or leaves a refusal in its place."""
    inline_calls(module)
    boundary.record_unsigned_types(module)
    lower_dialects(module)
    _load_weights(module)
    if _is_in_torch_dialect(module):
        lower_torch(module)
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
        x for function in functions(module) for x in (*arguments_of(function), *return_of(function).operands)
    )
    return any(is_vtensor(x.type) for x in ports) or any(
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


def _lower_torch(module: ir.Module, keep: Sequence[str]) -> None:
    if any(torch_name(op).startswith("onnx.") for op in module_ops(module)):
        opaque.hide(module)
        run_passes(module, _FROM_ONNX)
    settle_torch_shapes(module)
    remove_unused_ops(module)
    outline_kept_ops(module)
    outline_torch_ops(module, keep)
    decompose(module)
    torch_to_linalg(module)


def settle_torch_shapes(module: ir.Module) -> None:
    if has_dynamic_shapes(module):
        opaque.hide(module)
        refine_shapes(module, in_torch=True)


def decompose(module: ir.Module) -> bool:
    """Has torch-mlir decompose the torch ops that are left. Says whether there were any."""
    _cancel_crossings(module)
    ops = [op for op in module_ops(module) if op.name.startswith("torch.")]
    # torch-mlir would stop at the first of these, and without its name.
    for op in [op for op in ops if op.name == "torch.operator"]:
        opaque.refuse(op, f"{torch_name(op)} is not supported")
    if ops:
        opaque.hide(module)
        run_passes(module, _DECOMPOSE)
    return bool(ops)


def torch_to_linalg(module: ir.Module) -> None:
    _cancel_crossings(module)
    lower_dynamic_views(module)
    opaque.hide(module)
    run_passes(module, _TO_LINALG)
    remove_unused_ops(module)
    # Finalizing would stop at the first op that is left. The gate lists them all.
    if not any(op.name.startswith(("torch.", opaque.REFUSED)) for op in nested_ops(module.operation)):
        run_passes(module, _FINALIZE)


def _cancel_crossings(module: ir.Module) -> None:
    """No tensor enters the torch dialect only to leave it. On the way in, a constant would lose its sign."""
    returns = [return_of(function) for function in signature.entry_points(module)]
    for op in module_ops(module):
        entry = producer(op.operands[0], _CROSSING) if op.name == "torch_c.to_builtin_tensor" else None
        if entry and entry.operands[0].type == op.result.type:
            replace_op(op, entry.operands[0])
    for op in returns:
        for position, operand in enumerate(op.operands):
            if entry := producer(operand, _CROSSING):
                op.operands[position] = entry.operands[0]
        update_type(op.parent)
    remove_unused_ops(module)
