"""Non-maximum suppression: a box is kept unless a kept one with a higher score overlaps it too much.

The candidates of each class are gathered and sorted, and then settled a block at a time:

    1. each box of the block finds those before it in the block that it overlaps, as bits
    2. one invocation walks the block in order, and keeps each box that no kept one overlaps
    3. each later box is tested against those that the block kept

So the work is that of the sequential algorithm, and no loop is longer than a block.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from pipeline._tensor_ops.arithmetic import add, cast, compare, where, widened
from pipeline._tensor_ops.computed import size_from, span_of
from pipeline._tensor_ops.control import repeat
from pipeline._tensor_ops.gather import indexed
from pipeline._tensor_ops.lines import Point, as_position, per_point, stored_position
from pipeline._tensor_ops.loops import for_loop
from pipeline._tensor_ops.movement import reshape, stack
from pipeline._tensor_ops.ranks import WORD_BITS, Ranks
from pipeline._tensor_ops.reductions import reduce
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.selection import coordinates_of, true_positions
from pipeline._tensor_ops.sort import permuted, sort
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_ir.sizes import Dim, minimum, most

_BLOCK = 256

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
    *lines, size = scores.shape
    most_kept = most(size) if limit is None else int(min(span_of(limit)[1], most(size)))
    if most_kept <= 0 or scores.size == 0:
        return [full([0], 0, np.int32)] * 3
    order, is_alive = _candidates(scores, score_threshold, f"{name}.candidates")
    limit = constant(size, np.int32) if limit is None else _within(limit, most_kept)
    ranking = _Ranking(boxes, order, iou_threshold, limit)
    steps = 1 if most(size) <= _BLOCK else -(-order.shape[2] // _BLOCK)
    (is_alive, _), _ = repeat(steps, [is_alive, full(lines, 0, np.uint32)], ranking.settle_block, name)
    if most_kept < most(size) or limit.known is None:
        is_alive = _first_of(is_alive, limit)
    positions = true_positions(is_alive, name, most(math.prod(lines)) * min(most_kept, most(order.shape[2])))
    places = coordinates_of(positions, is_alive.shape)
    return [*places[:2], indexed(order, dict(enumerate(places)), from_back=False)]


def _within(limit: Tensor, bound: int) -> Tensor:
    if limit.array is not None:
        return constant(bound, np.int32)
    return per_point([], np.int32, lambda _: limit.unchecked_at().clamp(0, bound).to(np.int32))


def _candidates(scores: Tensor, threshold: Tensor | None, name: str) -> tuple[Tensor, Tensor]:
    """Each class's boxes by falling score, and which are over the threshold. Others fill short lines."""
    if threshold is None:
        return sort(scores, 2, descending=True)[1], full(scores.shape, True, np.bool_)
    ranks, last = Ranks.of(compare("gt", scores, threshold)), scores.shape[2] - 1
    counts = ranks.counts
    shape = (*counts.shape, size_from(reduce(counts, [0, 1], "max", 0), name, most=most(last + 1)))
    exists = per_point(
        shape, np.bool_, lambda at: at[2].to(np.uint32).compare("lt", counts.unchecked_at(*at[:2]))
    )
    boxes = per_point(
        shape, np.int32, lambda at: ranks.position(at[:2], at[2]).binary("min", last).to(np.int32)
    )
    _, order = sort(where(exists, permuted(scores, boxes, 2), -math.inf), 2, descending=True)
    return permuted(boxes, order, 2), exists


def _first_of(mask: Tensor, limit: Tensor) -> Tensor:
    """With only so many true elements on each line."""
    ranks = Ranks.of(mask)

    def element(at: Point) -> Scalar:
        return ranks.holds(at[:2], at[2]) & ranks.before(at[:2], at[2]).compare("lt", limit.unchecked_at())

    return per_point(mask.shape, np.bool_, element)


