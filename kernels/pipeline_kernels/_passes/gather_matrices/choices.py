"""Finds the contractions whose weights are a matrix that a run-time index picks from a stack.

The index may stand anywhere in the weights' formula: the stack may be decoded and then gathered, or its codes
and scales gathered and then decoded.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.attributes import KEPT
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.index import ZERO, Index, Point, variable, variables
from pipeline_kernels._analysis.masks import Limit, as_index, unmasked
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._analysis.terms import Term, as_tensor, longest_run
from pipeline_kernels._passes.common.costs import has_control_flow

# With fewer columns for each index, this is a lookup of rows and not a choice of matrices.
_LEAST_COLUMNS = 4


@dataclass(frozen=True)
class Choice:
    """A contraction's two sides, in the variables `(pair, column, group, step)` of its `space`."""

    contraction: Contraction
    space: Point
    row: Term
    weight: Term
    # The number of a pair's matrix, the limits outside which a pair is padding, and the size of the stack.
    number: Term
    limits: tuple[Limit, ...]
    matrices: int

    @staticmethod
    def match(contraction: Contraction, constants: set[ir.Value]) -> Choice | None:
        sides = (contraction.left, contraction.right)
        for rows, weights in (sides, sides[::-1]):
            if shape_of(rows)[1] == 1 and (found := _match(contraction, rows, weights, constants)):
                return found
        return None

    @property
    def identity(self) -> Hashable:
        """Equal for the contractions in which each pair picks the same number."""
        return self.space[0], _formula(self.number), self.limits, self.matrices

    def build_stack(self, constants: set[ir.Value]) -> ir.Value:
        """All the weights that it picks from, as `[matrix, column, group, step]`."""
        matrix = variable("matrix", self.matrices)

        def is_derived(term: Term) -> bool:
            return not (term.depends_on(matrix) or (term.element and term.element.value in constants))

        def in_stack(term: Term) -> Term:
            term = _opened(term, constants)
            return read.at(matrix) if (read := _Read.of(term)) else term

        return as_tensor(self.weight, (matrix, *self.space[1:]), is_derived, in_stack)


@dataclass(frozen=True)
class _Read:
    """A `tensor.extract` with one index that comes from data, its `key`. None stands for that in `point`."""

    table: ir.Value
    point: tuple[Index | None, ...]
    key: Term

    @staticmethod
    def of(term: Term) -> _Read | None:
        if term.op is None or term.name != "tensor.extract":
            return None
        table, point = term.op.operands[0], tuple(as_index(_unmasked(x)[0]) for x in term.operands)
        known = [(x, size) for x, size in zip(point, shape_of(table), strict=True) if x is not None]
        if len(known) != len(point) - 1 or not all(x.low >= 0 and x.high < size for x, size in known):
            return None
        return _Read(table, point, term.operands[point.index(None)])

    @property
    def matrices(self) -> int:
        return shape_of(self.table)[self.point.index(None)]

    def at(self, matrix: Index) -> Term:
        return Term(self.table, tuple(matrix if index is None else index for index in self.point))


def _match(
    contraction: Contraction, rows: ir.Value, weights: ir.Value, constants: set[ir.Value]
) -> Choice | None:
    b, n, g, j = point = variables("weight", shape_of(weights))
    if not (reads := _reads(Term(weights, point), constants, ZERO)):
        return None
    # The columns may be those of several matrices, one after the other.
    columns = longest_run(reads[0].key, n)
    per_row = (n.high + 1) // columns
    (pair,), column = variables("mask", [(b.high + 1) * per_row]), variable("column", columns)
    weight = Term(weights, (pair // per_row, pair % per_row * columns + column, g, j))
    reads = _reads(weight, constants, pair)
    if len({(_formula(_unmasked(read.key)[0]), read.matrices) for read in reads}) != 1:
        return None
    key, matrices = reads[0].key, reads[0].matrices
    if columns < _LEAST_COLUMNS or not key.variables <= pair.variables:
        return None
    (number, limits), row = _unmasked(key), Term(rows, (pair // per_row, ZERO, g, j))
    return Choice(contraction, (pair, column, g, j), row, weight, number, tuple(limits), matrices)


def _reads(weight: Term, constants: set[ir.Value], pair: Index) -> list[_Read]:
    """Empty unless a weight follows from constants and such reads, and from the pair only by their keys."""
    reads, pending, seen = [], [weight], set()
    while pending:
        if (term := _opened(pending.pop(), constants)) in seen:
            continue
        seen.add(term)
        if read := _Read.of(term):
            reads.append(read)
            # A table that is only broadcast would not be gathered, and its index would go unchecked.
            source = read.at(matrix := variable("matrix", read.matrices))
            is_sound = source.depends_on(matrix) and not source.depends_on(pair)
        elif term.name == "linalg.index" or (term.element and term.element.value in constants):
            is_sound = not term.depends_on(pair)
        else:
            is_sound = not term.is_leaf and term.name != "tensor.extract"
            pending += term.operands
        if not is_sound:
            return []
    return reads


def _opened(term: Term, constants: set[ir.Value]) -> Term:
    """Looks into a generic that gathers, where a term stops."""
    element = term.element if term.is_leaf else None
    generic = Generic.producing(element.value) if element and element.value not in constants else None
    if not (element and generic) or generic.reduced or has_control_flow(generic) or KEPT.is_on(generic.op):
        return term
    number = element.value.result_number
    return Term(generic.yields[number], generic.loops_for(number, element.point))


def _unmasked(index: Term) -> tuple[Term, list[Limit]]:
    return unmasked(index, lambda filler: filler == 0)


def _formula(term: Term) -> Hashable:
    """Equal for two terms that compute the same of the same elements, though each has its own ops."""
    if term.constant is not None:
        return term.constant, term.type
    if term.element or term.op is None:
        return term.element or term
    if term.name in ("linalg.index", "tensor.extract"):
        return as_index(term) or term
    return term.name, term.type, *build.attributes_of(term.op).values(), *map(_formula, term.operands)
