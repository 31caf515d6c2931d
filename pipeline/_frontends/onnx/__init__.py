"""The ONNX front end.

It walks the graph once for each set of input shapes, so every shape is known and shape arithmetic folds.
Each node becomes an op for torch-mlir to lower, or linalg where torch-mlir's lowering is missing or wrong.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from torch_mlir import ir

from pipeline._frontends.emit.padding import packed, unpacked
from pipeline._frontends.emit.scalar import is_unsigned
from pipeline._frontends.emit.tensor import Shape, Tensor
from pipeline._frontends.entries import entry_names
from pipeline._frontends.functions import create_function, update_type
from pipeline._frontends.lowering import lower_module
from pipeline._frontends.onnx.model import Model, read_model
from pipeline._frontends.onnx.stock import declare_opset, forget_opset
from pipeline._frontends.onnx.walk import Walker
from pipeline._frontends.ranged_entry import InputSizes, define_entry, shape_attributes
from pipeline._frontends.shapes import ANONYMOUS, Bounds, Declared, Shapes, bounds_of, fix_shapes
from pipeline_errors import CompileError, UsageError
from pipeline_ir import build, signature
from pipeline_ir.dtypes import DType, element_type
from pipeline_ir.sizes import most
from pipeline_ir.traversal import body_of


def import_onnx(
    source: Path | onnx.ModelProto, *, shapes: Sequence[Shapes], keep: Sequence[str], context: ir.Context
) -> ir.Module:
    model = read_model(source)
    # Constants overflow and divide by zero as they would at run time, without a warning.
    with context, np.errstate(all="ignore"):
        module = ir.Module.create()
        for name, given in zip(entry_names("main", len(shapes)), shapes or [{}], strict=True):
            fixed = fix_shapes(_declared_shapes(model, given), given)
            define_entry(module, fixed, partial(_add_entry_point, module, name, model))
        lower_module(module, keep=keep)
        forget_opset(module)
    return module


def _declared_shapes(model: Model, given: Shapes) -> Declared:
    """A dimension's name is only a hint in ONNX, so one that the user gives two sizes binds nothing."""
    declared: dict[str, list[int | str]] = {}
    sizes: dict[int | str, set[Bounds]] = defaultdict(set)
    for position, each in enumerate(model.inputs):
        shape = given.get(each.name, given.get(f"arr_{position}"))
        if each.dimensions is None and shape is None:
            raise UsageError(
                f"the input '{each.name}' declares no shape. Give one, as in: --shape {each.name}=1x8"
            )
        declared[each.name] = [ANONYMOUS] * len(shape or ()) if each.dimensions is None else each.dimensions
        for dimension, size in zip(declared[each.name], shape or (), strict=False):
            sizes[dimension].add(bounds_of(size, f"--shape {each.name}"))
    return {
        name: [ANONYMOUS if isinstance(each, str) and len(sizes[each]) > 1 else each for each in dimensions]
        for name, dimensions in declared.items()
    }


def _add_entry_point(module: ir.Module, name: str, model: Model, sizes: InputSizes) -> None:
    shapes = [sizes.shapes[each.name] for each in model.inputs]
    pairs = list(zip(model.inputs, shapes, strict=True))
    types = [build.tensor_type(list(map(most, shape)), element_type(each.dtype)) for each, shape in pairs]
    function = create_function(module, name, types)
    signature.set_argument_attributes(function, [_attributes(x.name, x.dtype, shape) for x, shape in pairs])
    sizes.declare(function)
    declare_opset(function)
    body = body_of(function)
    with ir.InsertionPoint(body):
        inputs = {
            each.name: unpacked(argument, each.dtype, shape)
            for (each, shape), argument in zip(pairs, body.arguments, strict=False)
        }
        values = Walker(model).run_main(inputs)
        outputs = []
        for declared, value in zip(model.proto.graph.output, values, strict=True):
            if not isinstance(value, Tensor):
                raise CompileError(f"the output '{declared.name}' is not a tensor, which is not supported")
            outputs.append((declared.name, value))
        ir.Operation.create("func.return", operands=[packed(tensor) for _, tensor in outputs])
    update_type(function)
    signature.set_result_attributes(function, [_attributes(name, x.dtype, x.shape) for name, x in outputs])


def _attributes(name: str, dtype: DType, shape: Shape) -> dict[str, ir.Attribute]:
    attributes = {signature.NAME: ir.StringAttr.get(name), **shape_attributes(shape)}
    if is_unsigned(dtype) and dtype != np.bool_:
        attributes[signature.DTYPE] = ir.StringAttr.get(dtype.name)
    return attributes
