"""The parts of a decoder, on rows of tokens. Each is spelled as the back end's fusions expect it."""

import math
from typing import NamedTuple

import numpy as np
from torch_mlir import ir

from pipeline._artifact.language import NOT_FINITE
from pipeline._frontends.llm.rotary import Rotary
from pipeline._tensor_ops.arithmetic import cast, compare, multiply, reduction, where
from pipeline._tensor_ops.indexing import gather_elements, positions
from pipeline._tensor_ops.loops import Access, contract, elementwise, generic, reduce
from pipeline._tensor_ops.movement import concat, reshape, sliced, stack
from pipeline._tensor_ops.rows import softmax
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline._tensor_ops.updates import scattered
from pipeline_ir.halves import Halves


class Angles(NamedTuple):
    """Each is [tokens, 1, pairs]."""

    cosines: Tensor
    sines: Tensor


def rms_norm(x: Tensor, gain: Tensor, epsilon: float) -> Tensor:
    """Along the last axis."""
    *outer, last = loops = range(x.rank)
    squares = reduce(multiply(x, x), [last], "add", 0)
    factor = elementwise(lambda total: (total * (1 / x.shape[-1]) + epsilon).apply("math.rsqrt"), squares)
    operands: list[Access] = [(x, loops), (factor, outer), (gain, [last])]
    return generic(lambda each, by, weight: each * by * weight, operands, x.shape, x.dtype)


def capped(x: Scalar, cap: float) -> Scalar:
    return (x * (1 / cap)).apply("math.tanh") * cap if cap else x


def gated(activation: str, gate: Tensor, x: Tensor) -> Tensor:
    """Both activations are `gate * sigmoid(z)`, since `(1 + tanh(z)) / 2` is `sigmoid(2 z)`."""

    def body(gate: Scalar, each: Scalar) -> Scalar:
        z = gate if activation == "silu" else gate * (gate * gate * 0.044715 + 1) * math.sqrt(8 / math.pi)
        return gate / ((-z).apply("math.exp") + 1) * each

    return elementwise(body, gate, x)


def angles_at(places: Tensor, rotary: Rotary, length: Tensor | None) -> Angles:
    """`length` counts the tokens of the whole text. Only LongRoPE needs it."""
    column, frequencies = reshape(places, (places.shape[0], 1, 1)), constant(rotary.frequencies, np.float32)
    if length is not None and rotary.long_frequencies:
        is_long = compare("gt", length, rotary.short_length)
        frequencies = where(is_long, constant(rotary.long_frequencies, np.float32), frequencies)

    def wave(name: str) -> Tensor:
        def body(frequency: Scalar, place: Scalar) -> Scalar:
            height = (frequency * place.to(np.float32)).apply(name)
            return height if rotary.magnitude == 1 else height * rotary.magnitude

        return elementwise(body, frequencies, column)

    return Angles(wave("math.cos"), wave("math.sin"))


def rotated(x: Tensor, angles: Angles, turns_neighbours: bool) -> Tensor:
    """`x` is [tokens, heads, features]. Features past the pairs stay as they are."""
    end = 2 * angles.sines.shape[-1]
    sides = (
        (slice(0, end, 2), slice(1, end, 2)) if turns_neighbours else (slice(end // 2), slice(end // 2, end))
    )
    operands = [*(sliced(x, {2: side}) for side in sides), *angles]
    turned = [
        elementwise(lambda first, second, cosine, sine: first * cosine - second * sine, *operands),
        elementwise(lambda first, second, cosine, sine: second * cosine + first * sine, *operands),
    ]
    if turns_neighbours:
        turned = [reshape(stack(turned, -1), (*x.shape[:2], end))]
    return concat([*turned, *([sliced(x, {2: slice(end, None)})] if end < x.shape[2] else [])], 2)


def stored(cache: Tensor, places: Tensor, new: Tensor) -> Tensor:
    """`cache` is [heads, context, features], and `new` is [tokens, heads, features]."""
    column = reshape(places, (places.shape[0], 1))
    return scattered(cache, column, cast(new, cache.dtype), [1])


def visible_keys(places: Tensor, context: int, window: int) -> Tensor:
    """[tokens, context]."""

    def body(place: Scalar, key: Scalar) -> Scalar:
        is_past = key.compare("le", place)
        return is_past & key.compare("gt", place - window) if window else is_past

    column = reshape(places, (places.shape[0], 1))
    return elementwise(body, column, positions(context, 1, 2, places.dtype), dtype=np.bool_)


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    visible: Tensor,
    scale: float,
    cap: float,
    halves: Halves,
) -> Tensor:
    """The queries and the result are [tokens, heads, features]. The keys and values are caches.

    `halves` is for the queries and the keys.
    """
    (count, heads, features), context = queries.shape, keys.shape[1]
    group = ir.AffineFloorDivExpr.get(
        ir.AffineDimExpr.get(0), ir.AffineConstantExpr.get(heads // keys.shape[0])
    )
    keys, values = (
        generic(lambda x: x.to(np.float32), [(each, [group, 1, 2])], (heads, context, features), np.float32)
        for each in (keys, values)
    )
    factors: list[Access] = [(queries, [1, 0, 3]), (keys, [0, 2, 3])]
    scores = contract(factors, (heads, count, context, features), kept=3, halves=halves)
    logits = elementwise(
        lambda score, seen: capped(score * scale, cap).where(seen, -math.inf), scores, visible
    )
    return contract(
        [(softmax(logits, -1), [1, 0, 3]), (values, [1, 3, 2])], (*queries.shape, context), kept=3
    )


def likeliest(logits: Tensor) -> Tensor:
    """The first token with the greatest logit, or `NOT_FINITE` if that is infinite or any is NaN."""
    (count,) = logits.shape

    def candidate(token: Scalar, logit: Scalar, best: Scalar) -> Scalar:
        is_finite = best.apply("math.absf").compare("lt", math.inf) & logit.compare("eq", logit)
        return token.where(logit.compare("eq", best), count - 1).where(is_finite, NOT_FINITE)

    tokens = positions(count, 0, 1, np.int32)
    return reduction("min", elementwise(candidate, tokens, logits, reduction("max", logits, [0])), [0])


def route(logits: Tensor, chosen: int, normalizes: bool) -> tuple[Tensor, Tensor]:
    """For each token, its best experts and their shares. Of two that tie, the first is the better."""
    count, experts = logits.shape
    numbers = constant(np.arange(experts), np.int32)

    def is_beaten(own: Scalar, other: Scalar, number: Scalar, rival: Scalar) -> Scalar:
        return (other.compare("gt", own) | other.compare("eq", own) & rival.compare("lt", number)).to(
            np.int32
        )

    contests = [(logits, [0, 1]), (logits, [0, 2]), (numbers, [1]), (numbers, [2])]
    ranks = reduce(generic(is_beaten, contests, (count, experts, experts), np.int32), [2], "add", 0)
    holders = generic(
        lambda rank, wanted, number: number.where(rank.compare("eq", wanted), 0),
        [(ranks, [0, 2]), (constant(np.arange(chosen), np.int32), [1]), (numbers, [2])],
        (count, chosen, experts),
        np.int32,
    )
    best = reduce(holders, [2], "max", 0)
    if normalizes:
        return best, softmax(gather_elements(logits, best, 1), -1)
    return best, gather_elements(softmax(logits, -1), best, 1)


def blend(results: Tensor, shares: Tensor) -> Tensor:
    """Of [tokens, chosen, features], by [tokens, chosen]."""
    return reduce(multiply(results, reshape(shares, (*shares.shape, 1))), [1], "add", 0)
