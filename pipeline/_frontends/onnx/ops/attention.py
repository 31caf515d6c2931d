"""The attention ops that ONNX Runtime's optimiser and its model builder write."""

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.operator_form import scaled_matmul
from pipeline._tensor_ops.arithmetic import add, cast, compare, logical_and, where
from pipeline._tensor_ops.attention import attention, causal_mask, rotate
from pipeline._tensor_ops.gather import take, take_known
from pipeline._tensor_ops.kv_cache import appended
from pipeline._tensor_ops.movement import concat, move_axis, reshape, sliced, split, stack
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError, ModelError


def as_heads(x: Tensor, count: int) -> Tensor:
    """[batch, time, heads × size] as [batch, heads, time, size], which it may be already."""
    if x.rank != 4 and (count < 1 or x.size == 0):
        raise ModelError(f"a tensor of shape {x.shape} cannot be divided among {count} heads")
    return x if x.rank == 4 else move_axis(reshape(x, (*x.shape[:2], count, -1)), 2, 1)


def join_heads(x: Tensor) -> Tensor:
    return reshape(move_axis(x, 1, 2), (x.shape[0], x.shape[2], -1))


def _masked_attention(
    node: Node, heads: tuple[Tensor, Tensor, Tensor], past: int, mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    (batch, _, queries, _), keys = heads[0].shape, heads[1].shape[2]
    masks = [bias]
    if mask:
        penalty = node.get("mask_filter_value", -10000.0)
        masks.append(where(_allowed(mask, batch, keys), constant(0, np.float32), penalty))
    if node.get("unidirectional") and queries != 1:
        row = positions(queries, 0, 1, np.int32)
        # In ONNX Runtime the last query sees every key, even where there are more keys than queries.
        last = where(compare("eq", row, queries - 1), constant(keys, np.int32), add(row, past))
        masks.append(causal_mask(last, keys))
    return join_heads(attention(*heads, masks, scale=node.get("scale") or None))


def _allowed(mask: Tensor, batch: int, keys: int) -> Tensor:
    """Which keys are seen. A mask of rank 2 or 3 has a 0 for each hidden key.

    One of rank 1 lists the end of each sequence, and may then list the start of each.
    """
    if mask.rank in (2, 3) and mask.size != 0:
        return compare("gt", reshape(mask, (mask.shape[0], 1, -1, mask.shape[-1])), 0)
    if mask.shape not in ((batch,), (2 * batch,)):
        raise CompileError(f"a mask of shape {mask.shape} is not supported")
    places = positions(keys, 3, 4, mask.dtype)
    end, *start = split(reshape(mask, (-1, 1, 1, 1)), [batch] * (mask.size // batch), 0)
    return logical_and(compare("lt", places, end), compare("ge", places, *start) if start else None)


def _projected_attention(
    node: Node, projected: Tensor, mask: Tensor | None, past: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, ...]:
    node.refuse("do_rotary", "past_present_share_buffer")
    if len(sizes := node.get("qkv_hidden_sizes") or [projected.shape[-1] // 3] * 3) != 3:
        raise ModelError("its 'qkv_hidden_sizes' must be three sizes")
    parts = split(projected, sizes, -1)
    query, key, value = (as_heads(part, node.count("num_heads")) for part in parts)
    if past:
        key, value = concat([take_known(past, 0, 0), key], 2), concat([take_known(past, 1, 0), value], 2)
    result = _masked_attention(node, (query, key, value), past.shape[3] if past else 0, mask, bias)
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
    parts, count = [node[0], node[1], node[2]], node.count("num_heads")
    if bias := node.optional(3):
        width = node[0].shape[-1]
        biases = split(bias, [width, width, bias.size - 2 * width], 0)
        parts = [
            add(part, share) if part.rank == 3 else part for part, share in zip(parts, biases, strict=True)
        ]
    query, key, value = (as_heads(part, count) for part in parts)
    past = node[6].shape[2] if node.optional(6) else 0
    if past != 0:
        key, value = appended(node[6], key, 2), appended(node[7], value, 2)
    return _masked_attention(node, (query, key, value), past, node.optional(4), node.optional(5)), key, value


def rotate_at(x: Tensor, at: Tensor, cosines: Tensor, sines: Tensor, interleaved: bool) -> Tensor:
    """Rotary embedding of [batch, heads, time, size], by the tables' rows at the positions [batch, time]."""
    half = cosines.shape[-1]
    if not 0 < 2 * half <= x.shape[3]:
        raise ModelError(f"rotary tables of shape {cosines.shape} do not fit heads of size {x.shape[3]}")
    rows = (reshape(take(table, at, 0), (at.shape[0], 1, -1, half)) for table in (cosines, sines))
    return rotate(x, *rows, interleaved=interleaved)


def _rotary_embedding(node: Node) -> Tensor:
    node.refuse("is_packed_batching")
    x = as_heads(node[0], node.get("num_heads") or node[0].shape[-1] // max(2 * node[2].shape[-1], 1))
    at = node[1] if node[1].rank == 2 else add(reshape(node[1], (1, 1)), positions(x.shape[2], 1, 2))
    half = (node.get("rotary_embedding_dim") or x.shape[-1]) // 2
    cosines, sines = (sliced(node[position], {1: slice(half)}) for position in (2, 3))
    result = rotate_at(x, at, cosines, sines, node.get("interleaved"))
    return result if node[0].rank == 4 else join_heads(result)


LOWERINGS: dict[str, Lowering] = {
    "com.microsoft.Attention": _attention,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.QAttention": _quantized_attention,
    "com.microsoft.RotaryEmbedding": _rotary_embedding,
}
