"""From a kernel's body to SPIR-V, through upstream's passes."""

from collections.abc import Sequence
from typing import NamedTuple

from torch_mlir import ir
from torch_mlir.dialects import gpu
from torch_mlir.passmanager import PassManager

from pipeline_ir import build
from pipeline_ir.editing import replacing
from pipeline_ir.traversal import body_of, nested_ops
from pipeline_kernels._codegen import infinities
from pipeline_kernels._codegen.atomics import finish_atomic
from pipeline_kernels._codegen.no_contraction import allow_merging
from pipeline_kernels._codegen.registers import OpsByName, Reg, RegisterBuilder

FINISH_SPIRV = "spirv.module(spirv-lower-abi-attrs, spirv-update-vce)"
TO_SPIRV = f"gpu.module(convert-math-to-spirv), convert-gpu-to-spirv, {FINISH_SPIRV}"


class _Feature(NamedTuple):
    """What a shader declares in order to use an optional feature."""

    capabilities: tuple[str, ...] = ()
    extension: str = ""
    # Each is a capability too, and has the width of the floats that it governs.
    modes: tuple[tuple[str, int], ...] = ()


_CONTROLS = "SPV_KHR_float_controls"
# Some devices take one rounding mode for all widths.
_ROUNDED_HALVES = (("RoundingModeRTE", 16), ("RoundingModeRTE", 32), ("SignedZeroInfNanPreserve", 16))
_FEATURES = {
    "subgroup_shuffle": _Feature(("GroupNonUniformShuffle",)),
    "subgroup_arithmetic": _Feature(("GroupNonUniformArithmetic",)),
    "long_loops": _Feature(),
    "exact_division": _Feature(),
    "matrix_attention": _Feature(),
    "storage8": _Feature(("StorageBuffer8BitAccess",), "SPV_KHR_8bit_storage"),
    "storage16": _Feature(("StorageBuffer16BitAccess",), "SPV_KHR_16bit_storage"),
    "int8": _Feature(("Int8",)),
    "int16": _Feature(("Int16",)),
    "int64": _Feature(("Int64",)),
    "float16": _Feature(("Float16",)),
    "float64": _Feature(("Float64",)),
    "preserve_infinity": _Feature((), _CONTROLS, (("SignedZeroInfNanPreserve", 32),)),
    "round_float16": _Feature((), _CONTROLS, _ROUNDED_HALVES),
    "exact_float16": _Feature((), _CONTROLS, (*_ROUNDED_HALVES, ("DenormPreserve", 16))),
    "int8_dot": _Feature(("DotProduct", "DotProductInput4x8BitPacked"), "SPV_KHR_integer_dot_product"),
    "cooperative_matrix": _Feature(("CooperativeMatrixKHR", "GroupNonUniform"), "SPV_KHR_cooperative_matrix"),
    "vulkan_memory_model": _Feature(("VulkanMemoryModel",), "SPV_KHR_vulkan_memory_model"),
}
_STORAGE_BUFFERS = "SPV_KHR_storage_buffer_storage_class"
EXTENSIONS = frozenset({_STORAGE_BUFFERS, *(x.extension for x in _FEATURES.values() if x.extension)})
_DOT = "packed_dot"
_ACCESSES = {
    "spirv.Load": "memory_access",
    "spirv.Store": "memory_access",
    "spirv.KHR.CooperativeMatrixLoad": "memory_operand",
    "spirv.KHR.CooperativeMatrixStore": "memory_operand",
}
_SIGNED_MATRICES = "#spirv.cooperative_matrix_operands_khr<ASigned|BSigned|CSigned|ResultSigned>"


def packed_dot(left: Reg, right: Reg) -> Reg:
    """The dot product of two words of signed bytes.

    `spirv.SDot` fails every legality check in this build of MLIR, so a marked multiply stands in until they
    are over.
    """
    left.builder.features.add("int8_dot")
    return left.builder.pure("spirv.IMul", "i32", left, right, **{_DOT: ir.UnitAttr.get()})


def wait_for_buffers(b: RegisterBuilder) -> None:
    """A barrier after which a workgroup sees what it has written to buffers that are coherent."""
    scope = ir.Attribute.parse("#spirv.scope<Workgroup>")
    semantics = ir.Attribute.parse("#spirv.memory_semantics<AcquireRelease|UniformMemory|WorkgroupMemory>")
    b.effect("spirv.ControlBarrier", execution_scope=scope, memory_scope=scope, memory_semantics=semantics)


