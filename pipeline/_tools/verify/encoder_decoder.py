"""Runs an encoder-decoder on ONNX Runtime with no cache: the decoder without a past takes the whole text."""

from contextlib import AbstractContextManager

import numpy as np

from pipeline._frontends.common.encoder_decoder import MASK, TOKENS
from pipeline._frontends.onnx.caches import BRANCH
from pipeline._frontends.onnx.exported_parts import ENCODER_MASK, HIDDEN, Parts
from pipeline._frontends.onnx.model import GraphInput
from pipeline._tools.verify.framework import Answer, LayeredCall, NoAnswerError
from pipeline._tools.verify.onnx_session import OrtSession
from pipeline._tools.verify.trials import Trial
from pipeline_ir.dtypes import Array


class WithoutCache:
    def __init__(self, parts: Parts) -> None:
        self._ports = parts.first.inputs
        self._encoder = parts.encoder and OrtSession(parts.encoder.proto, parts.encoder.path)
        self._decoder = OrtSession(parts.first.proto, parts.first.path)

    def run(self, trial: Trial) -> Answer:
        # Only the decoder has outputs. Each call of the encoder starts a text.
        start = max(n for n, call in enumerate(trial.calls) if not call.entry.outputs)
        encode, *decodes = trial.calls[start:]
        feeds = encode.named_inputs
        if self._encoder:
            hidden = next(iter(self._encoder.run(feeds).values()))
            feeds = {HIDDEN: hidden, ENCODER_MASK: feeds.get(MASK, np.ones(hidden.shape[:2], np.int64))}
        texts = [call.inputs[0] for call in decodes] or [np.zeros((len(feeds[HIDDEN]), 1), np.int64)]
        feeds[TOKENS] = np.concatenate(texts, 1)
        values = self._decoder.run({port.name: _feed(port, feeds) for port in self._ports})
        outputs = [values[output.name][:, -texts[-1].shape[1] :] for output in trial.call.entry.outputs]
        presents = {name.replace("present", "past_key_values"): array for name, array in values.items()}
        state = {name: presents[name] for name in trial.expected.state if name in presents}
        return Answer(outputs, state, trial.call.inputs, self._decoder.doubt)

    def layered(self, trial: Trial) -> AbstractContextManager[LayeredCall]:
        raise NoAnswerError("ONNX Runtime runs the text without a cache, and so has other layers")


def _feed(port: GraphInput, feeds: dict[str, Array]) -> Array:
    batch, length = feeds[TOKENS].shape
    if port.name.startswith("past"):
        sizes = [size if isinstance(size, int) else 0 for size in port.dimensions or ()]
        return np.zeros((batch, *sizes[1:]), port.dtype)
    implied = {
        BRANCH: [False],
        "cache_position": np.arange(length),
        "position_ids": np.tile(np.arange(length), (batch, 1)),
        "decoder_attention_mask": np.ones((batch, length)),
    }
    return np.asarray((implied | feeds)[port.name], port.dtype)
