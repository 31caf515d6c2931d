"""Records on each dispatch which kernel computes it. `_kernels/selection` holds the rules."""

from torch_mlir import ir

from pipeline_ir.progress import counted
from pipeline_ir.remembering import unchanging
from pipeline_kernels._kernels.selection import select_kernel
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import dispatch_functions
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.identical import copy_attributes, representatives


@module_pass(
    needs="Dispatches, with their extents",
    leaves="Each dispatch names its kernel and configuration",
    keeps_bodies=True,
)
def select_kernels(module: ir.Module, options: KernelOptions) -> None:
    """Choose each dispatch's kernel and tile sizes, from the target's defaults or a tuning file."""
    functions = dispatch_functions(module)
    with unchanging():
        for function, first in counted(list(zip(functions, representatives(functions), strict=True))):
            if function == first:
                select_kernel(function, options)
            else:
                copy_attributes(first, function)
