"""The sizes of a workgroup of attention on matrices, and what lies where in its memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from pipeline_ir.layout import VECTOR_BYTES, power_of_two, round_up
from pipeline_ir.sizes import Dim
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.index import Index
from pipeline_kernels._kernels.attention.config import AttentionConfig
from pipeline_kernels._kernels.attention.registers import RegisterAttentionConfig
from pipeline_kernels._targets import MatrixProduct

# How many f32s, and how many f16s, a vector of 16 bytes holds.
FLOATS, HALVES = 4, 8
# The registers that an invocation needs for addresses, and for the operands of one product.
_SCRATCH = 40


class Area(NamedTuple):
    """Lines in workgroup memory. Its sizes and addresses count vectors."""

    start: int
    lines: int
    length: int
    per_vector: int = HALVES

    @property
    def stride(self) -> int:
        """Odd, so that neighbouring lines start in different banks."""
        return self.length | 1

    @property
    def end(self) -> int:
        return self.start + self.lines * self.stride

    def at(self, line: Index, element: Index) -> Index:
        return line * self.stride + element // self.per_vector + self.start


@dataclass(frozen=True, kw_only=True)
class MatrixTiling(AttentionConfig):
    """A subgroup takes this many `rows` of matrices, and a block has this many `keys`."""

    # How many subgroups lie along the rows. The others share out a block's keys, and then the features.
    row_tiles: int = 1
    # Whether the queries stay in registers, or else in workgroup memory.
    holds_queries: bool = True


@dataclass(frozen=True)
class MatrixPlan:
    """A workgroup's sizes, and what lies where in its memory."""

    attention: Attention
    config: MatrixTiling
    matrix: MatrixProduct
    subgroup: int

    @property
    def height(self) -> int:
        return self.config.row_tiles * self.config.rows * self.matrix.rows

    @property
    def across(self) -> int:
        return self.config.workgroup // self.subgroup // self.config.row_tiles

    @property
    def team(self) -> int:
        """The invocations that run a row's softmax. Where a block is too short for all, some have no row."""
        return min(self.config.workgroup // self.height, self.config.keys // HALVES)

    @property
    def counts(self) -> tuple[Dim, int, Dim]:
        return self.attention.tiles(self.height)

    @property
    def blocks(self) -> int:
        return -(-self.attention.positions // self.config.keys)

    @property
    def in_f32(self) -> RegisterAttentionConfig:
        """For rows that are computed again. Large teams keep it within the registers of the rest."""
        features = max(self.attention.depth, self.attention.width)
        return RegisterAttentionConfig(team=power_of_two(min(self.subgroup, features // HALVES)), run=HALVES)

    @property
    def loop_steps(self) -> int:
        passes = (
            -(-self.height * self.in_f32.team // self.config.workgroup) if self.attention.unbounded else 0
        )
        return 2 * self.blocks + passes * (self.attention.positions // self.in_f32.keys + 2)

    @property
    def queries(self) -> Area:
        return Area(0, self.height, round_up(self.attention.depth, self.matrix.depth) // HALVES)

    @property
    def keys(self) -> Area:
        start = 0 if self.config.holds_queries else self.queries.end
        return Area(start, self.config.keys, self.queries.length)

    @property
    def values(self) -> Area:
        width = round_up(self.attention.width, self.across * self.matrix.columns)
        return Area(self.keys.end, self.config.keys, width // HALVES)

    @property
    def weights(self) -> Area:
        return Area(self.values.end, self.height, self.config.keys // HALVES)

    @property
    def scores(self) -> Area:
        return Area(self.weights.end, self.height, self.config.keys // FLOATS, FLOATS)

    @property
    def results(self) -> Area:
        """At the end the sums pass through this, as many features at a time as it is long."""
        return Area(
            0, self.height, max(self.config.keys, self.across * self.matrix.columns) // FLOATS, FLOATS
        )

    @property
    def vectors(self) -> int:
        return max(self.queries.end, self.scores.end, self.results.end)

    @property
    def registers(self) -> int:
        """About how many an invocation needs: for its matrices, its logits, and the block that it stages."""
        config, sums = self.config, self.values.length * HALVES + self.results.length * FLOATS
        staged = config.keys * max(self.keys.length, self.values.length) * self.attention.key_bits // 4
        held = self._held(sums // self.across) + self.query_registers
        return held + config.keys // self.team + staged // config.workgroup + _SCRATCH

    @property
    def query_registers(self) -> int:
        return self._held(self.queries.length * FLOATS) if self.config.holds_queries else 0

    def _held(self, words: int) -> int:
        """An invocation's share of so many for each of its subgroup's rows."""
        return self.config.rows * self.matrix.rows * words // self.subgroup

    @property
    def shared_bytes(self) -> int:
        """With each row's factor, and words for the invocations to agree on their keys and on overflow."""
        workgroup = self.config.workgroup
        words = workgroup + (4 if self.attention.unbounded else 2) * workgroup // self.subgroup
        return self.vectors * VECTOR_BYTES + 4 * (self.height + words)
