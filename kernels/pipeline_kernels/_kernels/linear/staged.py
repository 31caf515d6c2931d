"""The linear with workgroup-memory tiling.

A workgroup computes a block of tiles. An operand that several of its tiles share is decoded once, a stage at
a time, into workgroup memory. One that they do not share is read straight from memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from torch_mlir import ir

from pipeline_ir.layout import power_of_two, round_up
from pipeline_ir.remembering import lazy
from pipeline_ir.sizes import Dim
from pipeline_ir.values import type_of
from pipeline_kernels._analysis.index import Index
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.memory import BUNDLE_WORDS, SharedArray, join_words, word_of
from pipeline_kernels._codegen.registers import Kind, Reg
from pipeline_kernels._kernels.linear.config import TileConfig
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.products import apply_scales, multiply, read
from pipeline_kernels._kernels.linear.registers import RegistersConfig
from pipeline_kernels._kernels.linear.tiles import Line, Tile
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import Target

# A float holds the sum of this many products of bytes exactly.
_EXACT_FLOAT_STEPS = 1024


@dataclass(frozen=True, kw_only=True)
class StagedConfig(TileConfig):
    family = "staged"

    # How many of a workgroup's tiles lie along the rows.
    row_tiles: int = 1
    # How many iterations of the loop the workgroup's memory holds.
    stage: int = 1
    # Multiplies bytes as floats. That is exact within a stage, and is one instruction for two.
    float_products: bool = False

    def legal(self, linears: list[Linear], options: KernelOptions) -> TileConfig:
        first, target = linears[0].contractions[0], options.target
        config = self._within_limits(linears, target)
        config = replace(config, row_tiles=power_of_two(min(self.row_tiles, config.workgroup)))
        sizes, in_floats = first.sizes, config.float_products and first.is_int8 and not config.packed_dot
        per_group, rest = divmod(sizes.depth, config.depth)
        iterations = sizes.groups * per_group
        fitting = target.max_shared_memory // max(1, config._bytes_per_iteration(linears[0], target.bundle))
        stage = min(
            max(1, self.stage),
            iterations,
            fitting,
            _EXACT_FLOAT_STEPS // config.depth if in_floats else iterations,
        )
        if first.scale is not None:
            stage = 0 if rest else stage // per_group * per_group
        elif stage:
            stage = -(-iterations // -(-iterations // stage))
        across = config.workgroup // config.row_tiles
        # Each iteration of the sum also costs a few of the loops that fill the stage.
        steps = (
            iterations * (5 + config.rows // across + config.columns // config.row_tiles)
            + sizes.groups * rest
        )
        if stage and steps <= target.max_loop_steps:
            return replace(config, stage=stage, float_products=in_floats)
        return RegistersConfig.like(config.fields()).legal(linears, options)

    def workgroups(self, linear: Linear, target: Target) -> Dim:
        return math.prod(_block_counts(linear, self))

    def emit_workgroup(self, kernel: Kernel, linear: Linear, workgroup: Index, local: Index) -> None:
        _emit(kernel, linear, self, workgroup, local)

    def _bytes_per_iteration(self, linear: Linear, bundle: Kind) -> int:
        """How much workgroup memory a stage takes for each of its iterations."""
        across = self.workgroup // self.row_tiles
        rows = self.row_tiles * self.rows + 1 if across > 1 else 0
        columns = (across * self.columns + 1) * len(linear.contractions) if self.row_tiles > 1 else 0
        return (rows + columns) * round_up(_words_per_iteration(self), BUNDLE_WORDS[bundle]) * 4


def _emit(kernel: Kernel, linear: Linear, config: StagedConfig, workgroup: Index, local: Index) -> None:
    b, sizes, across = kernel.b, linear.sizes, config.workgroup // config.row_tiles
    batch, block_row, block_column = kernel.call_sizes.unflatten(workgroup, _block_counts(linear, config))
    first_row, first_column = (
        block_row * (config.row_tiles * config.rows),
        block_column * (across * config.columns),
    )
    down, along = local // across, local % across
    tile = Tile.at(
        b, linear, batch, block_row * config.row_tiles + down, block_column * across + along, config
    )
    # Iterations are numbered through all the groups. Steps of a group that fill no iteration come last.
    per_group, rest = divmod(sizes.depth, config.depth)
    iterations = sizes.groups * per_group
    shared = (kernel, config, tile, per_group, iterations)
    left = _Side(*shared, "left", tile.inputs, first_row, config.row_tiles, down, is_staged=across > 1)
    right = _Side(*shared, "right", tile.weights, first_column, across, along, is_staged=config.row_tiles > 1)
    kind = "f32" if config.float_products else linear.product_type
    is_partial = linear.is_scaled or config.float_products

    def add_partial(group: Index, totals: list[Reg], sums: list[Reg]) -> list[Reg]:
        if linear.is_scaled:
            return apply_scales(kernel, tile, group, totals, sums)
        return [
            total + b.pure("arith.fptosi", "i32", partial_sum)
            for total, partial_sum in zip(totals, sums, strict=True)
        ]

    def add_stage(stage: Index, totals: list[Reg]) -> list[Reg]:
        first = stage * config.stage
        for side in (left, right):
            side.fill(first, local)
        kernel.barrier()
        # Scales change with each group. Otherwise a whole stage is one run.
        run = per_group if linear.is_scaled else config.stage
        remaining = (
            b.apply("arith.minsi", iterations - b.index(first), config.stage)
            if iterations % config.stage
            else None
        )

        def add_run(number: Index, totals: list[Reg]) -> list[Reg]:
            def add_iteration(iteration: Index, sums: list[Reg]) -> list[Reg]:
                at = number * run + iteration
                return multiply(
                    b, sums, left.read(first, at), list(right.read(first, at)), packed=config.packed_dot
                )

            sums = tile.zeros(b, kind) if is_partial else totals
            sums = b.loop(run, sums, add_iteration, limit=None if linear.is_scaled else remaining)
            group = (first // per_group + number).clamp(0, sizes.groups - 1)
            return add_partial(group, totals, sums) if is_partial else sums

        totals = b.loop(
            config.stage // run,
            totals,
            add_run,
            limit=remaining / run if remaining and linear.is_scaled else None,
        )
        kernel.barrier()
        return totals

    def add_rest(step: Index, totals: list[Reg]) -> list[Reg]:
        group, start = step // rest, step % rest + per_group * config.depth
        x, w = (read(kernel, tile, lines, group, start, 1) for lines in (tile.inputs, tile.weights))
        return multiply(b, totals, x, list(w), packed=False)

    stages = -(-iterations // config.stage)
    limit = linear.iterations(kernel, config.stage * config.depth, stages)
    totals = b.loop(stages, tile.zeros(b, linear.accumulator), add_stage, limit=limit)
    tile.finish(kernel, b.loop(sizes.groups * rest, totals, add_rest))


@dataclass
class _Side:
    """A block's rows of input, or its columns of weights: `tiles` tiles from `first` on. One is `mine`."""

    kernel: Kernel
    config: StagedConfig
    tile: Tile
    per_group: int
    iterations: int
    name: str
    lines: list[Line]
    first: Index
    tiles: int
    mine: Index
    is_staged: bool

    def fill(self, first_iteration: Index, local: Index) -> None:
        if not self.is_staged:
            return

        def fill_one(item: Index, _: object) -> list[Reg]:
            line, iteration = item // self.config.stage, item % self.config.stage
            sources = [(x, self.first + line) for x in self._operands]
            for operand, values in zip(
                self._operands, self._from_memory(sources, first_iteration + iteration), strict=True
            ):
                words = [value.bitcast("i32") for value in values]
                words += words[:1] * (-len(words) % self._width)
                for bundle in range(self._bundles):
                    at = self._address(iteration, bundle, line // self._height, line % self._height)
                    self._array(operand)[at] = join_words(
                        words[bundle * self._width :][: self._width], self.kernel.target.bundle
                    )
            return []

        self.kernel.b.loop(self.tiles * self._height * self.config.stage, [], fill_one, local)

    def read(self, first_iteration: Index, iteration: Index) -> Iterator[list[Reg]]:
        if not self.is_staged:
            yield from self._from_memory(self.lines, first_iteration + iteration)
            return
        config = self.config
        for n, (operand, _) in enumerate(self.lines):
            within = Index(n // len(self._operands))
            bundles = [
                self._array(operand)[self._address(iteration, x, self.mine, within)]
                for x in range(self._bundles)
            ]
            kind = "f32" if config.float_products or type_of(operand) == "f32" else "i32"
            words = (
                word_of(bundles[x // self._width], x % self._width)
                for x in range(_words_per_iteration(config))
            )
            yield [word.bitcast(kind) for word in words]

    @lazy
    def _width(self) -> int:
        return BUNDLE_WORDS[self.kernel.target.bundle]

    @lazy
    def _bundles(self) -> int:
        """How many bundles one iteration of one line takes."""
        return -(-_words_per_iteration(self.config) // self._width)

    @lazy
    def _operands(self) -> list[ir.Value]:
        return list(dict.fromkeys(operand for operand, _ in self.lines))

    @lazy
    def _height(self) -> int:
        return len(self.lines) // len(self._operands)

    def _from_memory(self, lines: list[Line], iteration: Index) -> Iterator[list[Reg]]:
        iteration, depth = iteration.clamp(0, self.iterations - 1), self.config.depth
        return read(
            self.kernel,
            self.tile,
            lines,
            iteration // self.per_group,
            iteration % self.per_group * depth,
            depth,
            packed=self.config.packed_dot,
            as_floats=self.config.float_products,
        )

    def _array(self, operand: ir.Value) -> SharedArray:
        size = self.config.stage * self._bundles * (self.tiles * self._height + 1)
        return self.kernel.shared(
            f"{self.name} {self._operands.index(operand)}", self.kernel.target.bundle, size
        )

    def _address(self, iteration: Index, bundle: int, tile: Index, line: Index) -> Index:
        """Neighbouring tiles lie side by side, and each step is padded by one, against bank conflicts."""
        step = iteration * self._bundles + bundle
        return step * (self.tiles * self._height + 1) + line * self.tiles + tile


def _words_per_iteration(config: StagedConfig) -> int:
    return -(-config.depth // 4) if config.packed_dot else config.depth


def _block_counts(linear: Linear, config: StagedConfig) -> tuple[Dim, Dim, Dim]:
    return linear.tiles(config.row_tiles * config.rows, config.workgroup // config.row_tiles * config.columns)
