"""A stable counting sort of pairs into blocks that have one expert each, as linalg.

With blocks of two rows, and the experts 1, 0, 1, 1 for four pairs:

    expert    0      1      1
    slots   [1 -]  [0 2]  [3 -]  [- -]         the pair in each row of each block
    places   2, 0, 3, 4                        the slot of each pair

Nothing is atomic, so every run gives the same order.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from torch_mlir import ir
from torch_mlir.dialects import cf

from pipeline_ir import build, tensors
from pipeline_ir.attributes import MAY_SKIP, ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.predicates import compare
from pipeline_ir.ranges import SKIPPED, are_below, size_value
from pipeline_ir.sizes import Dim, Extent, Size
from pipeline_ir.values import shape_of, size_of
from pipeline_kernels._analysis.extents import Space
from pipeline_kernels._analysis.gathers import as_operand
from pipeline_kernels._analysis.index import variables
from pipeline_kernels._analysis.masks import box_within, mask_of, masked_by
from pipeline_kernels._passes.sort_by_expert.heights import Blocks

_add, _multiply, _select = (partial(build.apply, f"arith.{name}") for name in ("addi", "muli", "select"))
# A step of the sort takes about as long as decoding this many weights.
_STEP_COST = 4


def valid_pairs(index: ir.Value) -> Extent:
    return box_within(variables("mask", shape_of(index)), mask_of(index)[1])[0]


def is_worth_sorting(pairs: int, experts: int, weights: int) -> bool:
    """Where each pair is multiplied by so many weights. A slot must also fit its 32 bits."""
    return (
        pairs > max(experts, 2)
        and weights >= _STEP_COST * _chunk(pairs, experts)
        and pairs * experts < 1 << 30
    )


def _chunk(pairs: int, experts: int) -> int:
    """How many pairs are counted together. The sort takes a few times as many steps for each pair."""
    return max(experts, math.isqrt(pairs) + 1)


class Sort:
    """`index` has each pair's expert. A slot holds `pair * radix + expert`, or -1 if it is empty."""

    def __init__(self, index: ir.Value, experts: int, blocks: Blocks) -> None:
        self.blocks, self._pairs, self._experts = blocks, valid_pairs(index), experts
        self._radix, limits = 1 << (experts - 1).bit_length(), mask_of(index)[1]
        # Padding gets an expert that is none.
        keys = masked_by(build.elementwise([index], "i32", self._checked), limits, experts)
        places = build.elementwise([self._positions(keys)], "i32", self._place)
        self._slots = self._scattered(keys, masked_by(places, limits, SKIPPED))
        extent = Extent.of((*blocks.count.subaxes, *blocks.rows.subaxes))
        # For gathers: each pair's row among those of all blocks, and each block's expert.
        valid_places = masked_by(places, limits, 0)
        self.places = as_operand(build.elementwise([valid_places], "index", lambda x: _within(x, extent)))
        self.experts = self._block_experts()

    def rows(self, share: int) -> ir.Value:
        """`[block, row]`: the input that each slot reads, where `share` pairs in a row have the same.

        An empty slot repeats the first of its block, which is the least. So it reads no padding.
        """
        space = Space()
        inputs = space.extent_of(space.index(self._pairs) // share, self._pairs.padded // share)

        def row(slot: ir.Value, first: ir.Value, _: ir.Value) -> ir.Value:
            slot = _with("maxsi", build.apply("arith.maxsi", slot, first), 0)
            return _within(_with("divui", slot, self._radix * share), inputs)

        first = ir.AffineDimExpr.get(0) * self.blocks.rows.padded
        maps, output = (
            [[first + ir.AffineDimExpr.get(1)], [first], [0, 1]],
            build.empty(self.blocks.shape, "index"),
        )
        return as_operand(build.generic([self._slots, self._slots], [output], maps, row)[0])

    def _checked(self, expert: ir.Value) -> ir.Value:
        message = f"an index is out of range for a size of {self._experts}"
        cf.assert_(is_inside := compare("ult", expert, build.index(self._experts)), message)
        return build.convert(_select(is_inside, expert, build.index(0)), "i32")

    def _positions(self, keys: ir.Value) -> ir.Value:
        """For each pair, how many rows come before it. One sum adds up three kinds, a step of each at a time:

        the blocks of lower experts, its expert's pairs in earlier chunks, and those before it in its chunk.
        """
        experts, end, height = self._experts, self._pairs.end, self.blocks.rows.valid
        chunk = _chunk(size_of(keys), experts)
        chunks = (size_of(keys) - 1) // chunk
        in_chunks = tensors.reshape(tensors.take_ranges(keys, [range(chunks * chunk)]), [chunks, chunk])
        by_chunk, earlier = self._counts(in_chunks), Extent.of([(chunks, (end - 1) // chunk)])

        def in_whole_blocks(count: ir.Value) -> ir.Value:
            return _with("muli", _with("divui", _with("addi", count, height - 1), height), height)

        by_expert = build.elementwise([self._counts(keys)], "i32", in_whole_blocks)

        def rows_before(key: ir.Value) -> ir.Value:
            pair, step = build.loop_index(0), build.loop_index(1)
            expert, offset = _within(key, Extent.whole(experts)), _with("remui", pair, chunk)
            other = _within(
                _add(build.apply("arith.subi", pair, offset), step), Extent.of([(size_of(keys), end)])
            )
            amounts = [
                (expert, build.extract(by_expert, [_within(step, Extent.whole(experts))])),
                (_with("divui", pair, chunk), build.extract(by_chunk, [_within(step, earlier), expert])),
                (offset, _is_equal(build.extract(keys, [other]), key)),
            ]
            first, second, third = (_under(compare("ult", step, limit), x) for limit, x in amounts)
            return _add(_add(first, second), third)

        return _sum(keys, [0], (size_of(keys), chunk), rows_before)

    def _counts(self, keys: ir.Value) -> ir.Value:
        """`[..., expert]`: how many of the keys along the last axis name it."""
        *outer, length = shape_of(keys)
        expert, step = len(outer), len(outer) + 1

        def is_match(key: ir.Value) -> ir.Value:
            matches = _is_equal(key, build.convert(build.loop_index(expert), "i32"))
            return _under(are_below([(build.loop_index(step), self._pairs.end)]), matches)

        return _sum(keys, [*range(expert), step], (*outer, self._experts, length), is_match)

    def _place(self, position: ir.Value) -> ir.Value:
        """A call may fill only the first rows of each block."""
        rows = self.blocks.rows
        block, row = (_with(name, position, rows.valid) for name in ("divui", "remui"))
        return _add(_with("muli", block, rows.padded), row)

    def _scattered(self, keys: ir.Value, places: ir.Value) -> ir.Value:
        def slot(key: ir.Value) -> ir.Value:
            return _add(_with("muli", build.convert(build.loop_index(0), "i32"), self._radix), key)

        empty = build.fill([math.prod(self.blocks.shape)], build.scalar(-1, "i32"))
        indices = tensors.reshape(places, [size_of(keys), 1])
        slots = tensors.scatter(empty, indices, build.elementwise([keys], "i32", slot), [0])
        MAY_SKIP.set(slots.owner, True)
        return slots

    def _block_experts(self) -> ir.Value:
        def expert(slot: ir.Value, _: ir.Value) -> ir.Value:
            return _within(_with("andi", slot, self._radix - 1), Extent.whole(self._experts))

        count, rows = self.blocks.shape
        maps = [[ir.AffineDimExpr.get(0) * rows], [0]]
        (experts,) = build.generic([self._slots], [build.empty([count], "index")], maps, expert)
        ROLE.set(experts.owner.operation, Role.EXPERTS)
        return experts


def _sum(
    keys: ir.Value, loops: Sequence[int], shape: Sequence[int], term: Callable[..., ir.Value]
) -> ir.Value:
    """Over the last of the loops of a `shape`. An unread operand gives that loop its length."""
    *kept, last = range(len(shape))
    return build.generic(
        [keys, build.empty(shape[-1:], "i32")],
        [build.fill(shape[:-1], build.scalar(0, "i32"))],
        [loops, [last], kept],
        lambda key, _, total: _add(total, term(key)),
        ["parallel"] * len(kept) + ["reduction"],
    )[0]


def _within(number: ir.Value, extent: Extent) -> ir.Value:
    """As an index, if it lies in the extent, and else another that does.

    The clamp spares a kernel its check, and the mask tells `skip-padding` what a gather reads.
    """
    number, index, stride = build.to_index(number), build.index(0), extent.padded
    number = _with("minsi", _with("maxsi", number, 0), extent.padded - 1)
    for padded, valid in extent.subaxes:
        stride //= padded
        digit = _with("divui", number, stride) if stride > 1 else number
        digit = _with("remui", digit, padded) if padded < extent.padded else digit
        digit = _under(are_below([(digit, valid)]), digit) if isinstance(valid, Size) else digit
        index = digit if extent.is_prefix else _add(index, _with("muli", digit, stride))
    return index


def _with(name: str, value: ir.Value, size: Dim) -> ir.Value:
    return build.apply(f"arith.{name}", value, size_value(size, value.type))


def _under(condition: ir.Value, value: ir.Value) -> ir.Value:
    return _select(condition, value, build.scalar(0, value.type))


def _is_equal(left: ir.Value, right: ir.Value) -> ir.Value:
    return build.convert(compare("eq", left, right), "i32", signed=False)
