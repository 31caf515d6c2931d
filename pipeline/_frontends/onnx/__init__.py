"""The ONNX front end.

It walks the graph once for each set of input shapes, so shape arithmetic folds, to numbers or formulas.
Each node is decoded onto the shared tensor ops, which build its linalg.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from torch_mlir import ir

from pipeline._frontends.common.entries import entry_names
from pipeline._frontends.common.finishing import finish_module
from pipeline._frontends.common.functions import create_function, update_type
from pipeline._frontends.common.ranged_entry import InputSizes, define_entry, shape_attributes
from pipeline._frontends.common.shapes import ANONYMOUS, Bounds, Declared, Shapes, bounds_of, fix_shapes
from pipeline._frontends.onnx.caches import BRANCH, Cache, find_caches, with_default_sizes
from pipeline._frontends.onnx.decoder_state import DecoderState
from pipeline._frontends.onnx.model import Model, read_model
from pipeline._frontends.onnx.walk import Walker
from pipeline._tensor_ops.relayout import packed, unpacked
from pipeline._tensor_ops.scalar import is_unsigned
from pipeline._tensor_ops.tensor import Shape, Tensor, constant
from pipeline_errors import CompileError, UsageError
from pipeline_ir import build, signature
from pipeline_ir.attributes import DTYPE, NAME, STATE
from pipeline_ir.dtypes import DType, element_type
from pipeline_ir.sizes import most
from pipeline_ir.traversal import body_of


def import_onnx(
    source: Path | onnx.ModelProto,
    *,
    shapes: Sequence[Shapes],
    context: ir.Context,
    cached_tokens: int | None = None,
) -> ir.Module:
    model = read_model(source)
    model, caches = find_caches(model, cached_tokens) if cached_tokens else (model, [])
    # Constants overflow and divide by zero as they would at run time, without a warning.
    with context, np.errstate(all="ignore"):
        module = ir.Module.create()
        for name, given in zip(entry_names("main", len(shapes)), shapes or [{}], strict=True):
            declared, defaults = _declared_shapes(model, given), None
            if cached_tokens:
                declared, defaults = with_default_sizes(declared, cached_tokens)
            define = partial(_add_entry_point, module, name, model, caches)
            define_entry(module, fix_shapes(declared, given, defaults), define)
        finish_module(module)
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


def _add_entry_point(
    module: ir.Module, name: str, model: Model, caches: Sequence[Cache], sizes: InputSizes
) -> None:
    state = DecoderState(caches, sizes.shapes)
    ports = {port.name: (port.dtype, sizes.shapes[port.name]) for port in model.inputs}
    marks = [STATE.entry(name) for name in state.types]
    given = ports | state.types
    types = [build.tensor_type([*map(most, shape)], element_type(dtype)) for dtype, shape in given.values()]
    function = create_function(module, name, types)
    named = [_attributes(port, *type_) for port, type_ in ports.items()]
    signature.set_argument_attributes(function, named + marks)
    sizes.declare(function)
    body = body_of(function)
    arguments = dict(zip(given, body.arguments, strict=False))
    with ir.InsertionPoint(body):
        inputs = {BRANCH: constant([True])} if caches else {}
        inputs |= {port: unpacked(arguments[port], *type_) for port, type_ in ports.items()}
        inputs |= state.read(arguments)
        values = _run(model, inputs)
        outputs = [output for output in values if all(output[0] != cache.present for cache in caches)]
        results = [packed(tensor) for _, tensor in outputs]
        results += state.next_values(arguments, inputs | dict(values))
        ir.Operation.create("func.return", operands=results)
    update_type(function)
    signature.set_result_attributes(function, [_attributes(n, x.dtype, x.shape) for n, x in outputs] + marks)


def _run(model: Model, inputs: Mapping[str, Tensor]) -> list[tuple[str, Tensor]]:
    outputs = []
    for declared, value in zip(model.proto.graph.output, Walker(model).run_main(inputs), strict=True):
        if not isinstance(value, Tensor):
            raise CompileError(f"the output '{declared.name}' is not a tensor, which is not supported")
        outputs.append((declared.name, value))
    return outputs


def _attributes(name: str, dtype: DType, shape: Shape) -> dict[str, ir.Attribute]:
    attributes = NAME.entry(name) | shape_attributes(shape)
    if is_unsigned(dtype) and dtype != np.bool_:
        DTYPE.set(attributes, dtype.name)
    return attributes
