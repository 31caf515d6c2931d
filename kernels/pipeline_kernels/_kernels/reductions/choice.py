"""Which kernel a dispatch of reductions gets."""

from __future__ import annotations

from torch_mlir import ir

from pipeline_ir.traversal import returned_values
from pipeline_ir.values import size_of
from pipeline_kernels._analysis.bindings import updated_arguments
from pipeline_kernels._analysis.prologue import prologue_of
from pipeline_kernels._kernels.choice import Choice
from pipeline_kernels._kernels.elementwise.choice import general_config
from pipeline_kernels._kernels.reductions.result_rows import ResultRowsConfig
from pipeline_kernels._kernels.reductions.rows import RowsConfig, least_width, reductions_in
from pipeline_kernels._kernels.sizing import lanes_for
from pipeline_kernels._targets import Target

FAMILIES = (RowsConfig, ResultRowsConfig)
# Elements, in the 32 steps of the longest loop that Mesa unrolls.
_UNROLLED = 128


def choose_reduction(dispatch: ir.Operation, target: Target) -> Choice | None:
    """None for a dispatch without reductions, or one that only writes theirs in place."""
    reductions, results = reductions_in(dispatch), returned_values(dispatch)
    if not reductions:
        return None
    rows, length = size_of(reductions[0].op.results[0]), reductions[0].reduced_size
    may_share = all(reduction.is_order_free for reduction in reductions)
    lanes = lanes_for(rows, length // max(8, least_width(dispatch) // 2), target) if may_share else 1
    workgroup = target.simd_lanes or target.workgroup
    if prologue_of(dispatch):
        return Choice("rows", ResultRowsConfig(lanes=lanes, workgroup=max(lanes, workgroup)))
    if updated_arguments(dispatch):
        return None
    writes_whole_rows = any(size_of(result) > rows for result in results)
    # A driver unrolls a short loop, and then holds a lane's part of the row in registers until it is written.
    is_held = writes_whole_rows and may_share and not target.simd_lanes and length // lanes <= _UNROLLED
    while is_held and length // lanes >= target.max_registers and lanes < target.workgroup:
        lanes *= 2
    if writes_whole_rows or lanes > 1 or len(results) > 1 or len(reductions) > 1:
        config = RowsConfig(lanes=lanes, workgroup=workgroup)
        return Choice("rows" if writes_whole_rows else "reduction", config)
    return Choice("reduction", general_config(dispatch, target))
