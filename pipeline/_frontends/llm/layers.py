"""The parts of a decoder that are not shared tensor ops. Their tensors have a row for each token."""

import math

import numpy as np

from pipeline._artifact.language import NOT_FINITE
from pipeline._frontends.llm.rotary import Rotary
from pipeline._tensor_ops.arithmetic import compare, where
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.reductions import reduction
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import silu, tanh_gelu
from pipeline._tensor_ops.tensor import Tensor, constant


def gated(activation: str, gate: Tensor, x: Tensor) -> Tensor:
    activate = silu if activation == "silu" else tanh_gelu
    return elementwise(lambda opening, element: activate(opening) * element, gate, x)


def angles_at(places: Tensor, rotary: Rotary, length: Tensor | None) -> tuple[Tensor, Tensor]:
    """The cosines and the sines, each [tokens, 1, pairs]. `length`, for LongRoPE, counts the whole text."""
    column, frequencies = reshape(places, (places.shape[0], 1, 1)), constant(rotary.frequencies, np.float32)
    if length is not None and rotary.long_frequencies:
        is_long = compare("gt", length, rotary.short_length)
        frequencies = where(is_long, constant(rotary.long_frequencies, np.float32), frequencies)

    def wave(name: str) -> Tensor:
        def body(frequency: Scalar, place: Scalar) -> Scalar:
            height = (frequency * place.to(np.float32)).apply(name)
            return height if rotary.magnitude == 1 else height * rotary.magnitude

        return elementwise(body, frequencies, column)

    return wave("math.cos"), wave("math.sin")


def likeliest(logits: Tensor) -> Tensor:
    """The first token with the greatest logit, or `NOT_FINITE` if that is infinite or any is NaN."""
    (count,) = logits.shape

    def candidate(token: Scalar, logit: Scalar, best: Scalar) -> Scalar:
        is_finite = best.apply("math.absf").compare("lt", math.inf) & logit.compare("eq", logit)
        return token.where(logit.compare("eq", best), count - 1).where(is_finite, NOT_FINITE)

    tokens = positions(count, 0, 1, np.int32)
    return reduction("min", elementwise(candidate, tokens, logits, reduction("max", logits, [0])), [0])
