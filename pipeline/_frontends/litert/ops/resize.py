"""Resizing images of [batch, height, width, channels], at the positions that LiteRT computes in f32."""

from functools import partial

import numpy as np

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.elementwise import floats
from pipeline._frontends.litert.ops.operands import of_rank, of_shape
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.filters import Filter
from pipeline._tensor_ops.resampling import resize, source_positions
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import ModelError
from pipeline_ir.sizes import Dim, minimum

_UNDER_A_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))


def new_sizes(node: Node) -> list[Dim]:
    """The result's height and width."""
    of_rank(node, 0, 4)
    of_shape(node, 1, (2,))
    if node.op == "RESIZE_BILINEAR" and node.option("alignCorners") and node.option("halfPixelCenters"):
        raise ModelError("it cannot both align the corners and take the centres of pixels")
    counts = node.sizes(1, least=1)
    require_at_most(1, minimum(*counts), f"an image cannot be resized to {counts}")
    require_at_most(1, minimum(*node[0].shape[1:3]), "it resizes an empty image")
    return counts


def _bilinear(node: Node) -> Tensor:
    return cast(_resize(node, floats(node[0]), Filter()), node[0].dtype)


def _nearest_neighbor(node: Node) -> Tensor:
    return _resize(node, node[0], Filter(rounds_up_above=_UNDER_A_HALF if node.option("alignCorners") else 1))


def _resize(node: Node, x: Tensor, weighing: Filter) -> Tensor:
    # With both options, even an axis that keeps its size moves by a pixel.
    always_moves = int(node.option("alignCorners") and node.option("halfPixelCenters"))
    for axis, count in enumerate(new_sizes(node), 1):
        if (change := abs(count - x.shape[axis]) + always_moves) != 0:
            at = source_positions(x.shape[axis], count, np.float32, partial(source_position, node), change)
            x = resize(x, axis, at, weighing)
    return x


def source_position(node: Node, at: Scalar, old: Scalar, new: Scalar) -> Scalar:
    step = old / new
    if node.option("alignCorners"):
        step = ((old - 1) / (new - 1)).where(new.compare("gt", 1), step)
    if not node.option("halfPixelCenters"):
        return at * step
    return (at + 0.5) * step - 0.5 if node.op == "RESIZE_BILINEAR" else (at + 0.5) * step


LOWERINGS: dict[str, Lowering] = {"RESIZE_BILINEAR": _bilinear}
MOVES: dict[str, Lowering] = {"RESIZE_NEAREST_NEIGHBOR": _nearest_neighbor}
