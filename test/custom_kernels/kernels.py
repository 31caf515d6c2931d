"""Kernels as a plugin's author writes them, and models that use them."""

import math

import numpy as np
from torch_mlir import ir

import pipeline
from pipeline import Kernel
from support.handmade import assembled
from support.ranges import poison
from support.tools import ROOT, validate_shaders

PLUGIN = ROOT / "examples/plugin/shuffle.py"

# As glslang writes it for Vulkan 1.0: y[i] = x[7 - i], through shared memory.
REVERSE = """
OpCapability Shader
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "reverse_eight" %id
OpExecutionMode %main LocalSize 8 1 1
OpDecorate %id BuiltIn GlobalInvocationId
OpDecorate %floats ArrayStride 4
OpMemberDecorate %Block 0 Offset 0
OpDecorate %Block BufferBlock
OpDecorate %x DescriptorSet 0
OpDecorate %x Binding 0
OpDecorate %y DescriptorSet 0
OpDecorate %y Binding 1
%void = OpTypeVoid
%function = OpTypeFunction %void
%uint = OpTypeInt 32 0
%float = OpTypeFloat 32
%uint3 = OpTypeVector %uint 3
%zero = OpConstant %uint 0
%two = OpConstant %uint 2
%seven = OpConstant %uint 7
%length = OpConstant %uint 8
%semantics = OpConstant %uint 264
%floats = OpTypeRuntimeArray %float
%Block = OpTypeStruct %floats
%Tile = OpTypeArray %float %length
%to_id = OpTypePointer Input %uint3
%to_block = OpTypePointer Uniform %Block
%to_float = OpTypePointer Uniform %float
%to_tile = OpTypePointer Workgroup %Tile
%to_shared = OpTypePointer Workgroup %float
%id = OpVariable %to_id Input
%x = OpVariable %to_block Uniform
%y = OpVariable %to_block Uniform
%tile = OpVariable %to_tile Workgroup
%main = OpFunction %void None %function
%entry = OpLabel
%ids = OpLoad %uint3 %id
%i = OpCompositeExtract %uint %ids 0
%source = OpAccessChain %to_float %x %zero %i
%own = OpLoad %float %source
%slot = OpAccessChain %to_shared %tile %i
OpStore %slot %own
OpControlBarrier %two %two %semantics
%j = OpISub %uint %seven %i
%other_slot = OpAccessChain %to_shared %tile %j
%other = OpLoad %float %other_slot
%destination = OpAccessChain %to_float %y %zero %i
OpStore %destination %other
OpReturn
OpFunctionEnd
"""


def reverse(*edits, grid=1):
    """Each edit is the text to find in its assembly, and what to put there."""
    text = REVERSE
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return Kernel("my.op", assembled(text), grid, lambda op, x: x[::-1])


def pointwise(name, body, reference, elements=None):
    """`body` makes `%y0`, ... of `%x0`, ... `elements` are those of the buffers, by default the tensors'."""

    def code(op):
        tensors = (*op.operands, *op.results)
        names = [f"x{n}" for n in range(len(op.operands))] + [f"y{n}" for n in range(len(op.results))]
        kinds = elements or [tensor.element for tensor in tensors]
        buffers = {value: f"memref<?x{kind}>" for value, kind in zip(names, kinds, strict=True)}
        loads = [f"%{x} = memref.load %{x}s[%i] : {buffers[x]}" for x in names[: len(op.operands)]]
        stores = [f"memref.store %{y}, %{y}s[%i] : {buffers[y]}" for y in names[len(op.operands) :]]
        lines = "\n".join([*loads, body(op) if callable(body) else body, *stores])
        return f"""gpu.func @kernel({", ".join(f"%{x}s: {buffer}" for x, buffer in buffers.items())}) kernel
            attributes {{known_block_size = array<i32: 1, 1, 1>}} {{
          %i = gpu.block_id x
          {lines}
          gpu.return
        }}"""

    return Kernel(name, code, lambda op: math.prod(op.results[0].shape), reference)


NEGATE = pointwise("my.negate", "%y0 = arith.negf %x0 : f32", lambda op, x: -x)
SUBTRACT = pointwise("my.subtract", "%y0 = arith.subf %x0, %x1 : f32", lambda op, x, y: x - y)


def parsed(text):
    context = ir.Context()
    context.allow_unregistered_dialects = True
    return ir.Module.parse(text, context)


def one_op(operand="8xf32", result="8xf32", name="my.op"):
    return parsed(f"""func.func @main(%x: tensor<{operand}>) -> tensor<{result}> {{
      %y = "{name}"(%x) : (tensor<{operand}>) -> tensor<{result}>
      return %y : tensor<{result}>
    }}""")


def check(source, kernels, inputs, expected, **options):
    """On the device, over memory that holds NaN, and on the reference."""
    artifact = pipeline.compile(source, kernels=kernels, **options)
    validate_shaders(artifact.shaders)
    with poison(pipeline.load(artifact, cache=False)) as model:
        runs = [model(*inputs)]
    if "shapes" not in options:
        runs.append(pipeline.load(source, "reference", kernels=kernels)(*inputs))
    for results in runs:
        for result, wanted in zip(
            results if isinstance(results, tuple) else [results], expected, strict=True
        ):
            assert result.dtype == wanted.dtype
            np.testing.assert_allclose(result.astype("f8"), wanted.astype("f8"), rtol=1e-5, atol=1e-5)
    return artifact


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")
