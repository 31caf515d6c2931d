"""Takes back IR that has been out of the back end's hands: a file, or a module that a hook has changed.

Passes trust what earlier passes left. So an edit is either brought into that form, or refused here.
"""

from collections.abc import Iterator

from torch_mlir import ir

from pipeline_ir.signature import entry_points
from pipeline_ir.traversal import functions_by_name, top_level_ops
from pipeline_kernels._kernels.selection import configs_of
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import dispatch_functions
from pipeline_kernels._passes.common.normal_form import op_problems, refuse, signature_problems
from pipeline_kernels._passes.fuse import fuse
from pipeline_kernels._passes.normalize import normalize
from pipeline_kernels._passes.select_kernels import select_kernels
from pipeline_kernels._pipeline import passes_done


def accept_edits(module: ir.Module, options: KernelOptions) -> None:
    done = passes_done(module)
    with module.context, ir.Location.unknown():
        for dispatch in dispatch_functions(module) if select_kernels in done else ():
            configs_of(dispatch)
        if fuse in done:
            refuse(_unknown_ops(module))
        elif done and any(_unknown_ops(module)):
            normalize.run(module, options)


def _unknown_ops(module: ir.Module) -> Iterator[str]:
    for entry in entry_points(module):
        yield from signature_problems(entry)
    for function in functions_by_name(module).values():
        yield from op_problems(
            op for op in top_level_ops(function) if op.name not in ("linalg.fill", "func.call")
        )
