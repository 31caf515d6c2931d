"""Ops that make constants, or rearrange a tensor as a whole."""

import math

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops import movement
from pipeline._tensor_ops.arithmetic import (
    add,
    cast,
    compare,
    divide,
    logical_or,
    multiply,
    subtract,
    where,
    widened,
)
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.computed import axis_name, elements_of, known_size, size_from, span_of
from pipeline._tensor_ops.computed_reshape import computed_reshape
from pipeline._tensor_ops.computed_slices import as_offset, step_count
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.kv_cache import appended
from pipeline._tensor_ops.loops import elementwise, tabulate
from pipeline._tensor_ops.movement import reshape, transpose
from pipeline._tensor_ops.positions import counting
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor, broadcast_shapes, check_size, constant, full
from pipeline_errors import CompileError, ModelError
from pipeline_ir.sizes import RangeError, describe, is_ranged, least, maximum, minimum, most

_CONSTANT_TYPES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def _constant(node: Node) -> Tensor:
    for name, dtype in _CONSTANT_TYPES.items():
        if name in node.attributes:
            return constant(node.get(name), dtype)
    raise CompileError("strings and sparse tensors are not supported")


def _constant_of_shape(node: Node) -> Tensor:
    shape, value = node.sizes(0), node.get("value", np.zeros(1, np.float32))
    require_at_most(0, minimum(0, *shape), f"it cannot have the shape {shape}")
    check_size(shape)
    return full(shape, value.flat[0], value.dtype)


