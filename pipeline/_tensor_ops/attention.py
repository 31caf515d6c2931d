"""Scaled dot-product attention, its causal mask, and the rotary embedding of its queries and keys."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline._tensor_ops.arithmetic import cast, compare, where, widened
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import broadcast, concat, move_axis, pad, repeat, reshape, sliced, stack
from pipeline._tensor_ops.norms import softmax
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir.halves import Halves


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    masks: Sequence[Tensor | None] = (),
    *,
    scale: float | None = None,
    cap: float = 0,
    sink: Tensor | None = None,
    zeroes_empty_rows: bool = False,
    halves: Halves = Halves.MAY_OVERFLOW,
) -> Tensor:
    """`softmax(mask(soft_cap(query @ key.T * scale))) @ value`, computed in f32 or wider.

    The operands are [..., heads, tokens, features], and the result has the query's type. Where there are
    fewer key heads than query heads, each serves a group of neighbouring query heads.

    masks: applied in order. A float mask is added to the logits. A boolean one is true where a key is seen.
    scale: by default 1 / sqrt(features).
    sink: the logit of one more key, whose value is zero. It broadcasts against the logits.
    zeroes_empty_rows: a query that sees no key gives zeros, as in PyTorch. Otherwise it gives NaN.
    halves: whether f16 can hold the queries and keys.
    """
    factor = query.shape[-1] ** -0.5 if scale is None else scale
    given = [mask for mask in masks if mask]
    if sink:
        given = [pad(broadcast(mask, (*mask.shape[:-1], key.shape[-2])), [0], [1]) for mask in given]
        key, value = pad(key, [0, 0], [1, 0]), pad(value, [0, 0], [1, 0])

    def logit(score: Scalar, *entries: Scalar) -> Scalar:
        score = soft_cap(score if factor == 1 else score * factor, cap)
        for entry in entries:
            score = score + entry.to(scores.dtype) if entry.floating else score.where(entry, -math.inf)
        return score

    key, value = _for_each_head(key, query), _for_each_head(value, query)
    scores = matmul(widened(query), move_axis(key, -1, -2), halves)
    logits = elementwise(logit, scores, *given)
    if sink:
        count = key.shape[-2]
        is_key = compare("lt", positions(count, 0, 1, np.int32), count - 1)
        logits = where(is_key, logits, cast(sink, logits.dtype))
    weights = softmax(logits, -1)
    if zeroes_empty_rows:
        weights = elementwise(
            lambda weight: weight.like(0).where(weight.compare("ne", weight), weight), weights
        )
    return cast(matmul(weights, value), query.dtype)


def soft_cap(x: Scalar, cap: float) -> Scalar:
    """`cap * tanh(x / cap)`. A cap of 0 means none."""
    return (x * (1 / cap)).apply("math.tanh") * cap if cap else x


def causal_mask(query_positions: Tensor, keys: int, window: int = 0) -> Tensor:
    """[..., queries, keys]: a query sees the keys up to its own position, or the last `window` of them."""

    def is_seen(query: Scalar, key: Scalar) -> Scalar:
        is_past = key.compare("le", query)
        return is_past & key.compare("gt", query - window) if window else is_past

    column = reshape(query_positions, (*query_positions.shape, 1))
    return elementwise(is_seen, column, positions(keys, 0, 1, column.dtype), dtype=np.bool_)


def rotate(x: Tensor, cosines: Tensor, sines: Tensor, *, interleaved: bool) -> Tensor:
    """The rotary embedding. With n angles, it turns the first 2n features of the last axis, in pairs.

    Feature i pairs with i + n, or where `interleaved`, feature 2i pairs with 2i + 1.
    """
    wide, end = widened(x), 2 * sines.shape[-1]
    sides = (slice(0, end, 2), slice(1, end, 2)) if interleaved else (slice(end // 2), slice(end // 2, end))
    operands = [*(sliced(wide, {-1: side}) for side in sides), widened(cosines), widened(sines)]
    turned = [
        elementwise(lambda first, second, cosine, sine: first * cosine - second * sine, *operands),
        elementwise(lambda first, second, cosine, sine: second * cosine + first * sine, *operands),
    ]
    if interleaved:
        turned = [reshape(stack(turned, -1), (*x.shape[:-1], end))]
    return cast(concat([*turned, sliced(wide, {-1: slice(end, None)})], -1), x.dtype)


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    if min(shared.rank, query.rank) > 2 and shared.shape[-3] != query.shape[-3] != 1:
        shared = repeat(shared, shared.rank - 3, query.shape[-3] // shared.shape[-3])
    return widened(shared)