def make_coherent(shader: ir.Operation, bindings: Sequence[int]) -> None:
    """For a shader that reads what it writes, perhaps through a variable of another type."""
    for op in body_of(shader).operations:
        if "binding" in op.attributes and op.attributes["binding"].value in bindings:
            op.attributes["coherent"] = op.attributes["aliased"] = ir.UnitAttr.get()


def new_kernel_module() -> tuple[ir.Module, ir.Operation]:
    """A module that holds one empty `gpu.func`."""
    module = ir.Module.create()
    module.operation.attributes["gpu.container_module"] = ir.UnitAttr.get()
    with ir.InsertionPoint(_gpu_module(module)):
        function = ir.Operation.create(
            "gpu.func", attributes={"sym_name": ir.StringAttr.get("main")}, regions=1
        )
    function.regions[0].blocks.append()
    return module, function


def lower(
    module: ir.Module,
    function: ir.Operation,
    made: OpsByName,
    bindings: Sequence[int],
    workgroup: int,
    features: Sequence[str],
) -> ir.Operation:
    """Closes the function, whose arguments have these bindings, and returns it as a `spirv.module`."""
    block = body_of(function)
    ir.Operation.create("gpu.return", ip=ir.InsertionPoint(block))
    abi = (ir.Attribute.parse(f"#spirv.interface_var_abi<(0, {binding})>") for binding in bindings)
    function.attributes["arg_attrs"] = ir.ArrayAttr.get(
        [ir.DictAttr.get({"spirv.interface_var_abi": x}) for x in abi]
    )
    function.attributes["function_type"] = ir.TypeAttr.get(
        ir.FunctionType.get([x.type for x in block.arguments], [])
    )
    function.attributes["kernel"] = ir.UnitAttr.get()
    function.attributes["spirv.entry_point_abi"] = ir.Attribute.parse(
        f"#spirv.entry_point_abi<workgroup_size = [{workgroup}, 1, 1]>"
    )
    function.parent.attributes["spirv.target_env"] = environment(features)
    allow_merging(made)
    if "preserve_infinity" not in features:
        infinities.hide_infinities(function, made)
    passes = PassManager.parse(f"builtin.module({TO_SPIRV})")
    # The driver verifies the finished shader. What stands in for an op on matrices is not valid before that.
    passes.enable_verifier(False)
    passes.run(module.operation)
    (shader,) = (op.operation for op in module.body.operations if op.operation.name == "spirv.module")
    if "int8_dot" in features or made["memref.atomic_rmw"] or "preserve_infinity" not in features:
        _finish_ops(shader, features)
    _declare_modes(shader, features)
    if "vulkan_memory_model" in features:
        _adopt_vulkan_memory_model(shader)
    shader.attributes["vce_triple"] = _requirements(
        features, "1.5" if "cooperative_matrix" in features else "1.3"
    )
    del shader.attributes["spirv.target_env"]
    return shader


def binary_op(code: bytes) -> ir.Operation:
    """A shader that is already serialized."""
    objects = ir.ArrayAttr.get(
        [gpu.ObjectAttr.get(environment([]), gpu.CompilationTarget.Binary.value, code)]
    )
    handler = ir.Attribute.parse("#gpu.select_object")
    return ir.Operation.create(
        "gpu.binary", attributes={"objects": objects, "offloadingHandler": handler}, ip=False
    )


def serialize(shader: ir.Operation) -> bytes:
    if shader.name == "gpu.binary":
        return bytes(gpu.ObjectAttr(shader.attributes["objects"][0]).object)
    with shader.context, ir.Location.unknown():
        module = ir.Module.create()
        block = _gpu_module(module)
        shader.clone(ir.InsertionPoint(block))
        block.owner.attributes["targets"] = ir.ArrayAttr.get([environment([])])
        passes = PassManager.parse("builtin.module(gpu-module-to-binary)")
        passes.enable_verifier(False)
        passes.run(module.operation)
        return serialize(module.body.operations[0].operation)


def _gpu_module(module: ir.Module) -> ir.Block:
    name = {"sym_name": ir.StringAttr.get("kernel")}
    return (
        ir.Operation.create("gpu.module", attributes=name, regions=1, ip=ir.InsertionPoint(module.body))
        .regions[0]
        .blocks.append()
    )


