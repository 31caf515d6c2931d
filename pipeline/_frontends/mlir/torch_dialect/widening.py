"""PyTorch computes an op on 16-bit floats in f32 and rounds once. torch-mlir would round every step."""

from torch_mlir import ir

from pipeline._frontends.common.functions import module_ops
from pipeline._frontends.mlir.torch_dialect.signatures import OPERAND_NAMES
from pipeline._frontends.mlir.torch_values import (
    element_name,
    has_known_type,
    shape_and_dtype,
    torch_int,
    torch_name,
    vtensor_type,
)
from pipeline_ir import build
from pipeline_ir.editing import before, retype

_HALVES = ("f16", "bf16")
# As PyTorch numbers them.
_SCALAR_TYPES = {"float16": 5, "float32": 6, "bfloat16": 15}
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
                op.operands[position] = _converted(operand, _in_f32(operand))
    for result in filter(_is_half, op.results):
        retype(result, _in_f32(result), _converted)


def _is_half(value: ir.Value) -> bool:
    return element_name(value) in _HALVES and has_known_type(value)


def _in_f32(vtensor: ir.Value) -> ir.Type:
    return vtensor_type(shape_and_dtype(vtensor)[0], "float32")


def _converted(vtensor: ir.Value, type_: ir.Type) -> ir.Value:
    dtype = torch_int(_SCALAR_TYPES[shape_and_dtype(type_)[1].name])
    return build.create("torch.prims.convert_element_type", type_, [vtensor, dtype])
