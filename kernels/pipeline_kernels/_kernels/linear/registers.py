"""The linear in which each invocation computes a tile in registers, straight from memory.

The tiles form one flat range, from which an invocation derives its row and column. So only the last workgroup
of a ragged shape has invocations to spare.
"""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from pipeline_errors import CompileError
from pipeline_ir.layout import power_of_two
from pipeline_ir.sizes import Dim, most
from pipeline_kernels._analysis.index import ZERO, Index
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.config import TileConfig
from pipeline_kernels._kernels.linear.factors import apply_scales
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.products import add_each, add_products
from pipeline_kernels._kernels.linear.tiles import Tile
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import Target

_MAX_PRODUCTS = 2048
# Steps. A shorter tap would spend much of its time on finding its addresses.
_LONG_TAP = 64


@dataclass(frozen=True, kw_only=True)
class RegistersConfig(TileConfig):
    family = "registers"

    # How many invocations share one tile, by splitting its sum.
    lanes: int = 1
    # Whether each workgroup keeps to one row of tiles, which makes its loads of the input uniform.
    uniform_rows: bool = False
    # The same for one column of tiles, and the weights.
    uniform_columns: bool = False
    # Square workgroups on a two-dimensional grid, in place of the flat range of tiles.
    square_grid: bool = False

    def legal(self, linears: list[Linear], options: KernelOptions) -> RegistersConfig:
        """A very long sum is unrolled further, on a smaller tile, to stay within the limit on iterations."""
        config = self._within_limits(linears, options.target)._holding_blocks(linears)
        sizes = max((linear.sizes for linear in linears), key=lambda sizes: sizes.groups)
        rows, columns, depth = config.rows, config.columns, config.depth
        while sizes.groups * (sizes.depth // depth + sizes.depth % depth + 1) > options.target.max_loop_steps:
            if depth == sizes.depth or depth >= _MAX_PRODUCTS:
                raise CompileError(
                    f"a sum of {sizes.groups * sizes.depth} products is too long for one kernel"
                )
            depth = min(depth * 2, sizes.depth)
            while depth * rows * columns > _MAX_PRODUCTS:
                rows, columns = (rows // 2, columns) if rows > 1 else (rows, columns // 2)
        across = config._least_across(linears)
        lanes = power_of_two(min(self.lanes, config.workgroup // across))
        config = replace(config, rows=rows, columns=columns, depth=depth, lanes=lanes)
        return replace(
            config,
            square_grid=self.square_grid and _square(config)[1] >= across,
            uniform_columns=self.uniform_columns and across == 1,
        )

    def workgroups(self, linear: Linear, target: Target) -> Dim:
        return -(-math.prod(_tile_counts(linear, self)) * self.lanes // self.workgroup)

    def emit_workgroup(self, kernel: Kernel, linear: Linear, workgroup: Index, local: Index) -> None:
        _emit(kernel, linear, self, workgroup, local)


def _emit(kernel: Kernel, linear: Linear, config: RegistersConfig, workgroup: Index, local: Index) -> None:
    b, counts = kernel.b, _tile_counts(linear, config)
    number, lane = (workgroup * config.workgroup + local) // config.lanes, local % config.lanes
    batch, row, column = kernel.call_sizes.unflatten(number.clamp(0, most(math.prod(counts)) - 1), counts)
    high, wide = _block(config)
    if high > 1:
        batch, row, column, down, across = kernel.call_sizes.unflatten(
            number, (counts[0], counts[1] // high, counts[2] // wide, high, wide)
        )
        row, column = row * high + down, column * wide + across
    tile = Tile.at(
        b,
        linear,
        batch,
        row,
        column,
        config,
        kernel.call_sizes.below(number, math.prod(counts)),
        b.below(lane, 1),
    )
    sums = accumulate(kernel, tile, config, lane)
    tile.finish(kernel, kernel.across_lanes(lane, sums, add_each), local // config.lanes, config.lanes)


def accumulate(kernel: Kernel, tile: Tile, config: RegistersConfig, lane: Index = ZERO) -> list[Reg]:
    b, sizes, is_scaled = kernel.b, tile.linear.sizes, tile.linear.is_scaled
    iterations, rest = divmod(sizes.depth, config.depth)
    # Lanes share out the groups where there are enough, and else the steps within each. On a GPU they share
    # a convolution's channels if those divide evenly, as nine taps never do.
    target, is_even = kernel.target, not is_scaled and not rest and iterations % (lane.high + 1) == 0
    by_groups = sizes.groups > max(lane.high, 1) and (target.simd_lanes or not is_even)
    group_lane, step_lane = (lane, ZERO) if by_groups else (ZERO, lane)

    def add_tap(group: Index, totals: list[Reg]) -> list[Reg]:
        """Finds each row's place in the image anew, since that would take two more registers."""
        with b.without_hoisting():
            return add_group(group, totals)

    def add_group(group: Index, totals: list[Reg]) -> list[Reg]:
        take = partial(add_products, kernel, tile, group, packed=config.packed_dot)
        sums = tile.group_zeros(b) if is_scaled else totals
        limit = tile.linear.iterations(kernel, config.depth, iterations)
        sums = b.loop(
            iterations,
            sums,
            lambda iteration, x: take(iteration * config.depth, config.depth, x),
            step_lane,
            limit,
        )
        sums = b.loop(rest, sums, lambda step, x: take(step + iterations * config.depth, 1, x), step_lane)
        return apply_scales(kernel, tile, group, totals, sums) if is_scaled else sums

    is_tight = target.has_few_registers and not target.simd_lanes and not is_scaled and sizes.groups > 1
    # A driver that unrolls a short sum loads more than it has registers for. Only unrolling a ragged one
    # makes its addresses constant.
    keeps_loops = rest <= 1 and not (config.packed_dot or target.simd_lanes)
    with b.keeping_loops() if keeps_loops else nullcontext():
        add = add_tap if is_tight and sizes.depth >= _LONG_TAP else add_group
        return b.loop(sizes.groups, tile.zeros(b, tile.linear.accumulator), add, group_lane)


def _tile_counts(linear: Linear, config: RegistersConfig) -> tuple[Dim, Dim, Dim]:
    high, wide = _block(config)
    batches, down, across = linear.tiles(config.rows * high, config.columns * wide)
    return batches, down * high, across * wide


def _block(config: RegistersConfig) -> tuple[int, int]:
    """The rows and columns of tiles that stay together in a workgroup."""
    tiles = config.workgroup // config.lanes
    if config.square_grid:
        return _square(config)
    return (tiles, 1) if config.uniform_columns else (1, tiles if config.uniform_rows else 1)


def _square(config: RegistersConfig) -> tuple[int, int]:
    tiles = config.workgroup // config.lanes
    high = 1 << (tiles.bit_length() - 1) // 2
    return high, tiles // high
