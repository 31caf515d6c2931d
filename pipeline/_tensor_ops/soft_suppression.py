"""TensorFlow's non-maximum suppression, in which a kept box may also lower the scores of those it overlaps.

That changes their order, so unlike `suppression` it cannot sort them first. Each step of a loop keeps one.
"""

import math

import numpy as np

from pipeline._tensor_ops.arithmetic import cast, compare, logical_or, where
from pipeline._tensor_ops.checks import checked
from pipeline._tensor_ops.control import repeat
from pipeline._tensor_ops.gather import indexed
from pipeline._tensor_ops.lines import Point, as_position, per_point
from pipeline._tensor_ops.movement import pad, reshape
from pipeline._tensor_ops.reductions import position_of, reduce, reduction
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.selection import true_positions
from pipeline._tensor_ops.sort import permuted
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_ir.sizes import Dim, minimum


def soft_nms(
    boxes: Tensor, scores: Tensor, length: Dim, overlap: Tensor, least_score: Tensor, sigma: Tensor, name: str
) -> tuple[Tensor, Tensor, Tensor]:
    """The positions and the scores of up to `length` boxes, with zeros after them, and their count.

    A box is two opposite corners. One is dropped if its intersection over union with a kept one reaches
    `overlap`. Otherwise a positive `sigma` multiplies its score by `exp(-iou**2 / (2 * sigma))`.
    """
    candidates = true_positions(compare("gt", scores, least_score), f"{name}.candidates")
    steps = minimum(candidates.size, length)
    if steps == 0:
        return full([length], 0, np.int32), full([length], 0, scores.dtype), constant(0, np.int32)
    boxes, scores = (indexed(x, {0: candidates}, from_back=False) for x in (boxes, scores))
    can_decay = logical_or(compare("ge", scores, 0), compare("le", sigma, 0))
    scores = checked(scores, can_decay, "soft suppression cannot lower a negative score")

    def step(_: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """A box that is dropped has the score -inf."""
        (live,) = carried
        best, winner = (reshape(x, ()) for x in (reduction("max", live, [0]), position_of("max", live, 0)))

        def lowered(at: Point) -> Scalar:
            share = _intersection_over_union(boxes, at[0], as_position(winner.unchecked_at()))
            width, score = sigma.unchecked_at(), live.unchecked_at(*at)
            decayed = score * (width.like(-0.5) / width * share * share).apply("math.exp")
            score = decayed.where(width.compare("gt", 0), score)
            stays = share.compare("lt", overlap.unchecked_at()) & score.compare(
                "gt", least_score.unchecked_at()
            )
            return score.where(stays, -math.inf)

        return [per_point(live.shape, live.dtype, lowered)], [winner, best]

    _, (winners, bests) = repeat(steps, [scores], step, name)
    is_kept = compare("gt", bests, -math.inf)
    kept, bests = (
        pad(where(is_kept, x, 0), [0], [length - steps]) for x in (permuted(candidates, winners, 0), bests)
    )
    return kept, bests, reduce(cast(is_kept, np.int32), [0], "add", 0)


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
