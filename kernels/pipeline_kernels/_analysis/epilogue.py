"""The epilogue of contractions: the ops after them that a kernel can compute while it holds their sums.

Slices and concats are followed too. So one sum may give several elements of a tensor, and one element may
need two sums, as in `silu(gate) * up` or a rotary embedding. The columns of those sums are *partners*: one
invocation computes both, in the same tile.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.affine import evaluate_index
from pipeline_ir.locations import describe_location
from pipeline_ir.structured import read_values
from pipeline_ir.tensors import RESHAPES
from pipeline_ir.traversal import captured_values, integers, top_level_ops
from pipeline_ir.values import shape_of, size_of
from pipeline_kernels._analysis.blocks import ends_in_block, reduces_blocks
from pipeline_kernels._analysis.columns import Columns, Cut
from pipeline_kernels._analysis.index import ZERO, Index, Point
from pipeline_kernels._analysis.ops import UPDATES, Generic, affine_expr, concat_parts, reshape_point, shifted

# These bound a kernel's code, its accumulators, and the share of its tiles that is padding.
_MAX_POINTS, _MAX_PARTNERS, _MIN_COLUMNS = 8, 2, 4


@dataclass(frozen=True, eq=False)
class TileElement:
    """A sum, or an element of a generic's result with those of its `operands` that follow from sums."""

    value: ir.Value
    point: Point
    sources: frozenset[Columns]
    operands: Mapping[ir.Value, TileElement] = field(default_factory=dict)
    # Whether all the columns of a block have this element in common, as they do its scale.
    is_per_block: bool = False

    @property
    def reduces(self) -> bool:
        """Whether it reduces its operand's block."""
        return self.is_per_block and not any(operand.is_per_block for operand in self.operands.values())

    def walk(self) -> Iterator[TileElement]:
        """Each after those that it is computed from."""
        seen, pending = set[TileElement](), [(self, False)]
        while pending:
            element, is_ready = pending.pop()
            if is_ready:
                yield element
            elif element not in seen:
                seen.add(element)
                pending += [(element, True), *((operand, False) for operand in element.operands.values())]


# How to compute a tensor from the sums. Its keys are points in the variables `(batch, row, column)` of a sum,
# and as those variables run, they reach each element of the tensor once, or once for each column of its
# block. Only a concat has several keys.
Cover = dict[Point, TileElement]


