"""Counting the true elements of a mask along its last axis: how many lie before one, and where the n-th is.

The mask is read once, into a bit for each element. Only the counts of its words are scanned.
"""

from __future__ import annotations

import numpy as np

from pipeline._tensor_ops.lines import Point, as_position, first_above, per_point
from pipeline._tensor_ops.loops import elementwise, generic
from pipeline._tensor_ops.movement import pad, reshape, selected
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import bit_count
from pipeline._tensor_ops.scan import scan
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_ir.sizes import Dim

WORD_BITS = 32


class Ranks:
    """A `line` is the coordinates of a point but for the last. Ranks and counts are uint32."""

    def __init__(self, words: Tensor) -> None:
        self._words = words
        self._totals = scan(elementwise(bit_count, words), words.rank - 1, "add")

    @staticmethod
    def of(mask: Tensor) -> Ranks:
        *lines, length = mask.shape
        shape = (*lines, length // WORD_BITS + 1, WORD_BITS)
        flags = reshape(pad(mask, [0], [shape[-2] * WORD_BITS - length], False), shape)

        def with_bit(flag: Scalar, word: Scalar) -> Scalar:
            return word | flag.to(np.uint32).binary("shl", Scalar.loop_index(mask.rank).to(np.uint32))

        zeros = full(shape[:-1], 0, np.uint32)
        return Ranks(generic(with_bit, [(flags, range(flags.rank))], shape, np.uint32, [mask.rank], zeros))

    @property
    def counts(self) -> Tensor:
        """Of each line."""
        return reshape(selected(self._totals, self._totals.rank - 1, -1), self._totals.shape[:-1])

    def before(self, line: Point, position: Scalar) -> Scalar:
        """How many true elements lie before this position."""
        word, total = (x.unchecked_at(*line, position / WORD_BITS) for x in (self._words, self._totals))
        return total - bit_count(word.binary("shr", _bit_of(position)))

    def position(self, line: Point, rank: Scalar) -> Scalar:
        """Of the true element that has so many before it. If there is none, it may lie past the mask."""
        place = first_above(self._totals, line, rank := rank.to(np.uint32))
        word, total = (x.unchecked_at(*line, place) for x in (self._words, self._totals))
        return place * WORD_BITS + as_position(_nth_bit(word, rank - (total - bit_count(word))))

    def positions(self, count: Dim) -> Tensor:
        """`position`, for each rank under `count`, as int32."""
        shape = (*self._words.shape[:-1], count)
        return per_point(shape, np.int32, lambda at: self.position(at[:-1], at[-1]).to(np.int32))


def _bit_of(position: Scalar) -> Scalar:
    return position.to(np.uint32) & WORD_BITS - 1


def _nth_bit(word: Scalar, rank: Scalar) -> Scalar:
    """The last bit that has at most `rank` set ones below it."""
    bit = word.like(0)
    for step in (16, 8, 4, 2, 1):
        below = bit_count(word & word.like(1).binary("shl", bit + step) - 1)
        bit = (bit + step).where(below.compare("le", rank), bit)
    return bit
