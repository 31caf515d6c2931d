"""The one form in which a contraction's operands are read at run-time indices."""

from __future__ import annotations

from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.attributes import ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.traversal import producer, top_level_ops
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.index import ZERO, Point, variables
from pipeline_kernels._analysis.masks import as_index
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._analysis.terms import Term


@dataclass(frozen=True)
class Gather:
    """numpy's `table[index]`: whole matrices of a stack, or whole rows. It is never stored."""

    table: ir.Value
    index: ir.Value

    @staticmethod
    def of(value: ir.Value) -> Gather | None:
        generic = Generic.producing(value)
        if not generic or generic.first_output != 1 or type_of(generic.operands[0]) != "index":
            return None
        if not (extract := producer(generic.yields[0], "tensor.extract")) or generic.reduced:
            return None
        loops, (table, *indices) = variables("gather", generic.loop_sizes), extract.operands
        rank = len(shape_of(generic.operands[0]))
        within = tuple(as_index(Term(index, loops)) for index in indices[1:])
        reads_slices = indices and generic.input_of(indices[0]) == 0 and within == loops[rank:]
        is_in_order = (generic.point_of(0, loops), generic.point_of(1, loops)) == (loops[:rank], loops)
        return Gather(table, generic.operands[0]) if reads_slices and is_in_order else None

    def source(self, point: Point) -> Term:
        """What a point of the result would be if its index were 0. It shows how the table is read."""
        return Term(self.table, (ZERO, *point[len(shape_of(self.index)) :]))


def gather(table: ir.Value, index: ir.Value) -> ir.Value:
    shape, rank = (*shape_of(index), *shape_of(table)[1:]), len(shape_of(index))

    def element(position: ir.Value, _: ir.Value) -> ir.Value:
        return build.extract(table, [position, *map(build.loop_index, range(rank, len(shape)))])

    output = build.empty(shape, type_of(table))
    return as_operand(build.generic([index], [output], [range(rank), range(len(shape))], element)[0])


def as_operand(value: ir.Value) -> ir.Value:
    """Has each reader compute the elements that it needs."""
    ROLE.set(value.owner.operation, Role.OPERAND)
    return value


def block_experts(dispatch: ir.Operation) -> Generic | None:
    """For linears on sorted rows, the op that gives each block's expert. It reads -1 if a block is empty."""
    return next((Generic(op) for op in top_level_ops(dispatch) if ROLE.get(op) == Role.EXPERTS), None)
