"""What is wrong with a kernel shows at compile time, or else in `verify`."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest

import pipeline
from custom_kernels.kernels import NEGATE, floats, one_op, parsed, pointwise, reverse
from pipeline import CompileError, Kernel, UsageError
from pipeline_kernels._kernels.custom.binary import read_binary

_BLOCK = "attributes {known_block_size = array<i32: 8, 1, 1>}"


def function(arguments="%x: memref<8xf32>, %y: memref<8xf32>", body="", attributes=_BLOCK):
    return Kernel("my.op", f"gpu.func @k({arguments}) kernel {attributes} {{\n{body}\ngpu.return }}", 1)


def refusal(kernel, source=None):
    with pytest.raises(CompileError) as caught:
        pipeline.lower(source or one_op(), "normalize", target="portable", kernels=[kernel])
    assert "the kernel for my.op" in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            ("%y Binding 1", "%y Binding 2"),
            "it uses binding 2, but the operands and results are bindings 0 to 1",
        ),
        (("%y Binding 1", "%y Binding 0"), "it writes binding 0, which is operand 0, a tensor<8xf32>"),
        (("OpStore %destination %other", ""), "it never writes binding 1, which is result 0"),
        (("%y DescriptorSet 0", "%y DescriptorSet 1"), "descriptor set 0"),
        (("OpTypeFloat 32", "OpTypeInt 32 1"), "the kernel declares elements of i32, not of f32"),
        (("ArrayStride 4", "ArrayStride 16"), "an array with gaps"),
        (("OpTypeRuntimeArray %float", "OpTypeArray %float %seven"), "the kernel declares 28 bytes, not 32"),
        (("%Block BufferBlock", "%Block Block"), "it has push constants, a uniform"),
        (
            ("LocalSize 8 1 1", "LocalSize 16 16 1"),
            "256 invocations in a workgroup, and the target portable has 128",
        ),
        (("LocalSize 8 1 1", "LocalSize 0 1 1"), "has no invocations"),
        (("OpExecutionMode %main LocalSize 8 1 1", ""), "it has no LocalSize"),
        (("OpConstant %uint 8", "OpConstant %uint 5000"), "20,000 bytes of shared memory, and the target"),
        (("OpCapability Shader", "OpCapability Shader OpCapability Int64"), "needs the feature int64"),
        (("OpCapability Shader", "OpCapability Shader OpCapability Geometry"), "SPIR-V's capability 2"),
        (
            ("OpMemoryModel", 'OpExtension "SPV_KHR_ray_query" OpMemoryModel'),
            "the extension SPV_KHR_ray_query",
        ),
        (("GLCompute", "Fragment"), "exactly one entry point, and that a compute shader"),
        (("OpFunctionEnd", ""), "it is not valid SPIR-V: it ends before its functions do"),
    ],
)
def test_a_binary_that_does_not_fit(edit, message):
    assert message in refusal(reverse(edit))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (function("%x: memref<8xf32>"), "it has 1 arguments, and needs 2"),
        (function("%x: f32, %y: memref<8xf32>"), "argument 0 is a f32, and not a row-major memref"),
        (function("%x: memref<8xf32, strided<[2]>>, %y: memref<8xf32>"), "not a row-major memref"),
        (function("%x: memref<8xi32>, %y: memref<8xf32>"), "declares elements of i32, not of f32"),
        (function("%x: memref<9xf32>, %y: memref<8xf32>"), "declares 36 bytes, not 32"),
        (function("%x: memref<8xi4>, %y: memref<8xf32>"), "Its elements must be i1, i8"),
        (function(attributes=""), "it has no workgroup size"),
        (function(body="nonsense"), "line 2 of its code"),
        (pointwise("my.op", "%y0 = math.erf %x0 : f32", None), "math.erf is not supported"),
        (
            pointwise(
                "my.op",
                "%h = arith.truncf %x0 : f32 to bf16\n%y0 = arith.extf %h : bf16 to f32",
                None,
            ),
            "bf16 is not one of",
        ),
        (Kernel("my.op", "module {}", 1), "must have one `gpu.func ... kernel` or `spirv.module`, not 0"),
        (Kernel("my.op", 7, 1), "its code is a int"),
        (Kernel("my.op", b"#version 450", 1), "it is not valid SPIR-V: it does not start with"),
        (
            Kernel("my.op", lambda op: None, 1),
            "it declines this op, of the type (tensor<8xf32>) -> tensor<8xf32>",
        ),
        (Kernel("my.op", lambda op: op.attributes["size"], 1), f"`code` raised KeyError at {__file__}:"),
    ],
)
def test_code_that_does_not_fit(kernel, message):
    assert message in refusal(kernel)


def test_a_grid_or_an_op_that_does_not_fit():
    for grid in (0, 1.5, (1, 1, 1, 1), "1", lambda op: None):
        assert "its grid must be one to three whole numbers" in refusal(reverse(grid=grid))
    assert "70,000 workgroups along y" in refusal(reverse(grid=(1, 70000)))
    assert "bytes in a binding" in refusal(reverse(), one_op("40000000xf32"))
    assert "that have elements, and not operand 0" in refusal(reverse(), one_op("0xf32"))
    transposed = function("%x: memref<4x2xf32>, %y: memref<8xf32>")
    assert "but is given operand 0, a tensor<2x4xf32>" in refusal(transposed, one_op("2x4xf32"))
    many = parsed("""!t = tensor<8xf32>
    func.func @main(%x: !t) -> !t {
      %y = "my.op"(%x, %x, %x, %x) : (!t, !t, !t, !t) -> !t
      return %y : !t }""")
    assert "it needs 5 bindings, and the target portable has 4" in refusal(reverse(), many)


def test_damage_to_a_binary_is_an_error_and_never_a_crash():
    code, draw = reverse().code, random.Random(0)
    for length in range(0, len(code), 3):
        with pytest.raises(CompileError):
            read_binary(code[:length])
    refused = 0
    for _ in range(300):
        damaged = bytearray(code)
        damaged[draw.randrange(len(code))] = draw.randrange(256)
        try:
            read_binary(bytes(damaged))
        except CompileError:
            refused += 1
    assert refused > 50


def test_kernels_that_are_no_list_of_kernels():
    for kernels, message in [
        (NEGATE, "must be a list"),
        ([abs], "not a Kernel"),
        ([reverse(), reverse()], "two"),
    ]:
        with pytest.raises(UsageError, match=message):
            pipeline.compile(one_op(), kernels=kernels)
    with pytest.raises(UsageError, match="the name of an op in the IR"):
        Kernel("shuffle", "", 1)
    with pytest.raises(CompileError, match=re.escape('A plugin names "my.op". Did it mean "my.ops"')):
        pipeline.compile(one_op(name="my.ops"), kernels=[reverse()])


@pytest.mark.parametrize(
    ("last", "old", "new", "message"),
    [
        ("normalize", "grid = [1, 1, 1]", "grid = [1, 70000, 1]", "70,000 workgroups along y"),
        ("fuse", "pipeline.grid = [1, 1, 1], ", "", "pipeline.grid is missing"),
        (
            "fuse",
            "    return %0 : tensor<8xf32>\n  }\n}",
            "%1 = tensor.empty() : tensor<8xf32>\nreturn %1 : tensor<8xf32>}}",
            "alone in its dispatch",
        ),
        ("spirv", "pipeline.grid = [1, 1, 1]", "pipeline.grid = [2, 1, 1]", "has changed since its shader"),
    ],
)
def test_edits_are_checked(last, old, new, message):
    text = str(pipeline.lower(one_op(), last, target="portable", kernels=[reverse()]))
    assert old in text
    with pytest.raises(CompileError, match=message):
        pipeline.compile(parsed(text.replace(old, new)))


def test_verify_names_a_wrong_kernel(driver):
    assert pipeline.verify(one_op(), kernels=[reverse()]).verified
    result = pipeline.verify(one_op(), kernels=[replace(reverse(), reference=lambda op, x: x)])
    assert not result.passed and "my.op" in str(result)


def test_verify_lets_floats_round_and_holds_integers_exactly(driver):
    exponential = pointwise("my.op", "%y0 = math.exp %x0 : f32", lambda op, x: np.exp(x.astype("f8")))
    assert pipeline.verify(one_op("64xf32", "64xf32"), kernels=[exponential]).verified
    doubling = pointwise("my.op", "%y0 = arith.addi %x0, %x0 : i32", lambda op, x: 2 * x + 1)
    assert not pipeline.verify(one_op("8xi32", "8xi32"), kernels=[doubling]).passed


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (None, "the kernel for my.op has no reference"),
        (lambda op, x: x[:4], "its reference gives the shape (4,), where the op has an array of (8,)"),
        (lambda op, x: (x, x), "its reference gives 2 results, and the op has 1"),
        (lambda op, x: None, "its reference gives a NoneType"),
        (lambda op, x: x, "its reference gives numbers that the result's int32 cannot hold"),
        (lambda op, x: 1 // 0, "the kernel for my.op: `reference` raised ZeroDivisionError"),
    ],
)
def test_a_missing_or_faulty_reference(reference, message):
    source, kernels = one_op(result="8xi32"), [Kernel("my.op", "", 1, reference)]
    with pytest.raises(CompileError, match=re.escape(message)):
        pipeline.load(source, "reference", kernels=kernels)(floats(8))
    with pytest.raises(CompileError, match=re.escape(message)):
        pipeline.verify(source, kernels=kernels, device="reference")
