"""Moves the inputs of contractions from the order of the pairs to that of the blocks, and their results back.

An input is gathered, unless it is a formula of earlier results. That formula is computed on their blocks
instead, where it can be their epilogue.
"""

from collections.abc import Iterator

from torch_mlir import ir

from pipeline_ir import tensors
from pipeline_ir.attributes import KEPT
from pipeline_ir.traversal import producer
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.gathers import as_operand, gather
from pipeline_kernels._analysis.index import ZERO, Index, unflatten, variable, variables
from pipeline_kernels._analysis.ops import Generic, concat_parts, part_point
from pipeline_kernels._analysis.terms import Term, as_tensor, longest_run, replacing_elements
from pipeline_kernels._passes.common.costs import has_control_flow
from pipeline_kernels._passes.sort_by_expert.sorting import Sort


class SortedRows:
    """For the contractions of one sort, in their order. Its terms are in a pair and a step `k`."""

    def __init__(self, sort: Sort) -> None:
        self._sort, self._shape = sort, sort.blocks.shape
        (self._pair,), self._slot = variables("pair", shape_of(sort.places)), variables("slot", self._shape)
        # Each result by pairs, with the same by blocks.
        self._results: dict[ir.Value, ir.Value] = {}
        self._operands: dict[tuple[Term, tuple[int, ...]], ir.Value] = {}

    def operand(self, inputs: ir.Value) -> ir.Value:
        """A left operand by blocks. Linears that shared an input still do."""
        depth = shape_of(inputs)[2:]
        k, (g, j) = variable("k", depth[0] * depth[1]), variables("step", depth)
        term = Term(inputs, (self._pair, ZERO, *unflatten(k, depth)))
        if (key := (term.element or term, depth)) not in self._operands:
            rows = Term(self._in_pieces(term, k), (*self._slot, g * depth[1] + j))
            self._operands[key] = as_tensor(rows, (*self._slot, g, j))
        return self._operands[key]

    def by_pairs(self, sums: ir.Value) -> ir.Value:
        blocks, rows, columns = shape_of(sums)
        result = gather(tensors.reshape(sums, (blocks * rows, columns)), self._sort.places)
        self._results[result] = sums
        return tensors.reshape(result, (shape_of(result)[0], 1, columns))

    def _in_pieces(self, term: Term, k: Index) -> ir.Value:
        """`[block, row, k]`. Weights in several bindings give a concat. Each piece reads one part of it."""
        pieces, start = [], 0
        while start <= k.high:
            length, longest = 0, k.high + 1 - start
            while length != longest:
                length, step = longest, variable("k", longest)
                piece = term.substitute({k: step + start})
                longest = min([length, *self._steps_to_parts(piece, step)])
            pieces.append(self._by_blocks(piece, step))
            start += length
        return tensors.concat(pieces, 2) if len(pieces) > 1 else pieces[0]

    def _steps_to_parts(self, term: Term, k: Index) -> Iterator[int]:
        """For each concat of results that it reads along `k`, the steps until each later part starts."""
        for element in filter(self._follows_from_results, self._sources(term)):
            if concat := producer(element.value, "tensor.concat"):
                axis, parts = concat_parts(concat)
                if columns := _as_range(element.point[axis], k):
                    starts = (start for _, start in parts if start > columns.start)
                    yield from (len(range(columns.start, start, columns.step)) for start in starts)

    def _by_blocks(self, term: Term, k: Index) -> ir.Value:
        moved = replacing_elements({element: self._moved(element, k) for element in self._sources(term)})
        return as_tensor(term, (*self._slot, k), self._is_recomputed, lambda x: moved(_in_part(x)))

    def _sources(self, term: Term) -> list[Term]:
        """The elements that a term is computed from, and that differ among the pairs."""
        ends = (
            x for x in term.walk(self._is_recomputed, _in_part) if x.is_leaf or not self._is_recomputed(x)
        )
        return [x.element for x in ends if x.element and x.depends_on(self._pair)]

    def _moved(self, element: Term, k: Index) -> Term:
        """An element of a result, or of another tensor that has a row for each pair or for each token."""
        if self._is_result(element):
            sums, column = self._results[element.value], element.point[1]
            if not (columns := _as_range(column, k)):
                return Term(sums, (*self._slot, column))
            # An epilogue can follow a slice, as of a gate out of one wide linear.
            part = tensors.take_ranges(sums, [*map(range, self._shape), columns])
            return Term(part, (*self._slot, k), is_pinned=True)
        # What is itself looked up, as an expert's bias is, need not be stored for each pair.
        if _is_lookup(Generic.producing(element.value)):
            as_operand(element.value)
        share = longest_run(element, self._pair)
        token, k = variable("token", (self._pair.high + 1) // share), k if element.depends_on(k) else ZERO
        table = as_tensor(element.substitute({self._pair: token * share}), (token, k))
        return Term(gather(table, self._sort.rows(share)), (*self._slot, k))

    def _is_result(self, element: Term) -> bool:
        is_own_row = element.point[:1] == (self._pair,) and not self._pair.depends_on(*element.point[1:])
        return is_own_row and element.value in self._results

    def _follows_from_results(self, term: Term) -> bool:
        terms = term.walk(lambda x: x.depends_on(self._pair)) if self._results else ()
        leaves = (x.element for x in terms if x.is_leaf and x.element)
        return any(self._is_result(x) or any(map(self._follows_from_results, _parts(x))) for x in leaves)

    def _is_recomputed(self, term: Term) -> bool:
        """Empty blocks hold anything, so an integer division, which may fail, stays with the pairs."""
        steps = [term, *(step for operand in term.operands for step in operand.walk(into=lambda _: False))]
        may_fail = any(("div" in x.name or "rem" in x.name) and x.name.endswith("i") for x in steps)
        return not may_fail and not term.uses_position(self._pair) and self._follows_from_results(term)


def _as_range(index: Index, k: Index) -> range | None:
    """The values that an index takes as `k` runs, if they rise evenly."""
    stride = max((index.high - index.low) // max(k.high, 1), 1)
    return range(index.low, index.high + 1, stride) if index == k * stride + index.low else None


def _is_lookup(generic: Generic | None) -> bool:
    if generic is None or generic.reduced or has_control_flow(generic) or KEPT.is_on(generic.op):
        return False
    return len(generic.yields) == 1 and producer(generic.yielded, "tensor.extract") is not None


def _parts(element: Term) -> list[Term]:
    """For an element of a concat, the nearest element of each part that it may lie in."""
    if not (concat := producer(element.value, "tensor.concat")):
        return []
    axis, parts = concat_parts(concat)
    at = element.point[axis]
    reached = ((x, start) for x, start in parts if start <= at.high and at.low < start + shape_of(x)[axis])
    return [Term(part, part_point(element.point, axis, part, start)) for part, start in reached]


def _in_part(term: Term) -> Term:
    """Looks through a concat where it is always the same part that is read."""
    while term.element and len(parts := _parts(term.element)) == 1:
        (term,) = parts
    return term