def _range(node: Node) -> Tensor:
    if any(x.size != 1 for x in node.tensors()):
        raise ModelError("each of its inputs must have one element")
    if any(x.array is None for x in node.tensors()):
        return _computed_range(node, *(reshape(x, ()) for x in node.tensors()))
    start, limit, delta = (node.number(position) for position in range(3))
    if not delta or not math.isfinite(ratio := (limit - start) / delta):
        raise ModelError(f"it cannot count from {start} to {limit} in steps of {delta}")
    count = -((start - limit) // delta) if isinstance(delta, int) else math.ceil(ratio)
    check_size([count])
    return constant((start + np.arange(count) * delta).astype(node[0].dtype))


def _computed_range(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    first, last, step = map(known_size, (start, limit, delta))
    if step == 0:
        raise ModelError("it cannot count in steps of 0")
    if first is not None and last is not None and isinstance(step, int):
        return counting(first, maximum(-((first - last) // step), 0), step, start.dtype)
    if is_floating(start.dtype):
        # As in ONNX Runtime, the quotient is in f64.
        ratio = subtract(widened(limit), widened(start))
        ratio = ratio if step == 1 else divide(cast(ratio, np.float64), cast(delta, np.float64))
        steps = elementwise(
            lambda x: x.apply("math.ceil").clamp(0, 2**31).to(np.int64), ratio, dtype=np.int64
        )
    else:
        steps = elementwise(step_count, *map(as_offset, (start, limit, delta)))
    numbers = counting(0, size_from(steps, node.name), 1, widened(start).dtype)
    return cast(add(multiply(numbers, widened(delta)), widened(start)), start.dtype)


def _eye(node: Node) -> Tensor:
    (rows, columns), offset = node.shape, node.get("k", 0)
    if not node[0].is_ranged:
        return constant(np.eye(rows, columns, offset), node.dtype)
    return tabulate(
        node.shape, node.dtype, lambda row, column: (row + offset).compare("eq", column).to(node.dtype)
    )


def _reshape(node: Node) -> Tensor:
    """Any op that keeps the elements' order. ONNX's inference works out the shape."""
    if node.op_type == "Reshape" and node[1].known is None:
        return _computed_reshape(node)
    x, given = node[0], node.known(1).tolist() if node.optional(1) else []
    if node.op_type == "Reshape" and is_ranged(x.shape, given):
        return reshape(x, [_size_in_reshape(node, axis, size) for axis, size in enumerate(given)])
    if node.op_type == "Squeeze" and x.is_ranged and not node.get("axes", given):
        if doubtful := [size for size in x.shape if size != 1 and least(size) <= 1 <= most(size)]:
            raise RangeError(
                f"its rank would depend on the call, since {describe(doubtful[0])}. Name its axes"
            )
        return reshape(x, [size for size in x.shape if size != 1])
    if node.op_type == "Flatten" and x.is_ranged:
        axis = node.get("axis", 1)
        return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))
    return reshape(x, node.shape)


def _size_in_reshape(node: Node, axis: int, size: int) -> int:
    """One size of a `Reshape`, where a zero copies the input's size on that axis."""
    if node.get("allowzero") or least(size) > 0 or size == -1:
        return size
    kept = node[0].shape[node[0].axis(axis)] if size == 0 or axis < node[0].rank else 0
    if size not in (0, kept):
        # A zero is itself in a call where the size that it copies is zero too.
        require_at_most(minimum(kept, 1), size, f"a reshape's size {size} must be positive")
    return kept if size == 0 else size


def _computed_reshape(node: Node) -> Tensor:
    x, counts = node[0], elements_of(node[1])
    for axis, count in enumerate(counts):
        if (size := known_size(count)) is not None:
            counts[axis] = constant(_size_in_reshape(node, axis, size))
        elif axis < x.rank and not node.get("allowzero") and span_of(count)[0] <= 0:
            counts[axis] = where(compare("ne", count, 0), count, x.shape[axis])
    return computed_reshape(x, counts, node.name, node.input_names[1])


def _expand(node: Node) -> Tensor:
    x = node[0]
    if node[1].known is not None:
        return movement.broadcast(x, broadcast_shapes(x.shape, tuple(node.sizes(1))))
    counts, shape = elements_of(node[1]), []
    for axis, (count, own) in enumerate(zip(counts, ((1,) * len(counts) + x.shape)[x.rank :], strict=True)):
        if own == 1 or isinstance(known_size(count), int):
            shape.append(size_from(count, axis_name(node.name, axis, len(counts))))
        else:
            fits = logical_or(compare("eq", count, 1), compare("eq", count, own))
            require(fits, f"a size of {own} does not broadcast to the one in '{node.input_names[1]}'")
            shape.append(own)
    return movement.broadcast(x, broadcast_shapes(x.shape, tuple(shape)))


def _depth_to_space(node: Node) -> Tensor:
    (batch, _, height, width), block = node[0].shape, node.require("blocksize")
    if node.choice("mode", "DCR", "CRD") == "DCR":
        moved = transpose(reshape(node[0], (batch, block, block, -1, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        moved = transpose(reshape(node[0], (batch, -1, block, block, height, width)), (0, 1, 4, 2, 5, 3))
    return reshape(moved, (batch, moved.shape[1], height * block, width * block))


def _space_to_depth(node: Node) -> Tensor:
    (batch, channels, height, width), block = node[0].shape, node.require("blocksize")
    blocks = reshape(node[0], (batch, channels, height // block, block, width // block, block))
    order = (0, 3, 5, 1, 2, 4) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshape(
        transpose(blocks, order), (batch, channels * block * block, height // block, width // block)
    )


def _concat(node: Node) -> Tensor:
    parts, axis = node.tensors(), node.require("axis")
    return appended(parts[0], parts[1], axis) if len(parts) == 2 else movement.concat(parts, axis)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "Concat": _concat,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "EyeLike": _eye,
    "Identity": lambda node: node.inputs[0],
    "Range": _range,
    "Shape": lambda node: constant(node[0].shape[node.get("start") : node.get("end")], np.int64),
    "Size": lambda node: constant(node[0].size, np.int64),
    "SpaceToDepth": _space_to_depth,
    "Tile": lambda node: movement.tile(node[0], node.sizes(1)),
    "Transpose": lambda node: transpose(node[0], node.get("perm", range(node[0].rank)[::-1])),
}
