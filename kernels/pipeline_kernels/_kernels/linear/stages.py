"""How the staged kernel keeps a stage of an operand in workgroup memory, and how it fills one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from torch_mlir import ir

from pipeline_ir.layout import power_of_two, round_up
from pipeline_ir.remembering import lazy
from pipeline_kernels._analysis.contraction import steps_per_load
from pipeline_kernels._analysis.index import Index
from pipeline_kernels._codegen import floats
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.memory import BUNDLE_WORDS, Piece, SharedArray, join_words, store, word_of
from pipeline_kernels._codegen.packing import pack_halves
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.linear.factors import input_factors, weight_factors
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.products import add_up, read
from pipeline_kernels._kernels.linear.tiles import Line, Tile
from pipeline_kernels._targets import Target

# What a word holds: four bytes, two halves, or one number. "floats" are bytes, each turned into an f32.
Packing = Literal["bytes", "halves", "floats", "as is"]
# A driver joins loads of so many neighbouring words.
_QUAD = 4
# With more items than this for each invocation, their loads would not fit its registers at once.
_MOST_UNROLLED = 2


@dataclass(frozen=True)
class Stage:
    """`length` iterations of a linear's loop, each of `depth` steps.

    Iterations are numbered through all the groups. Steps of a group that fill no iteration are left out.
    """

    linear: Linear
    length: int
    depth: int
    packing: Packing

    @property
    def per_group(self) -> int:
        return self.linear.sizes.depth // self.depth

    @property
    def iterations(self) -> int:
        """Of the whole sum."""
        return self.linear.sizes.groups * self.per_group

    @property
    def groups(self) -> int:
        """How many sets of factors it holds."""
        return self.length // self.per_group if self.linear.is_scaled else 0

    @property
    def words(self) -> int:
        """Of one iteration of one row or column."""
        return -(-self.depth // {"bytes": 4, "halves": 2}.get(self.packing, 1))

    def bytes_for(self, rows: int, columns: int, target: Target) -> tuple[int, ...]:
        """The size of each array that holds so many rows and columns."""
        line = round_up(self.words, BUNDLE_WORDS[target.bundle]) * 4 * self.length
        partners, of_row, of_column = len(self.linear.contractions), *self.linear.factor_counts
        operands = (bool(rows) * (rows + 1) * line, bool(columns) * (columns + 1) * partners * line)
        return *operands, *(count * self.groups * 4 for count in (rows * of_row, columns * of_column))


@dataclass
class Side:
    """A block's rows of input, or its columns of weights: `tiles` tiles from `first` on. One is `mine`."""

    kernel: Kernel
    stage: Stage
    tile: Tile
    name: Literal["left", "right"]
    first: Index
    tiles: int
    mine: Index
    # Otherwise each tile reads straight from memory.
    is_staged: bool

    def fill(self, first_iteration: Index, local: Index) -> None:
        """This invocation's part. On a GPU a short one has no loop, so that all its loads start at once."""
        if not self.is_staged:
            return
        kernel, count = self.kernel, self.tiles * self._height * self.stage.length // self._share

        def fill_one(item: Index, _: object) -> list[Reg]:
            store(self._pieces(first_iteration, item, kernel.b.constant(True, "i1")))
            return []

        if kernel.target.simd_lanes or count > _MOST_UNROLLED * kernel.workgroup:
            kernel.b.loop(count, [], fill_one, local)
        else:
            for item, wanted in kernel.items_of(local, count):
                store(self._pieces(first_iteration, item, wanted))

    def read(self, first_iteration: Index, iteration: Index) -> Iterator[list[Reg]]:
        """For each of the tile's lines, the registers of one iteration of the stage."""
        if not self.is_staged:
            return self._from_memory(self._lines, first_iteration + iteration)
        partners = len(self._operands)
        return (self._load(operand, n // partners, iteration) for n, (operand, _) in enumerate(self._lines))

    def factors(self, number: Index, group: Index) -> Iterator[list[Reg]]:
        """For each row or column of the tile, those of a group, which is the stage's `number`th."""
        count = self._factor_count
        for n, line in enumerate(self.tile.rows if self.name == "left" else self.tile.columns):
            if self.is_staged:
                addresses = (
                    self._factor_address(number, self.mine, Index(n * count + x)) for x in range(count)
                )
                yield [self._factor_array[address] for address in addresses]
            else:
                yield self._factors_from_memory(line, group)

    @lazy
    def _lines(self) -> list[Line]:
        return self.tile.inputs if self.name == "left" else self.tile.weights

    @lazy
    def _operands(self) -> list[ir.Value]:
        return list(dict.fromkeys(operand for operand, _ in self._lines))

    @lazy
    def _height(self) -> int:
        return len(self._lines) // len(self._operands)

    @lazy
    def _width(self) -> int:
        return BUNDLE_WORDS[self.kernel.target.bundle]

    @lazy
    def _bundles(self) -> int:
        """How many bundles one iteration of one line takes."""
        return -(-self.stage.words // self._width)

    @lazy
    def _factor_count(self) -> int:
        return self.stage.linear.factor_counts[self.name == "right"]

    @lazy
    def _share(self) -> int:
        """How many iterations an invocation stages at once: a group, or what one load decodes to."""
        stage, kernel = self.stage, self.kernel
        if kernel.target.simd_lanes:
            return 1
        most = power_of_two(max(map(steps_per_load, self._operands)) // stage.depth)
        items = power_of_two(self.tiles * self._height * stage.length // kernel.workgroup)
        is_short = self._factor_count and stage.per_group <= 2
        return math.gcd(stage.length, stage.per_group, stage.per_group if is_short else min(most, items))

    def _from_memory(self, lines: Sequence[Line], iteration: Index) -> Iterator[list[Reg]]:
        stage, iteration = self.stage, iteration.clamp(0, self.stage.iterations - 1)
        steps = iteration // stage.per_group, iteration % stage.per_group * stage.depth, stage.depth
        packed, as_floats = stage.packing == "bytes", stage.packing == "floats"
        return read(self.kernel, self.tile, lines, *steps, packed=packed, as_floats=as_floats)

    def _factors_from_memory(self, line: Index, group: Index) -> list[Reg]:
        kernel, tile, packed = self.kernel, self.tile, self.stage.packing == "bytes"
        if self.name == "right":
            return weight_factors(kernel, tile.linear, tile.batch, line, group)
        total = None
        if tile.linear.has_offsets:
            steps = group, Index(0), tile.linear.sizes.depth
            (values,) = read(kernel, tile, [(self._operands[0], line)], *steps, packed=packed)
            total = add_up(kernel.b.constant(0, tile.linear.product_type), values, packed=packed)
        return input_factors(kernel, tile.linear, tile.batch, line, group, total)

    def _load(self, operand: ir.Value, line: int, iteration: Index) -> list[Reg]:
        stage = self.stage
        addresses = (self._address(iteration, n, self.mine, Index(line)) for n in range(self._bundles))
        bundles = [self._array(operand)[address] for address in addresses]
        words = [word_of(bundles[n // self._width], n % self._width) for n in range(stage.words)]
        if stage.packing == "halves":
            return [floats.unpack_half(word.shift_in_zeros(shift)) for word in words for shift in (0, 16)]
        return [
            word.bitcast("f32" if stage.packing == "floats" else stage.linear.product_type) for word in words
        ]

    def _pieces(self, first_iteration: Index, item: Index, wanted: Reg) -> Iterator[Piece]:
        stage, share = self.stage, self._share
        line, start = item // (stage.length // share), item % (stage.length // share) * share
        source = ((first_iteration + start) // share).clamp(0, stage.iterations // share - 1) * share
        tile, within = line // self._height, line % self._height
        lines = [(operand, self.first + line) for operand in self._operands]
        for n in range(share):
            for operand, values in zip(self._operands, self._from_memory(lines, source + n), strict=True):
                for bundle, value in enumerate(self._bundled(values)):
                    yield Piece(
                        self._array(operand), self._address(start + n, bundle, tile, within), value, wanted
                    )
        if self._factor_count:
            wanted = self.kernel.b.all_of([wanted, self.kernel.b.below(start % stage.per_group, 1)])
            for n, factor in enumerate(
                self._factors_from_memory(self.first + line, source // stage.per_group)
            ):
                at = self._factor_address(start // stage.per_group, tile, within * self._factor_count + n)
                yield Piece(self._factor_array, at, factor, wanted)

    def _bundled(self, values: list[Reg]) -> Iterator[Reg]:
        words = pack_halves(values) if self.stage.packing == "halves" else [x.bitcast("i32") for x in values]
        words += words[:1] * (-len(words) % self._width)
        for first in range(0, len(words), self._width):
            yield join_words(words[first : first + self._width], self.kernel.target.bundle)

    def _array(self, operand: ir.Value) -> SharedArray:
        size = self.stage.length * self._bundles * (self.tiles * self._height + 1)
        purpose = f"{self.name} {self._operands.index(operand)}"
        return self.kernel.shared(purpose, self.kernel.target.bundle, size)

    def _address(self, iteration: Index, bundle: int, tile: Index, line: Index) -> Index:
        """Neighbouring tiles lie side by side, and each step is padded by one, against bank conflicts."""
        step = iteration * self._bundles + bundle
        return step * (self.tiles * self._height + 1) + line * self.tiles + tile

    @lazy
    def _factor_array(self) -> SharedArray:
        size = self.stage.groups * self.tiles * self._height * self._factor_count
        return self.kernel.shared(f"{self.name} factors", "f32", size)

    def _factor_address(self, group: Index, tile: Index, factor: Index) -> Index:
        """Neighbouring tiles lie side by side here too, a few factors of each at a time."""
        count = self._height * self._factor_count
        run = math.gcd(count, _QUAD)
        return group * (count * self.tiles) + (factor // run * self.tiles + tile) * run + factor % run
