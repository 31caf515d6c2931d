"""How attention's kernels read their operands and write their results."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from pipeline_ir.attributes import EXTENTS
from pipeline_ir.layout import round_up
from pipeline_ir.traversal import returned_values
from pipeline_kernels._analysis.attention import CHUNK, Attention, dealt_key
from pipeline_kernels._analysis.extents import whole_box
from pipeline_kernels._analysis.index import ZERO, Index
from pipeline_kernels._codegen.builder import KernelBuilder
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.attention.softmax import SoftmaxState, larger
from pipeline_kernels._kernels.linear.problem import Linear


class Span(NamedTuple):
    """A range of positions. An end that no mask gives is None."""

    start: Reg | None
    end: Reg | None

    def in_blocks(self, size: int) -> Span:
        return Span(self.start and self.start / size, self.end and (self.end + (size - 1)) / size)


@dataclass(frozen=True)
class Heads:
    """A group of heads, and one part of the keys and values that they share.

    A row is a query of one head, and a position is a key of the part. Either may lie past the last.
    """

    kernel: Kernel
    attention: Attention
    group: Index
    part: Index

    def query(self, row: Index, feature: Index) -> Reg:
        return self.kernel.elements.register(self.attention.scores.left, *self._query(row), ZERO, feature)

    def key(self, position: Index, feature: Index) -> Reg:
        point = (self._first_head, self._key(position), ZERO, feature)
        return self.kernel.elements.register(self.attention.scores.right, *point)

    def value(self, position: Index, feature: Index) -> Reg:
        attention = self.attention
        batch = self._first_head * attention.parts + self.part
        point = (batch, feature, ZERO, position.clamp(0, attention.positions - 1))
        return self.kernel.elements.register(attention.values, *point)

    def logit(self, row: Index, position: Index, product: Reg) -> Reg:
        attention, elements = self.attention, self.kernel.elements
        elements.assume(attention.scores.result, product)
        logit = elements.register(attention.logits.op.result, *self._query(row), self._key(position))
        is_key = self.kernel.b.below(dealt_key(self.part, attention.parts, position), attention.keys)
        return is_key.select(logit, -math.inf)

    def span(self, top: Index, height: int, lane: Index = ZERO) -> Span:
        """The positions that any of some rows can see, or any of a neighbour's that differs in `lane`."""
        b, attention = self.kernel.b, self.attention
        if attention.extent is None:
            return Span(None, None)
        has_start = attention.first_key is not None

        def widest(mine: list[Reg], theirs: list[Reg]) -> list[Reg]:
            return list(map(b.apply, ("arith.maxsi", "arith.minsi"), mine, theirs))

        def widen(n: Index, bounds: list[Reg]) -> list[Reg]:
            return widest(bounds, list(filter(None, (self.end([top + n]), self._start(top + n)))))

        empty = [b.constant(0), b.constant(attention.positions)][: 1 + has_start]
        end, *start = self.kernel.across_lanes(lane, b.loop(height, empty, widen), widest)
        return Span(start[0] if has_start else None, end)

    def end(self, rows: Sequence[Index]) -> Reg | None:
        """One past the last position that any of the rows can see, where a mask says."""
        if (n := self.attention.extent) is None:
            return None
        keys = functools.reduce(larger, dict.fromkeys(self._bound(n, row) for row in rows))
        if EXTENTS.is_on(self.attention.scores.op):
            # A row of padding may claim any number of keys.
            keys = self.kernel.b.apply(
                "arith.minui", keys, self.kernel.call_sizes.size(self.attention.valid_keys)
            )
        return self._positions_before(keys)

    def _start(self, row: Index) -> Reg | None:
        """The first position that a row can see, where a mask says. A row of padding sees none."""
        attention = self.attention
        if attention.first_key is None:
            return None
        first = self.kernel.b.apply("arith.minui", self._bound(attention.first_key, row), attention.keys)
        is_valid = self.kernel.call_sizes.below(row, attention.counts[1])
        return self._positions_before(is_valid.select(first, attention.keys))

    def _bound(self, operand: int, row: Index) -> Reg:
        logits = self.attention.logits
        point = logits.point_of(operand, (*self._query(row), ZERO))
        return self.kernel.elements.register(logits.operands[operand], *point)

    def _positions_before(self, key: Reg) -> Reg:
        b, parts = self.kernel.b, self.attention.parts
        if parts == 1:
            return key
        seen, deal = b.bind(key, self.attention.keys + 1), parts * CHUNK
        return b.index(seen // deal * CHUNK + (seen % deal - self.part * CHUNK).clamp(0, CHUNK))

    def write(
        self,
        row: Index,
        features: Sequence[tuple[Index, Reg]],
        state: SoftmaxState,
        wanted: Reg,
        member: Index = ZERO,
        stride: int = 1,
    ) -> None:
        """Runs the epilogue on a row's sums. Each feature comes with whether there is one.

        Invocations that differ in `member`, and lie `stride` apart, hold neighbouring runs of features.
        """
        kernel, attention, (top, total, *sums) = self.kernel, self.attention, state
        (batch, query), wanted = self._query(row), wanted & kernel.b.below(row, attention.rows)
        wanted &= kernel.call_sizes.has(
            attention.extents[1], row.clamp(0, attention.rows - 1) // attention.heads
        )
        if attention.parts > 1:
            is_first = wanted & features[0][1] & kernel.b.below(features[0][0], 1)
            for value, register in zip(returned_values(kernel.function), (top, total), strict=False):
                kernel.elements.assume(value, register)
                kernel.write(value, [(batch, query, self.part)], [is_first])
        else:
            total = total.equals(0).select(1.0, total) if attention.is_guarded else total
            sums = [weighted / total for weighted in sums]
        batch = batch * attention.parts + self.part
        pairs = zip(features, sums, strict=True)
        elements = [((batch, query, n), [x], wanted & is_real) for (n, is_real), x in pairs]
        self._mix.write(kernel, elements, member, stride)

    @cached_property
    def _mix(self) -> Linear:
        linear = Linear.all_in(self.kernel.function, [self.attention.mix])[0]
        return replace(linear, extents=whole_box(self.attention.mix.sizes[:3]))

    @property
    def _first_head(self) -> Index:
        return self.kernel.call_sizes.place(self.attention.extents[0], self.group) * self.attention.heads

    def _query(self, row: Index) -> tuple[Index, Index]:
        """The batch and the query. Neighbouring rows have the same query, and so most often the same mask."""
        row, heads = row.clamp(0, self.attention.rows - 1), self.attention.heads
        return self._first_head + row % heads, self.kernel.call_sizes.place(
            self.attention.extents[1], row // heads
        )

    def _key(self, position: Index) -> Index:
        return dealt_key(self.part, self.attention.parts, position).clamp(0, self.attention.keys - 1)


def feature_run(b: KernelBuilder, number: Index, length: int, features: int) -> list[tuple[Index, Reg]]:
    """One of the runs that a head's features divide into, and whether there is such a run."""
    runs = features // length
    return [(number.clamp(0, runs - 1) * length + n, b.below(number, runs)) for n in range(length)]


def feature_share(
    b: KernelBuilder, features: int, member: Index, team: int, run: int
) -> list[tuple[Index, Reg]]:
    """A member's features, where a team takes them round-robin in runs of at most `run`."""
    length = math.gcd(features, run)
    numbers = range(0, features // length, team)
    return [feature for n in numbers for feature in feature_run(b, member + n, length, features)]


def share_size(features: int, team: int, run: int) -> int:
    """The length of a `feature_share`."""
    return round_up(-(-features // team), math.gcd(features, run))
