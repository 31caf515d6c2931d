"""`sort`, `argsort` and top-k: a stable merge sort, in which NaN is the greatest number.

Each level of merges is one op, whose elements each find their own source by a binary search.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.lines import Point, as_position, binary_search, on_line, per_point, stored_position
from pipeline._tensor_ops.movement import narrowed, replace_axis
from pipeline._tensor_ops.relayout import compact
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_ir.predicates import compare
from pipeline_ir.sizes import minimum, most, padded_shape

# A merge searches its whole runs only once for this many neighbouring results.
_MERGE_TILE = 16


def sort(x: Tensor, axis: int, descending: bool, count: int | None = None) -> tuple[Tensor, Tensor]:
    """The first `count` elements in order, by default all, and their i32 positions."""

    def in_order(earlier: Scalar, later: Scalar) -> Scalar:
        return earlier.compare("ge" if descending else "le", later)

    x, size = compact(x, [axis]), x.shape[axis]
    count = size if count is None else count
    require_at_most(abs(2 * count - size), size, f"an axis of size {size} has no top {count}")
    if 0 in padded_shape(shape := replace_axis(x.shape, axis, count)):
        return full(shape, 0, x.dtype), full(shape, 0, np.int32)
    positions = argsort_by([x], axis, in_order, count)
    return permuted(x, positions, axis), positions


def permuted(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`gather_elements` by positions that need no check, such as those of a sort."""
    return per_point(
        positions.shape, x.dtype, lambda at: on_line(x, at, axis, as_position(positions.unchecked_at(*at)))
    )


def argsort_by(keys: Sequence[Tensor], axis: int, in_order: Callable[..., Scalar], count: int) -> Tensor:
    """`in_order` takes an earlier and a later element of each key, and says whether they may stay so."""

    def may_precede(at: Point, *positions: Scalar) -> Scalar:
        pairs = ([on_line(key, at, axis, position) for position in positions] for key in keys)
        return in_order(*(element for pair in pairs for element in without_nan(*pair)))

    return merge_sort(keys[0].shape, axis, may_precede, count)


def merge_sort(shape: Sequence[int], axis: int, may_precede: Callable[..., Scalar], count: int) -> Tensor:
    """The first `count` positions of each line. `may_precede` takes a point on it and two positions."""
    order, size = per_point(shape, np.int32, lambda at: at[axis].to(np.int32)), shape[axis]
    # A run needs only its first `count` elements, so from there on each merge halves the work.
    longest = 1 << max(most(count) - 1, 0).bit_length()
    for level in range(max(most(size) - 1, 0).bit_length()):
        span, kept = 2 << level, min(2 << level, longest)
        merged = size if kept == span else size // span * kept + minimum(size % span, kept)
        order = _merge(order, axis, min(1 << level, longest), kept, merged, may_precede)
    return narrowed(order, axis, 0, count)


def without_nan(left: Scalar, right: Scalar) -> list[Scalar]:
    """Two numbers in the same order as these, if NaN is the greatest."""
    if not left.floating:
        return [left, right]
    either = Scalar(compare("uno", left.value, right.value))
    return [
        x.like(1).where(Scalar(compare("uno", x.value, x.value)), 0).where(either, x) for x in (left, right)
    ]


def _merge(
    order: Tensor, axis: int, width: int, kept: int, merged: int, may_precede: Callable[..., Scalar]
) -> Tensor:
    """Merges each two runs of `width` positions, and keeps the first `kept`, `merged` in all."""
    length = order.shape[axis]

    def source(at: Point, position: Scalar) -> Scalar:
        return on_line(order, at, axis, position.binary("min", length - 1))

    def in_order(at: Point, left: Scalar, right: Scalar) -> Scalar:
        return may_precede(at, as_position(source(at, left)), as_position(source(at, right)))

    def heads(at: Point, place: Scalar, tile_heads: Tensor | None) -> list[Scalar]:
        """Where the two runs stand when the merge reaches `place` in its result, and where they end."""
        taken, start = place.binary("rem", kept), place / kept * (2 * width)
        middle, end = ((start + runs * width).binary("min", length) for runs in (1, 2))
        furthest = start + taken
        low = furthest - taken.binary("min", end - middle)
        high, longest = furthest.binary("min", middle), width
        if tile_heads is not None:
            head = stored_position(on_line(tile_heads, at, axis, place / _MERGE_TILE))
            reach = head + place.binary("rem", _MERGE_TILE)
            low, high, longest = low.binary("max", head), high.binary("min", reach), _MERGE_TILE - 1

        def right_head(left: Scalar) -> Scalar:
            return middle + furthest - left

        left = binary_search(low, high, longest, lambda probe: in_order(at, probe, right_head(probe) - 1))
        return [left, right_head(left), middle, end]

    def tile_head(at: Point) -> Scalar:
        return heads(at, at[axis] * _MERGE_TILE, None)[0].to(np.int32)

    def element(tile_heads: Tensor | None, at: Point) -> Scalar:
        left, right, middle, end = heads(at, at[axis], tile_heads)
        left_first = left.compare("lt", middle) & in_order(at, left, right)
        return source(at, left.where(right.compare("ge", end) | left_first, right))

    tiles = replace_axis(order.shape, axis, -(-merged // _MERGE_TILE))
    tile_heads = per_point(tiles, np.int32, tile_head) if width > 4 * _MERGE_TILE else None
    return per_point(replace_axis(order.shape, axis, merged), np.int32, partial(element, tile_heads))
