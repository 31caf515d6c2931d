"""ONNX Runtime's GroupQueryAttention, with a cache that grows or one of a fixed size."""

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.attention import as_heads, join_heads, rotate_at
from pipeline._tensor_ops import arithmetic
from pipeline._tensor_ops.arithmetic import add, cast, compare, logical_and, subtract, where
from pipeline._tensor_ops.attention import attention, causal_mask
from pipeline._tensor_ops.checks import checked
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.gather import gather_elements
from pipeline._tensor_ops.kv_cache import Prefix, SharedBuffer, with_rows
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import along, pad, replace_axis, reshape, sliced, split
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_errors import CompileError, ModelError
from pipeline_ir.sizes import maximum, minimum, most


def _group_query_attention(node: Node) -> tuple[Tensor, ...]:
    node.refuse("sliding_window_cache", "kv_cache_bit_width", "qk_output")
    node.refuse(k_scale=12, v_scale=13, q_norm_weight=14, k_norm_weight=15)
    for name in ("k_quant_type", "v_quant_type"):
        node.choice(name, "NONE")
    if (window := node.get("local_window_size", -1)) != -1 and (window < 1 or not node.get("causal", 1)):
        raise ModelError(f"its 'local_window_size' must be -1, or positive in causal attention, not {window}")
    query, key, value = _projections(node)
    buffers = [past_input.whole for past_input in node.inputs[3:5] if isinstance(past_input, Prefix)]
    count, past = query.shape[2], (buffers or [node[3]])[0].shape[2] if node.optional(3) else 0
    rows = past if len(buffers) == 2 else _cache_rows(node, past, count)
    # In a shared buffer the work follows the total, where that is known. No sequence may reach past it.
    total = minimum(node.number(6), rows) if len(buffers) == 2 and node[6].known is not None else rows
    lengths = _lengths(node, past, total)
    fresh = _column(node[16]) if node.optional(16) else count
    start = arithmetic.maximum(subtract(lengths, fresh), 0) if past != 0 else full((1, 1), 0, np.int32)
    at = add(start, positions(count, 1, 2, np.int32))
    if node.get("do_rotary"):
        rotation = (_rotary_positions(node, at), node[7], node[8], node.get("rotary_interleaved"))
        query, key = rotate_at(query, *rotation), rotate_at(key, *rotation)
    if len(buffers) == 2:
        key, value = _written(buffers[0], key, at), _written(buffers[1], value, at)
        keys, values = (sliced(cache, {2: slice(total)}) for cache in (key, value))
        result = _attend(node, query, keys, values, at, lengths)
        return result, SharedBuffer(key, start, lengths), SharedBuffer(value, start, lengths)
    key, value = (_cache(node.optional(3 + i), new, start, rows) for i, new in enumerate((key, value)))
    return _attend(node, query, key, value, at, lengths), key, value


def _projections(node: Node) -> list[Tensor]:
    heads, shared = node.count("num_heads"), node.count("kv_num_heads")
    if heads % shared:
        raise ModelError(f"{heads} heads cannot share {shared} keys evenly")
    if not node.optional(1):
        return split(as_heads(node[0], heads + 2 * shared), [heads, shared, shared], 1)
    if node[1].shape[1] != node[0].shape[1]:
        raise CompileError("queries and new keys that differ in number are not supported")
    return [as_heads(node[0], heads), as_heads(node[1], shared), as_heads(node[2], shared)]


def _column(counts: Tensor) -> Tensor:
    return reshape(cast(counts, np.int32), (-1, 1))


def _cache_rows(node: Node, past: int, count: int) -> int:
    """`present` has the rows of `past`, or the total length if that is more.

    Where the total comes at run time, the shapes that the model declares tell which.
    """
    if node[6].known is not None:
        return maximum(maximum(past, node.number(6)), count)
    if most(past - count) < 0 or not (node.wants(1) or node.wants(2)):
        return past + count
    before = node.declared_size(node.input_names[3], 2)
    after = node.declared_size(node.output_names[1 if node.wants(1) else 2], 2)
    if isinstance(after, int):
        return maximum(past, after)
    return past if (after == before if after else isinstance(before, int)) else past + count


