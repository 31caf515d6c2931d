"""The layouts that a kernel would rather have. It accepts any."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from torch_mlir import ir

from pipeline_ir.layout import Layout
from pipeline_ir.traversal import body_of, returned_values
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.arguments import read_arguments
from pipeline_kernels._analysis.attention import Attention
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.index import ZERO, Index, Point, substitute, variables
from pipeline_kernels._analysis.terms import Term
from pipeline_kernels._kernels.linear.problem import Linear
from pipeline_kernels._kernels.linear.weight_layout import BATCH, COLUMN, weight_layout
from pipeline_kernels._targets import Target


@dataclass
class Preferences:
    """By position among a dispatch's arguments and then its results."""

    target: Target
    weights: dict[int, Layout] = field(default_factory=dict)
    # The axis that should be contiguous, and how much that matters.
    innermost: dict[int, tuple[int, int]] = field(default_factory=dict)

    @staticmethod
    def of(function: ir.Operation, target: Target) -> Preferences:
        preferences, contractions = Preferences(target), Contraction.all_in(function)
        attention = Attention.find(function)
        for contraction in contractions:
            is_mix = attention is not None and contraction == attention.mix
            preferences._read(contraction, has_left=not is_mix, by_columns=is_mix)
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
        for argument, point in read_arguments(Term(contraction.left, (b, m, g, j))) if has_left else ():
            self._prefer(argument.arg_number, point, along, weight)
        fields: list[ir.Value] = []
        for operand in (contraction.right, *contraction.factors.of_weights):
            term = Term(operand, (b, n, g, j)[: len(shape_of(operand))])
            for argument, point in read_arguments(term):
                self._prefer(argument.arg_number, point, n if by_columns else along, weight)
                fields += [argument] if len(point) == 3 and _is_by_columns(point, n, g + j) else []
        self.weights |= {
            argument.arg_number: weight_layout(argument, fields, contraction, self.target)
            for argument in fields
        }

    def _prefer(self, position: int, point: Point, along: Index, weight: int) -> None:
        """Asks that the axis which changes with the variable `along` be contiguous."""
        before, after = (substitute(point, {along: step}) for step in (ZERO, Index(1)))
        moved = [axis for axis, (x, y) in enumerate(zip(before, after, strict=True)) if x != y]
        if moved:
            self.innermost[position] = (moved[-1], weight)


def _is_by_columns(point: Point, column: Index, step: Index) -> bool:
    """Whether a tensor is read as `[batch, column, step]`, though perhaps only in part."""
    return point[COLUMN].variables == column.variables and not point[BATCH].depends_on(column, step)
