"""Holds a custom kernel against its op and the target. docs/extending.md states the ABI."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir.attributes import GRID, SPIRV
from pipeline_ir.attributes.records import Launch
from pipeline_ir.layout import VECTOR_BYTES, round_up, stored_bits
from pipeline_ir.values import size_of, type_of
from pipeline_kernels._codegen.kernel import Kernel
from pipeline_kernels._codegen.lowering import EXTENSIONS
from pipeline_kernels._kernels.config import Config
from pipeline_kernels._kernels.custom.binary import Binary, Buffer, read_binary
from pipeline_kernels._targets import Target

# By SPIR-V's number: the name, and the feature that it needs. Every device has those that need none.
_CAPABILITIES = {
    0: ("Matrix", ""),
    1: ("Shader", ""),
    9: ("Float16", "float16"),
    10: ("Float64", "float64"),
    11: ("Int64", "int64"),
    22: ("Int16", "int16"),
    39: ("Int8", "int8"),
    61: ("GroupNonUniform", ""),
    63: ("GroupNonUniformArithmetic", "subgroup_arithmetic"),
    65: ("GroupNonUniformShuffle", "subgroup_shuffle"),
    4433: ("StorageBuffer16BitAccess", "storage16"),
    4448: ("StorageBuffer8BitAccess", "storage8"),
    4466: ("SignedZeroInfNanPreserve", "preserve_infinity"),
    5345: ("VulkanMemoryModel", "vulkan_memory_model"),
    6018: ("DotProductInput4x8BitPacked", "int8_dot"),
    6019: ("DotProduct", "int8_dot"),
}
# Vulkan promises no more than this along a workgroup's third axis.
_DEEPEST_WORKGROUP = 64
# A runtime may run a dispatch that moves so much in pieces, each of which has a grid of its own.
_BYTES_IN_ONE_PIECE = 10**9


@dataclass(frozen=True, kw_only=True)
class CustomConfig(Config):
    family = "custom"

    def emit(self, kernel: Kernel) -> None:
        """The plugin has written all the code."""


def launch_of(op: ir.Operation, target: Target) -> Launch:
    """Raises a `CompileError` with all that keeps the code from serving the op on the target."""
    binary = read_binary(SPIRV.of(op))
    problems = [
        *_binding_problems(op, binary),
        *_capability_problems(binary, target),
        *_limit_problems(op, binary, target),
    ]
    if problems:
        raise CompileError("; ".join(problems))
    features = tuple(sorted({_CAPABILITIES[number][1] for number in binary.capabilities} - {""}))
    return Launch(
        GRID.of(op), math.prod(binary.workgroup), shared_memory=binary.shared_memory, features=features
    )


def tensors_of(op: ir.Operation) -> list[tuple[str, ir.Value]]:
    """What each binding holds, with the words for it in an error."""
    sides = ("operand", op.operands), ("result", op.results)
    return [(f"{side} {n}, a {x.type}", x) for side, values in sides for n, x in enumerate(values)]


def bytes_of(tensor: ir.Value) -> int:
    return size_of(tensor) * stored_bits(type_of(tensor)) // 8


def _binding_problems(op: ir.Operation, binary: Binary) -> Iterator[str]:
    tensors = tensors_of(op)
    if (last := max((buffer.binding for buffer in binary.buffers), default=0)) >= len(tensors):
        yield f"it uses binding {last}, but the operands and results are bindings 0 to {len(tensors) - 1}"
    for binding, (name, tensor) in enumerate(tensors):
        buffers = [buffer for buffer in binary.buffers if buffer.binding == binding]
        if any(buffer.is_written for buffer in buffers) != (is_result := binding >= len(op.operands)):
            yield f"it {'never writes' if is_result else 'writes'} binding {binding}, which is {name}"
        for reason in filter(None, (_mismatch(buffer, tensor) for buffer in buffers)):
            yield f"binding {binding} is {name}, but the kernel declares {reason}"


def _mismatch(buffer: Buffer, tensor: ir.Value) -> str | None:
    """Elements of any width but 32 may also be taken as words."""
    element, nbytes = type_of(tensor), bytes_of(tensor)
    bits = stored_bits(element)
    own = element if element in ("f16", "f32", "f64") else f"i{bits}"
    if buffer.element not in ("", own) and (buffer.element != "i32" or bits == 32):
        return f"elements of {buffer.element}, not of {own}"
    if buffer.has_gaps:
        return "an array with gaps between its elements, as std140 and 3-vectors have"
    if buffer.nbytes is not None and not nbytes <= buffer.nbytes <= round_up(nbytes, VECTOR_BYTES):
        return f"{buffer.nbytes} bytes, not {nbytes}"
    return None


def _capability_problems(binary: Binary, target: Target) -> Iterator[str]:
    if unknown := [number for number in binary.capabilities if number not in _CAPABILITIES]:
        known = ", ".join(name for name, _ in _CAPABILITIES.values())
        yield f"it has SPIR-V's capability {unknown[0]}, and a custom kernel may have only {known}"
    for name, feature in (_CAPABILITIES[number] for number in binary.capabilities if number not in unknown):
        if feature and feature not in target.features:
            yield f"its capability {name} needs the feature {feature}, which the target {target.name} lacks"
    for extension in (name for name in binary.extensions if name not in EXTENSIONS):
        yield f"it needs the extension {extension}, which the runtimes do not turn on"
    # A target has no version of Vulkan, but this feature came with 1.2. Loading checks the device's own.
    if binary.version > (newest := (1, 5) if "vulkan_memory_model" in target.features else (1, 3)):
        yield "it is SPIR-V {}.{}, and the target takes up to {}.{}".format(*binary.version, *newest)


def _limit_problems(op: ir.Operation, binary: Binary, target: Target) -> Iterator[str]:
    sizes = [bytes_of(tensor) for _, tensor in tensors_of(op)]
    if not all(binary.workgroup):
        yield f"its workgroup of {list(binary.workgroup)} has no invocations"
    uses = [
        ("invocations in a workgroup", math.prod(binary.workgroup), target.max_workgroup_size),
        ("invocations along a workgroup's z", binary.workgroup[2], _DEEPEST_WORKGROUP),
        ("bytes of shared memory", binary.shared_memory, target.max_shared_memory),
        ("bindings", len(sizes), target.max_bindings),
        ("bytes in a binding", round_up(max(sizes), VECTOR_BYTES), target.max_buffer_bytes),
        *zip(
            (f"workgroups along {axis}" for axis in "xyz"),
            GRID.of(op),
            target.max_workgroup_count,
            strict=True,
        ),
    ]
    for what, amount, limit in uses:
        if amount > limit:
            yield f"it needs {amount:,} {what}, and the target {target.name} has {limit:,}"
    if binary.reads_grid and sum(sizes) >= _BYTES_IN_ONE_PIECE:
        yield "it reads NumWorkgroups, but on so much data it may run in pieces. Write the grid into its code"
