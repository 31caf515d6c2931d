"""How the matrix kernel keeps a slab of its operands in workgroup memory, and how it fills one.

A slab is a few matrices deep. It has a line for each row of the input and each column of the weights, as
bytes or as f16. Their sizes and addresses count vectors of 16 bytes. Any factors of its groups are in an
array of floats, from which a matrix repeats them along its rows or its columns.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from torch_mlir import ir

from pipeline_ir.dtypes import bit_width
from pipeline_ir.layout import VECTOR_BYTES, power_of_two
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.contraction import steps_per_load
from pipeline_kernels._analysis.index import ZERO, Index, unflatten
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.memory import VECTOR, Piece, SharedArray, join_words
from pipeline_kernels._codegen.packing import pack_bytes, pack_halves
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.factors import input_factors
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.products import add_up
from pipeline_kernels._targets import MatrixProduct


@dataclass(frozen=True)
class Slab:
    """`stage` matrices of depth for `height` rows and `width` columns. An iteration takes one.

    Where workgroup memory holds two slabs, `half` says which.
    """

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
        """How many iterations in a row are sure to share their factors."""
        return math.gcd(self.group_iterations, self.stage) if self.linear.is_scaled else self.stage

    @property
    def iteration_vectors(self) -> int:
        return -(-self.matrix.depth // self._vector_steps)

    @property
    def stride(self) -> int:
        """Odd, so that neighbouring lines start in different banks."""
        return self.stage * self.iteration_vectors | 1

    @property
    def lines(self) -> int:
        return self.height + len(self.linear.contractions) * self.width

    @property
    def size(self) -> int:
        return self.lines * self.stride

    @property
    def factors_size(self) -> int:
        return self.stage // self.run * self._run_factors

    def row(self, half: Index, line: Index, iteration: int) -> Index:
        return half * self.size + line * self.stride + iteration * self.iteration_vectors

    def column(self, half: Index, partner: int, line: Index, iteration: int) -> Index:
        return self.row(half, line + self.height + partner * self.width, iteration)

    def row_factors(self, half: Index, line: Index, run: Index) -> list[Index]:
        """The addresses of a row's `input_factors`."""
        start = half * self.factors_size + run * self._run_factors + line
        return [start + n * self.height for n in range(self.linear.factor_counts[0])]

    def column_factors(self, half: Index, partner: int, line: Index, run: Index) -> list[Index]:
        """The addresses of a column's scale and any offset."""
        *earlier, own = (len(x.factors.of_weights) for x in self.linear.contractions[: partner + 1])
        start = (
            half * self.factors_size + run * self._run_factors + self.linear.factor_counts[0] * self.height
        )
        return [start + line + (sum(earlier) + n) * self.width for n in range(own)]

    @property
    def _run_factors(self) -> int:
        of_row, of_column = self.linear.factor_counts
        return of_row * self.height + of_column * self.width

    @property
    def _vector_steps(self) -> int:
        return VECTOR_BYTES * 8 // bit_width(self.matrix.operand)


