"""Telling apart the files of an encoder-decoder that Optimum exported."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline._frontends.common.encoder_decoder import TOKENS
from pipeline._frontends.onnx.caches import BRANCH
from pipeline._frontends.onnx.graphs import output_names
from pipeline._frontends.onnx.model import OnnxModel
from pipeline_errors import UsageError

HIDDEN, ENCODER_MASK = "encoder_hidden_states", "encoder_attention_mask"
_CROSS = re.compile(r"(past_key_values|present)\.\d+\.encoder\.(key|value)")
_FILES = (
    "encoder_model.onnx with decoder_model_merged.onnx, "
    "or with both decoder_model.onnx and decoder_with_past_model.onnx"
)


class Parts(NamedTuple):
    """A merged decoder is both `first` and `later`."""

    # Without it, the caller brings the encoder's result.
    encoder: OnnxModel | None
    # The decoder that computes the cross-attention keys, and the one that takes them.
    first: OnnxModel
    later: OnnxModel


def is_cross(name: str) -> bool:
    return bool(_CROSS.fullmatch(name))


def input_names(model: OnnxModel) -> list[str]:
    return [port.name for port in model.inputs]


def attends_to_an_encoder(model: OnnxModel) -> bool:
    return any(map(is_cross, (*input_names(model), *output_names(model.proto.graph))))


def find_parts(models: Sequence[OnnxModel]) -> Parts:
    later = [x for x in models if any(map(is_cross, input_names(x)))]
    first = [x for x in models if attends_to_an_encoder(x) and (BRANCH in input_names(x) or _lacks(later, x))]
    encoders = [x for x in models if not attends_to_an_encoder(x)]
    if len(first) != 1 or len(later) != 1 or len(encoders) > 1:
        raise UsageError(f"under --context, an encoder-decoder is {_FILES}. Give those, or their folder")
    if missing := {TOKENS, HIDDEN} - {*input_names(first[0])} or {TOKENS} - {*input_names(later[0])}:
        raise UsageError(f"under --context, the decoder needs an input named {min(missing)}")
    return Parts(next(iter(encoders), None), first[0], later[0])


def _lacks(models: Iterable[OnnxModel], model: OnnxModel) -> bool:
    return all(other is not model for other in models)
