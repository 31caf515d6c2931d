"""What a linear's kernel computes: its sizes, how it reads an operand, and how it runs its epilogue."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch_mlir import ir

from pipeline_ir.attributes.records import Box
from pipeline_ir.blocks import BLOCK
from pipeline_ir.sizes import Dim, evaluate, minimum, most
from pipeline_ir.traversal import returned_values
from pipeline_ir.values import type_of
from pipeline_kernels._analysis.columns import Columns
from pipeline_kernels._analysis.contraction import Contraction, ContractionSizes
from pipeline_kernels._analysis.epilogue import Cover, Epilogue, TileElement
from pipeline_kernels._analysis.extents import box_of, reduced_extent, union
from pipeline_kernels._analysis.index import ZERO, Index, Point, substitute, variables
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._codegen.elements import Elements
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.memory import Write
from pipeline_kernels._codegen.registers import Kind, Reg
from pipeline_kernels._codegen.scalars import Scalar
from pipeline_kernels._kernels.elementwise.update import write_to
from pipeline_kernels._kernels.reductions.rows import join_shares, neutral_of

_Sums = tuple[Point, Sequence[Reg], Reg]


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

    @functools.cached_property
    def block_reductions(self) -> list[TileElement]:
        """Those of the epilogue, in order. A kernel then keeps each block within a few neighbours."""
        results = (element for cover in self.outputs.values() for element in cover.values())
        return list(dict.fromkeys(x for result in results for x in result.walk() if x.reduces))

    def write(
        self,
        kernel: Kernel,
        elements: Sequence[_Sums],
        lane: Index = ZERO,
        stride: int = 1,
        *,
        is_last: bool = False,
    ) -> None:
        """Runs the epilogue. Each element is its `(b, m, n)`, its partners' sums, and whether to store it.

        Invocations that differ in `lane`, and lie `stride` apart, hold neighbouring columns. `is_last` is as
        for `Kernel.across_lanes`.
        """
        space, call_sizes = variables("tile", self.contractions[0].sizes[:3]), kernel.call_sizes
        results = [contraction.result for contraction in self.contractions]
        places = [
            _Place(
                kernel.elements,
                dict(zip(space, map(call_sizes.place, self.extents, at), strict=True)),
                dict(zip(results, sums, strict=True)),
            )
            for at, sums, _ in elements
        ]
        for reduction in self.block_reductions:
            blocks = defaultdict[Point, list[_Place]](list)
            for place in places:
                blocks[place.point(reduction.point)].append(place)
            _reduce_blocks(kernel, reduction, list(blocks.values()), lane, stride, is_last)
        writes: dict[ir.Value, list[Write]] = {value: [] for value in self.outputs}
        for (at, _, wanted), place in zip(elements, places, strict=True):
            wanted &= kernel.b.all_of(list(map(call_sizes.has, self.extents, at)))
            for value, cover in self.outputs.items():
                for point, element in cover.items():
                    is_first = kernel.b.below(at[2] % BLOCK if element.is_per_block else ZERO, 1)
                    if is_first.constant != 0:
                        scalar = place.compute(element)
                        writes[value].append(
                            write_to(kernel, value, place.point(point), scalar, is_first & wanted)
                        )
        for value, pending in writes.items():
            kernel.outputs[value].store(pending)


@dataclass
class _Place:
    """One place of a tile. It computes the elements that follow from the sums there."""

    elements: Elements
    # The values of the tile's variables.
    tile: dict[Index, Index]
    # The sums, and what the reductions of its block gave.
    given: dict[ir.Value, Scalar]
    _computed: dict[TileElement, Scalar] = field(default_factory=dict)

    @property
    def column(self) -> Index:
        return [*self.tile.values()][-1]

    def point(self, point: Point) -> Point:
        return substitute(point, self.tile)

    def compute(self, element: TileElement) -> Scalar:
        if element.value in self.given:
            return self.given[element.value]
        if element not in self._computed:
            with self.elements.assuming({value: self.compute(x) for value, x in element.operands.items()}):
                self._computed[element] = self.elements.at(element.value, self.point(element.point))
        return self._computed[element]


def _reduce_blocks(
    kernel: Kernel,
    reduction: TileElement,
    blocks: list[list[_Place]],
    lane: Index,
    stride: int,
    is_last: bool,
) -> None:
    """Each list has this invocation's places in one block."""
    generic, ((source, operand),) = Generic(reduction.value.owner.operation), reduction.operands.items()
    lanes, shares, starts = BLOCK // len(blocks[0]), [], []
    assert lanes * len(blocks[0]) == BLOCK and (lane.high + 1) % lanes == 0
    for places in blocks:
        point, share = places[0].point(reduction.point), neutral_of(kernel, generic)
        for place in places:
            with kernel.elements.assuming({source: place.compute(operand)}):
                share = kernel.elements.run(generic, (*point, place.column % BLOCK), share)
        shares.append(share)
        starts.append(kernel.elements.starts(generic, (*point, ZERO)))
    totals = join_shares(kernel, generic, shares, starts, lane % lanes, stride, is_last=is_last)
    for places, (total,) in zip(blocks, totals, strict=True):
        for place in places:
            place.given[reduction.value] = total
