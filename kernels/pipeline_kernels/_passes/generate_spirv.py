"""The `spirv` phase: a shader for each dispatch, and one for all that are alike."""

from dataclasses import replace

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.locations import describe_location
from pipeline_ir.remembering import unchanging
from pipeline_ir.sizes.ranges import size_text, symbols_in
from pipeline_ir.traversal import body_of, functions_by_name
from pipeline_kernels._analysis.bindings import bind, placements_of
from pipeline_kernels._analysis.extents import boxes_of
from pipeline_kernels._analysis.records import (
    KERNEL,
    Launch,
    set_text,
    to_attribute,
)
from pipeline_kernels._analysis.variants import Variant, set_variants, variants_of
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.lowering import lower, new_kernel_module
from pipeline_kernels._kernels.selection import config_of
from pipeline_kernels._options import Options
from pipeline_kernels._passes.common.identical import likeness
from pipeline_kernels._targets import SHORT_LOOPS


def generate_kernels(module: ir.Module, options: Options) -> None:
    """Adds the `spirv.module`s, and tells each dispatch function how to launch its own."""
    with module.context, ir.Location.unknown(), unchanging():
        dispatches = [
            function for function in functions_by_name(module).values() if KERNEL in function.attributes
        ]
        launches: dict[object, ir.Attribute] = {}
        for done, function in enumerate(dispatches, 1):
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
            if options.progress:
                options.progress(done, len(dispatches))


def _identity(function: ir.Operation, options: Options) -> object:
    """All that a kernel's code depends on, but for its variant."""
    _, accesses = bind(function, options.target.max_bindings)
    layouts = tuple(each.layout for each in placements_of(function))
    return (
        likeness(function),
        tuple(accesses),
        layouts,
        symbols_in(function),
        tuple(boxes_of(function)),
    )


def _generate(
    module: ir.Module, function: ir.Operation, variant: Variant, name: str, options: Options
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
