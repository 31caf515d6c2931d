"""Ops that pick elements by their values. Codes have the order of the numbers that they stand for."""

import numpy as np

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.elementwise import floats
from pipeline._frontends.litert.ops.operands import ensure, of_rank, of_shape, scalar
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.movement import replace_axis, reshape
from pipeline._tensor_ops.reductions import position_of
from pipeline._tensor_ops.selection import nonzero
from pipeline._tensor_ops.soft_suppression import soft_nms
from pipeline._tensor_ops.sort import sort
from pipeline._tensor_ops.tensor import Tensor, check_size, constant
from pipeline._tensor_ops.unique import unique
from pipeline_ir.sizes import most


def _arg_extreme(node: Node) -> Tensor:
    x, extreme, axis = node[0], node.op.removeprefix("ARG_").lower(), node[0].axis(node.number(1))
    require_at_most(1, x.shape[axis], f"an empty axis has no arg{extreme}")
    return reshape(cast(position_of(extreme, x, axis), node.dtype), replace_axis(x.shape, axis))


def _top_k(node: Node) -> tuple[Tensor, Tensor]:
    x, axis = node[0], node[0].axis(-1)
    values, indices = sort(x, axis, descending=True, count=node.size(1, most=most(x.shape[axis])))
    return values, cast(indices, node.outputs[-1].dtype)


def _unique(node: Node) -> tuple[Tensor, Tensor]:
    found = unique(of_rank(node, 0, 1), None, node.name, "first")
    return found.values, cast(found.inverse, node.outputs[-1].dtype)


def _non_max_suppression(node: Node) -> list[Tensor]:
    """Its results have a fixed length, with zeros after the boxes that are kept, and then their count."""
    scores = floats(of_rank(node, 1, 1))
    boxes, length = floats(of_shape(node, 0, (scores.size, 4))), node.size(2)
    overlap, least_score = floats(scalar(node, 3)), floats(scalar(node, 4))
    sigma = floats(scalar(node, 5)) if node.op.endswith("V5") else constant(0, np.float32)
    require_at_most(0, length, f"it cannot keep {length} boxes")
    check_size([length])
    ensure(lambda x: x.compare("ge", 0), sigma, message="its sigma cannot be negative")
    kept, kept_scores, count = soft_nms(boxes, scores, length, overlap, least_score, sigma, node.name)
    return [kept, kept_scores, count] if node.op.endswith("V5") else [kept, count]


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"), _non_max_suppression),
}
MOVES: dict[str, Lowering] = {
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _arg_extreme),
    "TOPK_V2": _top_k,
    "UNIQUE": _unique,
    "WHERE": lambda node: nonzero(node[0], node.name),
}
