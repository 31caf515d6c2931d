"""A language model as a module with its entry points, and the attachments that go with it."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch_mlir import ir

from pipeline._artifact.language import ADVANCE, LANGUAGE_FILE, LOGITS, Language
from pipeline._artifact.records import to_json
from pipeline._frontends.common.functions import remove_unused_ops
from pipeline._frontends.common.limits import MAX_ELEMENTS
from pipeline._frontends.common.ranged_entry import InputSizes, close_entry, open_entry
from pipeline._frontends.llm.checkpoint import Checkpoint, Hyperparameters, Vocabulary
from pipeline._frontends.llm.decoder import Decoder, State, cache_names
from pipeline._frontends.llm.downloads import locate
from pipeline._frontends.llm.gguf_checkpoint import GgufCheckpoint
from pipeline._frontends.llm.hub_checkpoint import HubCheckpoint
from pipeline._frontends.llm.layers import likeliest
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.scatter import scatter
from pipeline._tensor_ops.tensor import Shape, Tensor, constant
from pipeline_errors import CompileError, ModelError
from pipeline_ir.attributes import NAME, SPECIALIZES, STATE
from pipeline_ir.context import create_context
from pipeline_ir.sizes import Symbol
from pipeline_ir.traversal import body_of
from pipeline_kernels import Target

_DEFAULT_CONTEXT = 4096
# The most tokens in one call. It sizes the arena.
_BATCH = 512
# The mask of all the keys for a call's tokens must fit a binding.
_LARGEST_MASK = 1 << 26
# So must what a call's tokens pass to their experts, in f32, with as much again for the sort's padding.
_LARGEST_ROUTED = 1 << 24
_LISTED = 3


class _PortType(NamedTuple):
    shape: Shape
    dtype: type[np.generic]


def import_language_model(
    source: str | os.PathLike[str],
    *,
    context: int | None,
    quantize: str | None,
    precision: str,
    target: Target | None,
    progress: Callable[[int, int], None],
) -> tuple[ir.Module, dict[str, bytes]]:
    """`target` is absent where no kernels will follow."""
    path = locate(source)
    checkpoint = HubCheckpoint(path, quantize) if path.is_dir() else GgufCheckpoint(path, quantize)
    context = _context(checkpoint, context)
    hparams, text = checkpoint.hyperparameters(context), checkpoint.vocabulary()
    decoder = Decoder(checkpoint, hparams, precision, progress)
    language = _language(checkpoint, hparams, text, context, decoder)
    kept = {LOGITS: _PortType((1, decoder.vocabulary), np.float32)}

    def rows(count: int) -> dict[str, _PortType]:
        ports = dict.fromkeys(("tokens", "positions"), _PortType((count,), np.int32))
        return ports | ({"length": _PortType((1,), np.int32)} if language.rope_switches else {})

    def advance(inputs: dict[str, Tensor], state: State) -> dict[str, Tensor]:
        logits = decoder.logits(inputs["tokens"], inputs["positions"], inputs.get("length"), state)
        # Written as a scatter, so that the linear stores them straight into the state.
        state[LOGITS] = scatter(state[LOGITS], constant([[0]], np.int32), logits, [0])
        return {"likeliest": likeliest(reshape(state[LOGITS], [-1]))}

    with create_context(), ir.Location.unknown():
        caches = {
            name: _PortType((hparams.key_heads, context, hparams.head_width), form.dtype)
            for number in range(len(hparams.layers))
            for name, form in zip(cache_names(number), decoder.cache_formats(number), strict=True)
        }
        if target:
            for cache in caches.values():
                _check_context(cache, target)
        module = ir.Module.create()
        count = Symbol(0, "tokens", 1, language.batch).size if language.batch > 1 else 1
        _add_entry_point(module, ADVANCE, rows(count), caches | kept, advance)
        # With one token known at compile time, norms join their linears and attention splits its keys.
        # That doubles the work of compiling, and a CPU would gain nothing.
        if target and not target.simd_lanes and language.batch > 1:
            single = _add_entry_point(module, f"{ADVANCE}_of_one", rows(1), caches | kept, advance)
            SPECIALIZES.set(single, ADVANCE)
        _add_entry_point(module, LOGITS, {}, kept, lambda _, state: {LOGITS: reshape(state[LOGITS], [-1])})
        remove_unused_ops(module)
    if unread := list(checkpoint.unread):
        raise CompileError(
            f"{checkpoint.path} has tensors that its family and settings have no use for: "
            f"{', '.join(unread[:_LISTED])}{', ...' * (len(unread) > _LISTED)}"
        )
    return module, {LANGUAGE_FILE: to_json(language), **text.files}


def _context(checkpoint: Checkpoint[Any], wanted: int | None) -> int:
    trained = checkpoint.trained_context
    if wanted and wanted > trained:
        warnings.warn(
            f"the model was trained on {trained} tokens, so its text may fall apart past that", stacklevel=2
        )
    return wanted or min(trained, _DEFAULT_CONTEXT)


def _check_context(cache: _PortType, target: Target) -> None:
    """A layer's keys must fit one binding, and attention's loop over them the driver's limit."""
    heads, context, features = cache.shape
    longest = min(
        target.max_keys, target.max_buffer_bytes // (heads * features * np.dtype(cache.dtype).itemsize)
    )
    if context > longest:
        raise CompileError(
            f"a context of {context} tokens is too long for the target {target.name}, which can hold "
            f"{longest} of this model's. Choose a smaller --context"
        )


def _language(
    checkpoint: Checkpoint[Any], hparams: Hyperparameters, text: Vocabulary, context: int, decoder: Decoder
) -> Language:
    vocabulary = decoder.vocabulary
    if text.size > vocabulary:
        raise ModelError(f"{checkpoint.path} has {text.size} tokens, but an embedding of only {vocabulary}")
    fitting = MAX_ELEMENTS // (hparams.heads * context), _LARGEST_ROUTED // max(decoder.expert_row(), 1)
    batch = min(context, _BATCH, _LARGEST_MASK // context, max(1, min(fitting)))
    switches = tuple(sorted({layer.rotary.short_length for layer in hparams.layers} - {0}))
    return replace(text.language, context=context, batch=batch, vocabulary=vocabulary, rope_switches=switches)


def _add_entry_point(
    module: ir.Module,
    name: str,
    inputs: Mapping[str, _PortType],
    states: Mapping[str, _PortType],
    body: Callable[[dict[str, Tensor], State], dict[str, Tensor]],
) -> ir.Operation:
    ports = [(np.dtype(port.dtype), port.shape, NAME.entry(key)) for key, port in inputs.items()]
    ports += [(np.dtype(port.dtype), port.shape, STATE.entry(key)) for key, port in states.items()]
    function, arguments = open_entry(
        module, name, InputSizes({key: port.shape for key, port in inputs.items()}), ports
    )
    state = dict(zip(states, arguments[len(inputs) :], strict=True))
    with ir.InsertionPoint(body_of(function)):
        outputs = body(dict(zip(inputs, arguments, strict=False)), state)
    results = [(tensor, NAME.entry(key)) for key, tensor in outputs.items()]
    close_entry(function, results + [(tensor, STATE.entry(key)) for key, tensor in state.items()])
    return function
