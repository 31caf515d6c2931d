"""The tiled linear, which is also every matmul and, with the window's indexing fused into its input, convolution.

Each invocation computes a tile in registers. The tiles form one flat range, from which an invocation derives
its row and column, so only the last workgroup of a ragged shape has invocations to spare.
"""

import math
from collections.abc import Sequence

from pipeline_kernels._analysis.index import ZERO, Index, unflatten
from pipeline_kernels._analysis.layout import round_up
from pipeline_kernels._emit.builder import Reg
from pipeline_kernels._emit.kernel import Kernel
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.tiles import Linear, Tile, apply_scales, multiply, pack_bytes


def workgroups(linear: Linear, config: Config) -> int:
    return -(-math.prod(_tile_counts(linear, config)) * config.lanes // config.workgroup)


def emit_tiles(kernel: Kernel, linear: Linear, config: Config, workgroup: Index, local: Index) -> None:
    b, sizes, counts = kernel.b, linear.sizes, _tile_counts(linear, config)
    number, lane = (workgroup * config.workgroup + local) // config.lanes, local % config.lanes
    batch, row, column = unflatten(number.clamp(0, math.prod(counts) - 1), counts)
    if config.square_grid:
        high, wide = _square(config)
        batch, row, column, down, across = unflatten(
            number, (counts[0], counts[1] // high, counts[2] // wide, high, wide)
        )
        row, column = row * high + down, column * wide + across
    last_row, last_column = (sizes.rows - 1) // config.rows, (sizes.columns - 1) // config.columns
    limits = ((number, math.prod(counts)), (row, last_row + 1), (column, last_column + 1), (lane, 1))
    is_active = b.all_of([b.below(*each) for each in limits])
    first = row.clamp(0, last_row) * config.rows, column.clamp(0, last_column) * config.columns
    tile = Tile(linear, batch, *first, config.rows, config.columns, is_active)
    sums = _accumulate(kernel, tile, config, lane)
    tile.finish(
        kernel, kernel.across_lanes(lane, sums, lambda xs, ys: [x + y for x, y in zip(xs, ys, strict=True)])
    )


def _accumulate(kernel: Kernel, tile: Tile, config: Config, lane: Index) -> list[Reg]:
    b, at, sizes, first = kernel.b, kernel.elements.register, tile.linear.sizes, tile.linear.contractions[0]
    turns, rest = divmod(sizes.depth, config.depth)
    # Lanes share out the groups where there are enough, and else the steps within each.
    group_lane, step_lane = (lane, ZERO) if sizes.groups > max(lane.high, 1) else (ZERO, lane)

    def take(sums: Sequence[Reg], group: Index, start: Index, count: int) -> list[Reg]:
        steps = [start + n for n in range(count)]
        right = [
            [at(each.right, tile.batch, column, group, j) for j in steps] for each, column in tile.weights
        ]
        right = [pack_bytes(each) for each in right] if config.packed_dot else right
        results: list[Reg] = []
        for row in tile.rows:
            left = [at(first.left, tile.batch, row, group, j) for j in steps]
            left = pack_bytes(left) if config.packed_dot else left
            results += multiply(
                b, sums[len(results) :][: len(right)], [left], right, packed=config.packed_dot
            )
        return results

    def add_group(group: Index, totals: list[Reg]) -> list[Reg]:
        sums = totals if first.scale is None else tile.zeros(b, "i32")
        sums = b.loop(
            turns, sums, lambda turn, x: take(x, group, turn * config.depth, config.depth), step_lane
        )
        sums = b.loop(rest, sums, lambda step, x: take(x, group, step + turns * config.depth, 1), step_lane)
        return sums if first.scale is None else apply_scales(kernel, tile, group, totals, sums)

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