@dataclass(frozen=True)
class _Ranking:
    """A line is an image and a class, and a place counts along its `order`."""

    boxes: Tensor
    order: Tensor
    threshold: Tensor
    limit: Tensor

    def settle_block(self, number: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """It carries which boxes nothing has suppressed so far, and how many of each line are kept."""
        is_alive, totals = carried
        kept = Ranks(self._walked(number, is_alive, self._overlaps_within(number, is_alive)))
        counts = kept.counts
        totals = add(totals, counts)

        def corner(at: Point) -> Scalar:
            box = self._box_at(at[:2], _start(number) + kept.position(at[:2], at[2]))
            return self.boxes.unchecked_at(at[0], box, at[3])

        winners = per_point((*self._block_shape, 4), self.boxes.dtype, corner)

        def survives(at: Point) -> Scalar:
            *line, place = at
            start, was_alive, own = _start(number), is_alive.unchecked_at(*at), self._corners(line, place)
            has_room = totals.unchecked_at(*line).compare("lt", self.limit.unchecked_at())
            is_later = place.compare("ge", start + _BLOCK)
            is_open = was_alive & is_later & has_room

            def test(rank: Scalar, is_clear: Scalar) -> list[Scalar]:
                winner = [winners.unchecked_at(*line, rank, as_position(n)) for n in range(4)]
                return [is_clear.like(0).where(self._overlap(winner, own), is_clear)]

            rivals = stored_position(counts.unchecked_at(*line).where(is_open, 0))
            (is_clear,) = for_loop(as_position(0), rivals, [is_open], test)
            is_kept = kept.holds(line, (place - start).binary("min", self._words * WORD_BITS - 1))
            return is_clear.where(is_later, is_kept.where(place.compare("ge", start), was_alive))

        return [per_point(is_alive.shape, np.bool_, survives), totals], []

    @property
    def _block_shape(self) -> tuple[Dim, ...]:
        return *self.order.shape[:2], minimum(self.order.shape[2], _BLOCK)

    @property
    def _words(self) -> int:
        return -(-most(self._block_shape[2]) // WORD_BITS)

    def _overlaps_within(self, number: Tensor, is_alive: Tensor) -> Tensor:
        def word(at: Point) -> Scalar:
            *line, offset, index = at
            start, first = _start(number), index * WORD_BITS
            own = self._corners(line, start + offset)

            def with_bit(other: Scalar, bits: Scalar) -> list[Scalar]:
                overlaps = self._overlap(self._corners(line, start + other), own)
                return [bits | overlaps.to(np.uint32).binary("shl", (other - first).to(np.uint32))]

            end = offset.clamp(first, first + WORD_BITS).where(
                self._is_at(is_alive, line, start + offset), first
            )
            return for_loop(first, end, [_no_bits()], with_bit)[0]

        return per_point((*self._block_shape, self._words), np.uint32, word)

    def _walked(self, number: Tensor, is_alive: Tensor, overlaps: Tensor) -> Tensor:
        """A bit for each box of the block that is kept."""

        def word(at: Point) -> Scalar:
            *line, wanted = at
            start, words = _start(number), list[Scalar]()
            length = (-start + self.order.shape[2]).binary("min", (wanted + 1) * WORD_BITS)

            def with_bit(offset: Scalar, bits: Scalar) -> list[Scalar]:
                place = offset.binary("min", self._block_shape[2] - 1)
                rivals = (
                    kept & overlaps.unchecked_at(*line, place, as_position(n))
                    for n, kept in enumerate([*words, bits])
                )
                is_kept = functools.reduce(Scalar.__or__, rivals).compare("eq", 0) & self._is_at(
                    is_alive, line, start + offset
                )
                return [bits | is_kept.to(np.uint32).binary("shl", offset.to(np.uint32) & WORD_BITS - 1)]

            result = _no_bits()
            for index in range(self._words):
                first = as_position(index * WORD_BITS)
                words += for_loop(first, length.clamp(first, first + WORD_BITS), [_no_bits()], with_bit)
                result = words[-1].where(wanted.compare("eq", index), result)
            return result

        return per_point((*self.order.shape[:2], self._words), np.uint32, word)

    def _is_at(self, is_alive: Tensor, line: Point, place: Scalar) -> Scalar:
        length = is_alive.shape[2]
        return is_alive.unchecked_at(*line, place.binary("min", length - 1)) & place.compare("lt", length)

    def _box_at(self, line: Point, place: Scalar) -> Scalar:
        return as_position(self.order.unchecked_at(*line, place.binary("min", self.order.shape[2] - 1)))

    def _corners(self, line: Point, place: Scalar) -> _Box:
        box = self._box_at(line, place)
        return [self.boxes.unchecked_at(line[0], box, as_position(n)) for n in range(4)]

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
