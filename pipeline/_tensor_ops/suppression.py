"""Non-maximum suppression: a box is kept unless a kept one with a higher score overlaps it too much.

The candidates of each class are gathered and sorted, and then settled a block at a time:

    1. each box of the block is tested against those that earlier blocks kept
    2. each that is left finds those before it in the block that it overlaps, as bits
    3. one invocation walks the block in order, and keeps each box that no kept one overlaps

So the work is about that of the sequential algorithm, the host does not wait, and no loop is long.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from pipeline._tensor_ops import arithmetic
from pipeline._tensor_ops.arithmetic import add, cast, compare, where, widened
from pipeline._tensor_ops.computed import size_from, span_of
from pipeline._tensor_ops.control import repeat
from pipeline._tensor_ops.gather import indexed
from pipeline._tensor_ops.lines import Point, as_position, per_point, stored_position
from pipeline._tensor_ops.loops import for_loop
from pipeline._tensor_ops.movement import reshape, stack
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.ranks import WORD_BITS, Ranks
from pipeline._tensor_ops.reductions import reduce
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.selection import coordinates_of, true_positions
from pipeline._tensor_ops.sort import permuted, sort
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_ir.sizes import Dim, maximum, minimum, most

# How many candidates a step settles, and against how many kept boxes an invocation tests one.
_BLOCK, _PART = 256, 64

# The least x and y of a box, and then the greatest.
_Box = list[Scalar]


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, name: str) -> Tensor:
    """torchvision's: the positions of the boxes that are kept, by falling score, as int64."""
    boxes = widened(boxes)
    # It compares in f64, which is the same as with the threshold rounded down.
    threshold = boxes.dtype.type(iou_threshold)
    threshold = (
        np.nextafter(threshold, boxes.dtype.type(-np.inf)) if float(threshold) > iou_threshold else threshold
    )
    boxes, scores = reshape(boxes, (1, *boxes.shape)), reshape(widened(scores), (1, 1, *scores.shape))
    return cast(_kept(boxes, scores, constant(threshold), None, None, name)[2], np.int64)


def nms_by_class(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor | None,
    limit: Tensor,
    name: str,
) -> Tensor:
    """Of boxes [batch, n, 4] with scores [batch, classes, n], at most `limit` for each image and class.

    Each row of the result is an image, a class and a box, as int64. Of equal scores, the first box wins.
    """
    columns = _kept(boxes, scores, iou_threshold, score_threshold, limit, name)
    return stack([cast(column, np.int64) for column in columns], 1)


def _kept(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor | None,
    limit: Tensor | None,
    name: str,
) -> list[Tensor]:
    """The images, the classes and the positions of the boxes that are kept."""
    kept, totals = kept_boxes(boxes, scores, iou_threshold, score_threshold, limit, name)
    if kept.size == 0:
        return [full([0], 0, np.int32)] * 3
    places = coordinates_of(true_positions(_is_among(totals, kept.shape[2]), name), kept.shape)
    return [*places[:2], indexed(kept, dict(enumerate(places)), from_back=False)]


