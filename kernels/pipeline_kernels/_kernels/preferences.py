"""The layouts that a kernel would rather have. It accepts any."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from torch_mlir import ir

from pipeline_ir.dtypes import bit_width
from pipeline_ir.layout import VECTOR_BYTES, Layout, power_of_two
from pipeline_ir.traversal import body_of, captured_values, producer, returned_values
from pipeline_ir.values import shape_of, type_of
from pipeline_ir.weight_format import stored_code
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.contraction import Contraction, is_in_blocks
from pipeline_kernels._analysis.index import ZERO, Index, Point, substitute, variables
from pipeline_kernels._analysis.ops import pad_source
from pipeline_kernels._analysis.terms import Term
from pipeline_kernels._kernels.tiles import Linear
from pipeline_kernels._targets import Target

# Weights are interleaved by this many columns whatever the tile, so that entry points can share them.
PANEL = 4
_BATCH, _COLUMN, _DEPTH = range(3)
# A CPU prefetches poorly where each of its lanes reads a panel of fewer vectors than this.
_SHORT_PANEL = 192


@dataclass
class Preferences:
    """By position among a dispatch's arguments and then its results."""

    simd_lanes: int
    weights: dict[int, Layout] = field(default_factory=dict)
    # The axis that should be contiguous, and how much that matters.
    innermost: dict[int, tuple[int, int]] = field(default_factory=dict)

    @staticmethod
    def of(function: ir.Operation, target: Target) -> Preferences:
        preferences, contractions = Preferences(target.simd_lanes), Contraction.all_in(function)
        attention = Attention.find(function)
        for each in contractions:
            is_mix = attention is not None and each == attention.mix
            preferences._read(each, has_left=not is_mix, by_columns=is_mix)
        first_result, results = len(body_of(function).arguments), returned_values(function)
        for linear in Linear.all_in(function, [attention.mix] if attention else contractions):
            b, _, n = variables("tile", linear.sizes[:3])
            for value, cover in linear.outputs.items():
                along = b if linear.contractions[0].is_depthwise else n
                preferences._prefer(first_result + results.index(value), next(iter(cover)), along, 1)
        return preferences

    def _read(self, contraction: Contraction, *, has_left: bool, by_columns: bool) -> None:
        b, m, n, g, j = variables("tile", contraction.sizes)
        along, weight = b if contraction.is_depthwise else j, math.prod(contraction.sizes)
        for argument, point in _arguments(Term(contraction.left, (b, m, g, j))) if has_left else ():
            self._prefer(argument.arg_number, point, along, weight)
        fields: list[ir.Value] = []
        for operand in filter(None, (contraction.right, contraction.scale)):
            term = Term(operand, (b, n, g, j)[: len(shape_of(operand))])
            for argument, point in _arguments(term):
                self._prefer(argument.arg_number, point, n if by_columns else along, weight)
                fields += [argument] if len(point) == 3 and _is_by_columns(point, n, g + j) else []
            fields += _chosen_fields(term)
        lanes = self.simd_lanes if is_in_blocks(contraction.right) else 0
        self.weights |= {each.arg_number: _tiled(each, fields, contraction, lanes) for each in fields}

    def _prefer(self, position: int, point: Point, along: Index, weight: int) -> None:
        """Asks for the axis that a first step `along` a variable moves."""
        before, after = (substitute(point, {along: step}) for step in (ZERO, Index(1)))
        moved = [axis for axis, (x, y) in enumerate(zip(before, after, strict=True)) if x != y]
        if moved:
            self.innermost[position] = (moved[-1], weight)


def _is_by_columns(point: Point, column: Index, step: Index) -> bool:
    """Whether a tensor is read as `[batch, column, step]`, though perhaps only in part."""
    return point[_COLUMN].variables == column.variables and not point[_BATCH].depends_on(column, step)


def _chosen_fields(weight: Term) -> list[ir.Value]:
    """Those of a stated format that are read at a run-time index, as experts are."""
    if not (weight.element and stored_code(producer(weight.element.value))):
        return []
    tables = captured_values(weight.element.value.owner.operation)
    return [each for each in tables if producer(each) is None and len(shape_of(each)) == 3]


def _tiled(weights: ir.Value, fields: list[ir.Value], contraction: Contraction, lanes: int) -> Layout:
    """A tile's columns side by side, one vector of each at a time: then it reads memory straight through.

    The other fields keep pace with the widest, so a tile's scales are neighbours. A CPU's `lanes` share
    a panel where their own would be short.
    """
    shape, bits = shape_of(weights), bit_width(type_of(weights))
    if contraction.is_depthwise:
        return Layout.dense(shape, bits, (_COLUMN, _DEPTH, _BATCH))
    vectors = max(shape_of(x)[_DEPTH] * bit_width(type_of(x)) for x in fields) / (VECTOR_BYTES * 8)
    is_shared = lanes and vectors * PANEL < _SHORT_PANEL and shape[_COLUMN] % (PANEL * lanes) == 0
    sizes = {
        _COLUMN: PANEL * lanes if is_shared else PANEL,
        _DEPTH: power_of_two(round(shape[_DEPTH] / vectors)),
    }
    # A block that would be mostly padding is not worth its memory.
    blocks = {axis: size for axis, size in sizes.items() if -shape[axis] % size * 16 <= shape[axis]}
    layout = Layout.dense(shape, bits, tiles=list(blocks.items()))
    if not (contraction.is_int8 and bits < 8 and blocks.get(_DEPTH, 0) * bits >= 32):
        return layout
    # Four neighbouring codes go to the four bytes of a word, where one mask makes them an operand.
    per_byte = 8 // bits
    word = 4 * per_byte
    inner = [(_DEPTH, word, blocks[_DEPTH] // word), (_DEPTH, 1, 4), (_DEPTH, 4, per_byte)]
    return Layout.nested(bits, [*(subaxis[:3] for subaxis in layout.subaxes[:-1]), *inner])


def _arguments(term: Term) -> Iterator[tuple[ir.Value, Point]]:
    for each in term.walk(into=lambda _: True):
        if (element := each.element) is None:
            continue
        if each.op is None:
            yield element.value, element.point
        elif each.name == "tensor.pad":
            yield from _arguments(Term(each.op.operands[0], pad_source(each.op, element.point)[1]))
