"""The linear on cooperative matrices.

A workgroup decodes a stage of both operands into its memory, as bytes or as f16. Each subgroup multiplies
whole matrices from there. No invocation knows which elements of a matrix it holds, so the sums pass through
workgroup memory again on their way to the epilogue.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

from torch_mlir import ir

from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.index import Index, unflatten
from pipeline_kernels._analysis.layout import power_of_two
from pipeline_kernels._emit.builder import Kind, Reg
from pipeline_kernels._emit.floats import pack_halves
from pipeline_kernels._emit.kernel import Kernel
from pipeline_kernels._emit.memory import Shared, subscript
from pipeline_kernels._kernels.linear import RegistersConfig
from pipeline_kernels._kernels.steps import pack_bytes
from pipeline_kernels._kernels.tiles import Linear, LinearConfig
from pipeline_kernels._options import Options
from pipeline_kernels._targets import Matrix, Target

# Words between lines, so that they start in different banks and stay aligned to 16 bytes.
_SKEW = 4


def matrix_for(contraction: Contraction, target: Target) -> Matrix | None:
    """The device's largest matrix for a contraction's operands."""
    operand = "i8" if contraction.is_int8 else "f16" if type_of(contraction.left) == "f32" else None
    usable = (x for x in target.matrices if x.operand == operand and x.depth % 4 == 0 and x.columns % 4 == 0)
    return (
        None if contraction.scale else max(usable, key=lambda x: (x.rows * x.columns, x.depth), default=None)
    )


def is_allowed(contraction: Contraction, options: Options) -> bool:
    matrix = matrix_for(contraction, options.target)
    needs = {"vulkan_memory_model", "int8" if contraction.is_int8 else "float16"}
    return (
        matrix is not None
        and needs <= options.target.features
        and (contraction.is_int8 or options.precision == "f16")
    )


@dataclass(frozen=True, kw_only=True)
class MatrixConfig(LinearConfig):
    """The tile is a subgroup's, in whole matrices."""

    variant = "matrix"

    # How many of a workgroup's tiles lie along the rows.
    row_tiles: int = 1
    # How many matrices deep the workgroup's memory is.
    stage: int = 1

    def legal(self, linears: list[Linear], options: Options) -> LinearConfig:
        target, first = options.target, linears[0].contractions[0]
        config = self._within_limits(linears, target)
        if is_allowed(first, options) and config.workgroup >= target.subgroup:
            rows, columns, stage = (
                max(1, min(size, 4)) for size in (config.rows, config.columns, self.stage)
            )
            row_tiles = power_of_two(min(self.row_tiles, config.workgroup // target.subgroup))
            fitted = replace(config, rows=rows, columns=columns, row_tiles=row_tiles, stage=stage)
            block = Block.of(linears[0], fitted, target)
            turns = first.sizes.groups * -(-first.sizes.depth // block.matrix.depth)
            steps = turns * (4 + 2 * (block.height + block.width) // config.workgroup)
            if block.shared_bytes <= target.max_shared_memory and steps <= target.max_loop_steps:
                return fitted
        return RegistersConfig.like(config.fields()).legal(linears, options)

    def workgroups(self, linear: Linear, target: Target) -> int:
        return math.prod(Block.of(linear, self, target).counts)

    def emit_workgroup(self, kernel: Kernel, linear: Linear, workgroup: Index, local: Index) -> None:
        _emit(kernel, linear, self, workgroup, local)


@dataclass(frozen=True)
class Block:
    """What one workgroup computes."""

    linear: Linear
    config: MatrixConfig
    matrix: Matrix
    subgroups: int

    @staticmethod
    def of(linear: Linear, config: MatrixConfig, target: Target) -> Block:
        matrix = matrix_for(linear.contractions[0], target)
        assert matrix is not None
        return Block(linear, config, matrix, config.workgroup // target.subgroup)

    @property
    def across(self) -> int:
        return self.subgroups // self.config.row_tiles

    @property
    def height(self) -> int:
        return self.config.row_tiles * self.config.rows * self.matrix.rows

    @property
    def width(self) -> int:
        return self.across * self.config.columns * self.matrix.columns

    @property
    def counts(self) -> tuple[int, int, int]:
        sizes = self.linear.sizes
        return sizes.batch, -(-sizes.rows // self.height), -(-sizes.columns // self.width)

    @property
    def turn_words(self) -> int:
        """The words that one matrix's depth takes in a line."""
        return self.matrix.depth // (4 if self.matrix.operand == "i8" else 2)

    @property
    def line_words(self) -> int:
        return self.config.stage * max(self.turn_words, _SKEW) + _SKEW

    @property
    def strip(self) -> int:
        """The elements in one row of a subgroup's matrices."""
        return self.matrix.rows * self.config.columns * self.matrix.columns

    @property
    def shared_bytes(self) -> int:
        twins = len(self.linear.contractions)
        return 4 * (
            (self.height + twins * self.width) * self.line_words + twins * self.subgroups * self.strip
        )


def _emit(kernel: Kernel, linear: Linear, config: MatrixConfig, workgroup: Index, local: Index) -> None:
    b, block, kernel.subgroup = kernel.b, Block.of(linear, config, kernel.target), kernel.target.subgroup
    matrix, twins = block.matrix, range(len(linear.contractions))
    b.features |= {
        "cooperative_matrix",
        "vulkan_memory_model",
        "int8" if matrix.operand == "i8" else "float16",
    }
    batch, block_row, block_column = unflatten(workgroup, block.counts)
    subgroup, lane = local // kernel.subgroup, local % kernel.subgroup
    top = subgroup // block.across * (config.rows * matrix.rows)
    side = subgroup % block.across * (config.columns * matrix.columns)
    element = "si8" if matrix.operand == "i8" else "f16"
    left_kind = _kind(matrix.rows, matrix.depth, element, "AOp")
    right_kind = _kind(matrix.depth, matrix.columns, element, "BOp")
    sum_kind = _kind(matrix.rows, matrix.columns, linear.accumulator, "COp")
    inputs = kernel.shared("left", "i32", block.height * block.line_words)
    weights = [kernel.shared(f"right {n}", "i32", block.width * block.line_words) for n in twins]

    def load(array: Shared, kind: Kind, line: Index, turn: int) -> Reg:
        at = subscript(b, line * block.line_words + turn * max(block.turn_words, _SKEW))
        layout = {"transpose": ir.UnitAttr.get()} if kind == right_kind else {}
        stride = b.integer_attribute(block.line_words, "index")
        return b.emit("gpu.subgroup_mma_load_matrix", kind, array.memref, at, leadDimension=stride, **layout)

    def add_stage(stage: Index, sums: list[Reg]) -> list[Reg]:
        _fill(
            kernel,
            block,
            inputs,
            linear.contractions[0].left,
            (batch, block_row * block.height, stage),
            block.height,
            local,
        )
        for array, contraction in zip(weights, linear.contractions, strict=True):
            _fill(
                kernel,
                block,
                array,
                contraction.right,
                (batch, block_column * block.width, stage),
                block.width,
                local,
            )
        kernel.barrier()
        for turn in range(config.stage):
            left = [load(inputs, left_kind, top + i * matrix.rows, turn) for i in range(config.rows)]
            right = [
                load(x, right_kind, side + j * matrix.columns, turn)
                for x in weights
                for j in range(config.columns)
            ]
            pairs = zip(itertools.product(left, right), sums, strict=True)
            sums = [b.emit("gpu.subgroup_mma_compute", sum_kind, *pair, total) for pair, total in pairs]
        kernel.barrier()
        return sums

    zero = b.emit("gpu.subgroup_mma_constant_matrix", sum_kind, b.constant(0, linear.accumulator))
    turns = linear.sizes.groups * -(-linear.sizes.depth // matrix.depth)
    sums = iter(
        b.loop(-(-turns // config.stage), [zero] * (config.rows * len(twins) * config.columns), add_stage)
    )

    strips = [kernel.shared(f"sums {n}", linear.accumulator, block.subgroups * block.strip) for n in twins]
    span = config.columns * matrix.columns
    for i in range(config.rows):
        for strip, j in itertools.product(strips, range(config.columns)):
            at = subscript(b, subgroup * block.strip + j * matrix.columns)
            b.effect(
                "gpu.subgroup_mma_store_matrix",
                next(sums),
                strip.memref,
                at,
                leadDimension=b.integer_attribute(span, "index"),
            )
        kernel.barrier()
        corner = (batch, block_row * block.height + top + i * matrix.rows, block_column * block.width + side)
        _finish_strip(kernel, block, strips, corner, subgroup, lane)
        kernel.barrier()


def _kind(rows: int, columns: int, element: str, use: str) -> Kind:
    return f'!gpu.mma_matrix<{rows}x{columns}x{element}, "{use}">'


def _fill(
    kernel: Kernel,
    block: Block,
    array: Shared,
    operand: ir.Value,
    at: tuple[Index, Index, Index],
    count: int,
    local: Index,
) -> None:
    """Stages `count` lines. Each group is padded with zeros to whole matrices, and so is the last stage."""
    b, (batch, first_line, stage), depth = kernel.b, at, block.matrix.depth
    _, lines, groups, steps = shape_of(operand)
    per_group, turns = -(-steps // depth), block.config.stage

    def fill_one(item: Index, _: object) -> list[Reg]:
        line, turn = item // turns, stage * turns + item % turns
        point = (batch, (first_line + line).clamp(0, lines - 1), (turn // per_group).clamp(0, groups - 1))
        values = []
        for step in (turn % per_group * depth + n for n in range(depth)):
            value = kernel.elements.register(operand, *point, step.clamp(0, steps - 1))
            values.append(b.below(step, steps).select(value, 0))
        words = pack_bytes(values) if block.matrix.operand == "i8" else _pack_halves(values)
        for n, word in enumerate(words):
            address = line * block.line_words + item % turns * max(block.turn_words, _SKEW) + n
            array[address] = b.below(turn, groups * per_group).select(word, 0)
        return []

    b.loop(
        count * turns,
        [],
        fill_one,
        local,
    )


def _pack_halves(values: list[Reg]) -> list[Reg]:
    return list(map(pack_halves, values[::2], values[1::2]))


def _finish_strip(
    kernel: Kernel,
    block: Block,
    strips: list[Shared],
    corner: tuple[Index, Index, Index],
    subgroup: Index,
    lane: Index,
) -> None:
    """Each invocation takes four neighbouring columns at a time."""
    b, sizes, span = kernel.b, block.linear.sizes, block.config.columns * block.matrix.columns
    batch, top, side = corner

    def finish(quad: Index, _: object) -> list[Reg]:
        row, first = top + quad * 4 // span, side + quad * 4 % span
        is_inside = b.below(row, sizes.rows) & b.below(first // 4, -(-sizes.columns // 4))
        first = (first // 4).clamp(0, (sizes.columns - 1) // 4) * 4
        elements = [
            (
                (batch, row.clamp(0, sizes.rows - 1), (first + n).clamp(0, sizes.columns - 1)),
                [strip[subgroup * block.strip + quad * 4 + n] for strip in strips],
                is_inside & b.below(first + n, sizes.columns),
            )
            for n in range(4)
        ]
        block.linear.write(kernel, elements)
        return []

    b.loop(block.strip // 4, [], finish, lane)
