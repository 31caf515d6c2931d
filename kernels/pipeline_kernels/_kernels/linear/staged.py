"""The linear with workgroup-memory tiling.

A workgroup computes a block of tiles. An operand that several of its tiles share is decoded once, a stage at
a time, into workgroup memory. One that they do not share is read straight from memory.
"""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from pipeline_ir.halves import Halves
from pipeline_ir.layout import power_of_two
from pipeline_ir.sizes import Dim
from pipeline_kernels._analysis.index import ZERO, Index
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.memory import store
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.config import TileConfig
from pipeline_kernels._kernels.linear.factors import add_group
from pipeline_kernels._kernels.linear.overflow import has_overflowed, loop_steps_in_f32, sums_in_f32
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.products import multiply, read
from pipeline_kernels._kernels.linear.registers import RegistersConfig
from pipeline_kernels._kernels.linear.stages import Packing, Side, Stage
from pipeline_kernels._kernels.linear.tiles import Tile
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import Target

# A float holds the sum of this many products of bytes exactly.
_EXACT_FLOAT_STEPS = 1024
# On a GPU, a group or a stage of up to so many steps has no loop of its own.
_UNROLLED_STEPS = 32
# Nor have the groups of a stage, if a tile takes no more products from it than this.
_UNROLLED_PRODUCTS = 2048


