"""From the code that a plugin gives to a SPIR-V binary, through upstream's passes."""

import math
import os
import re
from pathlib import Path

from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir import build
from pipeline_ir.context import describe_error, run_passes
from pipeline_ir.custom_kernel import Code
from pipeline_ir.editing import clone_ops, replacing
from pipeline_ir.foreign import is_mlir
from pipeline_ir.layout import stored_bits
from pipeline_ir.locations import describe_location
from pipeline_ir.traversal import (
    arguments_of,
    body_of,
    defined_values,
    nested_ops,
    returned_values,
    symbol_name,
    top_level_ops,
)
from pipeline_ir.values import shape_of
from pipeline_kernels._codegen.atomics import finish_atomic
from pipeline_kernels._codegen.lowering import FINISH_SPIRV, TO_SPIRV, environment, serialize
from pipeline_kernels._kernels.custom.launch import bytes_of, tensors_of

# Without one of these, upstream would silently compute in another type. The binary says which it needs.
_FEATURES = (
    *("int8", "int16", "int64", "float16", "float64", "storage8", "storage16"),
    *("subgroup_shuffle", "subgroup_arithmetic"),
)
# It would compute in a wider type than any other, and pack those under a byte.
_ELEMENTS = ("i1", "i8", "i16", "i32", "i64", "f16", "f32", "f64")
# It makes invalid SPIR-V of these.
_INSTEAD = {
    "cf.cond_br": "scf.if",
    "cf.switch": "scf.if",
    "vector.load": "a memref of vectors",
    "vector.store": "a memref of vectors",
}
_STORAGE_CLASSES = {
    "None": "StorageBuffer",
    "#gpu.address_space<global>": "StorageBuffer",
    "#gpu.address_space<workgroup>": "Workgroup",
    "3 : i64": "Workgroup",
    "#gpu.address_space<private>": "Function",
}
_BARE_FUNCTION = re.compile(r"^(?=\s*(gpu|func)\.func\b)", re.MULTILINE)
_ATTRIBUTIONS = {"workgroup_attributions", "workgroup_attrib_attrs", "private_attrib_attrs"}
_ENTRY_POINT_ABI = "spirv.entry_point_abi"


def to_binary(code: Code, op: ir.Operation) -> bytes:
    if isinstance(code, os.PathLike):
        code = _read(Path(code))
    if isinstance(code, bytes):
        return code
    if isinstance(code, str) and code.endswith((".mlir", ".spv")):
        raise CompileError(f"a string is MLIR itself. For a file, give Path({code!r})")
    if not isinstance(code, str) and not is_mlir(code):
        raise CompileError(f"its code is a {type(code).__name__}, and not MLIR, a path or bytes of SPIR-V")
    try:
        # Text is a copy, and belongs to no context.
        return _translate(code if isinstance(code, str) else code.operation.get_asm(), op)
    except (ir.MLIRError, CompileError) as error:
        message = describe_error(error) if isinstance(error, ir.MLIRError) else str(error)
        raise CompileError(re.sub(r"(?m)^-:(\d+):\d+", r"line \1 of its code", message)) from None


def _translate(text: str, op: ir.Operation) -> bytes:
    if "gpu.module" not in text and _BARE_FUNCTION.search(text):
        # On the same line, so that errors keep their line numbers.
        text = _BARE_FUNCTION.sub("gpu.module @kernel { ", text, count=1) + "\n}"
    source = ir.Module.parse(text)
    kernels = [x for x in nested_ops(source.operation) if x.name == "spirv.module" or _is_kernel(x)]
    if len(kernels) != 1:
        raise CompileError(
            f"its code must have one `gpu.func ... kernel` or `spirv.module`, not {len(kernels)}"
        )
    # Upstream's passes find them only at the top.
    (kernel,), module = kernels, ir.Module.create()
    module.body.append(kernel.parent if _is_kernel(kernel) else kernel)
    module.operation.attributes["spirv.target_env"] = environment(_FEATURES)
    if _is_kernel(kernel):
        return serialize(_lower(kernel, module, op))
    if "vce_triple" not in kernel.attributes:
        run_passes(module, FINISH_SPIRV)
    return serialize(kernel)


def _read(path: Path) -> str | bytes:
    try:
        return path.read_text("utf-8", "replace") if path.suffix == ".mlir" else path.read_bytes()
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None


def _is_kernel(op: ir.Operation) -> bool:
    return op.name == "gpu.func" and "kernel" in op.attributes


def _lower(function: ir.Operation, module: ir.Module, op: ir.Operation) -> ir.Operation:
    _check_signature(function, op)
    _state_workgroup(function)
    _inline_helpers(function)
    _state_lengths(function, op)
    run_passes(module, "gpu.module(canonicalize, fold-memref-alias-ops, lower-affine, arith-expand)")
    _check_body(function)
    _allocate_attributions(function)
    _assign_storage_classes(function)
    function.parent.attributes["spirv.target_env"] = environment(_FEATURES)
    run_passes(module, TO_SPIRV)
    (shader,) = (x for x in nested_ops(module.operation) if x.name == "spirv.module")
    for atomic in (x for x in nested_ops(shader) if x.name.startswith("spirv.Atomic")):
        finish_atomic(atomic, "Device")
    # Upstream overlooks that the ids of a subgroup need this, which every device has.
    needs = re.sub(r"v1\.\d, \[", "v1.3, [GroupNonUniform, ", str(shader.attributes["vce_triple"]))
    shader.attributes["vce_triple"] = ir.Attribute.parse(needs)
    return shader


