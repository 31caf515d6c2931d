"""Ops that torch-mlir lowers. They are all written in one opset, whichever the model has.

Its passes are slow, and layers repeat. So they see one op of each form, in a module apart, and what they make
of it is copied into the model.
"""

from collections import defaultdict
from collections.abc import Sequence

from torch_mlir import ir

from pipeline._frontends.common.functions import create_function, functions, module_ops, update_type
from pipeline._frontends.common.torch_values import from_builtin, to_builtin, vtensor_type
from pipeline._frontends.mlir.lowering import lower_module
from pipeline._tensor_ops.tensor import Shape, Tensor, full
from pipeline_ir import build
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.editing import clone_ops, relocate, replacing
from pipeline_ir.sizes import padded_shape
from pipeline_ir.traversal import (
    arguments_of,
    body_of,
    dependencies,
    returned_values,
    top_level_ops,
)
from pipeline_ir.values import shape_of, type_of

_OPSET = 21
# Holds an op's place, and its attributes, until the whole graph is read.
_STAND_IN = "opaque.onnx"

Attribute = int | float | str | Sequence[int]


def stock(op_type: str, inputs: Sequence[Tensor], shape: Shape, **attributes: Attribute) -> Tensor:
    """An ONNX op on floats, with one result of its first input's type. It must keep any ranges in place."""
    dtype = inputs[0].dtype
    if 0 in shape or any(each.size == 0 for each in inputs):
        return full(shape, 0, dtype)
    extents = inputs[0].extents if inputs[0].is_ranged else shape
    named = {f"torch.onnx.{name}": _attribute(value) for name, value in attributes.items()}
    named["name"] = ir.StringAttr.get(f"onnx.{op_type}")
    result = build.tensor_type(padded_shape(extents), dtype)
    return Tensor(build.create(_STAND_IN, result, [each.padded for each in inputs], named), dtype, extents)


def lower_stock_ops(module: ir.Module) -> None:
    forms: dict[object, list[ir.Operation]] = defaultdict(list)
    for op in (op for op in module_ops(module) if op.name == _STAND_IN):
        types = (each.type for each in (*op.operands, op.result))
        forms[*types, *build.attributes_of(op).items()].append(op)
    if not forms:
        return
    apart = _one_of_each([first for first, *_ in forms.values()])
    lower_module(apart)
    (main,) = functions(apart)
    ops, arguments = top_level_ops(main), iter(arguments_of(main))
    for alike, result in zip(forms.values(), returned_values(main), strict=True):
        inputs, lowered = [next(arguments) for _ in alike[0].operands], _computing(result, ops)
        for op in alike:
            values = dict(zip(inputs, op.operands, strict=True))
            with replacing(op) as replace:
                for clone in clone_ops(lowered, values):
                    relocate(clone, op.location)
                replace(values[result])


def _one_of_each(ops: Sequence[ir.Operation]) -> ir.Module:
    """A function that takes all the ops' operands, and returns each op's result."""
    module = ir.Module.create()
    function = create_function(module, "main", [each.type for op in ops for each in op.operands])
    function.attributes["torch.onnx_meta.opset_version"] = _attribute(_OPSET)
    arguments, results = iter(arguments_of(function)), []
    with ir.InsertionPoint(body_of(function)):
        for op in ops:
            with op.location:
                operands = [from_builtin(next(arguments), _torch_type(each)) for each in op.operands]
                result = build.create(
                    "torch.operator", _torch_type(op.result), operands, build.attributes_of(op)
                )
                results.append(to_builtin(result))
        ir.Operation.create("func.return", operands=results)
    update_type(function)
    return module


def _torch_type(value: ir.Value) -> ir.Type:
    return vtensor_type(shape_of(value), dtype_of(type_of(value)))


def _computing(result: ir.Value, ops: Sequence[ir.Operation]) -> list[ir.Operation]:
    """Those of a function's ops that a value depends on, in order."""
    needed, found = {result}, []
    for op in reversed(ops):
        if not needed.isdisjoint(op.results):
            needed.update(dependencies(op))
            found.append(op)
    return found[::-1]


def _attribute(value: Attribute) -> ir.Attribute:
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signed(64), value)
    if isinstance(value, float):
        return ir.FloatAttr.get(ir.F32Type.get(), value)
    if isinstance(value, str):
        return ir.StringAttr.get(value)
    return ir.ArrayAttr.get([_attribute(each) for each in value])
