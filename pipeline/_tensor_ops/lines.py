"""Scans, sorts and searches along one axis. Their work is about linear in its length, and no loop is long."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import arith

from pipeline_ir.build import astype, extract, for_loop, generate, index, scalar, to_index
from pipeline_ir.predicates import compare
from pipeline_ir.tensors import extract_slice
from pipeline_ir.values import shape_of

Combine = Callable[[ir.Value, ir.Value], ir.Value]
Point = Sequence[ir.Value]

# A scan of up to this many elements is one op. A longer one works in blocks.
_SHORT_SCAN, _SCAN_BLOCK = 128, 32
# A merge searches its whole runs only once for this many neighbouring results.
_MERGE_TILE = 16
_LONGEST_LINE = 1 << 30


def read_at(tensor: ir.Value, at: Point, axis: int, position: ir.Value) -> ir.Value:
    """An element of the line through `at`. Any other axis of size 1 broadcasts."""
    point = [index(0) if size == 1 else each for each, size in zip(at, shape_of(tensor), strict=True)]
    point[axis] = position
    return extract(tensor, point)


def with_length(tensor: ir.Value, axis: int, length: int) -> list[int]:
    return [length if each == axis else size for each, size in enumerate(shape_of(tensor))]


def permute(tensor: ir.Value, order: ir.Value, axis: int) -> ir.Value:
    """Of each line, the elements at the positions that `order` lists."""
    return generate(
        shape_of(order),
        tensor.type.element_type,
        lambda at: read_at(tensor, at, axis, to_index(extract(order, at))),
    )


def search(low: ir.Value, high: ir.Value, most: int, is_before: Callable[[ir.Value], ir.Value]) -> ir.Value:
    """The first position from `low` that is not before the goal, or `high`, which is at most `most` further.

    `is_before` may also be asked about `high` itself, and its answer is then ignored.
    """

    def halve(_: ir.Value, low: ir.Value, high: ir.Value) -> list[ir.Value]:
        one = scalar(1, np.int32)
        probe = arith.shrui(arith.addi(low, high), one)
        passed = arith.andi(compare("ult", low, high), is_before(_position(probe)))
        return [arith.select(passed, arith.addi(probe, one), low), arith.select(passed, high, probe)]

    ends = [astype(end, np.int32) for end in (low, high)]
    return _position(for_loop(index(0), index(most.bit_length()), ends, halve)[0])


def _position(word: ir.Value) -> ir.Value:
    """An i32 as an index. The bound, which no line reaches, lets a kernel compute with it in one word."""
    return arith.minui(to_index(word), index(_LONGEST_LINE))


def scan(tensor: ir.Value, axis: int, combine: Combine) -> ir.Value:
    """The running `combine(total, element)`, which must be associative."""
    length, element = shape_of(tensor)[axis], tensor.type.element_type

    def fold(at: Point, first: ir.Value, last: ir.Value) -> ir.Value:
        def step(position: ir.Value, total: ir.Value) -> list[ir.Value]:
            return [combine(total, read_at(tensor, at, axis, arith.addi(position, index(1))))]

        return for_loop(first, last, [read_at(tensor, at, axis, first)], step)[0]

    if length <= _SHORT_SCAN:
        return generate(shape_of(tensor), element, lambda at: fold(at, index(0), at[axis]))

    def block_total(at: Point) -> ir.Value:
        first = arith.muli(at[axis], index(_SCAN_BLOCK))
        return fold(at, first, arith.addi(first, index(_SCAN_BLOCK - 1)))

    totals = generate(with_length(tensor, axis, (length - 1) // _SCAN_BLOCK), element, block_total)
    carried = scan(totals, axis, combine)

    def with_carry(at: Point) -> ir.Value:
        block = arith.divui(at[axis], index(_SCAN_BLOCK))
        own = fold(at, arith.muli(block, index(_SCAN_BLOCK)), at[axis])
        earlier = read_at(carried, at, axis, arith.subi(arith.maxui(block, index(1)), index(1)))
        return arith.select(compare("eq", block, index(0)), own, combine(earlier, own))

    return generate(shape_of(tensor), element, with_carry)


def sorted_order(
    operands: Sequence[ir.Value], axis: int, in_order: Callable[..., ir.Value], count: int | None = None
) -> ir.Value:
    """The i32 positions of the first `count` elements of a stable sort, in which NaN is the greatest.

    `in_order` takes an earlier and a later element of each operand, and says whether they may stay so.
    """
    shape = shape_of(operands[0])
    count = shape[axis] if count is None else count

    def holds(at: Point, *positions: ir.Value) -> ir.Value:
        pairs = ([read_at(each, at, axis, position) for position in positions] for each in operands)
        return in_order(*(element for pair in pairs for element in _without_nan(*pair)))

    order = generate(shape, np.int32, lambda at: astype(at[axis], np.int32))
    # A run needs only its first `count` elements, so from there on each merge halves the work.
    longest = 1 << max(count - 1, 0).bit_length()
    for level in range((shape[axis] - 1).bit_length()):
        order = _merge(order, axis, min(1 << level, longest), min(2 << level, longest), holds)
    return extract_slice(order, [0] * len(shape), with_length(order, axis, count))


def _without_nan(left: ir.Value, right: ir.Value) -> list[ir.Value]:
    """Two numbers in the same order."""
    if not isinstance(left.type, ir.FloatType):
        return [left, right]
    either, one, zero = compare("uno", left, right), scalar(1, left.type), scalar(0, left.type)
    return [arith.select(either, arith.select(compare("uno", x, x), one, zero), x) for x in (left, right)]


def _merge(order: ir.Value, axis: int, width: int, kept: int, holds: Callable[..., ir.Value]) -> ir.Value:
    """Merges each two runs of `width` positions, and keeps the first `kept`. The last run may be short."""
    length = shape_of(order)[axis]
    merged = length // (2 * width) * kept + min(length % (2 * width), kept)

    def source(at: Point, position: ir.Value) -> ir.Value:
        return read_at(order, at, axis, arith.minui(position, index(length - 1)))

    def in_order(at: Point, left: ir.Value, right: ir.Value) -> ir.Value:
        return holds(at, to_index(source(at, left)), to_index(source(at, right)))

    def heads(at: Point, place: ir.Value, marks: ir.Value | None) -> list[ir.Value]:
        """Where the two runs stand when it is the turn of a place in the result, and where they end."""
        rank = arith.remui(place, index(kept))
        start = arith.muli(arith.divui(place, index(kept)), index(2 * width))
        middle, end = (arith.minui(arith.addi(start, index(n * width)), index(length)) for n in (1, 2))
        furthest = arith.addi(start, rank)
        low = arith.subi(furthest, arith.minui(rank, arith.subi(end, middle)))
        high, most = arith.minui(furthest, middle), width
        if marks is not None:
            mark = _position(read_at(marks, at, axis, arith.divui(place, index(_MERGE_TILE))))
            reach = arith.addi(mark, arith.remui(place, index(_MERGE_TILE)))
            low, high, most = arith.maxui(low, mark), arith.minui(high, reach), _MERGE_TILE - 1

        def partner(left: ir.Value) -> ir.Value:
            return arith.subi(arith.addi(middle, furthest), left)

        left = search(low, high, most, lambda x: in_order(at, x, arith.subi(partner(x), index(1))))
        return [left, partner(left), middle, end]

    def mark(at: Point) -> ir.Value:
        return astype(heads(at, arith.muli(at[axis], index(_MERGE_TILE)), None)[0], np.int32)

    def element(marks: ir.Value | None, at: Point) -> ir.Value:
        left, right, middle, end = heads(at, at[axis], marks)
        left_first = arith.andi(compare("ult", left, middle), in_order(at, left, right))
        return source(at, arith.select(arith.ori(compare("uge", right, end), left_first), left, right))

    tiles = with_length(order, axis, -(-merged // _MERGE_TILE))
    marks = generate(tiles, np.int32, mark) if width > 4 * _MERGE_TILE else None
    return generate(with_length(order, axis, merged), np.int32, partial(element, marks))
