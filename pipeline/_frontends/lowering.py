"""From any mix of the torch dialect and upstream's, down to the IR that the `imported` phase promises."""

from collections.abc import Sequence

from torch_mlir import ir

from dialect_passes._ir.constants import make_attribute, read_attribute
from dialect_passes._ir.traversal import nested_ops
from pipeline._frontends import boundary, opaque
from pipeline._frontends.context import describe_location, run_passes
from pipeline._frontends.functions import before, inline_calls, remove_unused_ops, replace_op
from pipeline._frontends.keep import outline_kept_ops
from pipeline._frontends.legality import check_legal
from pipeline._frontends.tm_tensor import legalize_tm_tensor
from pipeline._frontends.torch_ops import lower_own_ops
from pipeline._frontends.torch_values import literal, tensor_type, torch_name
from pipeline_errors import ModelError

# These are torch-mlir's own pipelines, less the passes that inline, quantize, and verify its contract.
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
_FINALIZE = "func.func(torch-finalizing-backend-type-conversion)"
_REFINE_SHAPES = "torch-shape-refinement-pipeline,torch-refine-public-return,func.func(canonicalize)"


def lower_module(module: ir.Module, *, keep: Sequence[str] = ()) -> None:
    """Lowers in place, and raises a CompileError that lists whatever is left."""
    inline_calls(module)
    boundary.record_unsigned_types(module)
    _load_weights(module)
    if any(op.name.startswith("torch") for op in nested_ops(module.operation)) or _has_torch_types(module):
        _lower_torch(module, keep)
    legalize_tm_tensor(module)
    boundary.drop_signs(module)
    boundary.expose_storage_types(module)
    opaque.reveal(module)
    remove_unused_ops(module)
    check_legal(module)


def _has_torch_types(module: ir.Module) -> bool:
    types = [
        op.attributes["function_type"].value
        for op in module.body.operations
        if "function_type" in op.attributes
    ]
    return any(
        not isinstance(each, ir.ShapedType) and str(each).startswith("!torch")
        for type_ in types
        for each in type_.inputs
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
                replace_op(op, literal(array.view(tensor_type(op.result)[1])))


def _lower_torch(module: ir.Module, keep: Sequence[str]) -> None:
    opaque.hide(module)
    if any(torch_name(op).startswith("onnx.") for op in nested_ops(module.operation)):
        run_passes(module, "func.func(convert-torch-onnx-to-torch{allow-non-finites=true},canonicalize)")
    outline_kept_ops(module, keep)
    lower_own_ops(module)
    opaque.hide(module)
    run_passes(module, _DECOMPOSE)
    lower_own_ops(module)
    opaque.hide(module)
    run_passes(module, _TO_LINALG)
    if not any(op.name.startswith("torch.") for op in nested_ops(module.operation)):
        run_passes(module, _FINALIZE)
