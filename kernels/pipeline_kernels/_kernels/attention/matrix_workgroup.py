"""Attention on cooperative matrices: a workgroup takes many rows through the keys, a block at a time.

No invocation knows which elements of a matrix it holds. So a block's scores pass through workgroup memory to
the team that runs their row's softmax, and come back as weights in f16. A workgroup that meets an operand
past f16's range computes its rows again, in f32 and without matrices.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from torch_mlir import ir

from pipeline_ir.halves import LARGEST_HALF
from pipeline_kernels._analysis.index import ZERO, Index, unflatten
from pipeline_kernels._codegen.functions import exp
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.matrices import Matrices
from pipeline_kernels._codegen.memory import VECTOR, Piece, join_words, store, word_of
from pipeline_kernels._codegen.packing import pack_halves
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.attention.heads import Heads, feature_run
from pipeline_kernels._kernels.attention.matrix_plan import FLOATS, HALVES, Area, MatrixPlan
from pipeline_kernels._kernels.attention.registers import attend_rows
from pipeline_kernels._kernels.attention.softmax import SoftmaxState, empty_state
from pipeline_kernels._kernels.linear.products import add_each

# Weights are kept 2 to this power too large, so that many small ones are not lost as subnormals.
_WEIGHT_EXPONENT = 14


class _Fetched(NamedTuple):
    pieces: list[Piece]
    # Whether an element that matters was past f16's range.
    overflows: Reg

    def store(self) -> Reg:
        store(self.pieces)
        return self.overflows


class Workgroup:
    """As one invocation sees it: a part of a subgroup that multiplies, and of a team that has one row."""

    def __init__(self, kernel: Kernel, plan: MatrixPlan, number: Index, local: Index) -> None:
        self.kernel, self.plan, self.local = kernel, plan, local
        group, part, tile = kernel.call_sizes.unflatten(number, plan.counts)
        # Under a causal mask the last rows have the most to do, so they start first.
        self.top = kernel.call_sizes.from_end(tile, plan.counts[2]) * plan.height
        self.heads, self.matrices = Heads(kernel, plan.attention, group, part), Matrices(kernel, plan.matrix)
        # An invocation with no row repeats another's softmax, and stores nothing.
        self.row, self.member = local // plan.team % plan.height, local % plan.team
        self.has_row = kernel.b.below(local, plan.height * plan.team)
        self.span = self.heads.span(self.top + self.row, 1, local)
        self.memory = kernel.shared("blocks", VECTOR, plan.vectors)
        self.factors = kernel.shared("factors", "f32", plan.height)
        subgroup, rows = local // plan.subgroup, plan.config.rows
        self.rows = [(subgroup // plan.across * rows + n) * plan.matrix.rows for n in range(rows)]
        self.side = subgroup % plan.across * plan.matrix.columns

    def run(self) -> None:
        """Queries are checked ahead of the loop. Keys and values are checked in it, if at all."""
        b, plan = self.kernel.b, self.plan
        scores, values = plan.attention.scores, plan.attention.values

        def on_matrices() -> list[Reg]:
            overflows, top, total, *sums = self._attend()
            overflows = self._agree(overflows, scores.right, values)
            with b.when(~overflows):
                self._finish([top, total], sums)
            return [overflows]

        overflows = self._agree(self._fetch_queries().store(), scores.left)
        (overflows,) = b.branch(overflows, ["i1"], lambda: [overflows], on_matrices)
        if overflows.constant is None:
            with b.when(overflows):
                attend_rows(self.heads, plan.in_f32, self.top, plan.height, self.local)

    def _agree(self, overflows: Reg, *operands: ir.Value) -> Reg:
        """Whether any invocation met an overflow in these operands."""
        if self.plan.attention.unbounded.isdisjoint(operands):
            return self.kernel.b.constant(False, "i1")
        return self.kernel.across_lanes(self.local, [overflows], lambda x, y: [x[0] | y[0]])[0]

    def _attend(self) -> list[Reg]:
        """Whether this invocation met an overflow, its row's top and total, and the subgroup's sums."""
        kernel, plan, size = self.kernel, self.plan, self.plan.config.keys
        queries = self._held_queries()
        start, limit = self.span.in_blocks(size)
        first = kernel.b.bind(start, plan.blocks + 1).clamp(0, plan.blocks - 1) if start else ZERO
        overflows = self._keys(first * size).store()
        kernel.barrier()

        def take_block(block: Index, carried: list[Reg]) -> list[Reg]:
            overflows, top, total, *sums = carried
            with kernel.b.loading_first():
                self._score(queries)
                kernel.barrier()
                overflows |= self._values(block * size).store()
            with kernel.b.loading_first():
                state = self._weigh(block * size, [top, total])
                overflows |= self._keys((block + 1).clamp(0, plan.blocks - 1) * size).store()
            kernel.barrier()
            return [overflows, *state, *self._mix(sums)]

        sums = [self.matrices.zeros("f32")] * (len(self._columns(plan.values)) * len(self.rows))
        carried = [overflows, *empty_state(kernel.b, 0), *sums]
        return kernel.b.loop(plan.blocks, carried, take_block, limit=limit, start=start)

    def _finish(self, state: SoftmaxState, sums: list[Reg]) -> None:
        """Passes the sums to the teams through workgroup memory, a few features at a time."""
        kernel, plan, width = self.kernel, self.plan, self.plan.attention.width
        (total,) = kernel.across_lanes(self.member, state[1:], add_each)
        area, run = plan.results, math.gcd(width, HALVES)
        length, count = area.length * FLOATS, len(self._columns(area)) * len(self.rows)

        def write(first: int, item: Index, _: object) -> list[Reg]:
            scaled = [value * 2.0**-_WEIGHT_EXPONENT for value in (total, *self._read(area, item * HALVES))]
            for n in range(0, HALVES, run):
                features = feature_run(kernel.b, (item * HALVES + first + n) // run, run, width)
                share = [state[0], scaled[0], *scaled[1 + n :][:run]]
                self.heads.write(self.top + self.row, features, share, self.has_row)
            return []

        for number, first in enumerate(range(0, width, length)):
            kernel.barrier()
            self._hand_over(area, sums[number * count :][:count])
            kernel.barrier()
            kernel.b.loop(length // HALVES, [], functools.partial(write, first), self.member)

    def _fetch_queries(self) -> _Fetched:
        attention = self.plan.attention
        is_valid = functools.partial(self.kernel.call_sizes.below, limit=attention.counts[1])
        return self._fetch(self.plan.queries, self.top, attention.scores.left, self.heads.query, is_valid)

    def _held_queries(self) -> list[list[Reg]]:
        """The queries that stay in registers, by step of the depth."""
        area = self.plan.queries
        if not self.plan.config.holds_queries:
            return []
        self.kernel.barrier()
        queries = [self._left(area, step) for step in self._steps(area)]
        self.kernel.barrier()
        return queries

    def _keys(self, first: Index) -> _Fetched:
        return self._fetch(
            self.plan.keys, first, self.plan.attention.scores.right, self.heads.key, self._is_seen
        )

    def _values(self, first: Index) -> _Fetched:
        """Values past the last visible key become 0: they may be NaN, and `0 * NaN` is NaN."""
        values = self.plan.attention.values
        return self._fetch(self.plan.values, first, values, self.heads.value, self._is_seen, zeroes_rest=True)

    def _is_seen(self, position: Index) -> Reg:
        b, end = self.kernel.b, self.span.end
        return b.index(position) < end if end else b.below(position, self.plan.attention.positions)

    def _score(self, queries: list[list[Reg]]) -> None:
        """A block may have too few keys for every subgroup."""
        area, matrices, size = self.plan.keys, self.matrices, self.plan.config.keys
        columns = self._columns(self.plan.scores)
        with self.kernel.b.when(self.kernel.b.below(self.side, size)):
            scores = [matrices.zeros("f32")] * (len(columns) * len(self.rows))
            for n, step in enumerate(self._steps(area)):
                keys = (matrices.right(self.memory, area.at(column, step), area.stride) for column in columns)
                rows = queries[n] if queries else self._left(self.plan.queries, step)
                scores = self._add_products(scores, rows, keys)
            self._hand_over(self.plan.scores, scores)

    def _weigh(self, first: Index, state: SoftmaxState) -> SoftmaxState:
        """One step of the row's running softmax, on this member's run of the block."""
        b, plan, share = self.kernel.b, self.plan, self.plan.config.keys // self.plan.team
        runs = [self.member * share + n for n in range(0, share, HALVES)]
        logits = [
            self.heads.logit(self.top + self.row, first + run + n, product)
            for run in runs
            for n, product in enumerate(self._read(plan.scores, run))
        ]
        own = functools.reduce(functools.partial(b.apply, "spirv.GL.FMax"), logits, state[0])
        (top,) = self.kernel.across_lanes(self.member, [own], lambda x, y: [b.apply("spirv.GL.FMax", *x, *y)])
        powers = (b.apply("math.fma", logit - top, math.log2(math.e), _WEIGHT_EXPONENT) for logit in logits)
        weights, factor = [b.apply("spirv.GL.Exp2", power) for power in powers], exp(state[0] - top)
        with b.when(self.has_row):
            for n, run in enumerate(runs):
                words = pack_halves(weights[n * HALVES :][:HALVES])
                self.memory[plan.weights.at(self.row, run)] = join_words(words, VECTOR)
        with b.when(self.has_row & b.below(self.member, 1)):
            self.factors[self.row] = factor
        return [top, sum(weights, state[1] * factor)]

    def _mix(self, sums: list[Reg]) -> list[Reg]:
        matrices, area = self.matrices, self.plan.values
        factors = [matrices.floats(self.factors, row, 0, by_columns=True) for row in self.rows]
        sums = [matrices.elementwise("FMul", *pair) for pair in zip(sums, itertools.cycle(factors))]
        for step in self._steps(self.plan.weights):
            values = (
                matrices.right(self.memory, area.at(step, x), area.stride, by_columns=False)
                for x in self._columns(area)
            )
            sums = self._add_products(sums, self._left(self.plan.weights, step), values)
        return sums

    def _columns(self, area: Area) -> list[Index]:
        """Where this subgroup's matrices start in a line."""
        step = self.plan.across * self.plan.matrix.columns
        return [self.side + n for n in range(0, area.length * area.per_vector, step)]

    def _steps(self, area: Area) -> list[Index]:
        return [Index(n) for n in range(0, area.length * area.per_vector, self.plan.matrix.depth)]

    def _left(self, area: Area, step: Index) -> list[Reg]:
        return [self.matrices.left(self.memory, area.at(row, step), area.stride) for row in self.rows]

    def _add_products(self, sums: list[Reg], rows: list[Reg], columns: Iterator[Reg]) -> list[Reg]:
        """Each column is loaded just before its use, to spare registers."""
        pairs = ((row, column) for column in columns for row in rows)
        return [self.matrices.multiply_add(*pair, total) for pair, total in zip(pairs, sums, strict=True)]

    def _hand_over(self, area: Area, sums: Sequence[Reg]) -> None:
        """Stores the subgroup's matrices where the teams read them. They come by column, and then by row."""
        places = (area.at(row, column) for column in self._columns(area) for row in self.rows)
        for total, at in zip(sums, places, strict=False):
            self.matrices.store(total, self.memory, at, area.stride)

    def _read(self, area: Area, first: Index) -> list[Reg]:
        """Eight floats of this team's row from `_hand_over`, which make one vector in f16."""
        vectors = [self.memory[area.at(self.row, first + n)] for n in range(0, HALVES, FLOATS)]
        return [word_of(vector, n).bitcast("f32") for vector in vectors for n in range(FLOATS)]

    def _fetch(
        self,
        area: Area,
        first: Index,
        operand: ir.Value,
        element: Callable[[Index, Index], Reg],
        is_valid: Callable[[Index], Reg],
        *,
        zeroes_rest: bool = False,
    ) -> _Fetched:
        """This invocation's share of an area, padded with zeros. With no loop, all loads start at once."""
        b, attention, count, pieces = self.kernel.b, self.plan.attention, area.lines * area.length, []
        features = attention.width if operand == attention.values else attention.depth
        run, fits = math.gcd(features, HALVES), operand not in attention.unbounded
        overflows = b.constant(False, "i1")
        for item, wanted in self.kernel.items_of(self.local, count):
            line, place = unflatten(item, (area.lines, area.length))
            numbers = (place * (HALVES // run) + n for n in range(HALVES // run))
            pairs = (feature for number in numbers for feature in feature_run(b, number, run, features))
            elements = [is_real.select(element(first + line, n), 0) for n, is_real in pairs]
            words = pack_halves(elements)
            words = [is_valid(first + line).select(word, 0) for word in words] if zeroes_rest else words
            overflows = overflows if fits else is_valid(first + line) & _any_overflow(elements) | overflows
            pieces.append(
                Piece(self.memory, area.at(line, place * HALVES), join_words(words, VECTOR), wanted)
            )
        return _Fetched(pieces, overflows)


def _any_overflow(elements: list[Reg]) -> Reg:
    return functools.reduce(operator.or_, (abs(element) > LARGEST_HALF for element in elements))
