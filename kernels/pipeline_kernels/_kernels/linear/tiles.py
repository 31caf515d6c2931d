"""The part of a linear's result that one invocation holds in its registers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch_mlir import ir

from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.index import Index
from pipeline_kernels._codegen.builder import KernelBuilder
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Kind, Reg
from pipeline_kernels._kernels.linear.config import TileConfig
from pipeline_kernels._kernels.linear.problem import Linear

# An epilogue for more elements than this is a loop over the tile's rows, to keep the code small.
_UNROLLED_EPILOGUE = 32

# An operand, and one of its rows or columns.
Line = tuple[ir.Value, Index]
_Mend = Callable[[Index, list[Reg]], list[Reg]]


@dataclass(frozen=True)
class Tile:
    """Part of a result.

    Where it hangs over the edge, it computes the last row or column again, and stores nothing.
    """

    linear: Linear
    batch: Index
    first_row: Index
    first_column: Index
    height: int
    width: int
    is_active: Reg
    # How far apart its columns lie.
    spacing: int = 1

    @staticmethod
    def at(
        b: KernelBuilder,
        linear: Linear,
        batch: Index,
        row: Index,
        column: Index,
        config: TileConfig,
        *conditions: Reg,
    ) -> Tile:
        """`row` and `column` count tiles, and may lie past the last."""
        down, across = -(-linear.sizes.rows // config.rows), -(-linear.sizes.columns // config.columns)
        is_active = b.all_of([*conditions, b.below(row, down), b.below(column, across)])
        first = row.clamp(0, down - 1) * config.rows, column.clamp(0, across - 1) * config.columns
        return Tile(linear, batch, *first, config.rows, config.columns, is_active)

    @property
    def rows(self) -> list[Index]:
        return [(self.first_row + n).clamp(0, self.linear.sizes.rows - 1) for n in range(self.height)]

    @property
    def columns(self) -> list[Index]:
        last = self.linear.sizes.columns - 1
        return [(self.first_column + n * self.spacing).clamp(0, last) for n in range(self.width)]

    @property
    def inputs(self) -> list[Line]:
        return [(self.linear.contractions[0].left, row) for row in self.rows]

    @property
    def weights(self) -> list[Line]:
        """One for each of a row's accumulators."""
        return [
            (contraction.right, column) for column in self.columns for contraction in self.linear.contractions
        ]

    def by_rows(self) -> list[Tile]:
        return [replace(self, first_row=self.first_row + n, height=1) for n in range(self.height)]

    def places_of(self, column: int) -> list[int]:
        """Where a column's sums lie among the tile's, row by row."""
        partners = len(self.linear.contractions)
        firsts = ((row * self.width + column) * partners for row in range(self.height))
        return [first + partner for first in firsts for partner in range(partners)]

    def zeros(self, b: KernelBuilder, kind: Kind) -> list[Reg]:
        return [b.constant(0, kind)] * (self.height * len(self.weights))

    def group_zeros(self, b: KernelBuilder) -> list[Reg]:
        """A group's sums. Offsets also need the total of each row's inputs, and those come last."""
        kind = self.linear.product_type
        return self.zeros(b, kind) + [b.constant(0, kind)] * (self.height * self.linear.has_offsets)

    def finish(
        self, kernel: Kernel, sums: list[Reg], lane: Index, stride: int = 1, mend: _Mend | None = None
    ) -> None:
        """`lane` and `stride` are as for `Linear.write`. `mend` may change each row's sums."""
        b, sizes, count = kernel.b, self.linear.sizes, len(self.linear.contractions)
        span, is_alone = self.width * count, len(Contraction.all_in(kernel.function)) == count

        def write_row(row: Index, pending: list[Reg]) -> list[Reg]:
            row = self.first_row + row
            is_inside = self.is_active & b.below(row, sizes.rows)
            own = mend(row, pending[:span]) if mend else pending
            elements = [
                (
                    (self.batch, row.clamp(0, sizes.rows - 1), column),
                    own[n * count : (n + 1) * count],
                    is_inside & b.below(self.first_column + n, sizes.columns),
                )
                for n, column in enumerate(self.columns)
            ]
            self.linear.write(kernel, elements, lane, stride, is_last=is_alone)
            # Registers cannot be indexed, so the loop writes the first row and shifts the others up.
            return pending[span:] + pending[-span:]

        if mend or len(sums) > _UNROLLED_EPILOGUE:
            b.loop(self.height, sums, write_row)
        else:
            for row in range(self.height):
                sums = write_row(Index(row), sums)
