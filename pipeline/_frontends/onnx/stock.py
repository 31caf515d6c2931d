"""Ops that torch-mlir lowers. They are all written in one opset, whichever the model has."""

from collections.abc import Sequence

from torch_mlir import ir

from pipeline._frontends.emit.digits import room
from pipeline._frontends.emit.tensor import Shape, Tensor, full
from pipeline._frontends.torch_values import from_builtin, to_builtin, vtensor_type
from pipeline_ir.signature import entry_points

_OPSET = 21
_OPSET_ATTRIBUTE = "torch.onnx_meta.opset_version"

Attribute = int | float | str | Sequence[int]


def declare_opset(function: ir.Operation) -> None:
    function.attributes[_OPSET_ATTRIBUTE] = _attribute(_OPSET)


def forget_opset(module: ir.Module) -> None:
    for function in entry_points(module):
        if _OPSET_ATTRIBUTE in function.attributes:
            del function.attributes[_OPSET_ATTRIBUTE]


def stock(op_type: str, inputs: Sequence[Tensor], shape: Shape, **attributes: Attribute) -> Tensor:
    """An ONNX op with one result, of its first input's type. It must keep any ranges where they are."""
    dtype = inputs[0].dtype
    if 0 in shape or any(each.size == 0 for each in inputs):
        return full(shape, 0, dtype)
    operands = [from_builtin(each.padded, vtensor_type(each.room, each.dtype)) for each in inputs]
    digits = inputs[0].digits if inputs[0].is_ranged else [(size,) for size in shape]
    named = {f"torch.onnx.{name}": _attribute(value) for name, value in attributes.items()}
    named["name"] = ir.StringAttr.get(f"onnx.{op_type}")
    op = ir.Operation.create(
        "torch.operator", [vtensor_type(list(map(room, digits)), dtype)], operands, named
    )
    return Tensor(to_builtin(op.result), dtype, digits)


def _attribute(value: Attribute) -> ir.Attribute:
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signed(64), value)
    if isinstance(value, float):
        return ir.FloatAttr.get(ir.F32Type.get(), value)
    if isinstance(value, str):
        return ir.StringAttr.get(value)
    return ir.ArrayAttr.get([_attribute(each) for each in value])
