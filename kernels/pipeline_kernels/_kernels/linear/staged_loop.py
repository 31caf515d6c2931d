"""The staged kernel's loop: it fills a stage, and adds that stage's products to each tile."""

from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial

from pipeline_kernels._analysis.index import ZERO, Index
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.factors import add_group
from pipeline_kernels._kernels.linear.products import multiply, read
from pipeline_kernels._kernels.linear.stages import Side, Stage
from pipeline_kernels._kernels.linear.tiles import Tile

# On a GPU, a run of up to so many steps has no loop of its own.
_UNROLLED_STEPS = 32
# Nor have the groups of a stage, if a tile takes no more products from it than this.
UNROLLED_PRODUCTS = 2048


@dataclass(frozen=True)
class StagedLoop:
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
        with kernel.b.keeping_loops() if self._is_gpu else nullcontext():
            return self._add_rest(kernel.b.loop(count, zeros, partial(self._add_stage, local), limit=limit))

    @property
    def _is_gpu(self) -> bool:
        return not self.kernel.target.simd_lanes

    @property
    def _is_wide(self) -> bool:
        """The shorter side of a tile waits in registers while the longer one passes."""
        return self._is_gpu and len(self.tile.weights) > self.tile.height

    def _add_stage(self, local: Index, number: Index, totals: list[Reg]) -> list[Reg]:
        kernel, first = self.kernel, number * self.stage.length
        with ExitStack() as stack:
            if self._is_gpu:
                stack.enter_context(kernel.b.without_hoisting())
                stack.enter_context(kernel.b.loading_first())
            self.left.fill(first, local)
            self.right.fill(first, local)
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
            rows, columns = self.left.factors(number, group), self.right.factors(number, group)
            if not self._is_wide:
                return add_group(linear, totals, sums, rows, columns)
            held, totals = list(rows), totals.copy()
            for column, factors in enumerate(columns):
                places = self.tile.places_of(column)
                before, own = [totals[n] for n in places], [sums[n] for n in places]
                added = add_group(linear, before, own, held, [factors])
                for place, total in zip(places, added, strict=True):
                    totals[place] = total
            return totals

        if not self._is_gpu or len(totals) * stage.length * stage.depth > UNROLLED_PRODUCTS:
            remaining = self._remaining(first)
            return b.loop(stage.groups, totals, add, limit=remaining and remaining / stage.per_group)
        totals = add(ZERO, totals)
        # Even where all stages are whole, the test keeps a driver from holding two groups' sums at once.
        for number in range(1, stage.groups):
            is_there = b.index(first) < stage.iterations - number * stage.per_group
            totals = b.branch(
                is_there, ["f32"] * len(totals), partial(add, Index(number), totals), totals.copy
            )
        return totals

    def _add_iterations(
        self, first: Index, start: Index, count: int, sums: list[Reg], limit: Reg | None = None
    ) -> list[Reg]:
        """From `start` on, within the stage that begins at the iteration `first`."""
        b, tile, packed = self.kernel.b, self.tile, self.stage.packing == "bytes"

        def add(iteration: Index, sums: list[Reg]) -> list[Reg]:
            rows, columns = (side.read(first, start + iteration) for side in (self.left, self.right))
            if not self._is_wide:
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
