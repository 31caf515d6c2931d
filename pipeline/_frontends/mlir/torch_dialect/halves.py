"""PyTorch computes an op on 16-bit floats in f32 and rounds once. torch-mlir would round every step."""

from torch_mlir import ir

from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir.torch_dialect.signatures import OPERAND_NAMES
from pipeline._frontends.mlir.torch_values import (
    element_name,
    has_known_type,
    shape_and_dtype,
    torch_name,
    vtensor_type,
)
from pipeline_ir import build
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.editing import before

_HALVES = ("f16", "bf16")
# As PyTorch numbers them.
_SCALAR_TYPES = {"f16": 5, "f32": 6, "bf16": 15}
# Products are not among them: torch-mlir sums those in f32 itself, and their weights stay narrow.
_OF_SEVERAL_STEPS = """_log_softmax _safe_softmax _softmax adaptive_avg_pool1d addcdiv addcmul avg_pool1d
    batch_norm celu cosine_similarity deg2rad elu glu group_norm hardsigmoid hardswish
    layer_norm leaky_relu linalg_norm linalg_vector_norm log_sigmoid log_softmax logaddexp2
    logit logsumexp mish mse_loss native_batch_norm native_group_norm native_layer_norm norm rad2deg
    rms_norm selu silu softmax softplus std var var_mean xlogy"""
_WIDENED = frozenset(f"aten.{name}" for name in _OF_SEVERAL_STEPS.split())


def compute_halves_in_f32(module: ir.Module) -> None:
    for op in module_ops(module):
        name = torch_name(op)
        if ".".join(name.split(".")[:2]) in _WIDENED and name not in OPERAND_NAMES:
            _widen(op)


def _widen(op: ir.Operation) -> None:
    with before(op):
        for position, operand in enumerate(op.operands):
            if _is_half(operand):
                op.operands[position] = _converted(operand, "f32")
    for result in filter(_is_half, op.results):
        narrow = str(element_name(result))
        result.set_type(_retyped(result, "f32"))
        with ir.InsertionPoint.after(op), op.location:
            rounded = _converted(result, narrow)
        result.replace_all_uses_except(rounded, rounded.owner.operation)


def _is_half(value: ir.Value) -> bool:
    return element_name(value) in _HALVES and has_known_type(value)


def _retyped(vtensor: ir.Value, element: str) -> ir.Type:
    return vtensor_type(shape_and_dtype(vtensor)[0], dtype_of(element))


def _converted(vtensor: ir.Value, element: str) -> ir.Value:
    number = {"value": build.i64_attribute(_SCALAR_TYPES[element])}
    dtype = build.create("torch.constant.int", ir.Type.parse("!torch.int"), [], number)
    return build.create("torch.prims.convert_element_type", _retyped(vtensor, element), [vtensor, dtype])
