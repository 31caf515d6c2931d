"""Builds each kernel as a `gpu.func`, which upstream's passes lower. Identical dispatches share a shader."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.attributes import LAUNCH, MERGED, SHADER, SPIRV
from pipeline_ir.attributes.records import Launch, Placement
from pipeline_ir.control import function_of
from pipeline_ir.layout import Layout
from pipeline_ir.locations import describe_location
from pipeline_ir.progress import counted
from pipeline_ir.remembering import unchanging
from pipeline_ir.sizes import size_text
from pipeline_ir.traversal import body_of, symbol_name
from pipeline_kernels._analysis.bindings import BindingOffset, bind, placements_of
from pipeline_kernels._analysis.custom import custom_op, is_custom_dispatch
from pipeline_kernels._analysis.variants import variants_of
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.lowering import binary_op, lower, new_kernel_module
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.custom.launch import launch_of
from pipeline_kernels._kernels.selection import configs_of
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import dispatch_functions
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.identical import body_identity
from pipeline_kernels._passes.common.merged import Contents, MergedShader, merged_in, separate_calls
from pipeline_kernels._targets import SHORT_LOOPS, Target


@module_pass(
    needs="Memory planned",
    leaves="A `spirv.module` for each distinct dispatch, with how to launch it",
    keeps_bodies=True,
)
def generate_spirv(module: ir.Module, options: KernelOptions) -> None:
    """Generate a shader for each dispatch, once for all that are identical."""
    shaders: dict[ShaderKey, str] = {}
    calls = separate_calls(module)
    with unchanging():
        for function in counted([op for op in dispatch_functions(module) if symbol_name(op) in calls]):
            placements = placements_of(calls[symbol_name(function)])
            keys = shader_keys(function, placements, options.target)
            for key in (key for key in keys if key not in shaders):
                try:
                    if is_custom_dispatch(function):
                        shader = _adopt(function, key, options.target)
                    else:
                        shader = _generate(function, placements, key, options.target)
                except CompileError as error:
                    raise CompileError(f"{describe_location(function.location)}: {error}") from None
                shaders[key] = f"kernel.{len(shaders)}"
                shader.attributes["sym_name"] = ir.StringAttr.get(shaders[key])
            SHADER.set(function, tuple(shaders[key] for key in keys))
        for number, contents in enumerate(merged_in(module), len(shaders)):
            _generate_merged(contents, options.target, f"kernel.{number}")


class ShaderKey(NamedTuple):
    """All that a shader's code depends on."""

    body: bytes
    accesses: tuple[BindingOffset, ...]
    layouts: tuple[Layout, ...]
    # These hold the symbols, and the elements that a call needs.
    argument_attributes: ir.Attribute | None
    config: Config
    row_limit: int


def shader_keys(function: ir.Operation, placements: Sequence[Placement], target: Target) -> list[ShaderKey]:
    """One for each variant of a dispatch."""
    _, accesses = bind(function, placements, target)
    layouts = tuple(placement.layout for placement in placements)
    common = body_identity(function), tuple(accesses), layouts, function.attributes.get("arg_attrs")
    variants = zip(configs_of(function), variants_of(function), strict=True)
    return [ShaderKey(*common, config, variant.row_limit) for config, variant in variants]


def checksum(key: ShaderKey) -> str:
    return f"{zlib.crc32(repr(key[1:]).encode(), zlib.crc32(key.body)):08x}"


def merged_checksum(contents: Contents, target: Target) -> str:
    parts = [(contents.callee_of(call), placements_of(call)) for call in contents.calls]
    sums = [(*map(checksum, shader_keys(*part, target)), part[1]) for part in parts]
    return f"{zlib.crc32(repr((sums, MERGED.of(contents.control.op), contents.bindings())).encode()):08x}"


def _generate_merged(contents: Contents, target: Target, name: str) -> None:
    op, merged = contents.control.op, MERGED.of(contents.control.op)
    shader = MergedShader(contents, target, merged.workgroup)
    code, launch = shader.generate(merged, merged_checksum(contents, target))
    if not all(kernel.fits for kernel in shader.kernels):
        raise MERGED.refusal("its kernels cannot share a workgroup of that size", op)
    code.attributes["sym_name"] = ir.StringAttr.get(name)
    LAUNCH.set(code, launch)
    function_of(op).block.append(code)
    SHADER.set(op, (name,))


def _adopt(function: ir.Operation, key: ShaderKey, target: Target) -> ir.Operation:
    """Adds a plugin's code beside the function, as a `gpu.binary`."""
    launch = replace(launch_of(op := custom_op(function), target), source=checksum(key))
    LAUNCH.set(shader := binary_op(SPIRV.of(op)), launch)
    function.block.append(shader)
    return shader


def _generate(
    function: ir.Operation, placements: Sequence[Placement], key: ShaderKey, target: Target
) -> ir.Operation:
    """Adds a `spirv.module` beside the function."""
    scratch, main = new_kernel_module()
    kernel = Kernel(
        function,
        placements,
        target,
        body_of(main),
        narrow_indices=key.config.narrow_indices,
        row_limit=key.row_limit,
    )
    key.config.emit(kernel)
    if target.max_loop_steps > SHORT_LOOPS and kernel.b.loop_steps > SHORT_LOOPS:
        kernel.b.features.add("long_loops")
    features = tuple(sorted(kernel.b.features | target.features & {"preserve_infinity"}))
    bindings = [binding for binding, _ in kernel.buffers]
    shader = lower(scratch, main, kernel.b.made, bindings, kernel.workgroup, features)
    launch = Launch(
        kernel.grid,
        kernel.workgroup,
        () if kernel.call_grid == kernel.grid else tuple(map(size_text, kernel.call_grid)),
        kernel.subgroup,
        kernel.min_subgroup,
        kernel.shared_memory,
        (*features, *sorted(kernel.matrices)),
        checksum(key),
    )
    LAUNCH.set(shader, launch)
    function.block.append(shader)
    return shader
