"""Kernels that first take the reductions of a norm, and then compute its elements wherever they need them."""

import itertools
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.traversal import top_level_ops
from pipeline_ir.values import shape_of, size_of
from pipeline_kernels._analysis.extents import box_of, values_of
from pipeline_kernels._analysis.index import Index, substitute, unflatten
from pipeline_kernels._analysis.ops import written_value
from pipeline_kernels._analysis.prologue import ReducedRows, prologue_of
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.registers import Reg
from pipeline_kernels._kernels.rows import RowsConfig, assume_reduced, reduce_rows, write_row

# An invocation reads so many elements in one load. A second would take longer than a barrier.
_SHORT_SHARE = 4
# A subgroup of this size is soon through any row.
_LARGE_SUBGROUP = 32


def hold_prologue(kernel: Kernel, local: Index) -> None:
    """Every workgroup computes all of the prologue, whose few results then stay in its registers.

    Each subgroup does so by itself where that is cheap, and a large one leaves only the last to a barrier.
    """
    reductions, team = prologue_of(kernel.function), min(kernel.target.subgroup, kernel.workgroup)
    for generic in reductions:
        is_alone = generic.reduced_size <= team * _SHORT_SHARE or (
            team >= _LARGE_SUBGROUP and generic is not reductions[-1]
        )
        points = [
            tuple(map(Index, x)) for x in itertools.product(*map(range, shape_of(generic.op.results[0])))
        ]
        totals = reduce_rows(kernel, generic, points, local % team if is_alone else local)
        for n, result in enumerate(generic.op.results):
            kernel.elements.hold(result, [each[n] for each in totals])


def write_for_others(kernel: Kernel, result: ir.Value, invocation: Index) -> None:
    """Stores what follows from the prologue and is needed later too. All invocations share the work."""

    def write(position: Index, _: object) -> list[Reg]:
        kernel.write(result, [unflatten(position, shape_of(result))], [kernel.b.constant(True, "i1")])
        return []

    kernel.b.loop(size_of(result), [], write, invocation)


@dataclass(frozen=True, kw_only=True)
class ResultRowsConfig(RowsConfig):
    """Each result has workgroups of its own, in which a few lanes share each of its rows."""

    variant = "result_rows"

    def emit(self, kernel: Kernel) -> None:
        ops, results, per_workgroup = (
            top_level_ops(kernel.function),
            list(kernel.outputs),
            self.workgroup // self.lanes,
        )
        parts = [rows for result in results if (rows := ReducedRows.of(result, ops))]
        assert len(parts) == len(results)
        boxes = [box_of(written_value(each)) for each in results]
        extents = [values_of(x.row, x.point, box) for x, box in zip(parts, boxes, strict=True)]
        counts = [-(-each.valid // per_workgroup) for each in extents]

        def emit_part(n: int, workgroup: Index) -> None:
            rows, item, lane = parts[n], workgroup * per_workgroup + local // self.lanes, local % self.lanes
            this_row = {rows.row: kernel.call_sizes.place(extents[n], item)}
            with kernel.elements.assuming({}):
                for generic, point in rows.needs:
                    assume_reduced(kernel, generic, substitute(point, this_row), lane)
                points, is_active = (
                    {results[n]: substitute(rows.point, this_row)},
                    kernel.call_sizes.has(extents[n], item),
                )
                write_row(
                    kernel, points, rows.column, values_of(rows.column, rows.point, boxes[n]), lane, is_active
                )

        with kernel.launch(sum(counts), self.workgroup) as (workgroup, local):
            kernel.share_out(workgroup, counts, emit_part)
