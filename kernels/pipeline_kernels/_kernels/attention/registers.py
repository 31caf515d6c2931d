"""Attention in registers: one pass over the keys, with a running softmax and no scores in memory."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

from pipeline_ir.layout import power_of_two
from pipeline_ir.sizes import Dim, most
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.index import ZERO, Index, unflatten
from pipeline_kernels._codegen.functions import exp
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.attention.config import AttentionConfig
from pipeline_kernels._kernels.attention.heads import Heads, Span, feature_run, feature_share, share_size
from pipeline_kernels._kernels.attention.softmax import SoftmaxState, empty_state, larger, merged, rebased
from pipeline_kernels._kernels.linear.products import add_each, multiply
from pipeline_kernels._targets import Target

_MAX_ROWS, _MAX_KEYS = 16, 8
# The most states that meet in workgroup memory.
_MAX_SUBGROUPS = 32
# The registers that an invocation needs for addresses, and how many more a driver may take for shuffles.
_ADDRESSES, _SLACK = 8, 28


@dataclass(frozen=True, kw_only=True)
class RegisterAttentionConfig(AttentionConfig):
    """A `team` of invocations shares the features of some `rows`, and `lanes` teams share the keys.

    Teams that take more than a subgroup between them are a whole workgroup.
    """

    family = "attention"

    team: int = 1
    lanes: int = 1
    # Features go to a team's members round-robin, this many at a time. With 0, each gets a single run.
    run: int = 0
    # Whether each workgroup keeps to one head, which makes its loads of keys and values uniform.
    uniform_heads: bool = False

    def legal(self, attention: Attention, target: Target) -> RegisterAttentionConfig:
        largest = power_of_two(target.max_workgroup_size)
        rows, team = max(1, min(self.rows, _MAX_ROWS)), power_of_two(min(self.team, target.subgroup))
        # Runs of a power of two divide a block.
        run = power_of_two(self.run) if attention.writes_blocks else max(self.run, 0)
        team = team if run else math.gcd(team, attention.depth, attention.width)
        subgroups = min(_MAX_SUBGROUPS, target.max_shared_memory // (4 * rows * (attention.width + 2)))
        lanes = power_of_two(min(self.lanes, min(largest, subgroups * target.subgroup) // team))
        size = lanes * team if lanes * team > target.subgroup else power_of_two(min(self.workgroup, largest))
        keys = max(2, min(self.keys, _MAX_KEYS))
        config = replace(self, rows=rows, team=team, lanes=lanes, keys=keys, run=run, workgroup=size)
        return replace(config, uniform_heads=self.uniform_heads and lanes * team == 1)

    def emit_attention(self, kernel: Kernel, attention: Attention) -> None:
        _emit(kernel, attention, self)

    def invocations(self, attention: Attention, target: Target) -> int:
        return most(math.prod(self.items(attention))) * self.lanes * self.team

    def fits(self, attention: Attention, target: Target) -> bool:
        """Whether its queries, its states and an iteration's loads are within the target's registers."""
        held = sum(share_size(x, self.team, self.run or 1) for x in (attention.depth, attention.width))
        needed = self.rows * (held + 2) + self.keys * (self.rows + held * attention.key_bits // 32)
        return needed + _ADDRESSES <= min(target.registers, target.max_registers - _SLACK)

    def items(self, attention: Attention) -> tuple[Dim, int, Dim]:
        """The groups, the parts, and the tiles of rows."""
        (groups, rows), together = attention.counts, self.workgroup if self.uniform_heads else 1
        return groups, attention.parts, -(-rows // (self.rows * together)) * together


def _emit(kernel: Kernel, attention: Attention, config: RegisterAttentionConfig) -> None:
    b, items, size = kernel.b, config.items(attention), config.lanes * config.team
    with kernel.invocations(math.prod(items), config.workgroup, size) as (item, local, is_active):
        group, part, tile = kernel.call_sizes.unflatten(item, items)
        heads, lane = Heads(kernel, attention, group, part), local // config.team
        team = _Team(heads, config, tile * config.rows, local % config.team)
        near = min(config.lanes, kernel.target.subgroup // config.team)
        states = [
            kernel.across_lanes(lane % near, state, merged, stride=config.team) for state in team.attend(lane)
        ]
        is_first = is_active & b.below(lane % near, 1)
        if near == config.lanes:
            for row, state in zip(team.rows, states, strict=True):
                heads.write(row, team.outputs, state, is_first, team.member)
        else:
            _finish_together(team, states, lane // near, is_first, local)


def attend_rows(heads: Heads, config: RegisterAttentionConfig, top: Index, height: int, local: Index) -> None:
    """Part of another kernel: the workgroup's teams share out `height` rows, and write their results."""

    def attend_row(row: Index, _: object) -> list[Reg]:
        team = _Team(heads, config, top + row, local % config.team)
        heads.write(top + row, team.outputs, team.attend(ZERO)[0], heads.kernel.b.constant(True, "i1"))
        return []

    heads.kernel.b.loop(height, [], attend_row, local // config.team)


@dataclass(frozen=True)
class _Team:
    """The invocations that share some rows, as seen by one `member`."""

    heads: Heads
    config: RegisterAttentionConfig
    first_row: Index
    member: Index

    @property
    def rows(self) -> list[Index]:
        return [self.first_row + n for n in range(self.config.rows)]

    @property
    def inputs(self) -> list[tuple[Index, Reg]]:
        return self._share(self.heads.attention.depth)

    @property
    def outputs(self) -> list[tuple[Index, Reg]]:
        return self._share(self.heads.attention.width)

    def attend(self, lane: Index) -> list[SoftmaxState]:
        """Each row's state after this lane's share of the keys."""
        heads, b, keys = self.heads, self.heads.kernel.b, self.config.keys
        queries = [
            [is_real.select(heads.query(row, j), 0) for j, is_real in self.inputs] for row in self.rows
        ]
        span = Span(self._start(), heads.end(self.rows))

        def iteration(number: Index, states: list[Reg]) -> list[Reg]:
            positions = [number * keys + n for n in range(keys)]
            logits = self._logits(queries, positions)
            return self._take(logits, self._values(positions, span.end), _split(states, len(queries)))

        (start, limit), count = span.in_blocks(keys), -(-heads.attention.positions // keys)
        states = empty_state(b, len(self.outputs)) * len(queries)
        return _split(b.loop(count, states, iteration, lane, limit, start), len(queries))

    def _start(self) -> Reg | None:
        """To keep loads uniform, all invocations work out one start, from the same addresses."""
        if self.heads.attention.first_key is None:
            return None
        height = self.config.rows * (self.config.workgroup if self.config.uniform_heads else 1)
        return self.heads.span(self.first_row // height * height, height).start

    def _logits(self, queries: list[list[Reg]], positions: list[Index]) -> list[list[Reg]]:
        heads, b = self.heads, self.heads.kernel.b
        keys = [[is_real.select(heads.key(key, j), 0) for j, is_real in self.inputs] for key in positions]
        shares = multiply(b, [b.constant(0, "f32")] * (len(queries) * len(keys)), queries, keys, packed=False)
        products = iter(heads.kernel.across_lanes(self.member, shares, add_each))
        return [[heads.logit(row, key, next(products)) for key in positions] for row in self.rows]

    def _values(self, positions: list[Index], extent: Reg | None) -> list[list[Reg]]:
        """By feature. Values past the last visible key become 0: they may be NaN, and `0 * NaN` is NaN."""
        heads, b = self.heads, self.heads.kernel.b
        valid = [
            b.index(x) < extent if n and extent else b.constant(True, "i1") for n, x in enumerate(positions)
        ]
        return [
            [is_valid.select(heads.value(x, n), 0) for x, is_valid in zip(positions, valid, strict=True)]
            for n, _ in self.outputs
        ]

    def _take(
        self, logits: list[list[Reg]], values: list[list[Reg]], states: list[SoftmaxState]
    ) -> list[Reg]:
        b, results = self.heads.kernel.b, []
        for row, state in zip(logits, states, strict=True):
            top = functools.reduce(larger, row, state[0])
            weights = [exp(logit - top) for logit in row]
            total, *sums = rebased(state, top)
            results += [top, sum(weights, total), *multiply(b, sums, [weights], values, packed=False)]
        return results

    def _share(self, features: int) -> list[tuple[Index, Reg]]:
        team, run = self.config.team, self.config.run
        return feature_share(self.heads.kernel.b, features, self.member, team, run or features // team)


def _finish_together(
    team: _Team, states: list[SoftmaxState], subgroup: Index, is_first: Reg, local: Index
) -> None:
    """Each subgroup leaves its states in workgroup memory, and each invocation merges a few features."""
    heads, kernel, b = team.heads, team.heads.kernel, team.heads.kernel.b
    width, subgroups = heads.attention.width, subgroup.high + 1
    memory = kernel.shared("states", "f32", len(states) * subgroups * (width + 2))

    def start_of(row: Index, subgroup: Index) -> Index:
        return (row * subgroups + subgroup) * (width + 2)

    places = [(Index(n), b.below(team.member, 1)) for n in range(2)] + [(n + 2, x) for n, x in team.outputs]
    for condition in dict.fromkeys(is_mine for _, is_mine in places):
        with b.when(is_first & condition):
            for row, state in enumerate(states):
                for (place, is_mine), register in zip(places, state, strict=True):
                    if is_mine is condition:
                        memory[start_of(Index(row), subgroup) + place] = register
    kernel.barrier()
    run = math.gcd(width, 4)

    def finish(item: Index, _: object) -> list[Reg]:
        row, number = unflatten(item, (len(states), width // run))
        features = feature_run(b, number, run, width)
        places = [Index(0), Index(1), *(n + 2 for n, _ in features)]
        parts = ([memory[start_of(row, Index(n)) + place] for place in places] for n in range(subgroups))
        heads.write(team.first_row + row, features, merged(*parts), b.constant(True, "i1"), local)
        return []

    b.loop(len(states) * width // run, [], finish, local)


def _split(registers: list[Reg], parts: int) -> list[list[Reg]]:
    size = len(registers) // parts
    return [registers[n * size :][:size] for n in range(parts)]
