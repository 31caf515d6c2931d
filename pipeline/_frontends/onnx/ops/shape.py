"""Ops that make constants, or rearrange a tensor in a way that is known at compile time."""

import math

import numpy as np

from pipeline._frontends.emit import movement
from pipeline._frontends.emit.arithmetic import where
from pipeline._frontends.emit.movement import reshape, transpose
from pipeline._frontends.emit.tensor import Tensor, broadcast_shapes, check_size, constant, full
from pipeline._frontends.onnx.node import Lowering, Node
from pipeline_errors import CompileError, ModelError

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
    node.known(0)
    value = node.get("value", np.zeros(1, np.float32))
    return full(node.shape, value.flat[0], value.dtype)


def _range(node: Node) -> Tensor:
    start, limit, delta = (node.number(position) for position in range(3))
    if not delta or not math.isfinite(count := (limit - start) / delta):
        raise ModelError(f"it cannot count from {start} to {limit} in steps of {delta}")
    check_size([math.ceil(count)])
    return constant((start + np.arange(math.ceil(count)) * delta).astype(node[0].dtype))


def _reshape(node: Node) -> Tensor:
    """Any op that keeps the elements' order. ONNX's inference works out the shape."""
    if node.optional(1):
        node.known(1)
    return reshape(node[0], node.shape)


def _expand(node: Node) -> Tensor:
    return movement.broadcast(node[0], broadcast_shapes(node[0].shape, tuple(node.known(1).ravel().tolist())))


def _tile(node: Node) -> Tensor:
    pairs = list(zip(node.known(1).tolist(), node[0].shape, strict=True))
    apart = reshape(node[0], [each for _, size in pairs for each in (1, size)])
    return reshape(movement.broadcast(apart, tuple(each for pair in pairs for each in pair)), node.shape)


def _slice(node: Node) -> Tensor:
    starts, ends = node.require("starts", operand=1), node.require("ends", operand=2)
    axes, steps = (
        node.get("axes", range(len(starts)), operand=3),
        node.get("steps", [1] * len(starts), operand=4),
    )
    # Going backwards from before the front, Python takes nothing and ONNX takes the first element.
    return movement.sliced(
        node[0],
        {
            axis: slice(max(start, -node[0].shape[axis]), end, step)
            for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
        },
    )


def _split(node: Node) -> tuple[Tensor, ...]:
    axis, count = node[0].axis(node.get("axis", 0)), len(node.output_names)
    size = node[0].shape[axis]
    even = np.diff(np.minimum(np.arange(count + 1) * -(-size // count), size)).tolist()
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
        sources = np.pad(np.arange(x.shape[axis]), (max(before[axis], 0), max(after[axis], 0)), mode)
        x = movement.take_known(x, sources, axis)
    return x


def _depth_to_space(node: Node) -> Tensor:
    (batch, _, height, width), block = node[0].shape, node.require("blocksize")
    if node.choice("mode", "DCR", "CRD") == "DCR":
        moved = transpose(reshape(node[0], (batch, block, block, -1, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        moved = transpose(reshape(node[0], (batch, -1, block, block, height, width)), (0, 1, 4, 2, 5, 3))
    return reshape(moved, node.shape)


def _space_to_depth(node: Node) -> Tensor:
    (batch, channels, height, width), block = node[0].shape, node.require("blocksize")
    blocks = reshape(node[0], (batch, channels, height // block, block, width // block, block))
    order = (0, 3, 5, 1, 2, 4) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshape(transpose(blocks, order), node.shape)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "Concat": lambda node: movement.concat(node.tensors(), node.require("axis")),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "EyeLike": lambda node: constant(np.eye(node.shape[0], node.shape[1], node.get("k", 0)), node.dtype),
    "Identity": lambda node: node.inputs[0],
    "Pad": _pad,
    "Range": _range,
    "Shape": lambda node: constant(node[0].shape[node.get("start") : node.get("end")], np.int64),
    "Size": lambda node: constant(node[0].size, np.int64),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Tile": _tile,
    "Transpose": lambda node: transpose(node[0], node.get("perm", range(node[0].rank)[::-1])),
}
