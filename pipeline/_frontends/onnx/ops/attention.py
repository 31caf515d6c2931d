"""The attention ops that ONNX Runtime's optimiser and its model builder write."""

import numpy as np

from pipeline._frontends.emit import arithmetic
from pipeline._frontends.emit.arithmetic import (
    add,
    cast,
    compare,
    multiply,
    scaled,
    subtract,
    where,
    widened,
)
from pipeline._frontends.emit.indexing import gather_elements, positions
from pipeline._frontends.emit.loops import elementwise
from pipeline._frontends.emit.movement import (
    concat,
    move_axis,
    repeat,
    reshape,
    sliced,
    split,
    stack,
    take,
    take_known,
)
from pipeline._frontends.emit.scalar import Scalar
from pipeline._frontends.emit.tensor import Tensor, constant, full
from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.elementwise import function
from pipeline._frontends.onnx.ops.matmul import matmul
from pipeline._frontends.onnx.ops.normalization import softmax
from pipeline._frontends.onnx.ops.operator_form import scaled_matmul
from pipeline_errors import CompileError


def _heads(x: Tensor, count: int) -> Tensor:
    """[batch, time, heads × size] as [batch, heads, time, size], which it may be already."""
    return x if x.rank == 4 else move_axis(reshape(x, (*x.shape[:2], count, -1)), 2, 1)


def _joined(x: Tensor) -> Tensor:
    return reshape(move_axis(x, 1, 2), (x.shape[0], x.shape[2], -1))


def _scores(node: Node, query: Tensor, key: Tensor) -> Tensor:
    """In f32, as is all that follows up to the result."""
    return scaled(
        matmul(widened(query), move_axis(widened(key), 3, 2)), node.get("scale") or query.shape[-1] ** -0.5
    )


def _weighted(scores: Tensor, value: Tensor) -> Tensor:
    return _joined(cast(matmul(softmax(scores, -1), widened(value)), value.dtype))


