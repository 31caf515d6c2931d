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
        for twins in dict.fromkeys(map(epilogue.partners_of, epilogue.columns)):
            parts = {x: {at: y for at, y in covers[x].items() if y.sources <= twins} for x in covers}
            if outputs := {value: cover for value, cover in parts.items() if cover}:
                own = [x for x in by_result.values() if Columns(x.result) in twins]
                linears.append(Linear(own, outputs, functools.reduce(union, (box_of(x.result) for x in own))))
        return sorted(linears, key=lambda each: -len(each.contractions))

    @functools.cached_property
    def sizes(self) -> ContractionSizes:
        """The most that the kernel's indices reach."""
        return ContractionSizes._make(
            [*(max(most(each), 1) for each in self.counts), *self.contractions[0].sizes[3:]]
        )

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
) -> Callable[[TileElement], Scalar]:
    """Computes the elements that follow from some sums, at one place of their tile."""

    @functools.cache
    def compute(element: TileElement) -> Scalar:
        if element.value in sums:
            return sums[element.value]
        with elements.assuming({value: compute(each) for value, each in element.operands.items()}):
            return elements.at(element.value, substitute(element.point, tile))

    return compute
