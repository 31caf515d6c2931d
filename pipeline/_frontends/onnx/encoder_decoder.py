"""An encoder-decoder from Optimum, as two entry points that keep all its keys and values on the device.

The decoder with a past was traced on one token, and may have no causal mask. So it takes one at each step of
a loop. Of the decoder without a past, only the cross-attention keys and values are computed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.encoder_decoder import MASK, NOT_ENCODED, TOKENS, joint_shapes, past_context
from pipeline._frontends.common.ranged_entry import InputSizes, close_entry, define_entry, open_entry
from pipeline._frontends.common.shapes import Shapes
from pipeline._frontends.common.state import add_state, state_port
from pipeline._frontends.onnx.caches import BRANCH, Cache, cache_of
from pipeline._frontends.onnx.exported_parts import ENCODER_MASK, HIDDEN, Parts, input_names, is_cross
from pipeline._frontends.onnx.graphs import output_names
from pipeline._frontends.onnx.model import OnnxModel
from pipeline._frontends.onnx.ports import declared_shapes, run_model
from pipeline._tensor_ops.arithmetic import add, compare, maximum, minimum
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.control import repeat
from pipeline._tensor_ops.gather import take
from pipeline._tensor_ops.measured import measure
from pipeline._tensor_ops.movement import move_axis, reshape
from pipeline._tensor_ops.relayout import compact, filled, resized
from pipeline._tensor_ops.tensor import Shape, Tensor, constant, full
from pipeline_errors import CompileError
from pipeline_ir import build
from pipeline_ir.attributes import NAME
from pipeline_ir.dtypes import DType
from pipeline_ir.sizes import Dim, is_ranged, least, most, padded_shape
from pipeline_ir.traversal import body_of

_LENGTH, _BATCH = "past_key_values.length", "past_key_values.batch_size"


def add_encoder_decoder(
    module: ir.Module, parts: Parts, names: Sequence[str], shapes: Sequence[Shapes], context: int
) -> None:
    """`names` are those of the two entry points."""
    encoder = parts.encoder or replace(
        parts.first, inputs=[port for port in parts.first.inputs if port.name in (HIDDEN, ENCODER_MASK)]
    )
    inputs, tokens = joint_shapes(declared_shapes(encoder, shapes[0] if shapes else {}), shapes, context)
    builder = _Builder(module, parts, context)
    with ir.Location.name("past_key_values"):
        define_entry(module, inputs, partial(builder.encode, names[0], encoder))
        define_entry(module, {TOKENS: tokens}, partial(builder.decode, names[1]))


class _Builder:
    def __init__(self, module: ir.Module, parts: Parts, context: int) -> None:
        self._module, self._parts, self._context = module, parts, context
        self._caches = _own_caches(parts.later, context)
        # What `encode` leaves for the decoder's inputs of these names.
        self._encoded: dict[str, tuple[DType, Shape]] = {}

    def encode(self, name: str, encoder: OnnxModel, sizes: InputSizes) -> None:
        ports = [(port.dtype, sizes.shapes[port.name], NAME.entry(port.name)) for port in encoder.inputs]
        function, arguments = open_entry(self._module, name, sizes, ports)
        with ir.InsertionPoint(body_of(function)):
            encoded = self._run_encoder(dict(zip(input_names(encoder), arguments, strict=True)))
            self._encoded = {key: (x.dtype, x.shape) for key, x in encoded.items()}
            counts = {_LENGTH: 0, _BATCH: arguments[0].shape[0]}
            counts |= {key: size for size, key in self._encoded_sizes().items()}
            state = {key: filled(compact(x), 0) for key, x in encoded.items()}
            state |= {key: constant(count, np.int32) for key, count in counts.items()}
            for key, x in state.items():
                add_state(key, x.dtype, x.shape)
        close_entry(function, [(x, state_port(key, x.dtype)) for key, x in state.items()])

    def decode(self, name: str, sizes: InputSizes) -> None:
        later, (batch, count) = self._parts.later, sizes.shapes[TOKENS]
        dtype = next(port.dtype for port in later.inputs if port.name == TOKENS)
        function, (tokens,) = open_entry(
            self._module, name, sizes, [(dtype, (batch, count), NAME.entry(TOKENS))]
        )
        outputs = [key for key in output_names(later.proto.graph) if not key.startswith("present")]

        def step(number: Tensor, caches: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            total = measure(minimum(add(add(kept, number), 1), self._context), _LENGTH, 1, self._context)
            shapes, pairs = (
                {TOKENS: (batch, 1), MASK: (batch, total)},
                [*zip(self._caches, caches, strict=True)],
            )
            given = encoded | {cache.past.name: cache.read(x, shapes) for cache, x in pairs}
            given |= {TOKENS: reshape(take(tokens, number, 1), (batch, 1)), BRANCH: constant([True])}
            values = run_model(later, _with_positions(later, given, total))
            following = [cache.next_state(values[cache.present], x, shapes) for cache, x in pairs]
            return following, [_of_one_token(key, values[key], batch) for key in outputs]

        with ir.InsertionPoint(body_of(function)):
            kept = add_state(_LENGTH, np.int32)
            length = add(kept, constant(count, np.int32))
            require(compare("eq", add_state(_BATCH, np.int32), constant(batch, np.int32)), NOT_ENCODED)
            require(compare("le", length, self._context), past_context(self._context))
            encoded = self._read_encoded(batch)
            shapes = [padded_shape(cache.shape({TOKENS: (batch, 1)})) for cache in self._caches]
            pasts = [
                add_state(x.past.name, x.past.dtype, y) for x, y in zip(self._caches, shapes, strict=True)
            ]
            presents, stacks = repeat(count, pasts, step, "tokens")
            results = [(move_axis(x, 0, 1), NAME.entry(key)) for key, x in zip(outputs, stacks, strict=True)]
        state = zip([*(cache.past.name for cache in self._caches), _LENGTH], [*presents, length], strict=True)
        close_entry(function, results + [(x, state_port(key, x.dtype)) for key, x in state])

    def _run_encoder(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        encoder, first, later = self._parts
        values = dict(inputs)
        if encoder:
            hidden = next(iter(run_model(encoder, inputs).values()))
            values = {HIDDEN: hidden, ENCODER_MASK: inputs.get(MASK) or full(hidden.shape[:2], 1, np.int64)}
        dtype = next(port.dtype for port in first.inputs if port.name == TOKENS)
        # The keys take only their batch size from the tokens. A constant would be folded through the layers.
        shape = (values[HIDDEN].shape[0], 1)
        start = Tensor(build.fill(padded_shape(shape), build.scalar(0, dtype)), dtype, shape)
        given = values | {TOKENS: start, BRANCH: constant([False])}
        for key, x in run_model(first, _with_positions(first, given, 1)).items():
            if is_cross(key):
                values[key.replace("present", "past_key_values")] = x
        return {key: values[key] for key in input_names(later) if key in values}

    def _encoded_sizes(self) -> dict[Dim, str]:
        """Those that have ranges, other than the batch, each with the name of the state that keeps it."""
        axes = [(key, *axis) for key, (_, shape) in self._encoded.items() for axis in enumerate(shape)]
        return {size: f"{key}.shape[{axis}]" for key, axis, size in axes[::-1] if axis and is_ranged([size])}

    def _read_encoded(self, batch: Dim) -> dict[str, Tensor]:
        # Before any input is encoded, a size is 0. Another check reports that.
        measured = {
            size: measure(maximum(add_state(key, np.int32), least(size)), key, least(size), most(size))
            for size, key in self._encoded_sizes().items()
        }
        tensors = {}
        for key, (dtype, stored) in self._encoded.items():
            state, shape = (
                add_state(key, dtype, padded_shape(stored)),
                [measured.get(x, x) for x in stored[1:]],
            )
            tensors[key] = Tensor(resized(state.value, padded_shape([batch, *shape])), dtype, [batch, *shape])
        return tensors


def _own_caches(decoder: OnnxModel, context: int) -> list[Cache]:
    """Those of its self-attention."""
    alone = replace(decoder, inputs=[port for port in decoder.inputs if port.name == TOKENS])
    presents = {key.replace("present", "past_key_values"): key for key in output_names(decoder.proto.graph)}
    pasts = [port for port in decoder.inputs if port.name in presents and not is_cross(port.name)]
    return [cache_of(alone, past, presents[past.name], context) for past in pasts]


def _with_positions(decoder: OnnxModel, given: Mapping[str, Tensor], total: Dim) -> dict[str, Tensor]:
    """Also the inputs by which some exports tell the decoder that its token is the last of `total`."""
    batch, inputs = given[TOKENS].shape[0], dict(given)
    implied = {
        "cache_position": ([1], total - 1),
        "position_ids": ([batch, 1], total - 1),
        "decoder_attention_mask": ([batch, total], 1),
    }
    for port in decoder.inputs:
        if port.name in implied:
            inputs[port.name] = full(*implied[port.name], port.dtype)
        elif port.name not in given and not port.name.startswith("past"):
            raise CompileError(f"under --context, nothing gives the decoder's input '{port.name}'")
    return inputs


def _of_one_token(name: str, output: Tensor, batch: Dim) -> Tensor:
    if output.shape[:2] != (batch, 1):
        raise CompileError(
            f"under --context, an output is [batch, tokens, ...], and '{name}' is {output.shape}"
        )
    return reshape(output, (batch, *output.shape[2:]))