@dataclass(frozen=True, kw_only=True)
class StagedConfig(TileConfig):
    family = "staged"

    # How many of a workgroup's tiles lie along the rows.
    row_tiles: int = 1
    # How many iterations of the loop the workgroup's memory holds.
    stage: int = 1
    # Multiplies bytes as floats. That is exact within a stage, and is one instruction for two.
    float_products: bool = False
    # Stages float operands as f16, in half the memory and half the registers. The sums stay in f32.
    half_products: bool = False

    @property
    def across(self) -> int:
        """How many of a workgroup's tiles lie along the columns."""
        return self.workgroup // self.row_tiles

    def legal(self, linears: list[Linear], options: KernelOptions) -> TileConfig:
        config, target = self._within_limits(linears, options.target), options.target
        config = replace(
            config,
            row_tiles=power_of_two(min(self.row_tiles, config.workgroup)),
            float_products=self.float_products
            and linears[0].contractions[0].is_int8
            and not config.packed_dot,
            half_products=self.half_products and config.depth % 2 == 0 and _may_round(linears, options),
        )
        stage = config._longest_stage(linears, target)
        if stage and all(config._loop_steps(linear) <= target.max_loop_steps for linear in linears):
            return replace(config, stage=stage)
        return RegistersConfig.like(config.fields()).legal(linears, options)

    def workgroups(self, linear: Linear, target: Target) -> Dim:
        return math.prod(self._block_counts(linear))

    def emit_workgroup(self, kernel: Kernel, linear: Linear, workgroup: Index, local: Index) -> None:
        linear = replace(linear, reads_halves=self.half_products)
        batch, block_row, block_column = kernel.call_sizes.unflatten(workgroup, self._block_counts(linear))
        top, side = block_row * self.row_tiles, block_column * self.across
        down, along, stage = local // self.across, local % self.across, self._stage(linear)
        tile = Tile.at(kernel.b, linear, batch, top + down, side + along, self)
        left = Side(kernel, stage, tile, "left", top * self.rows, self.row_tiles, down, self.across > 1)
        right = Side(
            kernel, stage, tile, "right", side * self.columns, self.across, along, self.row_tiles > 1
        )
        sums = _Loop(kernel, stage, tile, left, right).run(local)
        tile.finish(
            kernel, sums, partial(_in_f32_if_overflowed, kernel, tile) if self._checks(linear) else None
        )

    def _stage(self, linear: Linear) -> Stage:
        forms: dict[Packing, bool] = {
            "bytes": self.packed_dot,
            "floats": self.float_products,
            "halves": self.half_products,
        }
        return Stage(linear, self.stage, self.depth, next(filter(forms.get, forms), "as is"))

    def _checks(self, linear: Linear) -> bool:
        """Whether an operand may overflow as f16."""
        return self.half_products and any(x.halves != Halves.FIT for x in linear.contractions)

    def _longest_stage(self, linears: list[Linear], target: Target) -> int:
        """Up to the one that is asked for. It has whole groups, if they are scaled. 0 where none fits."""
        stages = [self._stage(linear) for linear in linears]
        scaled = [stage for stage in stages if stage.linear.is_scaled]
        if any(stage.linear.sizes.depth % self.depth for stage in scaled):
            return 0
        unit, iterations = math.lcm(*(stage.per_group for stage in scaled)), stages[0].iterations
        rows = self.row_tiles * self.rows if self.across > 1 else 0
        columns = self.across * self.columns if self.row_tiles > 1 else 0
        arrays = (replace(stage, length=unit).bytes_for(rows, columns, target) for stage in stages)
        fitting = target.max_shared_memory // max(1, sum(map(max, zip(*arrays, strict=True)))) * unit
        exact = _EXACT_FLOAT_STEPS // self.depth if self.float_products else iterations
        length = min(max(1, self.stage), iterations, fitting, exact) // unit * unit
        return length if scaled or not length else -(-iterations // -(-iterations // length))

    def _loop_steps(self, linear: Linear) -> int:
        # Each iteration of the sum also costs a few of the loops that fill the stage.
        for_each = 5 + self.rows // self.across + self.columns // self.row_tiles
        fallback = self.rows * loop_steps_in_f32(linear.sizes) if self._checks(linear) else 0
        rest = linear.sizes.groups * (linear.sizes.depth % self.depth)
        return self._stage(linear).iterations * for_each + rest + fallback

    def _block_counts(self, linear: Linear) -> tuple[Dim, Dim, Dim]:
        return linear.tiles(self.row_tiles * self.rows, self.across * self.columns)


def _may_round(linears: list[Linear], options: KernelOptions) -> bool:
    contractions = (contraction for linear in linears for contraction in linear.contractions)
    return options.rounds_to_f16 and all(
        x.product_type == "f32" and x.scale is None and x.halves != Halves.UNFIT for x in contractions
    )


@dataclass(frozen=True)
class _Loop:
    """The sum of a tile, a stage at a time."""

    kernel: Kernel
    stage: Stage
    tile: Tile
    left: Side
    right: Side

    def run(self, local: Index) -> list[Reg]:
        kernel, stage, linear = self.kernel, self.stage, self.stage.linear
        count = -(-stage.iterations // stage.length)
        limit = linear.iterations(kernel, stage.length * stage.depth, count)
        zeros = self.tile.zeros(kernel.b, linear.accumulator)
        return self._add_rest(kernel.b.loop(count, zeros, partial(self._add_stage, local), limit=limit))

    @property
    def _is_gpu(self) -> bool:
        return not self.kernel.target.simd_lanes

    def _add_stage(self, local: Index, number: Index, totals: list[Reg]) -> list[Reg]:
        kernel, first = self.kernel, number * self.stage.length
        with kernel.b.without_hoisting() if self._is_gpu else nullcontext():
            store(self.left.fetch(first, local) + self.right.fetch(first, local))
        kernel.barrier()
        totals = (self._add_groups if self.stage.linear.is_scaled else self._add_plain)(first, totals)
        kernel.barrier()
        return totals

    def _add_plain(self, first: Index, totals: list[Reg]) -> list[Reg]:
        b, length = self.kernel.b, self.stage.length
        if self.stage.packing != "floats":
            return self._add_iterations(first, ZERO, length, totals, self._remaining(first))
        sums = self._add_iterations(first, ZERO, length, self.tile.zeros(b, "f32"), self._remaining(first))
        return [total + b.pure("arith.fptosi", "i32", x) for total, x in zip(totals, sums, strict=True)]

    def _add_groups(self, first: Index, totals: list[Reg]) -> list[Reg]:
        b, stage, linear = self.kernel.b, self.stage, self.stage.linear

        def add(number: Index, totals: list[Reg]) -> list[Reg]:
            zeros = self.tile.zeros(b, "f32" if stage.packing == "floats" else linear.product_type)
            sums = self._add_iterations(first, number * stage.per_group, stage.per_group, zeros)
            group = (first // stage.per_group + number).clamp(0, linear.sizes.groups - 1)
            return add_group(linear, totals, sums, *(x.factors(number, group) for x in (self.left, self.right)))

        if not self._is_gpu or len(totals) * stage.length * stage.depth > _UNROLLED_PRODUCTS:
            remaining = self._remaining(first)
            return b.loop(stage.groups, totals, add, limit=remaining and remaining / stage.per_group)
        totals = add(ZERO, totals)
        # Even where all stages are whole, the test keeps a driver from holding two groups' sums at once.
        for number in range(1, stage.groups):
            is_there = b.index(first) < stage.iterations - number * stage.per_group
            totals = b.branch(is_there, ["f32"] * len(totals), partial(add, Index(number), totals), totals.copy)
        return totals

    def _add_iterations(
        self, first: Index, start: Index, count: int, sums: list[Reg], limit: Reg | None = None
    ) -> list[Reg]:
        """From `start` on, within the stage that begins at the iteration `first`."""
        b, tile, packed = self.kernel.b, self.tile, self.stage.packing == "bytes"

        def add(iteration: Index, sums: list[Reg]) -> list[Reg]:
            rows, columns = (side.read(first, start + iteration) for side in (self.left, self.right))
            # The shorter side waits in registers while the longer one passes.
            if tile.height >= len(tile.weights) or not self._is_gpu:
                return multiply(b, sums, rows, list(columns), packed=packed)
            by_columns = multiply(b, _transposed(sums, tile.height), columns, list(rows), packed=packed)
            return _transposed(by_columns, len(tile.weights))

        if not self._is_gpu or limit or count * self.stage.depth > _UNROLLED_STEPS:
            return b.loop(count, sums, add, limit=limit)
        for iteration in range(count):
            sums = add(Index(iteration), sums)
        return sums

    def _remaining(self, first: Index) -> Reg | None:
        """The iterations of a stage, if the last one has fewer."""
        b, stage = self.kernel.b, self.stage
        is_ragged = stage.iterations % stage.length
        return b.apply("arith.minsi", stage.iterations - b.index(first), stage.length) if is_ragged else None

    def _add_rest(self, totals: list[Reg]) -> list[Reg]:
        """The steps of each group that fill no iteration."""
        kernel, tile, (groups, depth) = self.kernel, self.tile, self.stage.linear.sizes[3:]
        rest = depth % self.stage.depth

        def add(step: Index, totals: list[Reg]) -> list[Reg]:
            group, start = step // rest, step % rest + depth - rest
            x, w = (read(kernel, tile, lines, group, start, 1) for lines in (tile.inputs, tile.weights))
            return multiply(kernel.b, totals, x, list(w), packed=False)

        return kernel.b.loop(groups * rest, totals, add)


def _transposed(sums: list[Reg], height: int) -> list[Reg]:
    width = len(sums) // height
    return [total for column in range(width) for total in sums[column::width]]


def _in_f32_if_overflowed(kernel: Kernel, tile: Tile, row: Index, sums: list[Reg]) -> list[Reg]:
    again = partial(sums_in_f32, kernel, tile.linear, tile.batch, row, tile.first_column, tile.width)
    has_failed = has_overflowed(kernel, tile.linear, row, sums)
    return kernel.b.branch(has_failed, ["f32"] * len(sums), again, lambda: sums)