def kept_boxes(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor | None,
    limit: Tensor | None,
    name: str,
) -> tuple[Tensor, Tensor]:
    """For each image and class: a row that starts with the boxes that are kept, and how many those are."""
    *lines, size = scores.shape
    most_kept = most(size) if limit is None else int(min(span_of(limit)[1], most(size)))
    if most_kept <= 0 or scores.size == 0:
        return full((*lines, 0), 0, np.int32), full(lines, 0, np.uint32)
    order, counts = _candidates(scores, score_threshold, f"{name}.candidates")
    limit = (
        constant(most_kept, np.uint32)
        if limit is None or limit.array is not None
        else _within(limit, most_kept)
    )
    ranking, length = _Ranking(boxes, order, counts, iou_threshold, limit), order.shape[2]
    none_kept = [full((*lines, minimum(length, most_kept)), 0, np.int32), full(lines, 0, np.uint32)]
    steps = 1 if most(length) <= _BLOCK else -(-length // _BLOCK)
    (kept, totals), _ = repeat(steps, none_kept, ranking.settle_block, name)
    return kept, totals


def _within(limit: Tensor, bound: int) -> Tensor:
    return per_point([], np.uint32, lambda _: limit.unchecked_at().clamp(0, bound).to(np.uint32))


def _is_among(counts: Tensor, length: Dim) -> Tensor:
    """Along a new axis, true at as many places as each count says."""
    return compare("gt", reshape(counts, (*counts.shape, 1)), positions(length, 0, 1, np.uint32))


def _candidates(scores: Tensor, threshold: Tensor | None, name: str) -> tuple[Tensor, Tensor]:
    """Each line's boxes by falling score, and how many are over the threshold. Any box may follow those."""
    if threshold is None:
        return sort(scores, 2, descending=True)[1], full(scores.shape[:2], scores.shape[2], np.uint32)
    ranks, last = Ranks.of(compare("gt", scores, threshold)), scores.shape[2] - 1
    counts = ranks.counts
    length = size_from(reduce(counts, [0, 1], "max", 0), name, most=most(last + 1))
    boxes = arithmetic.minimum(ranks.positions(length), last)
    _, order = sort(
        where(_is_among(counts, length), permuted(scores, boxes, 2), -math.inf), 2, descending=True
    )
    return permuted(boxes, order, 2), counts


@dataclass(frozen=True)
class _Ranking:
    """A line is an image and a class, and a place counts along its `order`."""

    boxes: Tensor
    order: Tensor
    counts: Tensor
    threshold: Tensor
    limit: Tensor

    def settle_block(self, number: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """It carries the boxes that each line has kept, and how many those are."""
        kept, totals = carried
        is_left = self._left_by(kept, totals, number)
        winners = Ranks(self._walked(is_left, self._overlaps_within(is_left, number)))

        def appended(at: Point) -> Scalar:
            *line, rank = at
            total = as_position(totals.unchecked_at(*line))
            new = self._box_at(line, _start(number) + winners.position(line, rank - total))
            return kept.unchecked_at(*at).where(rank.compare("lt", total), new)

        totals_after = arithmetic.minimum(add(totals, winners.counts), self.limit)
        return [per_point(kept.shape, np.int32, appended), totals_after], []

    @property
    def _width(self) -> Dim:
        return minimum(self.order.shape[2], _BLOCK)

    @property
    def _words(self) -> int:
        return -(-most(self._width) // WORD_BITS)

    def _left_by(self, kept: Tensor, totals: Tensor, number: Tensor) -> Tensor:
        """Which boxes of the block may still be kept. An invocation tests one against a part of `kept`."""

        def is_clear(at: Point) -> Scalar:
            *line, part, offset = at
            place, total, first = _start(number) + offset, totals.unchecked_at(*line), part * _PART
            own = self._corners(line, self._box_at(line, place))
            is_open = place.to(np.uint32).compare("lt", self.counts.unchecked_at(*line))
            is_open &= total.compare("lt", self.limit.unchecked_at())

            def test(rank: Scalar, so_far: Scalar) -> list[Scalar]:
                rival = self._corners(line, kept.unchecked_at(*line, rank))
                return [so_far.like(0).where(self._overlap(rival, own), so_far)]

            end = stored_position(total).clamp(first, first + _PART).where(is_open, first)
            return for_loop(first, end, [is_open], test)[0]

        shape = (*totals.shape, maximum(-(-kept.shape[2] // _PART), 1), self._width)
        return reduce(per_point(shape, np.bool_, is_clear), [2], "and", 1)

    def _overlaps_within(self, is_left: Tensor, number: Tensor) -> Tensor:
        def word(at: Point) -> Scalar:
            *line, index, offset = at
            start, first = _start(number), index * WORD_BITS
            own = self._corners(line, self._box_at(line, start + offset))

            def with_bit(other: Scalar, bits: Scalar) -> list[Scalar]:
                overlaps = self._overlap(self._corners(line, self._box_at(line, start + other)), own)
                return [_with_bit(bits, other, overlaps)]

            end = offset.clamp(first, first + WORD_BITS).where(is_left.unchecked_at(*line, offset), first)
            return for_loop(first, end, [_no_bits()], with_bit)[0]

        return per_point((*is_left.shape[:2], self._words, self._width), np.uint32, word)

    def _walked(self, is_left: Tensor, overlaps: Tensor) -> Tensor:
        """A bit for each box of the block that is kept. Each word finds those before it for itself."""

        def word(at: Point) -> Scalar:
            *line, wanted = at
            length, words = ((wanted + 1) * WORD_BITS).binary("min", self._width), list[Scalar]()

            def with_bit(offset: Scalar, bits: Scalar) -> list[Scalar]:
                own = (overlaps.unchecked_at(*line, as_position(n), offset) for n in range(len(words) + 1))
                rivals = functools.reduce(Scalar.__or__, map(Scalar.__and__, own, [*words, bits]))
                return [
                    _with_bit(bits, offset, rivals.compare("eq", 0) & is_left.unchecked_at(*line, offset))
                ]

            result = _no_bits()
            for index in range(self._words):
                first = as_position(index * WORD_BITS)
                words += for_loop(first, length.clamp(first, first + WORD_BITS), [_no_bits()], with_bit)
                result = words[-1].where(wanted.compare("eq", index), result)
            return result

        return per_point((*is_left.shape[:2], self._words), np.uint32, word)

    def _box_at(self, line: Point, place: Scalar) -> Scalar:
        return self.order.unchecked_at(*line, place.binary("min", self.order.shape[2] - 1))

    def _corners(self, line: Point, box: Scalar) -> _Box:
        return [self.boxes.unchecked_at(line[0], as_position(box), as_position(n)) for n in range(4)]

    def _overlap(self, first: _Box, second: _Box) -> Scalar:
        """Whether the intersection over the union is past the threshold. A NaN never is."""

        def side(axis: int) -> Scalar:
            low = first[axis].where(first[axis].compare("gt", second[axis]), second[axis])
            high = first[axis + 2].where(first[axis + 2].compare("lt", second[axis + 2]), second[axis + 2])
            return (high - low).where(high.compare("gt", low), 0)

        shared, areas = side(0) * side(1), [(box[2] - box[0]) * (box[3] - box[1]) for box in (first, second)]
        return (shared / (areas[0] + areas[1] - shared)).compare("gt", self.threshold.unchecked_at())


def _start(number: Tensor) -> Scalar:
    return stored_position(number.unchecked_at() * _BLOCK)


def _no_bits() -> Scalar:
    return as_position(0).to(np.uint32)


def _with_bit(bits: Scalar, offset: Scalar, is_set: Scalar) -> Scalar:
    return bits | is_set.to(np.uint32).binary("shl", offset.to(np.uint32) & WORD_BITS - 1)