def _requirements(features: Sequence[str], version: str) -> ir.Attribute:
    used = [_FEATURES[feature] for feature in features]
    capabilities = [
        "Shader",
        *(name for feature in used for name in (*feature.capabilities, *dict(feature.modes))),
    ]
    extensions = [_STORAGE_BUFFERS, *(x.extension for x in used if x.extension)]
    lists = ", ".join(f"[{', '.join(dict.fromkeys(names))}]" for names in (capabilities, extensions))
    return ir.Attribute.parse(f"#spirv.vce<v{version}, {lists}>")


def environment(features: Sequence[str]) -> ir.Attribute:
    # MLIR allows cooperative matrices only in a newer version than Vulkan asks for.
    requirements = _requirements(features, "1.6" if "cooperative_matrix" in features else "1.3")
    return ir.Attribute.parse(f"#spirv.target_env<{requirements}, #spirv.resource_limits<>>")


def _finish_ops(shader: ir.Operation, features: Sequence[str]) -> None:
    for op in nested_ops(shader):
        name = op.name
        if name == "spirv.IMul" and _DOT in op.attributes:
            _restore_packed_dot(op)
        elif name.startswith("spirv.Atomic"):
            finish_atomic(op, "QueueFamily" if "vulkan_memory_model" in features else "Device")
        elif name == "spirv.IsNan" and "preserve_infinity" not in features:
            infinities.find_nan_by_bits(op)


def _declare_modes(shader: ir.Operation, features: Sequence[str]) -> None:
    for name, bits in dict.fromkeys(mode for feature in features for mode in _FEATURES[feature].modes):
        mode = {
            "fn": ir.FlatSymbolRefAttr.get("main"),
            "execution_mode": ir.Attribute.parse(f"#spirv.execution_mode<{name}>"),
            "values": ir.Attribute.parse(f"[{bits} : i32]"),
        }
        ir.Operation.create("spirv.ExecutionMode", attributes=mode, ip=ir.InsertionPoint(body_of(shader)))


def _adopt_vulkan_memory_model(shader: ir.Operation) -> None:
    """Cooperative matrices need this model, in which a barrier orders only accesses marked as shared."""
    shader.attributes["memory_model"] = ir.Attribute.parse("#spirv.memory_model<Vulkan>")
    shared = ir.Attribute.parse("#spirv.memory_access<NonPrivatePointer>")
    semantics = "#spirv.memory_semantics<AcquireRelease|WorkgroupMemory|MakeAvailable|MakeVisible>"
    for op in nested_ops(shader):
        if op.name in _ACCESSES and str(op.operands[0].type).endswith(", Workgroup>"):
            op.attributes[_ACCESSES[op.name]] = shared
        elif op.name == "spirv.ControlBarrier":
            op.attributes["memory_semantics"] = ir.Attribute.parse(semantics)
        elif op.name == "spirv.FConvert" and "xi32" in str(op.operands[0].type):
            _restore_conversion(op)
        elif op.name == "spirv.KHR.CooperativeMatrixMulAdd" and "xi32" in str(op.result.type):
            op.attributes["matrix_operands"] = ir.Attribute.parse(_SIGNED_MATRICES)


def _restore_conversion(stand_in: ir.Operation) -> None:
    """The sums get a signed type too, since lavapipe converts by the type and not by the op."""
    op = stand_in.operands[0].owner
    signed = ir.Type.parse(str(op.result.type).replace("xi32", "xsi32"))
    while op.name == "spirv.KHR.CooperativeMatrixMulAdd":
        op.result.set_type(signed)
        op = op.operands[2].owner
    op.result.set_type(signed)
    zero = ir.Attribute.parse("0 : si32")
    with ir.InsertionPoint(op):
        op.operands[0] = build.create("spirv.Constant", zero.type, attributes={"value": zero})
    with replacing(stand_in) as replace:
        replace(build.create("spirv.ConvertSToF", stand_in.result.type, stand_in.operands))


def _restore_packed_dot(op: ir.Operation) -> None:
    packing = {"format": ir.Attribute.parse("#spirv.packed_vector_format<PackedVectorFormat4x8Bit>")}
    with replacing(op) as replace:
        replace(build.create("spirv.SDot", op.result.type, list(op.operands), packing))
