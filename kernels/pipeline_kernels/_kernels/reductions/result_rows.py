"""The kernel for norms that are fused with a reader which mixes their columns, as a rotary embedding does."""

from __future__ import annotations

from dataclasses import dataclass

from pipeline_ir.traversal import top_level_ops
from pipeline_kernels._analysis.extents import box_of, values_of
from pipeline_kernels._analysis.index import Index, substitute
from pipeline_kernels._analysis.ops import written_value
from pipeline_kernels._analysis.prologue import ReducedRows
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._kernels.reductions.rows import RowsConfig, assume_reduced, write_row


@dataclass(frozen=True, kw_only=True)
class ResultRowsConfig(RowsConfig):
    """Each result has workgroups of its own, in which a few lanes share each of its rows."""

    family = "result_rows"

    def emit(self, kernel: Kernel) -> None:
        ops, results, per_workgroup = (
            top_level_ops(kernel.function),
            list(kernel.outputs),
            self.workgroup // self.lanes,
        )
        parts = [rows for result in results if (rows := ReducedRows.of(result, ops))]
        assert len(parts) == len(results)
        boxes = [box_of(written_value(result)) for result in results]
        extents = [values_of(x.row, x.point, box) for x, box in zip(parts, boxes, strict=True)]
        counts = [-(-extent.valid // per_workgroup) for extent in extents]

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
