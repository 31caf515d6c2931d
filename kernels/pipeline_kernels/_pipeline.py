"""The back end's passes, in order. This table drives `--emit`, `--dump-ir`, `--timing`, hooks and `opt`."""

from torch_mlir import ir

from pipeline_ir.attributes import AFTER
from pipeline_kernels._options import KernelOptions, record_options
from pipeline_kernels._passes.assign_layouts import assign_layouts
from pipeline_kernels._passes.common.definition import BackendPass
from pipeline_kernels._passes.fold_constants import fold_constants
from pipeline_kernels._passes.form_attention import form_attention
from pipeline_kernels._passes.form_contractions import form_contractions
from pipeline_kernels._passes.fuse import fuse
from pipeline_kernels._passes.gather_matrices import gather_matrices
from pipeline_kernels._passes.generate_spirv import generate_spirv
from pipeline_kernels._passes.insert_checks import insert_checks
from pipeline_kernels._passes.merge_steps import merge_steps
from pipeline_kernels._passes.narrow_activations import narrow_activations
from pipeline_kernels._passes.normalize import normalize
from pipeline_kernels._passes.pack_constants import pack_constants
from pipeline_kernels._passes.pad_channels import pad_channels
from pipeline_kernels._passes.plan_memory import plan_memory
from pipeline_kernels._passes.quantize_activations import quantize_activations
from pipeline_kernels._passes.scale_groups import scale_groups
from pipeline_kernels._passes.select_kernels import select_kernels
from pipeline_kernels._passes.settle_scatters import settle_scatters
from pipeline_kernels._passes.share_scales import share_scales
from pipeline_kernels._passes.skip_padding import skip_padding
from pipeline_kernels._passes.sort_by_expert import sort_by_expert
from pipeline_kernels._passes.split_reductions import split_reductions
from pipeline_kernels._passes.split_tensors import split_tensors
from pipeline_kernels._passes.widen_accumulators import widen_accumulators

BACKEND_PASSES = (
    normalize,
    form_contractions,
    form_attention,
    gather_matrices,
    sort_by_expert,
    quantize_activations,
    scale_groups,
    widen_accumulators,
    fold_constants,
    pad_channels,
    insert_checks,
    narrow_activations,
    split_reductions,
    settle_scatters,
    pack_constants,
    fuse,
    share_scales,
    skip_padding,
    split_tensors,
    select_kernels,
    assign_layouts,
    plan_memory,
    merge_steps,
    generate_spirv,
)


def passes_done(module: ir.Module) -> tuple[BackendPass, ...]:
    """Those that the module is past."""
    names = ["", *(backend_pass.name for backend_pass in BACKEND_PASSES)]
    if (last := AFTER.get(module.operation) or "") not in names:
        raise AFTER.refusal(f"the back end's passes are {', '.join(names[1:])}", module.operation)
    return BACKEND_PASSES[: names.index(last)]


def run_pass(backend_pass: BackendPass, module: ir.Module, options: KernelOptions) -> None:
    """Runs one pass, unless it is disabled, and notes on the module how far that has come."""
    with module.context, ir.Location.unknown():
        record_options(module, options)
        if backend_pass.name not in options.disabled:
            backend_pass.run(module, options)
        AFTER.set(module.operation, backend_pass.name)


def run_through(name: str, module: ir.Module, options: KernelOptions) -> None:
    """Runs the passes that the module has not been through, up to and including the one named."""
    end = [backend_pass.name for backend_pass in BACKEND_PASSES].index(name) + 1
    for backend_pass in BACKEND_PASSES[len(passes_done(module)) : end]:
        run_pass(backend_pass, module, options)
