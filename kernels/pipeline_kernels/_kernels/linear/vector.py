"""The linear for a few rows, whose time goes to reading its weights once.

An invocation loads 16 bytes of a column at a time. The columns that are stored side by side go to
neighbouring invocations, which share their loads of the input, and the rest of the workgroup splits the sum.
So a subgroup reads contiguous memory. The partial sums are added by shuffles, then once in workgroup memory.

Rows that one invocation has no registers for go to its neighbours, which share its loads of the weights.
"""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass, replace

from pipeline_ir.blocks import BLOCK
from pipeline_ir.layout import power_of_two
from pipeline_ir.sizes import Dim
from pipeline_kernels._analysis.index import Index, unflatten
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.config import TileConfig, writes_blocks
from pipeline_kernels._kernels.linear.factors import apply_scales, weight_scaler
from pipeline_kernels._kernels.linear.overflow import has_overflowed, sums_in_f32
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.products import add_each, add_products, write_run
from pipeline_kernels._kernels.linear.registers import RegistersConfig
from pipeline_kernels._kernels.linear.tiles import Tile
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import Target

_MAX_ROWS = _MAX_COLUMNS = 8
# With no more lanes and no more sums in a workgroup, its memory alone adds them sooner than shuffles help to.
_FEW_LANES, _FEW_SUMS = 16, 2048