class Epilogue:
    """Grows by one op at a time. The result of a write in place has its source's cover, and no reader."""

    def __init__(self, columns: Sequence[Columns]) -> None:
        self.columns = list(columns)
        self.covers: dict[ir.Value, Cover] = {}
        self._partners: dict[Columns, frozenset[Columns]] = {}
        self._ops: list[ir.Operation] = []
        for part in columns:
            sums = TileElement(part.result, part.point, frozenset([part]))
            self.covers.setdefault(part.result, {})[sums.point] = sums

    @staticmethod
    def of(function: ir.Operation, results: Sequence[ir.Value]) -> Epilogue:
        """All that follows from some contractions in a dispatch."""
        epilogue = Epilogue([Columns(result) for result in results])
        for op in top_level_ops(function):
            if epilogue.leads_to(op) and not epilogue.take(op, may_cut=True):
                raise CompileError(
                    f"{describe_location(op.location)}: this op needs more of a contraction's result than "
                    "the element at hand, so it cannot be in the same dispatch. Add it before fuse"
                )
        return epilogue

    def leads_to(self, op: ir.Operation) -> bool:
        return any(value in self.covers for value in read_values(op))

    def is_per_block(self, value: ir.Value) -> bool:
        return any(element.is_per_block for element in self.covers[value].values())

    def partners_of(self, columns: Columns) -> frozenset[Columns]:
        """These columns, and those whose sums are combined with theirs."""
        return self._partners.get(columns, frozenset([columns]))

    def take(self, op: ir.Operation, *, may_cut: bool = False) -> bool:
        """Adds an op if it fits. With `may_cut`, a slice of only some columns cuts them into sets to fit."""
        if self._follow(op):
            return True
        finer = self._cut_for(op) if may_cut and op.name == "tensor.extract_slice" else None
        if finer is None or not all(map(finer._follow, [*self._ops, op])):
            return False
        self.columns, self.covers, self._partners, self._ops = (
            finer.columns,
            finer.covers,
            finer._partners,
            finer._ops,
        )
        return True

    def _follow(self, op: ir.Operation) -> bool:
        known = [value for value in read_values(op) if value in self.covers]
        if not all(map(size_of, op.results)) or any(value.owner.name in UPDATES for value in known):
            return False
        if generic := Generic.of(op):
            is_gathered = any(value in self.covers for value in captured_values(op))
            covers = (
                None
                if is_gathered
                else (self._computed if generic.reduced_size == 1 else self._reduced)(generic)
            )
        elif op.name in UPDATES:
            is_source = known == [op.operands[0]] and known[0] not in list(op.operands)[1:]
            covers = [self.covers[known[0]]] if is_source else None
        else:
            covers = None if (moved := self._moved(op)) is None else [moved]
        if covers is None:
            return False
        meeting = {element.sources for element in covers[0].values() if len(element.sources) > 1}
        partners = self._partners | {columns: pair for pair in meeting for columns in pair}
        for pair in meeting:
            has_other = any(self._partners.get(columns, partners[columns]) != pair for columns in pair)
            if len(pair) > _MAX_PARTNERS or has_other:
                return False
        self._partners = partners
        self.covers.update(zip(op.results, covers, strict=True))
        self._ops.append(op)
        return True

    def _computed(self, generic: Generic) -> list[Cover] | None:
        known = {n: generic.operands[n] for n in generic.read_operands if generic.operands[n] in self.covers}
        moving = {loop for loop, size in enumerate(generic.loop_sizes) if size != 1}
        # The loops must run through every point once: a diagonal or a broadcast would not.
        whole = [n for n, value in known.items() if size_of(value) == math.prod(generic.loop_sizes)]
        if not all(n in whole or self.is_per_block(value) for n, value in known.items()):
            return None
        first = next((n for n in whole if moving.issubset(generic.loop_numbers[n])), None)
        if first is None:
            return None
        covers: list[Cover] = [{} for _ in generic.op.results]
        for point in self.covers[known[first]]:
            solved = dict(zip(generic.loop_numbers[first], point, strict=True))
            loops = tuple(solved.get(loop, ZERO) for loop in range(len(generic.loop_sizes)))
            operands: dict[ir.Value, TileElement] = {}
            for n, value in known.items():
                element = self.covers[value].get(generic.point_of(n, loops))
                if element is None or operands.setdefault(value, element) is not element:
                    return None
            sources = frozenset().union(*(operand.sources for operand in operands.values()))
            is_per_block = all(operand.is_per_block for operand in operands.values())
            for n, (result, cover) in enumerate(zip(generic.op.results, covers, strict=True)):
                at = generic.point_of(generic.first_output + n, loops)
                cover[at] = TileElement(result, at, sources, operands, is_per_block)
        return covers

    def _reduced(self, generic: Generic) -> list[Cover] | None:
        """The reduction of each block of columns, which a few neighbouring invocations hold between them."""
        source, *others = generic.operands
        if not reduces_blocks(generic) or others[0] in self.covers or len(self.covers[source]) > 1:
            return None
        ((point, element),) = self.covers[source].items()
        columns = next(iter(element.sources))
        if element.is_per_block or columns.runs or not ends_in_block(point, columns.tile[2]):
            return None
        reduced = TileElement(generic.op.result, point[:-1], element.sources, {source: element}, True)
        return [{reduced.point: reduced}]

    def _moved(self, op: ir.Operation) -> Cover | None:
        if op.name == "tensor.concat":
            axis, parts = concat_parts(op)
            if any(part not in self.covers or self.is_per_block(part) for part, _ in parts):
                return None
            cover = {
                shifted(point, axis, start): element
                for part, start in parts
                for point, element in self.covers[part].items()
            }
            return cover if len(cover) <= _MAX_POINTS else None
        if op.name in RESHAPES:
            shapes = shape_of(op.operands[0]), shape_of(op.result)
            return {reshape_point(point, *shapes): x for point, x in self.covers[op.operands[0]].items()}
        if op.name != "tensor.extract_slice" or self.is_per_block(op.operands[0]):
            return None
        ranges, cover = _ranges(op), {}
        for point, element in self.covers[op.operands[0]].items():
            verdicts = [_is_within(index, taken) for index, taken in zip(point, ranges, strict=True)]
            if False in verdicts:
                continue
            if None in verdicts:
                return None
            within = tuple((x - taken.start) // taken.step for x, taken in zip(point, ranges, strict=True))
            cover[reshape_point(within, tuple(map(len, ranges)), shape_of(op.result))] = element
        return cover

    def _cut_for(self, op: ir.Operation) -> Epilogue | None:
        """An empty epilogue on columns that a slice takes wholly or not at all."""
        cuts: dict[Columns, Cut] = {}
        for point, element in self.covers[op.operands[0]].items():
            some = next(iter(element.sources))
            column, chosen = some.tile[2], np.ones(some.count, bool)
            for index, taken in zip(point, _ranges(op), strict=True):
                if not _is_within(index, taken):
                    if not index.variables <= column.variables:
                        return None
                    positions = evaluate_index(affine_expr(index, (column,)), [np.arange(some.count)])
                    chosen &= np.isin(positions, taken)
            if chosen.any() and not chosen.all():
                cuts.update(dict.fromkeys(self.partners_of(some), Cut.between(chosen)))
        columns = [part for old in self.columns for part in (old.parts(cuts[old]) if old in cuts else [old])]
        for result in {part.result for part in cuts}:
            counts = [part.count for part in columns if part.result == result]
            if len(counts) > _MAX_POINTS or min(counts) < _MIN_COLUMNS:
                return None
        return Epilogue(columns)


def _ranges(op: ir.Operation) -> list[range]:
    """The positions that a slice takes along each axis."""
    numbers = (integers(op, f"static_{name}") for name in ("offsets", "sizes", "strides"))
    return [range(start, start + size * step, step or 1) for start, size, step in zip(*numbers, strict=True)]


def _is_within(index: Index, taken: range) -> bool | None:
    """None where that depends on the index's variables."""
    if not taken or taken.step < 0:
        return None
    rest = (index - taken.start) % taken.step
    if index.high < taken.start or index.low > taken[-1] or rest.low > 0:
        return False
    return True if rest == ZERO and taken.start <= index.low and index.high < taken.stop else None
