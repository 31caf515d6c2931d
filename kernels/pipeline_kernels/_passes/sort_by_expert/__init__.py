"""Turns a matrix-vector product for each pair of a token and an expert into matmuls on blocks of pairs.

    x --gather rows--> gate, up --> hidden --> down --gather places--> a result for each pair
                       `----- [block, row, ...], one expert a block -----'

Contractions that have one index share its sort. What lies between two of them stays in the sorted order.
"""

import math
from collections import defaultdict

from torch_mlir import ir

from pipeline_ir.attributes import STORED
from pipeline_ir.editing import before, replacing
from pipeline_ir.values import shape_of, size_of
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.gathers import Gather, gather
from pipeline_kernels._analysis.index import variable, variables
from pipeline_kernels._analysis.terms import Term, as_tensor, replacing_elements
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.definition import entry_pass
from pipeline_kernels._passes.common.editing import erase_dead_ops
from pipeline_kernels._passes.sort_by_expert.heights import Blocks
from pipeline_kernels._passes.sort_by_expert.rows import SortedRows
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
        if contraction.sizes.rows == 1 < contraction.sizes.batch:
            choices = {(x.index, shape_of(x.table)[0]) for x in _gathered_fields(contraction.right).values()}
            if len(choices) == 1:
                users[choices.pop()].append(contraction)
    for (index, experts), contractions in users.items():
        widest = max(max(x.sizes.columns, x.sizes.groups * x.sizes.depth) for x in contractions)
        most_rows = options.target.max_buffer_bytes // (widest * _ELEMENT_BYTES)
        pairs, weights = valid_pairs(index).valid, sum(math.prod(x.sizes[2:]) for x in contractions)
        blocks = Blocks.plan(pairs, experts, most_rows, options.target)
        if blocks and is_worth_sorting(size_of(index), experts, weights):
            with before(contractions[0].op):
                rows = SortedRows(sort := Sort(index, experts, blocks))
            for contraction in contractions:
                with replacing(contraction.op) as replace:
                    left, right = rows.operand(contraction.left), _by_blocks(contraction.right, sort.experts)
                    replace(rows.by_pairs(Contraction.create(left, right, halves=contraction.halves).result))
    if users:
        erase_dead_ops(entry)


def _weight(weights: ir.Value) -> Term:
    return Term(weights, variables("weight", shape_of(weights)))


def _gathered_fields(weights: ir.Value) -> dict[Term, Gather]:
    """What a weight reads that depends on its pair. Empty unless those are all gathers of whole matrices."""
    weight = _weight(weights)
    pair, fields = weight.point[0], {}
    for term in weight.walk(into=weight.same_as):
        if term.element and term.depends_on(pair) and (term.is_leaf or term != weight):
            found, (first, *others) = Gather.of(term.element.value), term.element.point
            if (
                not found
                or shape_of(found.index) != shape_of(weights)[:1]
                or first != pair
                or pair.depends_on(*others)
            ):
                return {}
            fields[term.element] = found
    return {} if weight.uses_position(pair) else fields


def _by_blocks(weights: ir.Value, experts: ir.Value) -> ir.Value:
    """The same operand, with a batch for each block's expert."""
    weight, block = _weight(weights), variable("block", size_of(experts))
    fields = {
        field: Term(gather(found.table, experts), (block, *field.point[1:]))
        for field, found in _gathered_fields(weights).items()
    }
    right = as_tensor(weight, (block, *weight.point[1:]), weight.same_as, replacing_elements(fields))
    if code := STORED.get(weights.owner.operation):
        STORED.set(right.owner.operation, code)
    return right
