"""The tiled linear. It is also every matmul and, with a window fused into its input, every convolution.

Each invocation computes a tile in registers. The tiles form one flat range, from which an invocation derives
its row and column, so only the last workgroup of a ragged shape has invocations to spare.
"""

import math

from pipeline_kernels._analysis.index import ZERO, Index, unflatten
from pipeline_kernels._analysis.layout import round_up
from pipeline_kernels._emit.builder import Reg
from pipeline_kernels._emit.kernel import Kernel
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.steps import add_each, apply_scales, multiply, read
from pipeline_kernels._kernels.tiles import Linear, Tile
from pipeline_kernels._targets import Target

_STEPS = 4


def workgroups(linear: Linear, config: Config, target: Target) -> int:
    return -(-math.prod(_tile_counts(linear, config)) * config.lanes // config.workgroup)


def emit_tiles(kernel: Kernel, linear: Linear, config: Config, workgroup: Index, local: Index) -> None:
    b, counts = kernel.b, _tile_counts(linear, config)
    number, lane = (workgroup * config.workgroup + local) // config.lanes, local % config.lanes
    batch, row, column = unflatten(number.clamp(0, math.prod(counts) - 1), counts)
    if config.square_grid:
        high, wide = _square(config)
        batch, row, column, down, across = unflatten(
            number, (counts[0], counts[1] // high, counts[2] // wide, high, wide)
        )
        row, column = row * high + down, column * wide + across
    tile = Tile.at(
        b, linear, batch, row, column, config, b.below(number, math.prod(counts)), b.below(lane, 1)
    )
    sums = _accumulate(kernel, tile, config, lane)
    tile.finish(kernel, kernel.across_lanes(lane, sums, add_each))


def _accumulate(kernel: Kernel, tile: Tile, config: Config, lane: Index) -> list[Reg]:
    b, sizes, is_scaled = kernel.b, tile.linear.sizes, tile.linear.is_scaled
    turns, rest = divmod(sizes.depth, config.depth)
    # Lanes share out the groups where there are enough, and else the steps within each.
    group_lane, step_lane = (lane, ZERO) if sizes.groups > max(lane.high, 1) else (ZERO, lane)

    def add_group(group: Index, totals: list[Reg]) -> list[Reg]:
        def take(start: Index, count: int, sums: list[Reg]) -> list[Reg]:
            # A few steps at a time: the loads are still shared, but few decoded values wait in registers.
            for done in range(0, count, _STEPS):
                steps = (group, start + done, min(_STEPS, count - done), config)
                left, right = (
                    read(kernel, tile.batch, lines, *steps) for lines in (tile.inputs, tile.weights)
                )
                sums = multiply(b, sums, left, list(right), packed=config.packed_dot)
            return sums

        sums = tile.zeros(b, "i32") if is_scaled else totals
        sums = b.loop(turns, sums, lambda turn, x: take(turn * config.depth, config.depth, x), step_lane)
        sums = b.loop(rest, sums, lambda step, x: take(step + turns * config.depth, 1, x), step_lane)
        return apply_scales(kernel, tile, group, totals, sums) if is_scaled else sums

    return b.loop(sizes.groups, tile.zeros(b, tile.linear.accumulator), add_group, group_lane)


def _tile_counts(linear: Linear, config: Config) -> tuple[int, int, int]:
    sizes = linear.sizes
    high, wide = (
        _square(config)
        if config.square_grid
        else (1, config.workgroup // config.lanes if config.uniform_rows else 1)
    )
    return (
        sizes.batch,
        round_up(-(-sizes.rows // config.rows), high),
        round_up(-(-sizes.columns // config.columns), wide),
    )


def _square(config: Config) -> tuple[int, int]:
    tiles = config.workgroup // config.lanes
    high = 1 << (tiles.bit_length() - 1) // 2
    return high, tiles // high
