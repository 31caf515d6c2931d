"""Builds each kernel as a `gpu.func`, which upstream's passes lower. Identical dispatches share a shader."""

from dataclasses import replace

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.locations import describe_location
from pipeline_ir.progress import counted
from pipeline_ir.ranges import symbols_in
from pipeline_ir.remembering import unchanging
from pipeline_ir.sizes import size_text
from pipeline_ir.traversal import body_of
from pipeline_kernels._analysis.bindings import bind, placements_of
from pipeline_kernels._analysis.extents import boxes_of
from pipeline_kernels._analysis.records import (
    Launch,
    set_text,
    to_attribute,
)
from pipeline_kernels._analysis.variants import Variant, set_variants, variants_of
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.lowering import lower, new_kernel_module
from pipeline_kernels._kernels.selection import config_of
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import dispatch_functions
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.identical import body_identity
from pipeline_kernels._targets import SHORT_LOOPS


@module_pass(
    needs="Memory planned",
    leaves="A `spirv.module` for each distinct dispatch, and on each dispatch how to launch it",
)
def generate_spirv(module: ir.Module, options: KernelOptions) -> None:
    """Generate a shader for each dispatch, once for all that are identical."""
    launches: dict[object, ir.Attribute] = {}
    with unchanging():
        for function in counted(dispatch_functions(module)):
            identity, variants = _identity(function, options), variants_of(function)
            for n, variant in enumerate(variants):
                if (key := (identity, variant.config, variant.row_limit)) not in launches:
                    try:
                        name = f"kernel.{len(launches)}"
                        launches[key] = to_attribute(_generate(module, function, variant, name, options))
                    except CompileError as error:
                        raise CompileError(f"{describe_location(function.location)}: {error}") from None
                variants[n] = replace(variant, launch=launches[key])
            set_variants(function, variants)


def _identity(function: ir.Operation, options: KernelOptions) -> object:
    """All that a kernel's code depends on, but for its variant."""
    _, accesses = bind(function, options.target.max_bindings)
    layouts = tuple(each.layout for each in placements_of(function))
    return (
        body_identity(function),
        tuple(accesses),
        layouts,
        symbols_in(function),
        tuple(boxes_of(function)),
    )


def _generate(
    module: ir.Module, function: ir.Operation, variant: Variant, name: str, options: KernelOptions
) -> Launch:
    config = config_of(variant)
    scratch, main = new_kernel_module()
    kernel = Kernel(
        function,
        options.target,
        body_of(main),
        narrow_indices=config.narrow_indices,
        row_limit=variant.row_limit,
    )
    config.emit(kernel)
    if options.target.max_loop_steps > SHORT_LOOPS and kernel.b.loop_steps > SHORT_LOOPS:
        kernel.b.features.add("long_loops")
    features = tuple(sorted(kernel.b.features | options.target.features & {"preserve_infinity"}))
    bindings = [binding for binding, _ in kernel.buffers]
    shader = lower(scratch, main, kernel.b.made, bindings, kernel.workgroup, features)
    set_text(shader, "sym_name", name)
    module.body.append(shader)
    return Launch(
        name,
        kernel.grid,
        tuple(map(size_text, kernel.live_grid)),
        kernel.workgroup,
        kernel.subgroup,
        kernel.min_subgroup,
        kernel.shared_memory,
        features,
    )
