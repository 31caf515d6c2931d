"""The ONNX front end.

It walks the graph once for each set of input shapes, so every shape is known and shape arithmetic folds.
Each node becomes an op for torch-mlir to lower, or linalg where torch-mlir's lowering is missing or wrong.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from torch_mlir import ir

from pipeline._frontends.emit.scalar import is_unsigned
from pipeline._frontends.emit.tensor import Shape, Tensor
from pipeline._frontends.entries import entry_names
from pipeline._frontends.functions import create_function, update_type
from pipeline._frontends.lowering import lower_module
from pipeline._frontends.onnx.model import Model, read_model
from pipeline._frontends.onnx.stock import declare_opset, forget_opset
from pipeline._frontends.onnx.walk import Walker
from pipeline._frontends.shapes import ANONYMOUS, Declared, Shapes, fix_shapes
from pipeline_errors import CompileError, UsageError
from pipeline_ir import build, signature
from pipeline_ir.dtypes import element_type
from pipeline_ir.traversal import body_of


def import_onnx(
    source: Path | onnx.ModelProto, *, shapes: Sequence[Shapes], keep: Sequence[str], context: ir.Context
) -> ir.Module:
    model = read_model(source)
    # Constants overflow and divide by zero as they would at run time, without a warning.
    with context, np.errstate(all="ignore"):
        module = ir.Module.create()
        for name, given in zip(entry_names("main", len(shapes)), shapes or [{}], strict=True):
            _add_entry_point(module, name, model, fix_shapes(_declared_shapes(model, given), given))
        lower_module(module, keep=keep)
        forget_opset(module)
    return module


def _declared_shapes(model: Model, given: Shapes) -> Declared:
    """A dimension's name is only a hint in ONNX, so one that the user gives two sizes binds nothing."""
    declared: dict[str, list[int | str]] = {}
    sizes: dict[int | str, set[int]] = defaultdict(set)
    for position, each in enumerate(model.inputs):
        shape = given.get(each.name, given.get(f"arr_{position}"))
        if each.dimensions is None and shape is None:
            raise UsageError(
                f"the input '{each.name}' declares no shape. Give one, as in: --shape {each.name}=1x8"
            )
        declared[each.name] = [ANONYMOUS] * len(shape or ()) if each.dimensions is None else each.dimensions
        for dimension, size in zip(declared[each.name], shape or (), strict=False):
            sizes[dimension].add(size)
    return {
        name: [ANONYMOUS if isinstance(each, str) and len(sizes[each]) > 1 else each for each in dimensions]
        for name, dimensions in declared.items()
    }


def _add_entry_point(module: ir.Module, name: str, model: Model, shapes: dict[str, Shape]) -> None:
    types = [build.tensor_type(shapes[each.name], element_type(each.dtype)) for each in model.inputs]
    function = create_function(module, name, types)
    declare_opset(function)
    body = body_of(function)
    inputs = {
        each.name: Tensor(argument, each.dtype)
        for each, argument in zip(model.inputs, body.arguments, strict=True)
    }
    with ir.InsertionPoint(body):
        values = Walker(model).run_main(inputs)
        outputs = []
        for declared, value in zip(model.proto.graph.output, values, strict=True):
            if not isinstance(value, Tensor):
                raise CompileError(f"the output '{declared.name}' is not a tensor, which is not supported")
            outputs.append((declared.name, value))
        ir.Operation.create("func.return", operands=[tensor.value for _, tensor in outputs])
    update_type(function)
    signature.set_argument_attributes(function, [_attributes(*each) for each in inputs.items()])
    signature.set_result_attributes(function, [_attributes(*each) for each in outputs])


def _attributes(name: str, tensor: Tensor) -> dict[str, ir.Attribute]:
    attributes: dict[str, ir.Attribute] = {signature.NAME: ir.StringAttr.get(name)}
    if is_unsigned(tensor.dtype) and tensor.dtype != bool:
        attributes[signature.DTYPE] = ir.StringAttr.get(tensor.dtype.name)
    return attributes
