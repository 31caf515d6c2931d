"""The linear for a few rows, whose time goes to reading its weights once.

An invocation loads 16 bytes of a column at a time. The columns that are stored side by side go to
neighbouring invocations, which share their loads of the input, and the rest of the workgroup splits the sum.
So a subgroup reads contiguous memory. The partial sums are added by shuffles, then once in workgroup memory.
"""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass, replace

from pipeline_ir.layout import power_of_two
from pipeline_ir.sizes import Dim
from pipeline_kernels._analysis.index import Index, unflatten
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.config import TileConfig
from pipeline_kernels._kernels.linear.factors import apply_scales
from pipeline_kernels._kernels.linear.overflow import has_overflowed, sums_in_f32
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.products import add_each, add_products, write_run
from pipeline_kernels._kernels.linear.registers import RegistersConfig
from pipeline_kernels._kernels.linear.tiles import Tile
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import Target

_MAX_ROWS = _MAX_COLUMNS = 8


@dataclass(frozen=True, kw_only=True)
class VectorConfig(TileConfig):
    family = "vector"

    # How many neighbouring invocations take different columns.
    across: int = 4

    @property
    def lanes(self) -> int:
        """How many invocations split each sum."""
        return self.workgroup // self.across

    def legal(self, linears: list[Linear], options: KernelOptions) -> TileConfig:
        target, sizes, partners = options.target, linears[0].sizes, len(linears[0].contractions)
        config, widest = self._within_limits(linears, target), max(linear.sizes.columns for linear in linears)
        across = power_of_two(min(self.across, config.workgroup, widest))
        steps = sizes.groups * sizes.depth
        # An iteration takes whole groups, or part of one.
        depth = power_of_two(min(self.depth, steps, 64))
        if sizes.groups > 1 and depth % sizes.depth:
            depth = math.gcd(depth, sizes.depth)
        columns = min(config.columns, _MAX_COLUMNS, -(-widest // across))
        config = replace(
            config, rows=min(config.rows, _MAX_ROWS), columns=columns, across=across, depth=depth
        )
        team_bytes = 4 * config.rows * columns * across * partners
        while config.lanes > 1 and config._teams(target) * team_bytes > target.max_shared_memory * 3 // 4:
            config = replace(config, workgroup=config.workgroup // 2)
        fits = team_bytes <= target.max_shared_memory * 3 // 4
        if fits and steps // depth // config.lanes <= target.max_loop_steps // 2:
            return config
        return RegistersConfig.like(config.fields() | {"lanes": config.lanes}).legal(linears, options)

    def workgroups(self, linear: Linear, target: Target) -> Dim:
        return math.prod(self._block_counts(linear))

    def emit_workgroup(self, kernel: Kernel, linear: Linear, workgroup: Index, local: Index) -> None:
        batch, down, along = kernel.call_sizes.unflatten(workgroup, self._block_counts(linear))
        first_row, first_column = down * self.rows, along * (self.across * self.columns)
        tile = Tile(
            replace(linear, reads_halves=kernel.rounded_elements is not kernel.elements),
            batch,
            first_row,
            first_column + local % self.across,
            self.rows,
            self.columns,
            kernel.b.constant(True, "i1"),
            spacing=self.across,
        )
        sums = self._accumulate(kernel, tile, local // self.across)
        self._finish(kernel, replace(tile, first_column=first_column), sums, local)

    def _accumulate(self, kernel: Kernel, tile: Tile, lane: Index) -> list[Reg]:
        b, linear, sizes = kernel.b, tile.linear, tile.linear.sizes

        def take(first: Index, count: int, totals: list[Reg]) -> list[Reg]:
            run = min(count, sizes.depth)
            for start in (first + done for done in range(0, count, run)):
                group, step = unflatten(start, sizes[3:])
                sums = tile.group_zeros(b) if linear.is_scaled else totals
                sums = add_products(kernel, tile, group, step, run, sums, packed=self.packed_dot)
                totals = apply_scales(kernel, tile, group, totals, sums) if linear.is_scaled else sums
            return totals

        iterations, rest = divmod(sizes.groups * sizes.depth, self.depth)
        zeros, limit = tile.zeros(b, linear.accumulator), linear.iterations(kernel, self.depth, iterations)
        totals = b.loop(
            iterations, zeros, lambda iteration, x: take(iteration * self.depth, self.depth, x), lane, limit
        )
        return b.loop(rest, totals, lambda step, x: take(step + iterations * self.depth, 1, x), lane)

    def _finish(self, kernel: Kernel, block: Tile, sums: list[Reg], local: Index) -> None:
        """Each team sums up by shuffles. Then an invocation for each result adds the teams' sums."""
        b, linear, teams = kernel.b, block.linear, self._teams(kernel.target)
        size, width, partners = self.workgroup // teams, self.across * self.columns, len(linear.contractions)
        sums = kernel.across_lanes(local % size // self.across, sums, add_each, stride=self.across)
        shares = kernel.shared("shares", linear.accumulator, teams * len(sums) * self.across)

        def place(team: Index | int, row: Index | int, column: Index, partner: int) -> Index:
            return column + (Index(partner) * self.rows + row) * (width * teams) + team * width

        with b.when(b.below(local % size, self.across)):
            for n, total in enumerate(sums):
                row, column, partner = (
                    n // (self.columns * partners),
                    n // partners % self.columns,
                    n % partners,
                )
                shares[place(local // size, row, local % self.across + column * self.across, partner)] = total
        kernel.barrier()
        # Results narrower than a word are written four at a time, so that no two invocations share one.
        is_narrow = any(
            kernel.outputs[output].layout.bits < 32 for output in linear.outputs if output in kernel.outputs
        )
        count = math.gcd(width, 4) if is_narrow else 1

        def write(item: Index, _: object) -> list[Reg]:
            row, first = item * count // width, item * count % width
            totals = [
                functools.reduce(
                    operator.add, (shares[place(team, row, first + n, partner)] for team in range(teams))
                )
                for n in range(count)
                for partner in range(partners)
            ]
            row, first, sums = block.first_row + row, block.first_column + first, totals
            if linear.reads_halves:
                again = functools.partial(sums_in_f32, kernel, linear, block.batch, row, first, count)
                has_failed = has_overflowed(kernel, linear, row, totals)
                sums = b.branch(has_failed, ["f32"] * len(totals), again, lambda: totals)
            write_run(kernel, linear, block.batch, row, first, sums)
            return []

        b.loop(self.rows * width // count, [], write, local)

    def _teams(self, target: Target) -> int:
        """The parts of a workgroup that cannot reach each other by shuffles."""
        return max(1, self.workgroup // max(target.subgroup, self.across))

    def _block_counts(self, linear: Linear) -> tuple[Dim, Dim, Dim]:
        return linear.tiles(self.rows, self.across * self.columns)
