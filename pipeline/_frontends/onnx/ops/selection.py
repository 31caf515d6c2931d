"""Ops that select as many elements as the data says."""

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops.arithmetic import (
    add,
    cast,
    compare,
    logical_and,
    maximum,
    minimum,
    scaled,
    subtract,
)
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.movement import concat, narrowed, reshape, split, transpose
from pipeline._tensor_ops.selection import nonzero, under_mask
from pipeline._tensor_ops.suppression import nms_by_class
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline._tensor_ops.unique import unique
from pipeline_errors import ModelError
from pipeline_ir import sizes


def _non_zero(node: Node) -> Tensor:
    """ONNX Runtime takes a scalar for a vector."""
    return transpose(nonzero(reshape(node[0], node[0].shape or [1]), node.name), (1, 0))


def _compress(node: Node) -> Tensor:
    x, mask, axis = node[0], reshape(node[1], [node[1].size]), node.get("axis")
    x, axis = (reshape(x, [x.size]), 0) if axis is None else (x, x.axis(axis))
    length = sizes.minimum(x.shape[axis], mask.size)
    return under_mask(narrowed(x, axis, 0, length), axis, narrowed(mask, 0, 0, length), node.name)


def _unique(node: Node) -> tuple[Tensor, ...]:
    values, *numbers = unique(
        node[0], node.get("axis"), node.name, "sorted" if node.get("sorted", 1) else "first"
    )
    return values, *(cast(vector, np.int64) for vector in numbers)


def _non_max_suppression(node: Node) -> Tensor:
    boxes, scores = node[0], node[1]
    if scores.rank != 3 or not are_alike(boxes.shape, (scores.shape[0], scores.shape[2], 4)):
        raise ModelError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    first, second = split(boxes, [2, 2], 2)
    if node.get("center_point_box"):
        corners = subtract(first, half := scaled(second, 0.5)), add(first, half)
    else:
        corners = minimum(first, second), maximum(first, second)
    limit, overlap, score = ((x := node.optional(position)) and reshape(x, ()) for position in (2, 3, 4))
    overlap, message = overlap or constant(0, np.float32), "its iou_threshold must be from 0 to 1"
    if overlap.array is None:
        require(logical_and(compare("ge", overlap, 0), compare("le", overlap, 1)), f"{node.name}: {message}")
    elif not 0 <= overlap.array <= 1:
        raise ModelError(message)
    return nms_by_class(concat(corners, 2), scores, overlap, score, limit or constant(0), node.name)


LOWERINGS: dict[str, Lowering] = {
    "Compress": _compress,
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": _non_zero,
    "Unique": _unique,
}
