"""Builds each kernel as a `gpu.func`, which upstream's passes lower. Identical dispatches share a shader."""

from collections.abc import Sequence
from dataclasses import replace

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.attributes import LAUNCH
from pipeline_ir.attributes.records import Launch, Placement
from pipeline_ir.locations import describe_location
from pipeline_ir.progress import counted
from pipeline_ir.remembering import unchanging
from pipeline_ir.sizes import size_text
from pipeline_ir.traversal import body_of, symbol_name
from pipeline_kernels._analysis.bindings import bind, placements_of
from pipeline_kernels._analysis.variants import set_variants, variants_of
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.lowering import lower, new_kernel_module
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.selection import configs_of
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import calls_by_callee, dispatch_functions
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.identical import body_identity
from pipeline_kernels._targets import SHORT_LOOPS, Target


@module_pass(
    needs="Memory planned",
    leaves="A `spirv.module` for each distinct dispatch, with how to launch it",
)
def generate_spirv(module: ir.Module, options: KernelOptions) -> None:
    """Generate a shader for each dispatch, once for all that are identical."""
    shaders: dict[object, str] = {}
    calls = calls_by_callee(module)
    with unchanging():
        for function in counted([x for x in dispatch_functions(module) if symbol_name(x) in calls]):
            placements = placements_of(calls[symbol_name(function)])
            identity, variants = _identity(function, placements, options), variants_of(function)
            for n, (variant, config) in enumerate(zip(variants, configs_of(function), strict=True)):
                if (key := (identity, config, variant.row_limit)) not in shaders:
                    try:
                        shader = _generate(function, placements, config, variant.row_limit, options.target)
                    except CompileError as error:
                        raise CompileError(f"{describe_location(function.location)}: {error}") from None
                    shaders[key] = f"kernel.{len(shaders)}"
                    shader.attributes["sym_name"] = ir.StringAttr.get(shaders[key])
                variants[n] = replace(variant, shader=shaders[key])
            set_variants(function, variants)


def _identity(function: ir.Operation, placements: Sequence[Placement], options: KernelOptions) -> object:
    """All that a kernel's code depends on, but for its variant."""
    _, accesses = bind(function, placements, options.target.max_bindings)
    layouts = tuple(placement.layout for placement in placements)
    # The arguments' attributes hold the symbols, and the elements that a call needs.
    return body_identity(function), tuple(accesses), layouts, function.attributes.get("arg_attrs")


def _generate(
    function: ir.Operation, placements: Sequence[Placement], config: Config, row_limit: int, target: Target
) -> ir.Operation:
    """Adds a `spirv.module` beside the function."""
    scratch, main = new_kernel_module()
    kernel = Kernel(
        function, placements, target, body_of(main), narrow_indices=config.narrow_indices, row_limit=row_limit
    )
    config.emit(kernel)
    if target.max_loop_steps > SHORT_LOOPS and kernel.b.loop_steps > SHORT_LOOPS:
        kernel.b.features.add("long_loops")
    features = tuple(sorted(kernel.b.features | target.features & {"preserve_infinity"}))
    bindings = [binding for binding, _ in kernel.buffers]
    shader = lower(scratch, main, kernel.b.made, bindings, kernel.workgroup, features)
    launch = Launch(
        kernel.grid,
        kernel.workgroup,
        () if kernel.live_grid == kernel.grid else tuple(map(size_text, kernel.live_grid)),
        kernel.subgroup,
        kernel.min_subgroup,
        kernel.shared_memory,
        features,
    )
    LAUNCH.set(shader, launch)
    function.block.append(shader)
    return shader
