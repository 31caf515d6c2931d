"""Whether a device can run an artifact, decided before anything is allocated."""

from collections.abc import Iterator

from pipeline._artifact import Artifact
from pipeline._runtime.adapter import Adapter
from pipeline_errors import DeviceError

# By the version of Vulkan.
NEWEST_SPIRV = {(1, 1): (1, 3), (1, 2): (1, 5), (1, 3): (1, 6)}
# A feature such as `shape_16x16x32_i8` is a product of cooperative matrices.
SHAPE_PREFIX = "shape_"
_OPERANDS = {("int8", "int32"): "i8", ("float16", "float32"): "f16"}


def check_needs(artifact: Artifact, adapter: Adapter) -> None:
    info = adapter.info
    total = sum(buffer.size for buffer in artifact.manifest.buffers)
    if total > info.memory:
        raise DeviceError(f"the model needs {total:,} bytes of memory, but {info.name} has {info.memory:,}")
    check_kernel_needs(artifact, adapter)


def check_kernel_needs(artifact: Artifact, adapter: Adapter) -> None:
    target = artifact.manifest.target
    features = (name for name in artifact.manifest.features if not name.startswith(SHAPE_PREFIX))
    lacking = [name for name in features if name not in adapter.info.features]
    others = [*_unmet_by_shaders(artifact, adapter), *_unmet_limits(artifact, adapter)]
    notes = dict.fromkeys(adapter.info.disabled, " (it is turned off)")
    if unmet := [*(f"the feature {name}{notes.get(name, '')}" for name in lacking), *others]:
        instead = "portable" if others else ",no-".join([target, *lacking])
        raise DeviceError(
            f"{adapter.info.name} cannot run this artifact, which was compiled for {target} and needs "
            f"{', '.join(unmet)}. Compile it for this device, or with --target {instead}"
        )


def _unmet_by_shaders(artifact: Artifact, adapter: Adapter) -> Iterator[str]:
    info, manifest = adapter.info, artifact.manifest
    shapes = {name.removeprefix(SHAPE_PREFIX) for name in manifest.features if name.startswith(SHAPE_PREFIX)}
    offered = {f"{x.m}x{x.n}x{x.k}_{_OPERANDS.get((x.operand, x.accumulator))}" for x in info.matrix_shapes}
    if "cooperative_matrix" in info.features:
        yield from (f"matrices of {shape}" for shape in sorted(shapes - offered))
    sizes = adapter.subgroups.dependable
    for size in sorted({kernel.subgroup for kernel in manifest.kernels} - {0, *sizes}):
        yield f"subgroups of {size} (it has {' or '.join(map(str, sizes)) or 'no fixed size'})"
    # The second word of a module holds its version.
    version = max(((code[6], code[5]) for code in artifact.shaders), default=(1, 0))
    if version > NEWEST_SPIRV[adapter.version]:
        yield f"SPIR-V {version[0]}.{version[1]} (it has Vulkan {info.api_version})"


def _unmet_limits(artifact: Artifact, adapter: Adapter) -> Iterator[str]:
    info, manifest = adapter.info, artifact.manifest
    dispatches = [dispatch for entry in manifest.entry_points for dispatch in entry.dispatches]
    spans = [binding.span for dispatch in dispatches for binding in dispatch.bindings]
    uses = [
        ("bytes of shared memory", [manifest.shared_memory], info.max_shared_memory),
        ("invocations in a workgroup", [k.workgroup for k in manifest.kernels], info.max_workgroup_size),
        ("invocations in a subgroup", [manifest.min_subgroup], info.min_subgroup_size),
        ("bindings in a kernel", [len(dispatch.bindings) for dispatch in dispatches], info.max_bindings),
        ("bytes in a binding", [span.size for span in spans], info.max_binding_range),
        ("bytes in an allocation", [buffer.size for buffer in manifest.buffers], info.max_allocation),
    ]
    if adapter.subgroups.can_require and info.max_workgroup_subgroups:
        counts = [-(-k.workgroup // k.subgroup) for k in manifest.kernels if k.subgroup]
        uses.append(("subgroups in a workgroup", counts, info.max_workgroup_subgroups))
    for axis, limit in enumerate(info.max_workgroup_count):
        uses.append((f"workgroups along {'xyz'[axis]}", [d.grid[axis] for d in dispatches], limit))
    for what, amounts, limit in uses:
        if max(amounts, default=0) > limit:
            yield f"{max(amounts):,} {what} (it has {limit:,})"
    if any(span.offset % info.binding_alignment for span in spans):
        yield f"bindings at offsets that are no multiple of {info.binding_alignment}"
