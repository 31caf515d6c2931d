"""An element of 64 bits is stored as two words, so two updates of one could leave a half of each."""

import math

from torch_mlir import ir

from pipeline_ir import build, tensors
from pipeline_ir.attributes import MAY_SKIP
from pipeline_ir.dtypes import bit_width
from pipeline_ir.editing import before
from pipeline_ir.traversal import integers, top_level_ops
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.definition import entry_pass


@entry_pass(needs="Normal form", leaves="All updates of one 64-bit element write the same value")
def settle_scatters(entry: ir.Operation, options: KernelOptions) -> None:
    """Pick one winner among the updates that a scatter of 64-bit elements makes to the same place."""
    for op in top_level_ops(entry):
        if op.name == "tensor.scatter" and bit_width(type_of(op.result)) == 64 and size_of(op.operands[0]):
            count = math.prod(shape_of(op.operands[2])[:-1])
            if count > 1:
                with before(op):
                    op.operands[0] = _winning_updates(op, count)


def _winning_updates(op: ir.Operation, count: int) -> ir.Value:
    """A 32-bit scatter of the updates' numbers picks the winners, whose values their rivals then take."""
    source, axes, shape = op.operands[0], integers(op, "scatter_dims"), shape_of(op.result)
    indices = tensors.reshape(op.operands[2], [count, len(axes)])
    updates = tensors.reshape(source, [count, size_of(source) // count])
    numbers = build.generate([count, *[1] * len(shape)], "i32", lambda at: build.convert(at[0], "i32"))
    places = build.empty([size if axis in axes else 1 for axis, size in enumerate(shape)], "i32")
    winners = build.create(op.name, places.type, [numbers, places, indices], build.attributes_of(op))

    def coordinate(update: ir.Value, column: int) -> ir.Value:
        given = build.extract(indices, [update, build.index(column)])
        # One that is skipped may read any place, and a wrong one is reported by the scatter itself.
        return build.apply("arith.maxsi", given, build.scalar(0, given.type)) if MAY_SKIP.is_on(op) else given

    def winning(at: list[ir.Value]) -> ir.Value:
        place = [build.index(0)] * len(shape)
        for column, axis in enumerate(axes):
            place[axis] = build.to_index(coordinate(at[0], column))
        winner = build.extract(winners, place)
        if MAY_SKIP.is_on(op):
            winner = build.apply("arith.minui", winner, build.scalar(count - 1, "i32"))
        return build.extract(updates, [build.to_index(winner), at[1]])

    return tensors.reshape(build.generate(shape_of(updates), type_of(source), winning), shape_of(source))
