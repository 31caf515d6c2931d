"""Attention on register tiles: a workgroup takes many rows through the keys, a block at a time.

An invocation has up to four rows. It computes their scores for a few of a block's keys, and then their sums
for a few features, so its registers do not grow with the head, and nothing is shuffled. The left operand of
both products is in workgroup memory, as a vector of rows for each step. Keys and values come from memory.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pipeline_ir.layout import VECTOR_BYTES, power_of_two
from pipeline_ir.sizes import Dim, most
from pipeline_kernels._analysis.attention import LOWEST, Attention
from pipeline_kernels._analysis.index import Index
from pipeline_kernels._codegen.functions import exp
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.memory import VECTOR, join_words, word_of
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.attention.config import AttentionConfig
from pipeline_kernels._kernels.attention.heads import Heads, feature_share, share_size
from pipeline_kernels._kernels.linear.products import add_each, multiply
from pipeline_kernels._targets import Target

# One vector holds a tile's rows.
TILE_ROWS = 4
_MAX_KEYS, _MAX_RUN = 8, 16

_Combine = Callable[[list[Reg], list[Reg]], list[Reg]]


@dataclass(frozen=True, kw_only=True)
class StagedAttentionConfig(AttentionConfig):
    """The invocations that share some `rows` are a team, whose members divide a block of `keys` evenly."""

    family = "staged_attention"

    # How many teams a workgroup has.
    row_tiles: int = 1
    # Into how many parts a team splits a block's values. The members of each share out the features.
    lanes: int = 1
    # Features go to those members round-robin, this many at a time.
    run: int = 4

    def legal(self, attention: Attention, target: Target) -> StagedAttentionConfig | None:
        workgroup = power_of_two(min(self.workgroup, target.max_workgroup_size))
        row_tiles = power_of_two(min(self.row_tiles, workgroup))
        team = workgroup // row_tiles
        config = replace(
            self,
            workgroup=workgroup,
            rows=max(1, min(self.rows, TILE_ROWS)),
            row_tiles=row_tiles,
            keys=team * power_of_two(min(self.keys // team, _MAX_KEYS)),
            lanes=power_of_two(min(self.lanes, team)),
            run=power_of_two(min(self.run, _MAX_RUN)),
        )
        plan = _Plan(attention, config, target)
        fits = plan.shared_bytes <= target.max_shared_memory and plan.loop_steps <= target.max_loop_steps
        return config if fits else None

    def invocations(self, attention: Attention, target: Target) -> int:
        return most(math.prod(_Plan(attention, self, target).counts)) * self.workgroup

    def emit_attention(self, kernel: Kernel, attention: Attention) -> None:
        plan = _Plan(attention, self, kernel.target)
        with (
            kernel.launch(math.prod(plan.counts), self.workgroup) as (number, local),
            kernel.b.keeping_loops(),
        ):
            _Member(kernel, plan, number, local).run()


@dataclass(frozen=True)
class _Plan:
    """A workgroup's sizes. Its memory is in *lines*, each of a vector for every team."""

    attention: Attention
    config: StagedAttentionConfig
    target: Target

    @property
    def team(self) -> int:
        return self.config.workgroup // self.config.row_tiles

    @property
    def across(self) -> int:
        """How many members share out the features."""
        return self.team // self.config.lanes

    @property
    def features(self) -> int:
        """A member's."""
        return share_size(self.attention.width, self.across, self.config.run)

    @property
    def height(self) -> int:
        return self.config.rows * self.config.row_tiles

    @property
    def counts(self) -> tuple[Dim, int, Dim]:
        return self.attention.tiles(self.height)

    @property
    def blocks(self) -> int:
        return -(-self.attention.positions // self.config.keys)

    @property
    def score_steps(self) -> int:
        """The features of each key that one iteration takes."""
        return self._steps(self.config.keys // self.team, self.attention.depth)

    @property
    def value_steps(self) -> int:
        """The keys whose values one iteration takes."""
        return self._steps(self.features, min(4, self.config.keys // self.config.lanes))

    def _steps(self, columns: int, limit: int) -> int:
        """An iteration's loads may fill an eighth of the registers."""
        elements = self.target.registers // 8 * 32 // self.attention.key_bits
        return power_of_two(min(elements // columns, limit))

    @property
    def weights_line(self) -> int:
        """The queries come before it."""
        return self.attention.depth

    @property
    def exchange_line(self) -> int:
        """It follows a block's weights, whose place the lanes' sums take at the end."""
        return max(self.weights_line + self.config.keys, (self.team - self.across) * self.features)

    @property
    def vectors(self) -> int:
        return (self.exchange_line + self.team) * self.config.row_tiles

    @property
    def shared_bytes(self) -> int:
        """With words for the teams to agree on the keys that they see, and members on a block's scale."""
        has_to_agree = self.attention.extent is not None and self.config.row_tiles > self.target.subgroup
        words = self.config.workgroup if has_to_agree or self.attention.writes_blocks else 0
        return self.vectors * VECTOR_BYTES + 4 * words

    @property
    def loop_steps(self) -> int:
        values = self.config.keys // (self.config.lanes * self.value_steps) + self.value_steps
        return (self.blocks + 1) * (self.attention.depth // self.score_steps + values + self.team // 8 + 5)


class _Member:
    """One invocation. Neighbours are in different teams, so they load the same keys and values."""

    def __init__(self, kernel: Kernel, plan: _Plan, number: Index, local: Index) -> None:
        self.kernel, self.plan, config = kernel, plan, plan.config
        group, part, tile = kernel.call_sizes.unflatten(number, plan.counts)
        self.heads = Heads(kernel, plan.attention, group, part)
        self.team, self.member = local % config.row_tiles, local // config.row_tiles
        # Under a causal mask the last rows have the most to do, so they start first.
        top = kernel.call_sizes.from_end(tile, plan.counts[2]) * plan.height
        self.rows = [top + self.team * config.rows + n for n in range(config.rows)]
        self.memory = kernel.shared("lines", VECTOR, plan.vectors)
        self.span = self.heads.span(self.rows[0], config.rows, self.team)
        self.lane = self.member // plan.across
        self.outputs = feature_share(
            kernel.b, plan.attention.width, self.member % plan.across, plan.across, config.run
        )

    def run(self) -> None:
        b, plan, rows = self.kernel.b, self.plan, len(self.rows)

        @b.without_hoisting()
        def take_block(block: Index, state: list[Reg]) -> list[Reg]:
            first, (old, totals, sums) = block * plan.config.keys, _parts(state, rows)
            keys = [self.member + n for n in range(0, plan.config.keys, plan.team)]
            logits = self._logits([first + key for key in keys])
            tops = self._across_team(functools.reduce(_larger_each, logits, old), _larger_each)
            weights = [[exp(x - top) for x, top in zip(line, tops, strict=True)] for line in logits]
            for key, line in zip(keys, weights, strict=True):
                self._store(key + plan.weights_line, line)
            self.kernel.barrier()
            factors = [exp(before - top) for before, top in zip(old, tops, strict=True)]
            totals, sums = ([x * factors[n % rows] for n, x in enumerate(held)] for held in (totals, sums))
            return [*tops, *functools.reduce(add_each, weights, totals), *self._mix(first, sums)]

        self._stage_queries()
        state = [b.constant(LOWEST, "f32")] * rows + [b.constant(0, "f32")] * (rows * (1 + plan.features))
        start, limit = self.span.in_blocks(plan.config.keys)
        self._finish(*_parts(b.loop(plan.blocks, state, take_block, start=start, limit=limit), rows))

    def _stage_queries(self) -> None:
        depth = self.plan.attention.depth
        run = math.gcd(depth, 4)

        def stage(number: Index, _: object) -> list[Reg]:
            for feature in (number * run + n for n in range(run)):
                self._store(feature, [self.heads.query(row, feature) for row in self.rows])
            return []

        self.kernel.b.loop(depth // run, [], stage, self.member)
        self.kernel.barrier()

    def _logits(self, positions: list[Index]) -> list[list[Reg]]:
        """For each key, and then each row."""
        b, heads, steps = self.kernel.b, self.heads, self.plan.score_steps
        whole, rest = divmod(self.plan.attention.depth, steps)

        def add(first: Index, count: int, scores: list[Reg]) -> list[Reg]:
            for feature in (first + n for n in range(count)):
                scores = self._add_products(scores, feature, [heads.key(x, feature) for x in positions])
            return scores

        zeros = [b.constant(0, "f32")] * (len(positions) * len(self.rows))
        scores = b.loop(whole, zeros, lambda number, scores: add(number * steps, steps, scores))
        products = iter(add(Index(whole * steps), rest, scores))
        return [[heads.logit(row, position, next(products)) for row in self.rows] for position in positions]

    def _mix(self, first: Index, sums: list[Reg]) -> list[Reg]:
        """It stops at the last visible key. Values past it may be NaN, and `0 * NaN` is NaN."""
        b, plan, size, steps = self.kernel.b, self.plan, self.plan.config.keys, self.plan.value_steps

        def add(count: int, number: Index, sums: list[Reg]) -> list[Reg]:
            for key in (number * count + n for n in range(count)):
                values = [self.heads.value(first + key, feature) for feature, _ in self.outputs]
                sums = self._add_products(sums, key + plan.weights_line, values)
            return sums

        end = self.span.end or b.constant(plan.attention.positions)
        seen = b.apply("arith.minsi", end - b.index(first), size)
        whole = seen.shift_in_zeros(steps.bit_length() - 1)
        sums = b.loop(size // steps, sums, functools.partial(add, steps), self.lane, limit=whole)
        if steps == 1 or (self.span.end is None and plan.attention.positions % steps == 0):
            return sums
        return b.loop(size, sums, functools.partial(add, 1), self.lane, start=whole * steps, limit=seen)

    def _finish(self, tops: list[Reg], totals: list[Reg], sums: list[Reg]) -> None:
        """The first lane adds up the sums of the others, and writes the results."""
        b, plan, rows = self.kernel.b, self.plan, len(self.rows)
        totals, others = self._across_team(totals, add_each), plan.team - plan.across
        is_first = b.below(self.lane, 1)
        if others:
            with b.when(~is_first):
                for n in range(plan.features):
                    place = (self.member - plan.across).clamp(0, others - 1)
                    self._store(place + n * others, sums[n * rows :][:rows])
            self.kernel.barrier()

        def add_lane(lane: Index, sums: list[Reg]) -> list[Reg]:
            place = lane * plan.across + self.member % plan.across
            return add_each(sums, [x for n in range(plan.features) for x in self._load(place + n * others)])

        added = functools.partial(b.loop, plan.config.lanes - 1, sums, add_lane)
        sums = b.branch(is_first, ["f32"] * len(sums), added, sums.copy)
        for n, row in enumerate(self.rows):
            state = [tops[n], totals[n], *sums[n::rows]]
            self.heads.write(row, self.outputs, state, is_first, self.member, plan.config.row_tiles)

    def _add_products(self, sums: list[Reg], line: Index, columns: Sequence[Reg]) -> list[Reg]:
        """One step of a product, whose sums are by column and then by row."""
        left, right = ([[x] for x in side] for side in (columns, self._load(line)))
        return multiply(self.kernel.b, sums, left, right, packed=False)

    def _across_team(self, own: list[Reg], combine: _Combine) -> list[Reg]:
        """Combines a value for each row. Another barrier must come before the next call."""
        first, run = self.plan.exchange_line, min(self.plan.team, 8)
        self._store(self.member + first, own)
        self.kernel.barrier()

        def combined(number: Index) -> list[Reg]:
            return functools.reduce(combine, (self._load(number * run + n + first) for n in range(run)))

        rest = self.plan.team // run - 1
        return self.kernel.b.loop(rest, combined(Index(rest)), lambda n, so_far: combine(so_far, combined(n)))

    def _store(self, line: Index, by_row: list[Reg]) -> None:
        words = [x.bitcast("i32") for x in by_row] + [self.kernel.b.constant(0)] * (TILE_ROWS - len(by_row))
        self.memory[line * self.plan.config.row_tiles + self.team] = join_words(words, VECTOR)

    def _load(self, line: Index) -> list[Reg]:
        vector = self.memory[line * self.plan.config.row_tiles + self.team]
        return [word_of(vector, n).bitcast("f32") for n in range(len(self.rows))]


def _parts(state: list[Reg], rows: int) -> tuple[list[Reg], list[Reg], list[Reg]]:
    """The rows' largest logits, this member's share of their totals, and its sums."""
    return state[:rows], state[rows : 2 * rows], state[2 * rows :]


def _larger_each(mine: list[Reg], theirs: list[Reg]) -> list[Reg]:
    return [x.builder.apply("spirv.GL.FMax", x, y) for x, y in zip(mine, theirs, strict=True)]
