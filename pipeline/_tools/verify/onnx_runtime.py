"""Runs a model on ONNX Runtime. A decoder gets each call's `present` as the next one's `past`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pipeline._frontends import parts_of
from pipeline._frontends.onnx.caches import BRANCH, find_caches, past_length
from pipeline._frontends.onnx.exported_parts import attends_to_an_encoder, find_parts
from pipeline._frontends.onnx.graphs import output_names
from pipeline._frontends.onnx.model import OnnxModel, read_model
from pipeline._tools.verify.encoder_decoder import WithoutCache
from pipeline._tools.verify.framework import Answer, Exchange, Framework, LayeredCall, NoAnswerError
from pipeline._tools.verify.onnx_layers import OnnxLayers
from pipeline._tools.verify.onnx_session import OrtSession
from pipeline._tools.verify.trials import EntryCall, Trial
from pipeline_ir.dtypes import Array


def framework_for(source: Any, context: int | None) -> Framework:
    models = list(map(read_model, parts_of(source)))
    if context and any(map(attends_to_an_encoder, models)):
        return WithoutCache(find_parts(models))
    return OnnxRuntime(models[0], context)


class OnnxRuntime:
    def __init__(self, model: OnnxModel, context: int | None) -> None:
        self._model = model
        self._caches = find_caches(self._model, context)[1] if context else []
        is_merged = context and any(port.name == BRANCH for port in self._model.inputs)
        self._constants = {BRANCH: np.array([True])} if is_merged else {}

    def run(self, trial: Trial) -> Answer:
        state: Mapping[str, Array] = trial.call.interface.initial_state
        for call in trial.calls:
            answer = self._answer(call, self._session.run(self._feeds(call, state) | self._constants))
            state = answer.state
        return replace(answer, doubt=self._session.doubt)

    @contextmanager
    def layered(self, trial: Trial) -> Iterator[LayeredCall]:
        def run(exchange: Exchange) -> Answer:
            return self._answer(trial.call, layers.run(exchange))

        feeds = self._feeds(trial.call, trial.state)
        layers = OnnxLayers(self._model, feeds, self._constants)
        yield LayeredCall(layers.layers(), layers.exposed(), feeds, run)

    @cached_property
    def _session(self) -> OrtSession:
        return OrtSession(self._model.proto, self._model.path)

    def _feeds(self, call: EntryCall, state: Mapping[str, Array]) -> dict[str, Array]:
        """The call's inputs, and as much of each past as its mask covers."""
        feeds = call.named_inputs
        shapes = {name: array.shape for name, array in feeds.items()}
        length = past_length(shapes)
        for cache in self._caches:
            shape = list(cache.shape(shapes))
            if cache.along is not None:
                if length is None:
                    raise NoAnswerError(f"no input tells how much of {cache.past.name} to give it")
                shape[cache.along] = length
            feeds[cache.past.name] = np.ascontiguousarray(state[cache.past.name][tuple(map(slice, shape))])
        return feeds

    def _answer(self, call: EntryCall, values: Mapping[str, Array]) -> Answer:
        pasts = {cache.present: cache.past.name for cache in self._caches}
        outputs = [values[name] for name in output_names(self._model.proto.graph) if name not in pasts]
        return Answer(outputs, {past: values[present] for present, past in pasts.items()}, call.inputs)