def _lengths(node: Node, past: int, rows: int) -> Tensor:
    """[batch, 1]: the length of each sequence, its new tokens included. They are checked at run time."""
    lengths = add(_column(node[5]), 1)
    if node[6].known is None and (node.wants(1) or node.wants(2)):
        needed = arithmetic.maximum(_column(node[6]), past)
        message = f"total_sequence_length does not give present_key {rows} rows: declare that output's shape"
        lengths = checked(lengths, compare("eq", needed, rows), message)
    fits = logical_and(compare("gt", lengths, 0), compare("le", lengths, rows))
    return checked(lengths, fits, f"seqlens_k is out of range for a cache of {rows} rows")


def _rotary_positions(node: Node, at: Tensor) -> Tensor:
    """In a call with no past, ONNX Runtime reads only the first position id, and counts up from it."""
    if not node.optional(9):
        return at
    given, count = node[9], at.shape[1]
    if node.optional(16):
        return given
    counted = add(sliced(given, {0: slice(1), 1: slice(1)}), positions(count, 1, 2, given.dtype))
    if node[6].array is not None:
        return counted if node.number(6) == count else given
    return where(compare("eq", _column(node[6]), count), counted, given)


def _written(past: Tensor, new: Tensor, at: Tensor) -> Tensor:
    """Updates a cache in place. `at`, [batch, tokens], has the row of each new token."""
    _check_fit(past, new)
    return with_rows(past, new, [0, 2], [positions(new.shape[0], 0, 2, np.int32), at])


def _check_fit(past: Tensor, new: Tensor) -> None:
    if past.dtype != new.dtype or not are_alike(replace_axis(past.shape, 2), replace_axis(new.shape, 2)):
        raise ModelError(
            f"a cache of {past.dtype.name}{list(past.shape)} does not fit the new keys and values"
        )


def _cache(past: Tensor | None, new: Tensor, start: Tensor, rows: int) -> Tensor:
    """A new `present`. For each sequence: the first `start` rows of `past`, the new rows, then zeros."""
    count = new.shape[2]
    if past is None or past.size == 0:
        return pad(new, [0, 0], [rows - count, 0])
    _check_fit(past, new)
    offsets = subtract(positions(rows, 2, 4, np.int32), reshape(start, (-1, 1, 1, 1)))
    if count != 1:
        shape = replace_axis(new.shape, 2, rows)
        new = gather_elements(new, elementwise(lambda row: row.clamp(0, count - 1), offsets, shape=shape), 2)

    def element(old: Scalar, fresh: Scalar, offset: Scalar) -> Scalar:
        return old.where(offset.compare("lt", 0), fresh.where(offset.compare("lt", count), 0))

    return elementwise(element, pad(past, [0, 0], [rows - past.shape[2], 0]), new, offsets)


def _attend(node: Node, query: Tensor, key: Tensor, value: Tensor, at: Tensor, lengths: Tensor) -> Tensor:
    rows, ends = key.shape[2], reshape(lengths, (-1, 1, 1))
    if node.get("causal", 1):
        # A query that only pads its sequence sees what the last real one sees.
        last = arithmetic.minimum(reshape(at, (-1, 1, at.shape[1])), subtract(ends, 1))
        seen = causal_mask(last, rows, max(node.get("local_window_size", 0), 0))
    else:
        seen = causal_mask(subtract(ends, 1), rows)
    bias = node.optional(10)
    masks = [bias and pad(bias, [0], [rows - bias.shape[-1]]), seen]
    sink = node.optional(11) or (constant(0, np.float32) if node.get("smooth_softmax") == 1 else None)
    scale, cap = node.get("scale") or None, max(node.get("softcap", 0), 0)
    return join_heads(
        attention(query, key, value, masks, scale=scale, cap=cap, sink=sink and along(sink, 1, 4))
    )


LOWERINGS: dict[str, Lowering] = {"com.microsoft.GroupQueryAttention": _group_query_attention}
