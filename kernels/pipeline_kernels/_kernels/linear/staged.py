"""The linear with workgroup-memory tiling.

A workgroup computes a block of tiles. An operand that several of its tiles share is decoded once, a stage at
a time, into workgroup memory. One that they do not share is read straight from memory.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

from pipeline_ir.halves import Halves
from pipeline_ir.layout import power_of_two
from pipeline_ir.sizes import Dim
from pipeline_kernels._analysis.index import Index
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.config import TileConfig
from pipeline_kernels._kernels.linear.overflow import has_overflowed, loop_steps_in_f32, sums_in_f32
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.registers import RegistersConfig
from pipeline_kernels._kernels.linear.staged_loop import StagedLoop
from pipeline_kernels._kernels.linear.stages import Packing, Side, Stage
from pipeline_kernels._kernels.linear.tiles import Tile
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
    # Stages float operands as f16, in half the memory and half the registers. The sums stay in f32.
    half_products: bool = False

    @property
    def across(self) -> int:
        """How many of a workgroup's tiles lie along the columns."""
        return self.workgroup // self.row_tiles

    def legal(self, linears: list[Linear], options: KernelOptions) -> TileConfig:
        config, target = self._within_limits(linears, options.target)._holding_blocks(linears), options.target
        config = replace(
            config,
            row_tiles=power_of_two(min(self.row_tiles, config.workgroup // config._least_across(linears))),
            float_products=self.float_products
            and linears[0].contractions[0].is_int8
            and not config.packed_dot,
            half_products=self.half_products and config.depth % 2 == 0 and may_round(linears, options),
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
        sums = StagedLoop(kernel, stage, tile, left, right).run(local)
        mend = partial(_in_f32_if_overflowed, kernel, tile) if self._checks(linear) else None
        tile.finish(kernel, sums, along, mend=mend)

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


def may_round(linears: list[Linear], options: KernelOptions) -> bool:
    """Whether the operands may be staged as f16."""
    return options.rounds_to_f16 and all(x.may_round for linear in linears for x in linear.contractions)


def _in_f32_if_overflowed(kernel: Kernel, tile: Tile, row: Index, sums: list[Reg]) -> list[Reg]:
    again = partial(sums_in_f32, kernel, tile.linear, tile.batch, row, tile.first_column, tile.width)
    has_failed = has_overflowed(kernel, tile.linear, row, sums)
    return kernel.b.branch(has_failed, ["f32"] * len(sums), again, lambda: sums)
