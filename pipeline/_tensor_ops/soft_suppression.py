"""TensorFlow's non-maximum suppression, in which a kept box may also lower the scores of those it overlaps.

That changes their order, so unlike `suppression` it cannot sort them first. Each step of a loop keeps one.
"""

import math

import numpy as np

from pipeline._tensor_ops.arithmetic import cast, compare, where
from pipeline._tensor_ops.checks import checked
from pipeline._tensor_ops.control import repeat
from pipeline._tensor_ops.lines import Point, as_position, per_point
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import pad, reshape
from pipeline._tensor_ops.reductions import position_of, reduce
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_ir.sizes import Dim, least


def soft_nms(
    boxes: Tensor, scores: Tensor, length: Dim, overlap: Tensor, least_score: Tensor, sigma: Tensor, name: str
) -> tuple[Tensor, Tensor, Tensor]:
    """The positions and the scores of up to `length` boxes, with zeros after them, and their count.

    A box is two opposite corners. One is dropped if its intersection over union with a kept one reaches
    `overlap`. Otherwise a positive `sigma` multiplies its score by `exp(-iou**2 / (2 * sigma))`.
    """
    if length == 0:
        return full([0], 0, np.int32), full([0], 0, scores.dtype), constant(0, np.int32)
    if least(scores.size) == 0:
        boxes, scores = pad(boxes, [0, 0], [1, 0]), pad(scores, [0], [1], -math.inf)

    def admitted(score: Scalar) -> Scalar:
        return score.where(score.compare("gt", least_score.unchecked_at()), -math.inf)

    def step(_: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (live,) = carried
        best, winner = reduce(live, [0], "max", -math.inf), reshape(position_of("max", live, 0), ())

        def lowered(at: Point) -> Scalar:
            share = _intersection_over_union(boxes, at[0], as_position(winner.unchecked_at()))
            width, score = sigma.unchecked_at(), live.unchecked_at(*at)
            decayed = score * (width.like(-0.5) / width * share * share).apply("math.exp")
            score = decayed.where(width.compare("gt", 0), score)
            return admitted(score.like(-math.inf).where(share.compare("ge", overlap.unchecked_at()), score))

        return [per_point(live.shape, live.dtype, lowered)], [winner, best]

    def can_decay(score: Scalar, width: Scalar) -> Scalar:
        return score.compare("ge", 0) | score.compare("eq", -math.inf) | width.compare("le", 0)

    candidates = elementwise(admitted, scores)
    message = "soft suppression cannot lower a negative score"
    candidates = checked(candidates, elementwise(can_decay, candidates, sigma, dtype=np.bool_), message)
    _, (winners, bests) = repeat(length, [candidates], step, name)
    is_kept = compare("gt", bests, -math.inf)
    return (
        where(is_kept, winners, 0),
        where(is_kept, bests, 0),
        reduce(cast(is_kept, np.int32), [0], "add", 0),
    )


def _intersection_over_union(boxes: Tensor, first: Scalar, second: Scalar) -> Scalar:
    """It is 0 if either box is empty, even for a box with itself."""

    def sides(axis: int) -> list[Scalar]:
        """Of the two boxes, and of their intersection."""
        ends = [
            [boxes.unchecked_at(box, as_position(n)) for n in (axis, axis + 2)] for box in (first, second)
        ]
        lows, highs = ([a.binary(name, b) for a, b in ends] for name in ("min", "max"))
        shared = highs[0].binary("min", highs[1]) - lows[0].binary("max", lows[1])
        return [highs[0] - lows[0], highs[1] - lows[1], shared.binary("max", 0)]

    own, other, shared = map(Scalar.__mul__, sides(0), sides(1))
    return (shared / (own + other - shared)).where(own.compare("gt", 0) & other.compare("gt", 0), 0)
