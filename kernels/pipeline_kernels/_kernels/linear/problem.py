"""What a linear's kernel computes: its sizes, how it reads an operand, and how it runs its epilogue."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.attributes.records import Box
from pipeline_ir.sizes import Dim, evaluate, minimum, most
from pipeline_ir.traversal import returned_values
from pipeline_ir.values import type_of
from pipeline_kernels._analysis.columns import Columns
from pipeline_kernels._analysis.contraction import Contraction, ContractionSizes
from pipeline_kernels._analysis.epilogue import Cover, Epilogue, TileElement
from pipeline_kernels._analysis.extents import box_of, reduced_extent, union
from pipeline_kernels._analysis.index import Index, substitute, variables
from pipeline_kernels._codegen.elements import Elements
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.memory import Write
from pipeline_kernels._codegen.registers import Kind, Reg
from pipeline_kernels._codegen.scalars import Scalar
from pipeline_kernels._kernels.elementwise.update import write_to


@dataclass(frozen=True)
class Linear:
    """One contraction, or partners that share a tile, and the results that are computed from their sums."""

    contractions: list[Contraction]
    outputs: dict[ir.Value, Cover]
    # The batches, rows and columns that a call needs. A kernel's own indices count only those.
    extents: Box
    # The kernel is for calls of up to this many rows, unless this is 0.
    row_limit: int = 0
    # The sizes of the call that a configuration is being chosen for.
    sample: tuple[int, ...] = ()
    # Whether to read only the f16 copy of a split operand, which is infinite where that overflowed.
    reads_halves: bool = False

    @staticmethod
    def all_in(function: ir.Operation, contractions: Sequence[Contraction] = ()) -> list[Linear]:
        """Those with the most partners come first, so the first is the one that limits a configuration."""
        by_result = {
            contraction.result: contraction for contraction in contractions or Contraction.all_in(function)
        }
        epilogue, linears = Epilogue.of(function, list(by_result)), []
        covers = {
            value: epilogue.covers[value] for value in returned_values(function) if value in epilogue.covers
        }
        for partners in dict.fromkeys(map(epilogue.partners_of, epilogue.columns)):
            parts = {
                value: {point: element for point, element in cover.items() if element.sources <= partners}
                for value, cover in covers.items()
            }
            if outputs := {value: cover for value, cover in parts.items() if cover}:
                own = [
                    contraction for result, contraction in by_result.items() if Columns(result) in partners
                ]
                extents = functools.reduce(union, (box_of(contraction.result) for contraction in own))
                linears.append(Linear(own, outputs, extents))
        return sorted(linears, key=lambda linear: -len(linear.contractions))

    @functools.cached_property
    def sizes(self) -> ContractionSizes:
        """The most that the kernel's indices reach."""
        return ContractionSizes._make(
            [*(max(most(count), 1) for count in self.counts), *self.contractions[0].sizes[3:]]
        )

    @functools.cached_property
    def counts(self) -> tuple[Dim, Dim, Dim]:
        """How many batches, rows and columns a call has."""
        batches, rows, columns = (
            evaluate(extent.valid, self.sample) if self.sample else extent.valid for extent in self.extents
        )
        return batches, minimum(rows, self.row_limit) if self.row_limit else rows, columns

    def tiles(self, height: int, width: int) -> tuple[Dim, Dim, Dim]:
        batches, rows, columns = self.counts
        return batches, -(-rows // height), -(-columns // width)

    def iterations(self, kernel: Kernel, steps: int, iterations: int) -> Reg | None:
        """Where a loop of `steps` steps an iteration can stop, as the rest is masked. None for its end."""
        needed = reduced_extent(self.contractions[0].op, self.sizes.groups * self.sizes.depth)
        return None if needed.is_whole else kernel.call_sizes.limit(-(-needed.end // steps), iterations)

    def read(self, kernel: Kernel, operand: ir.Value, batch: Index, line: Index, *steps: Index) -> Reg:
        """An element of an operand, in the row or column `line`. One past the last is clamped."""
        axis = 1 if operand in self._row_operands else 2
        line = kernel.call_sizes.place(self.extents[axis], line)
        elements = kernel.rounded_elements if self.reads_halves else kernel.elements
        return elements.register(operand, kernel.call_sizes.place(self.extents[0], batch), line, *steps)

    @functools.cached_property
    def _row_operands(self) -> set[ir.Value | None]:
        return {self.contractions[0].left, self.contractions[0].factors.input_scale}

    @property
    def accumulator(self) -> Kind:
        return type_of(self.contractions[0].result)

    @property
    def product_type(self) -> Kind:
        return self.contractions[0].product_type

    @property
    def is_scaled(self) -> bool:
        return self.contractions[0].scale is not None

    @functools.cached_property
    def has_offsets(self) -> bool:
        return any(contraction.factors.offset is not None for contraction in self.contractions)

    @functools.cached_property
    def factor_counts(self) -> tuple[int, int]:
        """How many numbers a group has for each row, and for each column of all the partners."""
        of_row = (self.contractions[0].factors.input_scale is not None) + self.has_offsets
        return of_row, sum(len(contraction.factors.of_weights) for contraction in self.contractions)

    def write(self, kernel: Kernel, elements: Sequence[tuple[tuple[Index, ...], Sequence[Reg], Reg]]) -> None:
        """Runs the epilogue.

        Each element is its `(b, m, n)`, each contraction's sum there, and whether to store it.
        """
        space, call_sizes = variables("tile", self.contractions[0].sizes[:3]), kernel.call_sizes
        writes: dict[ir.Value, list[Write]] = {value: [] for value in self.outputs}
        for at, sums, wanted in elements:
            totals = dict(zip((contraction.result for contraction in self.contractions), sums, strict=True))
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
) -> Callable[[TileElement], Scalar]:
    """Computes the elements that follow from some sums, at one place of their tile."""

    @functools.cache
    def compute(element: TileElement) -> Scalar:
        if element.value in sums:
            return sums[element.value]
        with elements.assuming({value: compute(operand) for value, operand in element.operands.items()}):
            return elements.at(element.value, substitute(element.point, tile))

    return compute
