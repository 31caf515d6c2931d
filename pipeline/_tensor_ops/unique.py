"""`unique`: the distinct elements, or the distinct slices along an axis. Each NaN differs from all others."""

import math
from typing import Literal, NamedTuple

import numpy as np

from pipeline._tensor_ops.computed import size_from
from pipeline._tensor_ops.gather import indexed
from pipeline._tensor_ops.lines import Combine, Point, as_position, per_point
from pipeline._tensor_ops.loops import for_loop
from pipeline._tensor_ops.movement import move_axis, pad, reshape
from pipeline._tensor_ops.positions import counting
from pipeline._tensor_ops.ranks import Ranks
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scatter import scatter
from pipeline._tensor_ops.sort import merge_sort, permuted, sort, without_nan
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_ir.sizes import least, most

# Wider slices are compared a part at a time, so that no loop is long.
_WIDEST = 256


class Unique(NamedTuple):
    """All but the values are vectors of int32."""

    values: Tensor
    # Where each value first stands in the input.
    firsts: Tensor
    # Which of the values each element of the input is.
    inverse: Tensor
    counts: Tensor


def unique(
    x: Tensor, axis: int | None, name: str, order: Literal["sorted", "first", "consecutive"] = "sorted"
) -> Unique:
    """Ascending, or as they first occur. "consecutive" only joins equal neighbours. No axis flattens `x`."""
    x, axis = (reshape(x, [x.size]), 0) if axis is None else (x, x.axis(axis))
    size, width = x.shape[axis], math.prod(x.shape[:axis] + x.shape[axis + 1 :])
    if size == 0:
        return Unique(x, *[full([0], 0, np.int32)] * 3)
    runs = _Runs(reshape(move_axis(x, axis, 0), (size, width)), is_sorted=order != "consecutive")
    count = size_from(runs.ranks.counts, name, min(least(size), 1), most(size))
    starts = runs.ranks.positions(count)

    def length(at: Point) -> Scalar:
        following = starts.unchecked_at((at[0] + 1).binary("min", count - 1))
        return following.where((at[0] + 1).compare("lt", count), size) - starts.unchecked_at(*at)

    firsts, inverse, counts = (
        permuted(runs.order, starts, 0),
        runs.numbers(),
        per_point([count], np.int32, length),
    )
    if order == "first":
        firsts, by_first = sort(firsts, 0, descending=False)
        inverse = permuted(_placed(counting(0, count, 1, np.int32), by_first), inverse, 0)
        counts = permuted(counts, by_first, 0)
    return Unique(indexed(x, {axis: firsts}, from_back=False), firsts, inverse, counts)


class _Runs:
    """The runs of equal rows in a matrix, once those are sorted, or as they stand."""

    def __init__(self, rows: Tensor, *, is_sorted: bool) -> None:
        rows, size = _narrow(rows), rows.shape[0]

        def may_precede(_: Point, *pair: Scalar) -> Scalar:
            return _first_difference(rows, pair, _sign).compare("le", 0)

        def starts_a_run(at: Point) -> Scalar:
            pair = [
                as_position(self.order.unchecked_at(place)) for place in (at[0].binary("max", 1) - 1, at[0])
            ]
            difference = _first_difference(rows, pair, lambda x, y: x.compare("ne", y).to(np.int32))
            return at[0].compare("eq", 0) | difference.compare("ne", 0)

        self.order = merge_sort([size], 0, may_precede, size) if is_sorted else counting(0, size, 1, np.int32)
        self.ranks = Ranks.of(per_point([size], np.bool_, starts_a_run))

    def numbers(self) -> Tensor:
        """Which run each row is in."""
        numbers = per_point(
            self.order.shape, np.int32, lambda at: self.ranks.before([], at[0] + 1).to(np.int32) - 1
        )
        return _placed(numbers, self.order)


def _narrow(rows: Tensor) -> Tensor:
    """Rows that compare as these do. Each part of a wide one becomes its rank among all the parts."""
    while most(width := rows.shape[1]) > _WIDEST:
        size, parts = rows.shape[0], -(-width // _WIDEST)
        cut = reshape(pad(rows, [0], [parts * _WIDEST - width]), (size * parts, _WIDEST))
        rows = reshape(_Runs(cut, is_sorted=True).numbers(), (size, parts))
    return rows


def _first_difference(rows: Tensor, pair: Point, difference: Combine) -> Scalar:
    """Of two rows: the first `difference` of their elements that is not zero, an int32, or else zero."""

    def step(column: Scalar, found: Scalar) -> list[Scalar]:
        own = difference(*(rows.unchecked_at(row, column) for row in pair))
        return [own.where(found.compare("eq", 0), found)]

    first, zero = as_position(0), as_position(0).to(np.int32)
    if rows.shape[1] in (0, 1):
        return step(first, zero)[0] if rows.shape[1] else zero
    return for_loop(first, as_position(rows.shape[1]), [zero], step)[0]


def _sign(left: Scalar, right: Scalar) -> Scalar:
    left, right = without_nan(left, right)
    return left.compare("gt", right).to(np.int32) - left.compare("lt", right).to(np.int32)


def _placed(values: Tensor, places: Tensor) -> Tensor:
    """`result[places] = values`, for a permutation."""
    return scatter(full(values.shape, 0, values.dtype), reshape(places, (*places.shape, 1)), values, [0])
