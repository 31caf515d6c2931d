"""Takes back IR that has been out of the back end's hands: a file, or a module that a hook has changed.

Passes trust what earlier passes left, and kernels trust the attributes. So an edit that breaks that trust is
either brought back into form here, or refused.
"""

from collections.abc import Iterator

from torch_mlir import ir

from pipeline_ir.attributes import AFTER, CONFIG, LAYOUT, PLACEMENT, SHADER
from pipeline_ir.control import graphs
from pipeline_ir.remembering import unchanging
from pipeline_ir.traversal import functions_by_name, top_level_ops
from pipeline_kernels._edits.dispatches import (
    call_problems,
    extent_problems,
    kernel_problems,
    shader_problems,
)
from pipeline_kernels._edits.placements import placement_problems
from pipeline_kernels._edits.roles import role_problems
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.assign_layouts import assign_layouts
from pipeline_kernels._passes.common.definition import BackendPass
from pipeline_kernels._passes.common.normal_form import op_problems, refuse, signature_problems
from pipeline_kernels._passes.fuse import fuse
from pipeline_kernels._passes.generate_spirv import generate_spirv
from pipeline_kernels._passes.normalize import normalize
from pipeline_kernels._passes.plan_memory import plan_memory
from pipeline_kernels._passes.select_kernels import select_kernels
from pipeline_kernels._passes.skip_padding import skip_padding
from pipeline_kernels._pipeline import passes_done


def accept_edits(module: ir.Module, options: KernelOptions) -> None:
    if not (done := passes_done(module)):
        return
    with module.context, ir.Location.unknown():
        refuse(_untimely_attributes(module, done))
        if fuse not in done and any(_unknown_ops(module, allowed=("linalg.fill",))):
            normalize.run(module, options)
        with unchanging():
            # Each check relies on those before it.
            checks = {
                fuse: [call_problems(module), _unknown_ops(module, allowed=("linalg.fill", "func.call"))],
                normalize: [role_problems(module)],
                skip_padding: [extent_problems(module, options)],
                select_kernels: [kernel_problems(module, options)],
                plan_memory: [placement_problems(module)],
                generate_spirv: [shader_problems(module, options)],
            }
            for problems in (problems for after in checks if after in done for problems in checks[after]):
                refuse(problems)


def _untimely_attributes(module: ir.Module, done: tuple[BackendPass, ...]) -> Iterator[str]:
    """Those that a later pass would overwrite, or that no pass reads any more."""
    writers = {CONFIG: select_kernels, LAYOUT: assign_layouts, PLACEMENT: plan_memory, SHADER: generate_spirv}
    reasons = {
        attribute: f"{writer.name} sets this, and {AFTER.name} says that it has not run"
        for attribute, writer in writers.items()
        if writer not in done
    }
    if plan_memory in done:
        reasons[LAYOUT] = f"after plan-memory, a layout is part of {PLACEMENT.name}"
    ops = [
        *functions_by_name(module).values(),
        *(op for entry in graphs(module) for op in top_level_ops(entry)),
    ]
    for attribute, reason in reasons.items():
        yield from (str(attribute.refusal(reason, op)) for op in filter(attribute.is_on, ops))


def _unknown_ops(module: ir.Module, allowed: tuple[str, ...]) -> Iterator[str]:
    for entry in graphs(module):
        yield from signature_problems(entry)
    for function in functions_by_name(module).values():
        ops = top_level_ops(function) if len(function.regions[0].blocks) else ()
        yield from op_problems(op for op in ops if op.name not in allowed)
