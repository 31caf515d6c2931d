"""The linear on cooperative matrices.

A workgroup decodes a slab of both operands into its memory, and each subgroup multiplies whole matrices from
there. The next slab's loads are under way meanwhile. At the end the sums pass through workgroup memory on
their way to the epilogue, since no invocation knows which elements of a matrix it holds.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from pipeline_ir.blocks import BLOCK
from pipeline_ir.halves import Halves
from pipeline_ir.layout import VECTOR_BYTES, power_of_two
from pipeline_ir.sizes import Dim
from pipeline_ir.values import type_of
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.index import ZERO, Index, unflatten
from pipeline_kernels._codegen.builder import KernelBuilder
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.matrices import Matrices, features_for
from pipeline_kernels._codegen.memory import VECTOR, store, word_of
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.config import LinearConfig, writes_blocks
from pipeline_kernels._kernels.linear.overflow import has_overflowed, loop_steps_in_f32, sums_in_f32
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.products import write_run
from pipeline_kernels._kernels.linear.registers import RegistersConfig
from pipeline_kernels._kernels.linear.slabs import Filler, Slab
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._targets import MatrixProduct, Target

_MAX_SIDE, _MAX_STAGE = 4, 8
# Under this many columns, most of each matrix would be padding.
_LEAST_COLUMNS = 8


def matrix_for(contraction: Contraction, target: Target) -> MatrixProduct | None:
    """The device's largest matrix for a contraction's operands."""
    operand = "i8" if contraction.is_int8 else "f16" if type_of(contraction.left) == "f32" else None
    return _largest_matrix(operand, target, is_scaled=contraction.scale is not None)


def _largest_matrix(operand: str | None, target: Target, *, is_scaled: bool) -> MatrixProduct | None:
    # Scales are applied to a matrix of floats with the shape of the sums.
    in_floats = {(x.rows, x.columns) for x in target.matrices if x.operand == "f16"}
    usable = (
        x
        for x in target.matrices
        if x.operand == operand and x.depth in (8, 16, 32, 64) and x.columns % 4 == 0
        if features_for(x) <= target.features and (not is_scaled or (x.rows, x.columns) in in_floats)
    )
    return max(usable, key=lambda x: (x.rows * x.columns, x.depth), default=None)


def is_allowed(contraction: Contraction, options: KernelOptions) -> bool:
    may_round = options.rounds_to_f16 and contraction.halves != Halves.UNFIT
    # A slab adds up only bytes for an offset.
    may_round &= contraction.factors.offset is None
    return matrix_for(contraction, options.target) is not None and (contraction.is_int8 or may_round)


def prefers_matrices(contraction: Contraction, options: KernelOptions) -> bool:
    """Whether the default is to use cooperative matrices. A software driver only emulates them."""
    sizes, target = contraction.sizes, options.target
    is_large = sizes.rows > target.vector_rows and sizes.columns >= _LEAST_COLUMNS
    return is_large and not target.simd_lanes and is_allowed(contraction, options)


def prefers_scaled_bytes(target: Target) -> bool:
    """Whether matrices of bytes outrun those of f16, though the sums of each group must be scaled."""
    return target.scales_matrices and _largest_matrix("i8", target, is_scaled=True) is not None


@dataclass(frozen=True, kw_only=True)
class MatrixConfig(LinearConfig):
    """The tile is a subgroup's, in whole matrices."""

    family = "matrix"

    # How many of a workgroup's tiles lie along the rows.
    row_tiles: int = 1
    # How many matrices deep a slab is.
    stage: int = 1
    # Whether workgroup memory holds two slabs, which saves a barrier for each.
    double_buffered: bool = True

    def legal(self, linears: list[Linear], options: KernelOptions) -> LinearConfig:
        target = options.target
        workgroup = min(self.workgroup, target.max_matrix_workgroup)
        config = replace(self, workgroup=workgroup)._within_limits(linears, target)
        contractions = [contraction for linear in linears for contraction in linear.contractions]
        if all(is_allowed(x, options) for x in contractions) and config.workgroup >= target.subgroup:
            slab, columns = config.slab(linears[0], target), min(config.columns, _MAX_SIDE)
            if writes_blocks(linears):
                columns = max(power_of_two(columns), BLOCK // slab.matrix.columns)
            fitted = replace(
                config,
                rows=min(config.rows, _MAX_SIDE),
                columns=columns,
                row_tiles=power_of_two(min(self.row_tiles, config.workgroup // target.subgroup)),
                stage=max(1, min(self.stage, _MAX_STAGE, slab.iterations)),
            )
            for candidate in (fitted, replace(fitted, double_buffered=False)):
                if candidate._fits([candidate.slab(linear, target) for linear in linears], target):
                    return candidate
        return RegistersConfig.like(config.fields()).legal(linears, options)

    def slab(self, linear: Linear, target: Target) -> Slab:
        matrix = matrix_for(linear.contractions[0], target)
        assert matrix is not None
        across = self.workgroup // target.subgroup // max(1, self.row_tiles)
        height, width = self.row_tiles * self.rows * matrix.rows, across * self.columns * matrix.columns
        return Slab(linear, matrix, height, width, self.stage)

    def workgroups(self, linear: Linear, target: Target) -> Dim:
        return math.prod(_block_counts(self.slab(linear, target)))

    def emit_workgroup(self, kernel: Kernel, linear: Linear, workgroup: Index, local: Index) -> None:
        slab = self.slab(replace(linear, reads_halves=True), kernel.target)
        block = _Block(kernel, self, slab, workgroup, local)
        block.finish(block.accumulate())

    def _strip_stride(self, slab: Slab) -> int:
        """The vectors in a row of one subgroup's sums, with one to spare against bank conflicts."""
        return len(slab.linear.contractions) * self.columns * slab.matrix.columns // 4 + 1

    def _loop_steps(self, slab: Slab, target: Target) -> int:
        """An invocation's iterations at worst, when every sum overflows."""
        runs = self.rows * -(-self.columns * slab.matrix.rows * slab.matrix.columns // 4 // target.subgroup)
        return slab.count + (runs * loop_steps_in_f32(slab.linear.sizes) if _may_overflow(slab.linear) else 0)

    def _memory_sizes(self, slab: Slab, target: Target) -> tuple[int, int]:
        """The vectors of lines, which the sums pass through at the end, and the factors."""
        strips = self.workgroup // target.subgroup * slab.matrix.rows * self._strip_stride(slab)
        copies = 2 if self.double_buffered else 1
        return max(strips, slab.size * copies), slab.factors_size * copies

    def _fits(self, slabs: list[Slab], target: Target) -> bool:
        vectors, factors = map(max, zip(*(self._memory_sizes(slab, target) for slab in slabs), strict=True))
        is_short = all(self._loop_steps(slab, target) <= target.max_loop_steps for slab in slabs)
        return is_short and vectors * VECTOR_BYTES + factors * 4 <= target.max_shared_memory


class _Operand(NamedTuple):
    """Rows of the input or columns of the weights, for one run, and their factors."""

    matrices: list[Reg]
    factors: list[Reg]


class _Block:
    """What one workgroup computes, as one of its invocations sees it."""

    def __init__(
        self, kernel: Kernel, config: MatrixConfig, slab: Slab, workgroup: Index, local: Index
    ) -> None:
        self.kernel, self.config, self.slab = kernel, config, slab
        self.matrices = Matrices(kernel, slab.matrix)
        vectors, factors = config._memory_sizes(slab, kernel.target)
        self.memory = kernel.shared("slabs", VECTOR, vectors)
        self.factors = kernel.shared("slab factors", "f32", factors) if factors else self.memory
        holds_zeros = kernel.target.scales_matrices and slab.linear.is_scaled and slab.matrix.operand == "i8"
        self.zeros = self.matrices.held_zeros() if holds_zeros else None
        # Neighbouring workgroups take the same columns, so that the cache serves all but one their weights.
        batch, along, down = kernel.call_sizes.unflatten(workgroup, _block_counts(slab))
        self.filler = Filler(
            kernel, slab, self.memory, self.factors, batch, down * slab.height, along * slab.width, local
        )
        self.subgroup, self.lane = local // kernel.subgroup, local % kernel.subgroup
        top, side = self.subgroup % config.row_tiles, self.subgroup // config.row_tiles
        # Where each of this subgroup's matrices starts in the block.
        self.rows = [(top * config.rows + n) * slab.matrix.rows for n in range(config.rows)]
        self.columns = [
            (partner, (side * config.columns + n) * slab.matrix.columns)
            for partner in range(len(slab.linear.contractions))
            for n in range(config.columns)
        ]

    def accumulate(self) -> list[Reg]:
        """The sums, for each column of matrices and then each row."""
        kernel, slab, filler = self.kernel, self.slab, self.filler

        def half_of(number: Index) -> Index:
            return number % 2 if self.config.double_buffered else ZERO

        def add_slab(number: Index, sums: list[Reg]) -> list[Reg]:
            with kernel.b.loading_first():
                sums = self._multiply(half_of(number), sums)
                if not self.config.double_buffered:
                    kernel.barrier()
                pieces = filler.fetch(number + 1, half_of(number + 1))
            store(pieces)
            kernel.barrier()
            return sums

        store(filler.fetch(ZERO, ZERO))
        kernel.barrier()
        zeros = [self.matrices.zeros(slab.linear.accumulator)] * (len(self.rows) * len(self.columns))
        return self._multiply(half_of(Index(slab.count - 1)), kernel.b.loop(slab.count - 1, zeros, add_slab))

    def _multiply(self, half: Index, totals: list[Reg]) -> list[Reg]:
        slab, matrices, memory = self.slab, self.matrices, self.memory
        # Without factors, one iteration at a time keeps the fewest operands in registers.
        length = slab.run if slab.linear.is_scaled else 1
        for run in map(Index, range(slab.stage // length)):
            iterations, before, totals = [run.constant * length + n for n in range(length)], iter(totals), []
            inputs = [
                _Operand(
                    [matrices.left(memory, slab.row(half, row, n), slab.stride) for n in iterations],
                    [
                        matrices.floats(self.factors, at, 0, by_columns=True)
                        for at in slab.row_factors(half, row, run)
                    ],
                )
                for row in self.rows
            ]
            for place in self.columns:
                weights = _Operand(
                    [matrices.right(memory, slab.column(half, *place, n), slab.stride) for n in iterations],
                    [matrices.floats(self.factors, at, 0) for at in slab.column_factors(half, *place, run)],
                )
                totals += [self._add(next(before), row, weights) for row in inputs]
        return totals

    def _add(self, total: Reg, inputs: _Operand, weights: _Operand) -> Reg:
        """With factors, this is `add_group` on matrices."""
        matrices, linear = self.matrices, self.slab.linear
        product = (self.zeros or matrices.zeros(matrices.accumulator)) if linear.is_scaled else total
        for left, right in zip(inputs.matrices, weights.matrices, strict=True):
            product = matrices.multiply_add(left, right, product)
        if not linear.is_scaled:
            return product
        if matrices.accumulator != "f32":
            product = matrices.elementwise("ConvertSToF", product)
        if linear.contractions[0].factors.input_scale:
            product = matrices.elementwise("FMul", product, inputs.factors[0])
        for term in zip([product, *inputs.factors[-1:]], weights.factors, strict=False):
            total = matrices.elementwise("FAdd", total, matrices.elementwise("FMul", *term))
        return total

    def finish(self, sums: list[Reg]) -> None:
        """A row of matrices at a time. Each invocation takes four neighbouring columns."""
        kernel, b, matrix, linear = self.kernel, self.kernel.b, self.slab.matrix, self.slab.linear
        stride, quads = self.config._strip_stride(self.slab), self.config.columns * matrix.columns // 4
        strip = self.subgroup * (matrix.rows * stride)

        def write(number: Index, item: Index, overflowed: list[Reg]) -> list[Reg]:
            at = strip + item // quads * stride + item % quads
            partners = [self.memory[at + n * quads] for n in range(len(linear.contractions))]
            values = [
                word_of(x, n).bitcast(linear.accumulator) for n, x in itertools.product(range(4), partners)
            ]
            row, column = self._place(number, item)
            has_failed = has_overflowed(kernel, linear, row, values) if overflowed else b.constant(0, "i1")
            with b.when(~has_failed):
                write_run(kernel, linear, self.filler.batch, row, column, values, self.lane)
            return [rows | has_failed.select(_bit(b, row), 0) for rows in overflowed]

        # Rows that overflowed are only noted here, a bit for each, while the sums fill the registers.
        overflowed = [b.constant(0)] if _may_overflow(linear) else []
        for n in range(len(self.rows)):
            kernel.barrier()
            for place, total in enumerate(sums[n :: len(self.rows)]):
                self.matrices.store(total, self.memory, strip + place * matrix.columns // 4, stride)
            kernel.barrier()
            overflowed = b.loop(matrix.rows * quads, overflowed, partial(write, Index(n)), self.lane)
        if overflowed:
            self._finish_in_f32(overflowed[0], matrix.rows * quads)

    def _finish_in_f32(self, overflowed: Reg, items: int) -> None:
        """Computes the flagged rows again. Each invocation takes the same items as in `finish`."""
        kernel, b, linear, batch = self.kernel, self.kernel.b, self.slab.linear, self.filler.batch

        def write(number: Index, item: Index, _: object) -> list[Reg]:
            row, first = self._place(number, item)
            with b.when(~(overflowed & _bit(b, row)).equals(0)):
                sums = sums_in_f32(kernel, linear, batch, row, first, 4)
                write_run(kernel, linear, batch, row, first, sums, self.lane)
            return []

        # With a limit the items stay a loop. Inlined, they would get the elements that `finish` computed.
        def write_row(number: Index, _: object) -> list[Reg]:
            return b.loop(items, [], partial(write, number), self.lane, limit=b.constant(items))

        with b.when(~overflowed.equals(0)):
            b.loop(len(self.rows), [], write_row)

    def _place(self, number: Index, item: Index) -> tuple[Index, Index]:
        """The row and the first column of four results, in one of this subgroup's rows of matrices."""
        matrix = self.slab.matrix
        row, quad = unflatten(item, (matrix.rows, self.config.columns * matrix.columns // 4))
        top, side = self.filler.top + self.rows[0], self.filler.side + self.columns[0][1]
        return top + number * matrix.rows + row, side + quad * 4


def _bit(b: KernelBuilder, row: Index) -> Reg:
    """A row's bit in a word of flags. Rows that share a bit are computed again together."""
    return b.constant(1) << b.index(row % 32)


def _may_overflow(linear: Linear) -> bool:
    return not all(product.is_int8 or product.halves == Halves.FIT for product in linear.contractions)


def _block_counts(slab: Slab) -> tuple[Dim, Dim, Dim]:
    batches, down, along = slab.linear.tiles(slab.height, slab.width)
    return batches, along, down