def _masked_attention(
    node: Node, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    """`mask` is each sequence's length, or a 0 for each key, or pair of query and key, to leave out."""
    scores = add(_scores(node, query, key), bias and widened(bias))
    batch, _, queries, keys = scores.shape
    if mask:
        if mask.shape == (batch,):
            allowed = compare("lt", positions(keys, 3, 4, mask.dtype), reshape(mask, (batch, 1, 1, 1)))
        elif mask.rank in (2, 3):
            allowed = compare("gt", reshape(mask, (mask.shape[0], 1, -1, mask.shape[-1])), 0)
        else:
            raise CompileError(f"a mask of shape {mask.shape} is not supported")
        penalty = node.get("mask_filter_value", -10000.0)
        scores = add(scores, where(allowed, full((), 0, scores.dtype), penalty))
    if node.get("unidirectional"):
        scores = where(constant(np.tri(queries, keys, keys - queries, bool)), scores, -np.inf)
    return _weighted(scores, value)


def _projected_attention(
    node: Node, projected: Tensor, mask: Tensor | None, past: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, ...]:
    node.refuse("do_rotary", "past_present_share_buffer")
    parts = split(projected, node.get("qkv_hidden_sizes", [projected.shape[-1] // 3] * 3), -1)
    query, key, value = (_heads(part, node.require("num_heads")) for part in parts)
    if past:
        key, value = (
            concat([take_known(past, np.array(i), 0), new], 2) for i, new in enumerate((key, value))
        )
    result = _masked_attention(node, query, key, value, mask, bias)
    return (result, stack([key, value], 0)) if node.wants(1) else (result,)


def _attention(node: Node) -> tuple[Tensor, ...]:
    projected = add(matmul(node[0], node[1]), node.optional(2))
    return _projected_attention(node, projected, node.optional(3), node.optional(4), node.optional(5))


def _quantized_attention(node: Node) -> tuple[Tensor, ...]:
    product = scaled_matmul(node[0], node[3], node.optional(6), node[1], node[4], node.optional(7))
    return _projected_attention(
        node, add(cast(product, node[2].dtype), node[2]), node.optional(5), node.optional(8), None
    )


def _multi_head_attention(node: Node) -> tuple[Tensor, ...]:
    node.refuse(past_sequence_length=8, cache_indirection=9)
    if node[0].rank != 3 or not node.optional(2):
        raise CompileError("packed queries, keys and values are not supported")
    parts, count = [node[0], node[1], node[2]], node.require("num_heads")
    if bias := node.optional(3):
        width = node[0].shape[-1]
        biases = split(bias, [width, width, bias.size - 2 * width], 0)
        parts = [
            add(part, each) if part.rank == 3 else part for part, each in zip(parts, biases, strict=True)
        ]
    query, key, value = (_heads(part, count) for part in parts)
    if node.optional(6):
        key, value = concat([node[6], key], 2), concat([node[7], value], 2)
    return _masked_attention(node, query, key, value, node.optional(4), node.optional(5)), key, value


def _rotate(x: Tensor, at: Tensor, cosines: Tensor, sines: Tensor, interleaved: bool) -> Tensor:
    """Rotary embedding of [batch, heads, time, size], at the positions [batch, time]."""
    half = cosines.shape[-1]
    cosine, sine = (reshape(take(table, at, 0), (at.shape[0], 1, -1, half)) for table in (cosines, sines))
    pair = (
        (slice(0, 2 * half, 2), slice(1, 2 * half, 2))
        if interleaved
        else (slice(half), slice(half, 2 * half))
    )
    first, second = (sliced(x, {3: each}) for each in pair)
    turned = [
        subtract(multiply(first, cosine), multiply(second, sine)),
        add(multiply(second, cosine), multiply(first, sine)),
    ]
    joined = reshape(stack(turned, -1), (*x.shape[:3], 2 * half)) if interleaved else concat(turned, 3)
    return concat([joined, sliced(x, {3: slice(2 * half, None)})], 3)


def _rotary_embedding(node: Node) -> Tensor:
    node.refuse("is_packed_batching")
    x = _heads(node[0], node.get("num_heads") or node[0].shape[-1] // (2 * node[2].shape[-1]))
    at = node[1] if node[1].rank == 2 else add(reshape(node[1], (1, 1)), positions(x.shape[2], 1, 2))
    half = (node.get("rotary_embedding_dim") or x.shape[-1]) // 2
    cosines, sines = (sliced(node[position], {1: slice(half)}) for position in (2, 3))
    result = _rotate(x, at, cosines, sines, node.get("interleaved"))
    return result if node[0].rank == 4 else _joined(result)


def _group_query_attention(node: Node) -> tuple[Tensor, ...]:
    """The cache grows by concatenation: `present` is as long as `past` and the new tokens together."""
    node.refuse("sliding_window_cache", "kv_cache_bit_width", "qk_output")
    node.refuse(head_sink=11, k_scale=12, v_scale=13, q_norm_weight=14, k_norm_weight=15, query_seqlens=16)
    if node.get("smooth_softmax", 0) > 0 or not node.get("causal", 1):
        raise CompileError("smooth_softmax and attention that is not causal are not supported")
    heads, shared = node.require("num_heads"), node.require("kv_num_heads")
    if node.optional(1):
        query, key, value = _heads(node[0], heads), _heads(node[1], shared), _heads(node[2], shared)
    else:
        query, key, value = split(_heads(node[0], heads + 2 * shared), [heads, shared, shared], 1)
    count, past = query.shape[2], node[3].shape[2] if node.optional(3) else 0
    if node[6].array is not None and node.number(6) != past + count:
        raise CompileError("a cache that past and present share is not supported")
    lengths = add(reshape(cast(node[5], np.int32), (-1, 1)), 1)
    start = arithmetic.maximum(subtract(lengths, count), 0) if past else full((1, 1), 0, np.int32)
    at = add(start, positions(count, 1, 2, np.int32))
    if node.get("do_rotary"):
        rotation = (node.optional(9) or at, node[7], node[8], node.get("rotary_interleaved"))
        query, key = _rotate(query, *rotation), _rotate(key, *rotation)
    if past:
        key, value = _append(node[3], key, start), _append(node[4], value, start)
    scores = _scores(node, query, repeat(key, 1, heads // shared))
    if cap := node.get("softcap"):
        scores = scaled(function("Tanh", scaled(scores, 1 / cap)), cap)
    keys = positions(past + count, 3, 4, np.int32)
    age = subtract(reshape(at, (-1, 1, count, 1)), keys)
    allowed = arithmetic.binary("and")(
        compare("ge", age, 0), compare("lt", keys, reshape(lengths, (-1, 1, 1, 1)))
    )
    if node.get("local_window_size", -1) > 0:
        allowed = arithmetic.binary("and")(allowed, compare("lt", age, node.get("local_window_size")))
    if bias := node.optional(10):
        scores = add(scores, widened(bias))
    return _weighted(where(allowed, scores, -np.inf), repeat(value, 1, heads // shared)), key, value


def _append(past: Tensor, new: Tensor, start: Tensor) -> Tensor:
    """Each sequence's new rows follow its own first `start` rows, and zeros follow them."""
    both, kept = concat([past, new], 2), reshape(start, (-1, 1, 1, 1))
    rows = positions(both.shape[2], 2, 4, np.int32)

    def source(row: Scalar, count: Scalar) -> Scalar:
        return row.where(
            row.compare("lt", count), (row - count + past.shape[2]).binary("min", both.shape[2] - 1)
        )

    moved = gather_elements(both, elementwise(source, rows, kept, shape=both.shape), 2)
    return where(compare("lt", rows, add(kept, new.shape[2])), moved, 0)


LOWERINGS: dict[str, Lowering] = {
    "com.microsoft.Attention": _attention,
    "com.microsoft.GroupQueryAttention": _group_query_attention,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.QAttention": _quantized_attention,
    "com.microsoft.RotaryEmbedding": _rotary_embedding,
}