@dataclass(frozen=True, kw_only=True)
class VectorConfig(TileConfig):
    family = "vector"

    # How many neighbouring invocations take different columns.
    across: int = 4
    # How many such runs of invocations take different rows.
    down: int = 1

    @property
    def tiles(self) -> int:
        """How many different tiles a workgroup holds."""
        return self.across * self.down

    @property
    def lanes(self) -> int:
        """How many invocations split each sum."""
        return self.workgroup // self.tiles

    def scales_weights(self, linear: Linear) -> bool:
        """Whether to scale each weight. Rows share that work, and it spares the sums of a group."""
        return linear.product_type == "f32" and self.rows > 1

    def legal(self, linears: list[Linear], options: KernelOptions) -> TileConfig:
        target, sizes, partners = options.target, linears[0].sizes, len(linears[0].contractions)
        config, widest = self._within_limits(linears, target), max(linear.sizes.columns for linear in linears)
        across = power_of_two(min(self.across, config.workgroup, widest))
        steps = sizes.groups * sizes.depth
        # An iteration takes whole groups, or part of one.
        depth = power_of_two(min(self.depth, steps, 64))
        for linear in linears:
            if linear.sizes.groups > 1 and depth % linear.sizes.depth:
                depth = math.gcd(depth, linear.sizes.depth)
        columns = min(config.columns, _MAX_COLUMNS, -(-widest // across))
        if writes_blocks(linears):
            columns = power_of_two(columns)
            across = max(across, BLOCK // columns)
            config = replace(config, workgroup=max(config.workgroup, across))
        rows = min(config.rows, _MAX_ROWS)
        down = power_of_two(min(self.down, config.workgroup // across, 2 * -(-sizes.rows // rows) - 1))
        config = replace(config, rows=rows, columns=columns, across=across, down=down, depth=depth)
        team_bytes, memory = 4 * rows * columns * config.tiles * partners, target.max_shared_memory * 3 // 4
        while config.lanes > 1 and config._teams(target, partners) * team_bytes > memory:
            config = replace(config, workgroup=config.workgroup // 2)
        if team_bytes <= memory and steps // depth // config.lanes <= target.max_loop_steps // 2:
            return config
        return RegistersConfig.like(config.fields() | {"lanes": config.lanes}).legal(linears, options)

    def workgroups(self, linear: Linear, target: Target) -> Dim:
        return math.prod(self._block_counts(linear))

    def emit_workgroup(self, kernel: Kernel, linear: Linear, workgroup: Index, local: Index) -> None:
        batch, along, down = kernel.call_sizes.unflatten(workgroup, self._block_counts(linear))
        first_row, first_column = down * (self.down * self.rows), along * (self.across * self.columns)
        tile = Tile(
            replace(linear, reads_halves=kernel.rounded_elements is not kernel.elements),
            batch,
            first_row + local % self.tiles // self.across * self.rows,
            first_column + local % self.across,
            self.rows,
            self.columns,
            kernel.b.constant(True, "i1"),
            spacing=self.across,
        )
        sums = self._accumulate(kernel, tile, local // self.tiles)
        self._finish(kernel, replace(tile, first_row=first_row, first_column=first_column), sums, local)

    def _accumulate(self, kernel: Kernel, tile: Tile, lane: Index) -> list[Reg]:
        b, linear, sizes = kernel.b, tile.linear, tile.linear.sizes

        def take(first: Index, count: int, totals: list[Reg]) -> list[Reg]:
            run = min(count, sizes.depth)
            for start in (first + done for done in range(0, count, run)):
                group, step = unflatten(start, sizes[3:])
                totals = self._add_run(kernel, tile, group, step, run, totals)
            return totals

        iterations, rest = divmod(sizes.groups * sizes.depth, self.depth)
        zeros, limit = tile.zeros(b, linear.accumulator), linear.iterations(kernel, self.depth, iterations)
        totals = b.loop(
            iterations, zeros, lambda iteration, x: take(iteration * self.depth, self.depth, x), lane, limit
        )
        return b.loop(rest, totals, lambda step, x: take(step + iterations * self.depth, 1, x), lane)

    def _add_run(
        self, kernel: Kernel, tile: Tile, group: Index, start: Index, count: int, totals: list[Reg]
    ) -> list[Reg]:
        """Takes `count` steps of one group, in the order that holds the fewest values."""
        linear, width = tile.linear, len(tile.weights)
        if self.packed_dot and tile.height > 1:
            # The run's weights fit a few words, so each row ends before the next begins.
            return [
                total
                for n, row in enumerate(tile.by_rows())
                for total in self._add_run(kernel, row, group, start, count, totals[n * width :][:width])
            ]
        take = functools.partial(add_products, kernel, tile, group, start, count, packed=self.packed_dot)
        if not linear.is_scaled:
            return take(totals)
        if self.scales_weights(linear):
            return take(totals, decode=weight_scaler(kernel, tile, group))
        return apply_scales(kernel, tile, group, totals, take(tile.group_zeros(kernel.b)))

    def _finish(self, kernel: Kernel, block: Tile, sums: list[Reg], local: Index) -> None:
        """Each team sums up by shuffles. Then an invocation for each result adds the teams' sums."""
        b, linear, partners = kernel.b, block.linear, len(block.linear.contractions)
        teams = self._teams(kernel.target, partners)
        size, height, width = self.workgroup // teams, self.down * self.rows, self.across * self.columns
        sums = kernel.across_lanes(local % size // self.tiles, sums, add_each, stride=self.tiles)
        shares = kernel.shared("shares", linear.accumulator, teams * len(sums) * self.tiles)

        def place(team: Index | int, row: Index, column: Index, partner: int) -> Index:
            return column + (row + partner * height) * (width * teams) + team * width

        with b.when(b.below(local % size, self.tiles)):
            top, left = local % self.tiles // self.across * self.rows, local % self.across
            places = itertools.product(range(self.rows), range(self.columns), range(partners))
            for (row, column, partner), total in zip(places, sums, strict=True):
                shares[place(local // size, top + row, left + column * self.across, partner)] = total
        kernel.barrier()
        # Results narrower than a word are written together, so that no two invocations share one.
        bits = [kernel.outputs[output].layout.bits for output in linear.outputs if output in kernel.outputs]
        count = math.gcd(width, 4, 4 if linear.block_reductions else 32 // min([32, *bits]))

        def write(item: Index, _: object) -> list[Reg]:
            row, first = item * count // width, item * count % width
            # Team by team, since a driver loads a team's neighbouring sums at once.
            own = list(itertools.product(range(count), range(partners)))
            parts = (
                [shares[place(team, row, first + n, partner)] for n, partner in own] for team in range(teams)
            )
            totals = functools.reduce(add_each, parts)
            row, first, sums = block.first_row + row, block.first_column + first, totals
            if linear.reads_halves:
                again = functools.partial(sums_in_f32, kernel, linear, block.batch, row, first, count)
                has_failed = has_overflowed(kernel, linear, row, totals)
                sums = b.branch(has_failed, ["f32"] * len(totals), again, lambda: totals)
            write_run(kernel, linear, block.batch, row, first, sums, local)
            return []

        b.loop(height * width // count, [], write, local)

    def _teams(self, target: Target, partners: int) -> int:
        """The parts of a workgroup that do not reach each other by shuffles."""
        if self.lanes <= _FEW_LANES and self.workgroup * self.rows * self.columns * partners <= _FEW_SUMS:
            return self.lanes
        return max(1, self.workgroup // max(target.subgroup, self.tiles))

    def _block_counts(self, linear: Linear) -> tuple[Dim, Dim, Dim]:
        """Rows come last, so that blocks with the same weights run together and find them in the cache."""
        batches, down, along = linear.tiles(self.down * self.rows, self.across * self.columns)
        return batches, along, down
