"""How the matrix kernel keeps a slab of its operands in workgroup memory, and how it fills one.

A slab is a few matrices deep. It has a line for each row of the input and each column of the weights, as
bytes or as f16, and then any scales. All sizes and addresses count vectors of 16 bytes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.dtypes import bit_width
from pipeline_ir.layout import VECTOR_BYTES, power_of_two
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.contraction import steps_per_load
from pipeline_kernels._analysis.index import Index
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.memory import VECTOR, SharedArray, join_words
from pipeline_kernels._codegen.packing import pack_bytes, pack_halves
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._targets import MatrixProduct

# A vector, where it goes, and whether to store it.
_Piece = tuple[Reg, Index, Reg]


@dataclass(frozen=True)
class Slab:
    """`stage` matrices of depth for `height` rows and `width` columns. An iteration takes one."""

    linear: Linear
    matrix: MatrixProduct
    height: int
    width: int
    stage: int

    @property
    def group_iterations(self) -> int:
        """Each group is padded with zeros to whole matrices."""
        return -(-self.linear.sizes.depth // self.matrix.depth)

    @property
    def iterations(self) -> int:
        return self.linear.sizes.groups * self.group_iterations

    @property
    def count(self) -> int:
        """How many slabs the whole sum takes."""
        return -(-self.iterations // self.stage)

    @property
    def run(self) -> int:
        """How many iterations in a row are sure to share their scales."""
        return math.gcd(self.group_iterations, self.stage) if self.linear.is_scaled else self.stage

    @property
    def iteration_vectors(self) -> int:
        return -(-self.matrix.depth // self._vector_steps)

    @property
    def stride(self) -> int:
        """Odd, so that neighbouring lines start in different banks."""
        return self.stage * self.iteration_vectors | 1

    @property
    def size(self) -> int:
        partners = len(self.linear.contractions)
        return self._scales_start(partners if self.linear.is_scaled else 0)

    def row(self, line: Index, iteration: int) -> Index:
        return line * self.stride + iteration * self.iteration_vectors

    def column(self, partner: int, line: Index, iteration: int) -> Index:
        return self.row(line + self.height + partner * self.width, iteration)

    def scales(self, partner: int, line: Index, iteration: Index) -> Index:
        """The address of a column's scale. Those of four columns are one vector."""
        return iteration // self.run * (self.width // 4) + line // 4 + self._scales_start(partner)

    def _scales_start(self, partner: int) -> int:
        lines = self.height + len(self.linear.contractions) * self.width
        return lines * self.stride + partner * (self.stage // self.run) * (self.width // 4)

    @property
    def _vector_steps(self) -> int:
        return VECTOR_BYTES * 8 // bit_width(self.matrix.operand)


@dataclass(frozen=True)
class Filler:
    """One invocation's part in filling the slabs of the block at `(batch, top, side)`."""

    kernel: Kernel
    slab: Slab
    batch: Index
    top: Index
    side: Index
    local: Index

    def fetch(self, number: Index) -> list[_Piece]:
        """Loads and decodes. The caller says when the pieces may be stored."""
        slab, contractions = self.slab, self.slab.linear.contractions
        first = number * slab.stage
        pieces = self._lines(contractions[0].left, self.top, slab.height, first, slab.row(Index(), 0))
        for partner, contraction in enumerate(contractions):
            pieces += self._lines(
                contraction.right, self.side, slab.width, first, slab.column(partner, Index(), 0)
            )
            if contraction.scale is not None:
                pieces += self._scales(contraction.scale, partner, first)
        return pieces

    def store(self, pieces: list[_Piece], memory: SharedArray, start: Index) -> None:
        for wanted in dict.fromkeys(wanted for _, _, wanted in pieces):
            with self.kernel.b.when(wanted):
                for vector, at, _ in (piece for piece in pieces if piece[2] is wanted):
                    memory[start + at] = vector

    def _lines(
        self, operand: ir.Value, first: Index, count: int, iteration: Index, start: Index
    ) -> list[_Piece]:
        """An invocation takes what one load of 16 bytes decodes to, or less where others would be idle."""
        slab, length = self.slab, self.slab.stage * self.slab.iteration_vectors
        expansion = steps_per_load(operand) * bit_width(slab.matrix.operand) // (VECTOR_BYTES * 8)
        share = math.gcd(length, power_of_two(min(expansion, count * length // self.kernel.workgroup)))
        pieces = []
        for item, wanted in self._items(count * length // share):
            line = item * share // length
            source = first + line
            for place in (item * share % length + n for n in range(share)):
                vector = self._vector(
                    operand,
                    source,
                    iteration + place // slab.iteration_vectors,
                    place % slab.iteration_vectors,
                )
                pieces.append((vector, start + line * slab.stride + place, wanted))
        return pieces

    def _vector(self, operand: ir.Value, line: Index, iteration: Index, place: Index) -> Reg:
        b, slab, (_, _, groups, depth) = self.kernel.b, self.slab, shape_of(operand)
        count = slab.matrix.depth // slab.iteration_vectors
        group, run = (
            iteration // slab.group_iterations,
            iteration % slab.group_iterations * slab.iteration_vectors + place,
        )
        # Past the end it reads the last run again, which keeps the load whole and aligned.
        runs = -(-depth // count)
        is_inside = b.below(group, groups) & b.below(run, runs)
        at, first = (self.batch, line, group.clamp(0, groups - 1)), run.clamp(0, runs - 1) * count
        values = [
            b.below(step, depth).select(
                slab.linear.read(self.kernel, operand, *at, step.clamp(0, depth - 1)), 0
            )
            for step in (first + n for n in range(count))
        ]
        words = pack_bytes(values) if slab.matrix.operand == "i8" else pack_halves(values)
        words = [is_inside.select(word, 0) for word in words]
        return join_words(words + [b.constant(0)] * (4 - len(words)), VECTOR)

    def _scales(self, scale: ir.Value, partner: int, first: Index) -> list[_Piece]:
        slab, groups = self.slab, shape_of(scale)[2]
        pieces = []
        for item, wanted in self._items(slab.stage // slab.run * slab.width // 4):
            iteration, line = item * 4 // slab.width * slab.run, item * 4 % slab.width
            group = ((first + iteration) // slab.group_iterations).clamp(0, groups - 1)
            lines = (self.side + line + n for n in range(4))
            words = [slab.linear.read(self.kernel, scale, self.batch, n, group).bitcast("i32") for n in lines]
            pieces.append((join_words(words, VECTOR), slab.scales(partner, line, iteration), wanted))
        return pieces

    def _items(self, count: int) -> list[tuple[Index, Reg]]:
        """This invocation's share of `count` items. It is unrolled, so that all its loads start at once."""
        items = (self.local + done for done in range(0, count, self.kernel.workgroup))
        return [(item.clamp(0, count - 1), self.kernel.b.below(item, count)) for item in items]