@dataclass(frozen=True)
class Filler:
    """One invocation's part in filling the slabs of the block at `(batch, top, side)`."""

    kernel: Kernel
    slab: Slab
    memory: SharedArray
    factors: SharedArray
    batch: Index
    top: Index
    side: Index
    local: Index

    def fetch(self, number: Index, half: Index) -> list[Piece]:
        """Loads and decodes a slab. The caller says when the pieces may be stored."""
        slab, contractions = self.slab, self.slab.linear.contractions
        first = number * slab.stage
        pieces = self._lines(contractions[0].left, self.top, slab.height, first, slab.row(half, ZERO, 0))
        pieces += self._row_factors(first, half) if slab.linear.factor_counts[0] else []
        for partner, contraction in enumerate(contractions):
            start = slab.column(half, partner, ZERO, 0)
            pieces += self._lines(contraction.right, self.side, slab.width, first, start)
            pieces += self._column_factors(partner, first, half) if slab.linear.is_scaled else []
        return pieces

    def _lines(
        self, operand: ir.Value, first: Index, count: int, iteration: Index, start: Index
    ) -> list[Piece]:
        """An invocation takes what one load of 16 bytes decodes to, or less where others would be idle."""
        slab, length = self.slab, self.slab.stage * self.slab.iteration_vectors
        expansion = steps_per_load(operand) * bit_width(slab.matrix.operand) // (VECTOR_BYTES * 8)
        share = math.gcd(length, power_of_two(min(expansion, count * length // self.kernel.workgroup)))
        if slab.linear.sizes.depth < slab.matrix.depth:
            # Then it knows which of its vectors are padding.
            share = math.lcm(share, slab.iteration_vectors)
        if slab.linear.has_offsets and operand == slab.linear.contractions[0].left:
            # Then the same loads serve to add up a run.
            share = slab.run * slab.iteration_vectors
        pieces = []
        for item, wanted in self.kernel.items_of(self.local, count * length // share):
            line = item * share // length
            for place in (item * share % length + n for n in range(share)):
                words = self._words(operand, first + line, iteration, place)
                vector = join_words(words + [self.kernel.b.constant(0)] * (4 - len(words)), VECTOR)
                pieces.append(Piece(self.memory, start + line * slab.stride + place, vector, wanted))
        return pieces

    def _words(self, operand: ir.Value, line: Index, first: Index, place: Index) -> list[Reg]:
        """A vector of a line, in the slab that starts at the iteration `first`."""
        b, slab, (_, _, groups, depth) = self.kernel.b, self.slab, shape_of(operand)
        count = slab.matrix.depth // slab.iteration_vectors
        iteration, place = first + place // slab.iteration_vectors, place % slab.iteration_vectors
        group, run = (
            iteration // slab.group_iterations,
            iteration % slab.group_iterations * slab.iteration_vectors + place,
        )
        # Past the end it reads the last run again, which keeps the load whole and aligned.
        runs = -(-depth // count)
        is_inside = b.below(group, groups) & b.below(run, runs)
        at, start = (self.batch, line, group.clamp(0, groups - 1)), run.clamp(0, runs - 1) * count
        values = [
            b.below(step, depth).select(
                slab.linear.read(self.kernel, operand, *at, step.clamp(0, depth - 1)), 0
            )
            for step in (start + n for n in range(count))
        ]
        words = pack_bytes(values) if slab.matrix.operand == "i8" else pack_halves(values)
        return [is_inside.select(word, 0) for word in words]

    def _row_factors(self, first: Index, half: Index) -> list[Piece]:
        slab, linear, pieces = self.slab, self.slab.linear, []
        for line, run, group, wanted in self._runs(slab.height, first):
            total = self._total(self.top + line, first, run) if linear.has_offsets else None
            factors = input_factors(self.kernel, linear, self.batch, self.top + line, group, total)
            pairs = zip(slab.row_factors(half, line, run), factors, strict=True)
            pieces += [Piece(self.factors, at, factor, wanted) for at, factor in pairs]
        return pieces

    def _total(self, row: Index, first: Index, run: Index) -> Reg:
        """The sum of a row's bytes in one run."""
        length, left = self.slab.run * self.slab.iteration_vectors, self.slab.linear.contractions[0].left
        words = [word for n in range(length) for word in self._words(left, row, first, run * length + n)]
        packed = "int8_dot" in self.kernel.target.features
        values = words if packed else [word << shift >> 24 for word in words for shift in range(0, 32, 8)]
        return add_up(self.kernel.b.constant(0), values, packed=packed)

    def _column_factors(self, partner: int, first: Index, half: Index) -> list[Piece]:
        slab, operands = self.slab, self.slab.linear.contractions[partner].factors.of_weights
        read = partial(slab.linear.read, self.kernel)
        return [
            Piece(self.factors, at, read(operand, self.batch, self.side + line, group), wanted)
            for line, run, group, wanted in self._runs(slab.width, first)
            for operand, at in zip(operands, slab.column_factors(half, partner, line, run), strict=True)
        ]

    def _runs(self, lines: int, first: Index) -> Iterator[tuple[Index, Index, Index, Reg]]:
        """This invocation's share of the runs: a line, a run of it, its group, and whether there is one."""
        slab, runs = self.slab, self.slab.stage // self.slab.run
        for item, wanted in self.kernel.items_of(self.local, lines * runs):
            line, run = unflatten(item, (lines, runs))
            group = (first + run * slab.run) // slab.group_iterations
            yield line, run, group.clamp(0, slab.linear.sizes.groups - 1), wanted
