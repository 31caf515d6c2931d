"""A transformers model under `--context`, as modules that keep its `StaticCache` in buffers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache, PreTrainedModel, StaticLayer
from transformers.modeling_outputs import BaseModelOutput

from pipeline._frontends.common.encoder_decoder import (
    BATCH,
    DECODE,
    ENCODE,
    MASK,
    NOT_ENCODED,
    SOURCE_LENGTH,
    TOKENS,
    joint_shapes,
    past_context,
)
from pipeline._frontends.common.shapes import Shapes
from pipeline._frontends.pytorch.errors import reported_as
from pipeline._frontends.pytorch.exporting import arguments_of
from pipeline._frontends.pytorch.wrapper import Wrapper, taking
from pipeline_errors import CompileError, ModelError, UsageError
from pipeline_ir.sizes import most, span

_HIDDEN = "encoder_hidden_states"


class CachedModel(NamedTuple):
    """The arguments of `import_programs`."""

    sources: dict[str, nn.Module]
    examples: dict[str, dict[str, Tensor]]
    shapes: list[Shapes]


def with_static_cache(
    model: PreTrainedModel, example_inputs: Any, shapes: Sequence[Shapes], context: int
) -> CachedModel:
    examples = _encoder_examples(model, example_inputs)
    declared = {
        name: [BATCH, SOURCE_LENGTH]
        if TOKENS in examples and name in (TOKENS, MASK)
        else [BATCH, *x.shape[1:]]
        for name, x in examples.items()
    }
    encoder, tokens = joint_shapes(declared, shapes, context, len(next(iter(examples.values()))))
    largest = {name: examples[name].new_ones(1, *map(most, shape[1:])) for name, shape in encoder.items()}
    with torch.no_grad(), reported_as(ModelError, f"{type(model).__name__} cannot run on such inputs"):
        encoded, decoded = _first_step(model, largest)
    state = _State(encoded, decoded, most(tokens[0]), context)
    own_shapes = {
        ENCODE: {name: list(map(span, shape)) for name, shape in encoder.items()},
        DECODE: {TOKENS: list(map(span, tokens))},
    }
    return CachedModel(
        {ENCODE: CachingEncoder(model, state, examples), DECODE: CachedDecoder(model, state)},
        {ENCODE: examples, DECODE: {TOKENS: torch.zeros(1, 1, dtype=torch.int64)}},
        [own_shapes],
    )


def _encoder_examples(model: PreTrainedModel, example_inputs: Any) -> dict[str, Tensor]:
    """By name. Tokens need no example."""
    main, kind = model.main_input_name, type(model).__name__
    if not (model.config.is_encoder_decoder and model.can_generate()):
        raise UsageError(
            f"context is for an encoder-decoder that generates text, and {kind} is not one. "
            "For a language model, give its folder or its name"
        )
    if example_inputs is None and main == TOKENS:
        example_inputs = dict.fromkeys((TOKENS, MASK), torch.ones(1, 1, dtype=torch.int64))
    args, kwargs = arguments_of(model, example_inputs)
    examples = dict(zip((main, MASK), args, strict=False)) | kwargs
    if len(args) > 2 or main not in examples or any(name.startswith("decoder") for name in examples):
        raise UsageError(
            f"with a context, the example inputs of {kind} are only its encoder's, such as {main}"
        )
    if others := [name for name, x in examples.items() if not (torch.is_tensor(x) and x.dim())]:
        raise UsageError(f"the example input {others[0]} must be a tensor whose first axis is the batch")
    return examples


def _first_step(
    model: nn.Module, inputs: Mapping[str, Tensor]
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """What the decoder needs of the encoded input, and its own keys and values for one token."""
    main, cache = inputs[model.main_input_name], EncoderDecoderCache(DynamicCache(), DynamicCache())
    start = torch.zeros(main.shape[0], 1, dtype=torch.int64)
    outputs = model(**inputs, decoder_input_ids=start, cache=cache, use_cache=True)
    encoded = {_HIDDEN: outputs.encoder_last_hidden_state}
    if MASK in inputs or TOKENS in inputs:
        encoded[MASK] = inputs[MASK] if MASK in inputs else torch.ones_like(main)
    encoded |= _tensors_of(cache.cross_attention_cache, "encoder")
    return encoded, _tensors_of(cache.self_attention_cache, "decoder")


def _tensors_of(cache: Cache, side: str) -> dict[str, Tensor]:
    if not cache.layers or any(type(x) is not DynamicLayer or x.keys is None for x in cache.layers):
        raise CompileError(f"the model does not cache the {side}'s keys and values in every layer")
    return {
        f"{side}_{part}_{number}": getattr(layer, part)
        for number, layer in enumerate(cache.layers)
        for part in ("keys", "values")
    }


class _State(nn.Module):  # type: ignore[misc]
    """Buffers for the largest batch, input and text. The mask hides what a shorter input leaves unused."""

    def __init__(
        self, encoded: Mapping[str, Tensor], decoded: Mapping[str, Tensor], batch: int, context: int
    ) -> None:
        super().__init__()
        self.context, self.layers = context, len(decoded) // 2
        for name, x in encoded.items():
            self.register_buffer(name, x.new_zeros(batch, *x.shape[1:]))
        for name, x in decoded.items():
            self.register_buffer(name, x.new_zeros(batch, x.shape[1], context, x.shape[3]))
        self.length = nn.Buffer(torch.zeros((), dtype=torch.int32))
        self.batch_size = nn.Buffer(torch.zeros((), dtype=torch.int32))

    def cache(self, side: str, batch: int, length: Tensor) -> Cache:
        """It is made for each call, so that nothing is kept in Python."""
        layers = []
        for number in range(self.layers):
            keys, values = (getattr(self, f"{side}_{part}_{number}")[:batch] for part in ("keys", "values"))
            layers.append(layer := StaticLayer(keys.shape[2]))
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values, layer.cumulative_length = keys, values, length.clone()
        return Cache(layers)


class CachingEncoder(Wrapper):
    def __init__(self, model: nn.Module, state: _State, names: Iterable[str]) -> None:
        super().__init__(model)
        self.past_key_values = state
        self.forward = taking(names, self._encode)

    def _encode(self, **inputs: Tensor) -> None:
        state, (encoded, _) = self.past_key_values, _first_step(self.wrapped, inputs)
        for name, x in encoded.items():
            buffer = getattr(state, name)
            missing = [size for axis in range(x.dim()) for size in (buffer.shape[axis] - x.shape[axis], 0)]
            buffer.copy_(nn.functional.pad(x, missing[::-1]))
        state.length.zero_()
        state.batch_size.fill_(encoded[_HIDDEN].shape[0])


class CachedDecoder(Wrapper):
    def __init__(self, model: nn.Module, state: _State) -> None:
        super().__init__(model)
        self.past_key_values = state

    def forward(self, input_ids: Tensor) -> Tensor:
        state, (batch, count) = self.past_key_values, input_ids.shape
        torch._assert_async(state.batch_size == batch, NOT_ENCODED)
        torch._assert_async(state.length + count <= state.context, past_context(state.context))
        cache = EncoderDecoderCache(state.cache("decoder", batch, state.length.long()), DynamicCache())
        cache.cross_attention_cache = state.cache("encoder", batch, state.length)
        cache.is_updated = dict.fromkeys(range(state.layers), True)
        mask = {MASK: getattr(state, MASK)[:batch]} if hasattr(state, MASK) else {}
        encoded = BaseModelOutput(getattr(state, _HIDDEN)[:batch])
        outputs = self.wrapped(
            decoder_input_ids=input_ids, encoder_outputs=encoded, cache=cache, use_cache=True, **mask
        )
        state.length.add_(count)
        return outputs.logits
