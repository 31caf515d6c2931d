"""What the linear's variants share: which tile an invocation has, and its epilogue."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch_mlir import ir

from pipeline_ir.attributes.records import Box
from pipeline_ir.layout import power_of_two
from pipeline_ir.sizes import Dim, evaluate, least, maximum, minimum, most
from pipeline_ir.traversal import returned_values
from pipeline_ir.values import type_of
from pipeline_kernels._analysis.columns import Columns
from pipeline_kernels._analysis.contraction import Contraction, Sizes
from pipeline_kernels._analysis.epilogue import Cover, Element, Epilogue
from pipeline_kernels._analysis.extents import box_of, reduced_extent, union
from pipeline_kernels._analysis.index import Index, substitute, variables
from pipeline_kernels._codegen.builder import Builder
from pipeline_kernels._codegen.elements import Elements
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.memory import Write
from pipeline_kernels._codegen.registers import Kind, Reg
from pipeline_kernels._codegen.scalars import Scalar
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.prologue import hold_prologue, write_for_others
from pipeline_kernels._kernels.update import write_to
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import Target

# An epilogue for more elements than this is a loop over the tile's rows, to keep the code small.
_UNROLLED_EPILOGUE = 32
MAX_SIDE, _MAX_TILE = 64, 512

# An operand, and one of its rows or columns.
Line = tuple[ir.Value, Index]


@dataclass(frozen=True)
class Linear:
    """Contractions of one input and size, and the results that follow from them alone."""

    contractions: list[Contraction]
    outputs: dict[ir.Value, Cover]
    # The batches, rows and columns that a call needs. A kernel's own indices count only those.
    extents: Box
    # The kernel is for calls of up to so many rows, unless this is 0.
    row_limit: int = 0
    # The sizes of the call that a configuration is being chosen for.
    sample: tuple[int, ...] = ()
    # Whether an operand that is kept as f16 reads as infinite where it overflows, which is quicker.
    reads_halves: bool = False

    @staticmethod
    def all_in(function: ir.Operation, contractions: Sequence[Contraction] = ()) -> list[Linear]:
        """Those with the most twins come first, so the first is the one that limits a configuration."""
        by_result = {each.result: each for each in contractions or Contraction.all_in(function)}
        epilogue, linears = Epilogue.of(function, list(by_result)), []
        covers = {x: epilogue.covers[x] for x in returned_values(function) if x in epilogue.covers}
        for twins in dict.fromkeys(map(epilogue.twins_of, epilogue.columns)):
            parts = {x: {at: y for at, y in covers[x].items() if y.sources <= twins} for x in covers}
            if outputs := {value: cover for value, cover in parts.items() if cover}:
                own = [x for x in by_result.values() if Columns(x.result) in twins]
                linears.append(Linear(own, outputs, functools.reduce(union, (box_of(x.result) for x in own))))
        return sorted(linears, key=lambda each: -len(each.contractions))

    @functools.cached_property
    def sizes(self) -> Sizes:
        """The most that the kernel's indices reach."""
        return Sizes._make([*(max(most(each), 1) for each in self.counts), *self.contractions[0].sizes[3:]])

    @functools.cached_property
    def counts(self) -> tuple[Dim, Dim, Dim]:
        """Of the batches, the rows and the columns."""
        batches, rows, columns = (
            evaluate(x.valid, self.sample) if self.sample else x.valid for x in self.extents
        )
        return batches, minimum(rows, self.row_limit) if self.row_limit else rows, columns

    def tiles(self, height: int, width: int) -> tuple[Dim, Dim, Dim]:
        batches, rows, columns = self.counts
        return batches, -(-rows // height), -(-columns // width)

    def turns(self, kernel: Kernel, steps: int, turns: int) -> Reg | None:
        """How many of a loop's turns, of so many steps each, hold all that is not masked."""
        needed = reduced_extent(self.contractions[0].op, self.sizes.groups * self.sizes.depth)
        return None if needed.is_whole else kernel.call_sizes.limit(-(-needed.end // steps), turns)

    def read(self, kernel: Kernel, operand: ir.Value, batch: Index, line: Index, *steps: Index) -> Reg:
        """An element of an input, of weights or of scales. A line past the last gives another."""
        axis = 1 if operand == self.contractions[0].left else 2
        line = kernel.call_sizes.place(self.extents[axis], line)
        elements = kernel.rounded_elements if self.reads_halves else kernel.elements
        return elements.register(operand, kernel.call_sizes.place(self.extents[0], batch), line, *steps)

    @property
    def accumulator(self) -> Kind:
        return type_of(self.contractions[0].result)

    @property
    def product_type(self) -> Kind:
        return self.contractions[0].product_type

    @property
    def is_scaled(self) -> bool:
        return self.contractions[0].scale is not None

    def write(self, kernel: Kernel, elements: Sequence[tuple[tuple[Index, ...], Sequence[Reg], Reg]]) -> None:
        """Runs the epilogue.

        Each element is its `(b, m, n)`, each contraction's sum there, and whether to store it.
        """
        space, call_sizes = variables("tile", self.contractions[0].sizes[:3]), kernel.call_sizes
        writes: dict[ir.Value, list[Write]] = {value: [] for value in self.outputs}
        for at, sums, wanted in elements:
            totals = dict(zip((each.result for each in self.contractions), sums, strict=True))
            values = dict(zip(space, map(call_sizes.place, self.extents, at), strict=True))
            wanted &= kernel.b.all_of(list(map(call_sizes.has, self.extents, at)))
            compute = _evaluator(kernel.elements, totals, values)
            for value, cover in self.outputs.items():
                writes[value] += [
                    write_to(kernel, value, substitute(point, values), compute(element), wanted)
                    for point, element in cover.items()
                ]
        for value, pending in writes.items():
            kernel.outputs[value].store(pending)


def _evaluator(
    elements: Elements, sums: dict[ir.Value, Reg], tile: dict[Index, Index]
) -> Callable[[Element], Scalar]:
    """Computes the elements that follow from some sums, at one place of their tile."""

    @functools.cache
    def compute(element: Element) -> Scalar:
        if element.value in sums:
            return sums[element.value]
        with elements.assuming({value: compute(each) for value, each in element.operands.items()}):
            return elements.at(element.value, substitute(element.point, tile))

    return compute


@dataclass(frozen=True, kw_only=True)
class LinearConfig(Config):
    """What the linear's families share. Each workgroup computes part of one of the dispatch's linears."""

    # The tile of the result.
    rows: int = 1
    columns: int = 1

    @abstractmethod
    def legal(self, linears: list[Linear], options: KernelOptions) -> LinearConfig:
        """The nearest configuration that the problem and the target allow, in any family."""

    @abstractmethod
    def workgroups(self, linear: Linear, target: Target) -> Dim: ...

    @abstractmethod
    def emit_workgroup(self, kernel: Kernel, linear: Linear, workgroup: Index, local: Index) -> None: ...

    def emit(self, kernel: Kernel) -> None:
        linears = [replace(each, row_limit=kernel.row_limit) for each in Linear.all_in(kernel.function)]
        counts = [self.workgroups(each, kernel.target) for each in linears]
        others = [x for x in kernel.outputs if not any(x in each.outputs for each in linears)]
        counts[0] = maximum(counts[0], 1) if others else counts[0]
        with kernel.launch(sum(counts), self.workgroup) as (workgroup, local):
            hold_prologue(kernel, local)
            kernel.share_out(
                workgroup, counts, lambda n, x: self.emit_workgroup(kernel, linears[n], x, local)
            )
            # Only so many workgroups are sure to run.
            sure = least(sum(counts))
            for result in others:
                with kernel.b.when(kernel.b.below(workgroup, sure)):
                    write_for_others(kernel, result, workgroup.clamp(0, sure - 1) * self.workgroup + local)

    def _within_limits(self, linears: list[Linear], target: Target) -> Self:
        columns = max(1, min(self.columns, MAX_SIDE, max(each.sizes.columns for each in linears)))
        return replace(
            self,
            rows=max(1, min(self.rows, MAX_SIDE, linears[0].sizes.rows, _MAX_TILE // columns)),
            columns=columns,
            workgroup=power_of_two(min(self.workgroup, target.max_workgroup_size)),
            narrow_indices=self.narrow_indices and "int16" in target.features,
        )


@dataclass(frozen=True, kw_only=True)
class TileConfig(LinearConfig):
    """Each invocation holds a tile in its registers."""

    # How many steps of the sum one turn of the loop takes.
    depth: int = 4
    # Multiplies four pairs of bytes in one instruction.
    packed_dot: bool = False

    def _within_limits(self, linears: list[Linear], target: Target) -> Self:
        first = linears[0].contractions[0]
        return replace(
            super()._within_limits(linears, target),
            depth=max(1, min(self.depth, MAX_SIDE, first.sizes.depth)),
            packed_dot=self.packed_dot and first.is_int8 and "int8_dot" in target.features,
        )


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
        b: Builder,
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
        return [(each.right, column) for column in self.columns for each in self.linear.contractions]

    def zeros(self, b: Builder, kind: Kind) -> list[Reg]:
        return [b.constant(0, kind)] * (self.height * len(self.weights))

    def finish(self, kernel: Kernel, sums: list[Reg]) -> None:
        b, sizes, count = kernel.b, self.linear.sizes, len(self.linear.contractions)
        span = self.width * count

        def write_row(row: Index, pending: list[Reg]) -> list[Reg]:
            row = self.first_row + row
            is_inside = self.is_active & b.below(row, sizes.rows)
            elements = [
                (
                    (self.batch, row.clamp(0, sizes.rows - 1), column),
                    pending[n * count : (n + 1) * count],
                    is_inside & b.below(self.first_column + n, sizes.columns),
                )
                for n, column in enumerate(self.columns)
            ]
            self.linear.write(kernel, elements)
            # Registers cannot be indexed, so each row moves up to take its turn.
            return pending[span:] + pending[-span:]

        if len(sums) > _UNROLLED_EPILOGUE:
            b.loop(self.height, sums, write_row)
        else:
            for row in range(self.height):
                sums = write_row(Index(row), sums)
