"""Turns a matrix-vector product for each pair of a token and an expert into matmuls on blocks of pairs.

    x --gather rows--> gate, up --> hidden --> down --gather places--> a result for each pair
                       `----- [block, row, ...], one expert a block -----'

Contractions that have one index share its sort. What lies between two of them stays in the sorted order.
"""

import math
from collections import defaultdict

from torch_mlir import ir

from pipeline_ir import tensors
from pipeline_ir.attributes import STORED
from pipeline_ir.editing import before, replacing
from pipeline_ir.traversal import producer
from pipeline_ir.values import shape_of, size_of
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.gathers import Gather, gather
from pipeline_kernels._analysis.index import ZERO, Index, unflatten, variable, variables
from pipeline_kernels._analysis.ops import concat_parts
from pipeline_kernels._analysis.terms import Term, materialize, run_length
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.definition import entry_pass
from pipeline_kernels._passes.common.editing import erase_dead_ops
from pipeline_kernels._passes.sort_by_expert.heights import Blocks
from pipeline_kernels._passes.sort_by_expert.sorting import Sort, is_worth_sorting, valid_pairs

_ELEMENT_BYTES = 4


@entry_pass(
    needs="Matrices gathered",
    leaves="With more pairs than experts, a contraction's batch is a block of rows that have one expert",
    is_optional=True,
)
def sort_by_expert(entry: ir.Operation, options: KernelOptions) -> None:
    """Sort the rows that pick their matrix by that choice, so that tiles of rows share its weights."""
    users: dict[tuple[ir.Value, int], list[Contraction]] = defaultdict(list)
    for contraction in Contraction.all_in(entry):
        if picked := _picked_by(contraction):
            users[picked.index, shape_of(picked.table)[0]].append(contraction)
    for (index, experts), contractions in users.items():
        widest = max(max(x.sizes.columns, x.sizes.groups * x.sizes.depth) for x in contractions)
        most_elements = options.target.max_buffer_bytes // _ELEMENT_BYTES
        pairs, weights = valid_pairs(index).valid, sum(math.prod(x.sizes[2:]) for x in contractions)
        blocks = Blocks.plan(pairs, experts, most_elements // widest, options.target)
        if blocks and is_worth_sorting(size_of(index), experts, weights):
            with before(contractions[0].op):
                rewrite = _Rewrite(Sort(index, experts, blocks), most_elements)
            for contraction in contractions:
                with replacing(contraction.op) as replace:
                    replace(rewrite.in_blocks(contraction))
    if users:
        erase_dead_ops(entry)


def _picked_by(contraction: Contraction) -> Gather | None:
    """One of the weights' gathers, provided that the batch reaches them by nothing but its index."""
    if contraction.sizes.rows > 1 or contraction.sizes.batch == 1:
        return None
    pair, *_ = point = variables("weight", shape_of(contraction.right))
    weight = Term(contraction.right, point)
    terms = weight.walk(into=lambda term: term.same_as(weight))
    fields = [x.element for x in terms if x.element and x.depends_on(pair) and (x.is_leaf or x != weight)]
    found = [
        Gather.of(x.value) if x.point[0] == pair and not _moves(x.point[1:], pair) else None for x in fields
    ]
    choices = {x and (x.index, shape_of(x.table)[0]) for x in found}
    is_one_choice = len(choices) == 1 and found[0] and shape_of(found[0].index) == (pair.high + 1,)
    return found[0] if is_one_choice and not weight.uses_position(pair) else None


def _moves(point: tuple[Index, ...], pair: Index) -> bool:
    return any(index.depends_on(pair) for index in point)


class _Rewrite:
    """Moves the contractions of one index, in their order, from the space of pairs to that of blocks."""

    def __init__(self, sort: Sort, most_elements: int) -> None:
        self.sort, self.most_elements = sort, most_elements
        self.shape = sort.blocks.shape
        (self.pair,), self.slot = variables("pair", shape_of(sort.places)), variables("slot", self.shape)
        # Each result by pairs, with the same by blocks.
        self._results: dict[ir.Value, ir.Value] = {}
        self._inputs: dict[Term, ir.Value] = {}

    def in_blocks(self, contraction: Contraction) -> ir.Value:
        left, right = self._left(contraction.left), self._right(contraction.right)
        sums = Contraction.create(left, right, halves=contraction.halves).result
        rows = tensors.reshape(sums, [self.shape[0] * self.shape[1], contraction.sizes.columns])
        by_pair = gather(rows, self.sort.places)
        self._results[by_pair] = sums
        return tensors.reshape(by_pair, shape_of(contraction.result))

    def _right(self, weights: ir.Value) -> ir.Value:
        _, *rest = variables("weight", shape_of(weights))
        weight, block = Term(weights, (self.pair, *rest)), self.slot[0]
        gathered = {
            x.element: Term(gather(found.table, self.sort.experts), (block, *x.element.point[1:]))
            for x in weight.walk(into=lambda term: term.same_as(weight))
            if x.element and x.depends_on(self.pair) and (found := Gather.of(x.element.value))
        }
        right = materialize(
            [weight],
            (block, *rest),
            (self.shape[0], *shape_of(weights)[1:]),
            weight.type,
            into=lambda term: term.same_as(weight),
            instead=lambda term: gathered.get(term.element or term, term),
        )
        if code := STORED.get(weights.owner.operation):
            STORED.set(right.owner.operation, code)
        return right

    def _left(self, inputs: ir.Value) -> ir.Value:
        """Linears that shared an input still do."""
        depth = shape_of(inputs)[2:]
        k = variable("k", depth[0] * depth[1])
        term = Term(inputs, (self.pair, ZERO, *unflatten(k, depth)))
        if (key := Term((element := term.element or term).value, (*element.point, k))) not in self._inputs:
            g, j = steps = variables("step", depth)
            rows = Term(self._sorted(term, k), (*self.slot, g * depth[1] + j))
            self._inputs[key] = materialize([rows], (*self.slot, *steps), (*self.shape, *depth), term.type)
        return self._inputs[key]

    def _sorted(self, term: Term, k: Index) -> ir.Value:
        """`[block, row, k]`, of a term in the pair and `k`."""
        ends = (x for x in term.walk(self._is_recomputed) if x.is_leaf or not self._is_recomputed(x))
        moved = {x.element: self._moved(x.element, k) for x in ends if x.element and x.depends_on(self.pair)}
        return materialize(
            [term],
            (*self.slot, k),
            (*self.shape, k.high + 1),
            term.type,
            into=lambda x: x.depends_on(self.pair) and self._is_recomputed(x),
            instead=lambda x: moved.get(x.element or x, x),
        )

    def _moved(self, element: Term, k: Index) -> Term:
        """An element of a tensor that has a row for each pair, or for each token."""
        if self._is_result(element):
            return Term(self._results[element.value], (*self.slot, element.point[1]))
        if parts := self._parts(element):
            whole = tensors.concat([self._sorted(part, part.point[-1]) for part in parts], 2)
            return Term(whole, (*self.slot, element.point[-1]))
        share = run_length(element, self.pair)
        token, k = variable("token", (self.pair.high + 1) // share), k if element.depends_on(k) else ZERO
        row = element.substitute({self.pair: token * share})
        table = materialize([row], (token, k), (token.high + 1, k.high + 1), element.type)
        return Term(gather(table, self.sort.rows(share)), (*self.slot, k))

    def _is_result(self, element: Term) -> bool:
        return (
            element.value in self._results
            and element.point[0] == self.pair
            and not _moves(element.point[1:], self.pair)
        )

    def _parts(self, element: Term) -> list[Term]:
        """For a concat of results by columns, as weights in several bindings give."""
        if not (concat := producer(element.value, "tensor.concat")):
            return []
        (axis, parts), (*outer, column) = concat_parts(concat), element.point
        fits = self.shape[0] * self.shape[1] * shape_of(element.value)[-1] <= self.most_elements
        is_by_pairs = all(index.variables <= self.pair.variables for index in outer)
        if axis != len(outer) or column.depends_on(self.pair) or not (fits and is_by_pairs):
            return []
        terms = [Term(part, (*outer, variable("column", shape_of(part)[-1]))) for part, _ in parts]
        return terms if all(map(self._follows_from_results, terms)) else []

    def _follows_from_results(self, term: Term) -> bool:
        leaves = (x.element for x in term.walk(lambda x: x.depends_on(self.pair)) if x.is_leaf and x.element)
        return bool(self._results) and any(self._is_result(x) or self._parts(x) for x in leaves)

    def _is_recomputed(self, term: Term) -> bool:
        """Empty blocks hold anything, so an op that could fail on that stays among the pairs."""
        if term.element is None:
            return True
        steps = [term, *(step for operand in term.operands for step in operand.walk(into=lambda _: False))]
        may_fail = any(("div" in x.name or "rem" in x.name) and x.name.endswith("i") for x in steps)
        return not may_fail and not term.uses_position(self.pair) and self._follows_from_results(term)