def _inline_helpers(function: ir.Operation) -> None:
    """Upstream inlines nothing into a `gpu.func`, and lowers no call."""
    others = (view.operation for view in function.block.operations)
    helpers = {symbol_name(op): op for op in others if op.name == "func.func"}
    # Only recursion goes deeper.
    for _ in helpers:
        for call in (op for op in nested_ops(function) if op.name == "func.call"):
            if len((helper := helpers[call.attributes["callee"].value]).regions[0].blocks) == 1:
                with replacing(call) as replace:
                    values = dict(zip(arguments_of(helper), call.operands, strict=True))
                    clone_ops(top_level_ops(helper), values)
                    replace(*(values[value] for value in returned_values(helper)))
    if any(op.name == "func.call" for op in nested_ops(function)):
        raise CompileError("a function that it calls must have one block, and must not call itself")
    for helper in helpers.values():
        helper.erase()


def _state_lengths(function: ir.Operation, op: ir.Operation) -> None:
    """Upstream lowers no `memref.dim` of a `?`, and a binding is longer than its tensor."""
    for argument, (_, tensor) in zip(arguments_of(function), tensors_of(op), strict=False):
        if not argument.type.has_static_shape:
            lanes = math.prod(getattr(argument.type.element_type, "shape", ()))
            length = math.ceil(8 * bytes_of(tensor) / (lanes * stored_bits(_scalar(argument.type))))
            for query in [use.owner.operation for use in argument.uses if use.owner.name == "memref.dim"]:
                with replacing(query) as replace:
                    replace(build.index(length))


def _check_body(function: ir.Operation) -> None:
    for op in nested_ops(function):
        elements = (_scalar(value.type) for value in defined_values(op))
        if other := next((name for name in elements if name not in (*_ELEMENTS, "index")), None):
            raise CompileError(
                f"{describe_location(op.location)}: {other} is not one of {', '.join(_ELEMENTS)}"
            )
        if op.name in _INSTEAD:
            raise CompileError(
                f"{describe_location(op.location)}: in place of {op.name}, use {_INSTEAD[op.name]}"
            )


def _scalar(type_: ir.Type) -> str:
    return _scalar(type_.element_type) if isinstance(type_, ir.ShapedType) else str(type_)


def _check_signature(function: ir.Operation, op: ir.Operation) -> None:
    """Only what the binary would no longer show."""
    types, tensors = function.attributes["function_type"].value.inputs, tensors_of(op)
    if len(types) != len(tensors):
        raise CompileError(
            f"it has {len(types)} arguments, and needs {len(tensors)}: the operands, and then the results"
        )
    for position, (type_, (name, tensor)) in enumerate(zip(types, tensors, strict=True)):
        if (
            not isinstance(type_, ir.MemRefType)
            or type_.layout != ir.MemRefType.get(type_.shape, type_.element_type).layout
        ):
            raise CompileError(f"argument {position} is a {type_}, and not a row-major memref")
        if _scalar(type_) not in _ELEMENTS:
            raise CompileError(
                f"argument {position} is a {type_}. Its elements must be {', '.join(_ELEMENTS)}"
            )
        shape = shape_of(tensor)
        is_regrouped = type_.rank != len(shape) or math.prod(type_.shape) != math.prod(shape)
        if type_.rank > 1 and not type_.has_static_shape:
            raise CompileError(
                f"argument {position} is a {type_}, but only a memref of rank 1 may have a `?`"
            )
        if not is_regrouped and tuple(type_.shape) != shape:
            raise CompileError(f"argument {position} is a {type_}, but is given {name}")


def _state_workgroup(function: ir.Operation) -> None:
    if _ENTRY_POINT_ABI in function.attributes:
        return
    if "known_block_size" not in function.attributes:
        raise CompileError(
            "it has no workgroup size. Add `attributes {known_block_size = array<i32: 64, 1, 1>}`"
        )
    size = list(function.attributes["known_block_size"])
    function.attributes[_ENTRY_POINT_ABI] = ir.Attribute.parse(
        f"#{_ENTRY_POINT_ABI}<workgroup_size = {size}>"
    )


def _allocate_attributions(function: ir.Operation) -> None:
    """Upstream does not lower the `workgroup(...)` and `private(...)` of a `gpu.func`."""
    block, count = body_of(function), len(function.attributes["function_type"].value.inputs)
    segments = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([0, 0])}
    for argument in reversed(arguments_of(function)[count:]):
        name = "memref.alloc" if _storage_class(argument) == "Workgroup" else "memref.alloca"
        with ir.InsertionPoint.at_block_begin(block), function.location:
            argument.replace_all_uses_with(build.create(name, argument.type, attributes=segments))
        block.erase_argument(argument.arg_number)
    for name in _ATTRIBUTIONS.intersection(function.attributes.keys()):
        del function.attributes[name]


def _assign_storage_classes(function: ir.Operation) -> None:
    for value in (value for op in nested_ops(function) for value in defined_values(op)):
        if isinstance(old := value.type, ir.MemRefType) and (name := _storage_class(value)):
            space = ir.Attribute.parse(f"#spirv.storage_class<{name}>")
            value.set_type(ir.MemRefType.get(old.shape, old.element_type, old.layout, space))
    types = [argument.type for argument in arguments_of(function)]
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, []))


def _storage_class(memref: ir.Value) -> str | None:
    if isinstance(memref, ir.OpResult) and memref.owner.name == "memref.alloca":
        return "Function"
    return _STORAGE_CLASSES.get(str(memref.type.memory_space))
