"""The ONNX front end.

It walks the graph once for each set of input shapes, so `Shape` and the arithmetic on its result are
evaluated at compile time: to numbers, or to formulas such as `2 * length` for a size that has a range.
Each node is decoded onto the shared tensor ops, which build its linalg.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from torch_mlir import ir

from pipeline._frontends.common.encoder_decoder import DECODE, ENCODE
from pipeline._frontends.common.entries import entry_names
from pipeline._frontends.common.finishing import finish_module
from pipeline._frontends.common.ranged_entry import InputSizes, close_entry, define_entry, open_entry
from pipeline._frontends.common.shapes import Shapes, fix_shapes
from pipeline._frontends.onnx.caches import BRANCH, Cache, find_caches, with_default_sizes
from pipeline._frontends.onnx.decoder_state import DecoderState
from pipeline._frontends.onnx.encoder_decoder import add_encoder_decoder
from pipeline._frontends.onnx.exported_parts import attends_to_an_encoder, find_parts
from pipeline._frontends.onnx.graphs import output_names
from pipeline._frontends.onnx.model import OnnxModel, read_model
from pipeline._frontends.onnx.ports import declared_shapes, run_model
from pipeline._tensor_ops.tensor import constant
from pipeline_ir.attributes import NAME, STATE
from pipeline_ir.sizes import padded_shape
from pipeline_ir.traversal import body_of


def import_onnx(
    sources: Sequence[Path | onnx.ModelProto],
    *,
    shapes: Sequence[Shapes],
    context: ir.Context,
    cached_tokens: int | None = None,
    keys: Sequence[str] = (),
) -> ir.Module:
    """Several sources are the parts of an encoder-decoder. Their `keys`, if any, name its entry points."""
    models = list(map(read_model, sources))
    # Constants overflow and divide by zero as they would at run time, without a warning.
    with context, np.errstate(all="ignore"):
        module = ir.Module.create()
        if cached_tokens and (len(models) > 1 or keys or attends_to_an_encoder(models[0])):
            # The first key of the encoder, and the first of a decoder.
            named = {attends_to_an_encoder(x): key for key, x in [*zip(keys, models, strict=False)][::-1]}
            names = named.get(False, ENCODE), named.get(True, DECODE)
            add_encoder_decoder(module, find_parts(models), names, shapes, cached_tokens)
        else:
            _add_model(module, models[0], shapes, cached_tokens)
        finish_module(module)
    return module


def _add_model(
    module: ir.Module, model: OnnxModel, shapes: Sequence[Shapes], cached_tokens: int | None
) -> None:
    model, caches = find_caches(model, cached_tokens) if cached_tokens else (model, [])
    for name, given in zip(entry_names("main", len(shapes)), shapes or [{}], strict=True):
        declared, defaults = declared_shapes(model, given), None
        if cached_tokens:
            declared, defaults = with_default_sizes(declared, cached_tokens)
        define = partial(_add_entry_point, module, name, model, caches)
        define_entry(module, fix_shapes(declared, given, defaults), define)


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
        outputs = run_model(model, inputs)
        following = state.next_values(arguments, inputs | outputs)
    presents = {cache.present for cache in caches}
    results = [
        (outputs[key], NAME.entry(key)) for key in output_names(model.proto.graph) if key not in presents
    ]
    close_entry(function, results + [(tensor, STATE.entry(key)) for key, tensor in following.items()])
