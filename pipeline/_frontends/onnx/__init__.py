"""The ONNX front end.

It walks the graph once for each set of input shapes, so `Shape` and the arithmetic on its result are
evaluated at compile time: to numbers, or to formulas such as `2 * length` for a size that has a range.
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
from pipeline._frontends.common.ranged_entry import InputSizes, close_entry, define_entry, open_entry
from pipeline._frontends.common.shapes import ANONYMOUS, Bounds, Declared, Shapes, bounds_of, fix_shapes
from pipeline._frontends.onnx.caches import BRANCH, Cache, find_caches, with_default_sizes
from pipeline._frontends.onnx.decoder_state import DecoderState
from pipeline._frontends.onnx.model import OnnxModel, read_model
from pipeline._frontends.onnx.walk import Walker
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, UsageError
from pipeline_ir.attributes import NAME, STATE
from pipeline_ir.sizes import padded_shape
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


def _declared_shapes(model: OnnxModel, given: Shapes) -> Declared:
    """A dimension's name is only a hint in ONNX. If the user gives one name two sizes, it is dropped."""
    declared: dict[str, list[int | str]] = {}
    sizes: dict[int | str, set[Bounds]] = defaultdict(set)
    for position, port in enumerate(model.inputs):
        shape = given.get(port.name, given.get(f"arr_{position}"))
        if port.dimensions is None and shape is None:
            raise UsageError(
                f"the input '{port.name}' declares no shape. Give one, as in: --shape {port.name}=1x8"
            )
        declared[port.name] = [ANONYMOUS] * len(shape or ()) if port.dimensions is None else port.dimensions
        for dimension, size in zip(declared[port.name], shape or (), strict=False):
            sizes[dimension].add(bounds_of(size, f"--shape {port.name}"))
    return {
        name: [
            ANONYMOUS if isinstance(dimension, str) and len(sizes[dimension]) > 1 else dimension
            for dimension in dimensions
        ]
        for name, dimensions in declared.items()
    }


def _add_entry_point(
    module: ir.Module, name: str, model: OnnxModel, caches: Sequence[Cache], sizes: InputSizes
) -> None:
    state = DecoderState(caches, sizes.shapes)
    ports = {port.name: (port.dtype, sizes.shapes[port.name], NAME.entry(port.name)) for port in model.inputs}
    # State is never packed: it has its padded shape in every call.
    ports |= {
        key: (dtype, padded_shape(shape), STATE.entry(key)) for key, (dtype, shape) in state.types.items()
    }
    function, tensors = open_entry(module, name, sizes, list(ports.values()))
    arguments = dict(zip(ports, tensors, strict=True))
    with ir.InsertionPoint(body_of(function)):
        inputs = ({BRANCH: constant([True])} if caches else {}) | arguments | state.read(arguments)
        outputs = _run(model, inputs)
        following = state.next_values(arguments, inputs | dict(outputs))
    presents = {cache.present for cache in caches}
    results = [(tensor, NAME.entry(key)) for key, tensor in outputs if key not in presents]
    close_entry(function, results + [(tensor, STATE.entry(key)) for key, tensor in following.items()])


def _run(model: OnnxModel, inputs: Mapping[str, Tensor]) -> list[tuple[str, Tensor]]:
    outputs = []
    for declared, value in zip(model.proto.graph.output, Walker(model).run_main(inputs), strict=True):
        if not isinstance(value, Tensor):
            raise CompileError(f"the output '{declared.name}' is not a tensor, which is not supported")
        outputs.append((declared.name, value))
    return outputs
