"""Finds the loops and branches that take longer to dispatch than to compute, such as a small recurrence."""

import math

from torch_mlir import ir

from pipeline_ir.attributes import ALLOCATIONS, MEASURES, MERGED, PROBLEM, PROGRESS
from pipeline_ir.attributes.records import Allocation, Merged, Placement
from pipeline_ir.layout import BINDING_ALIGNMENT, Layout, round_up
from pipeline_ir.signature import entry_points
from pipeline_ir.traversal import functions_by_name, nested_ops, returned_values, top_level_ops
from pipeline_ir.values import size_of
from pipeline_kernels._analysis.control import Control, controls_among
from pipeline_kernels._analysis.custom import is_custom_dispatch
from pipeline_kernels._analysis.ops import reduction_of, written_value
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import Callees, callees
from pipeline_kernels._passes.common.costs import DISPATCH_COST
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.merged import Contents, MergedShader
from pipeline_kernels._targets import SHORT_LOOPS, Target

# A driver's time to compile a shader grows faster than its length.
_MOST_DISPATCHES = 24
# On a GPU, each round waits for memory. So many of them take as long as a dispatch does to start.
_ROUNDS_OF_A_DISPATCH, _GPU_WORKGROUP = 4, 256
_PROGRESS = Layout.dense([2], 32)


@module_pass(
    needs="Memory planned",
    leaves="Such an op says how many steps one launch takes, and where a loop keeps its progress",
    is_optional=True,
    keeps_bodies=True,
)
def merge_steps(module: ir.Module, options: KernelOptions) -> None:
    """Run a small loop or branch as one dispatch, with the control flow inside its shader."""
    callee_of, pending = callees(functions_by_name(module)), entry_points(module)
    while pending:
        for control in controls_among(top_level_ops(pending.pop())):
            if not _merge(control, callee_of, module, options.target):
                pending += map(callee_of, control.calls)


def _merge(control: Control, callee_of: Callees, module: ir.Module, target: Target) -> bool:
    contents = Contents(control, callee_of)
    arenas = [
        bound.buffer for bound in contents.bindings() if _allocation(module, bound.buffer).kind == "arena"
    ]
    if not arenas or not _is_small(contents) or len(contents.bindings()) > target.max_bindings:
        return False
    if any(bound.end - bound.start > target.max_buffer_bytes for bound in contents.bindings()):
        return False
    arena = _allocation(module, arenas[-1])
    progress = Placement("arena", arena.number, round_up(arena.size, BINDING_ALIGNMENT), _PROGRESS)
    if progress.end > target.max_buffer_bytes or (merged := _tried(contents, target)) is None:
        return False
    MERGED.set(control.op, merged)
    if control.is_loop:
        PROGRESS.set(control.op, progress)
        grown = Allocation("arena", arena.number, progress.end)
        ALLOCATIONS.set(
            module.operation, tuple(grown if x == arena else x for x in ALLOCATIONS.of(module.operation))
        )
    # Timing one of these alone would say nothing of its speed here.
    for call in contents.calls:
        PROBLEM.remove(callee_of(call))
    return True


def _allocation(module: ir.Module, number: int) -> Allocation:
    return ALLOCATIONS.of(module.operation)[number]


def _is_small(contents: Contents) -> bool:
    """Nothing in it needs the host, and no loop in it has a length that only the data gives."""
    dispatches = list(map(contents.callee_of, contents.calls))
    if any(map(is_custom_dispatch, dispatches)):
        return False
    if any(control.is_loop for control in controls_among(contents.ops)) or any(
        map(MEASURES.is_on, contents.calls)
    ):
        return False
    if not 0 < len(dispatches) <= _MOST_DISPATCHES or sum(map(_work, dispatches)) > DISPATCH_COST * len(
        dispatches
    ):
        return False
    return not any(op.name == "scf.for" for dispatch in dispatches for op in nested_ops(dispatch))


def _work(dispatch: ir.Operation) -> int:
    sums = (reduction.loop_sizes for op in top_level_ops(dispatch) if (reduction := reduction_of(op)))
    return sum(map(math.prod, sums)) + sum(size_of(written_value(x)) for x in returned_values(dispatch))


def _tried(contents: Contents, target: Target) -> Merged | None:
    """Only their code shows whether kernels can share a workgroup, and how long their loops are."""
    workgroup = target.simd_lanes or min(target.max_workgroup_size, _GPU_WORKGROUP)
    (shader := MergedShader(contents, target, workgroup)).emit_step()
    if (wanted := next((x.workgroup for x in shader.kernels if x.shared_memory), workgroup)) != workgroup:
        (shader := MergedShader(contents, target, workgroup := wanted)).emit_step()
    kernels = shader.kernels
    if not all(x.fits for x in kernels) or sum(x.shared_memory for x in kernels) > target.max_shared_memory:
        return None
    if not target.simd_lanes and sum(x.rounds for x in kernels) > _ROUNDS_OF_A_DISPATCH * len(kernels):
        return None
    # To lavapipe, leaving a loop is one more step of it.
    steps = SHORT_LOOPS // (2 * (1 + sum(x.b.loop_steps for x in kernels)))
    return Merged(steps if contents.control.is_loop else 1, workgroup) if steps else None
