"""Ops that make constants, or rearrange a tensor in a way that is known at compile time."""

import itertools
import math
from typing import Literal

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops import movement
from pipeline._tensor_ops.arithmetic import where
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.gather import take, take_known
from pipeline._tensor_ops.kv_cache import appended
from pipeline._tensor_ops.loops import tabulate
from pipeline._tensor_ops.movement import reshape, transpose
from pipeline._tensor_ops.positions import counting
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import floored_remainder
from pipeline._tensor_ops.tensor import Tensor, broadcast_shapes, check_size, constant, full
from pipeline_errors import CompileError, ModelError
from pipeline_ir.sizes import is_ranged, least, maximum, minimum

_CONSTANT_TYPES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}
# ONNX Runtime slices up to these as far as the axis goes, even backwards.
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


def _constant(node: Node) -> Tensor:
    for name, dtype in _CONSTANT_TYPES.items():
        if name in node.attributes:
            return constant(node.get(name), dtype)
    raise CompileError("strings and sparse tensors are not supported")


def _constant_of_shape(node: Node) -> Tensor:
    shape, value = node.known(0).tolist(), node.get("value", np.zeros(1, np.float32))
    require_at_most(0, minimum(0, *shape), f"it cannot have the shape {shape}")
    return full(shape if is_ranged(shape) else node.shape, value.flat[0], value.dtype)


def _range(node: Node) -> Tensor:
    start, limit, delta = (node.number(position) for position in range(3))
    if is_ranged([start, limit]) and delta:
        return counting(start, maximum(-((start - limit) // delta), 0), delta, node[0].dtype)
    if not delta or not math.isfinite(ratio := (limit - start) / delta):
        raise ModelError(f"it cannot count from {start} to {limit} in steps of {delta}")
    count = -((start - limit) // delta) if isinstance(delta, int) else math.ceil(ratio)
    check_size([count])
    return constant((start + np.arange(count) * delta).astype(node[0].dtype))


def _eye(node: Node) -> Tensor:
    (rows, columns), offset = node.shape, node.get("k", 0)
    if not node[0].is_ranged:
        return constant(np.eye(rows, columns, offset), node.dtype)
    return tabulate(
        node.shape, node.dtype, lambda row, column: (row + offset).compare("eq", column).to(node.dtype)
    )


def _reshape(node: Node) -> Tensor:
    """Any op that keeps the elements' order. ONNX's inference works out the shape."""
    x, given = node[0], node.known(1).tolist() if node.optional(1) else []
    if node.op_type == "Reshape" and is_ranged(x.shape, given):
        return reshape(x, [_size_in_reshape(node, axis, size) for axis, size in enumerate(given)])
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
        require_at_most(1, size, f"a reshape's size {size} must be positive")
    return kept if size == 0 else size


def _expand(node: Node) -> Tensor:
    return movement.broadcast(node[0], broadcast_shapes(node[0].shape, tuple(node.known(1).ravel().tolist())))


def _slice(node: Node) -> Tensor:
    starts, ends = node.require("starts", operand=1), node.require("ends", operand=2)
    axes = node.get("axes", range(len(starts)), operand=3)
    steps = node.get("steps", [1] * len(starts), operand=4)
    slices = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0:
            # From before the front, Python takes nothing and ONNX takes the first element.
            start = maximum(start, -maximum(node[0].shape[axis], 1))
            end = None if end in _OPEN_ENDS else end
        slices[axis] = slice(start, end, step)
    return movement.sliced(node[0], slices)


def _split(node: Node) -> tuple[Tensor, ...]:
    axis, count = node[0].axis(node.get("axis", 0)), len(node.output_names)
    if node.get("num_outputs", count) != count:
        raise ModelError(f"its 'num_outputs' is {node.get('num_outputs')}, but it has {count} outputs")
    size = node[0].shape[axis]
    ends = [minimum(n * -(-size // count), size) for n in range(count + 1)]
    even = [end - start for start, end in itertools.pairwise(ends)]
    return tuple(movement.split(node[0], node.get("split", even, operand=1), axis))


def _pad(node: Node) -> Tensor:
    x, amounts, mode = node[0], node.require("pads", operand=1), node.get("mode", "constant")
    axes = [x.axis(axis) for axis in node.get("axes", range(x.rank), operand=3)]
    before, after = [0] * x.rank, [0] * x.rank
    for axis, low, high in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        before[axis], after[axis] = low, high
    if mode == "constant":
        value = node.optional(2) or constant(node.get("value", 0), x.dtype)
        if value.array is not None:
            return movement.pad(x, before, after, value.array.item() if value.size else 0)
        inside = movement.pad(full(x.shape, True, np.bool_), before, after)
        return where(inside, movement.pad(x, before, after), reshape(value, ()))
    if mode not in ("edge", "reflect", "wrap"):
        raise ModelError(f"'{mode}' is not a mode")
    x = movement.pad(x, np.minimum(before, 0).tolist(), np.minimum(after, 0).tolist())
    for axis in axes:
        if x.shape[axis] == 0:
            raise ModelError("it pads from an empty axis")
        x = _padded_from_itself(x, axis, max(before[axis], 0), max(after[axis], 0), mode)
    return x


def _padded_from_itself(
    x: Tensor, axis: int, before: int, after: int, mode: Literal["edge", "reflect", "wrap"]
) -> Tensor:
    size = x.shape[axis]
    if not is_ranged([size]):
        return take_known(x, np.pad(np.arange(size), (before, after), mode), axis)

    def source(place: Scalar) -> Scalar:
        at, period = place.to(np.int32) - before, maximum(size if mode == "wrap" else 2 * size - 2, 1)
        if mode == "edge":
            return at.clamp(0, size - 1)
        at = floored_remainder(at, at.like(period))
        return at if mode == "wrap" else at.binary("min", -at + period)

    return take(x, tabulate([before + size + after], np.int32, source), axis) if before or after else x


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
    "Pad": _pad,
    "Range": _range,
    "Shape": lambda node: constant(node[0].shape[node.get("start") : node.get("end")], np.int64),
    "Size": lambda node: constant(node[0].size, np.int64),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Tile": lambda node: movement.tile(node[0], node.known(1).tolist()),
    "Transpose": lambda node: transpose(node[0], node.get("perm", range(node[0].rank)[::-1])),
}
