"""A plugin's kernel gets dense row-major buffers, whatever the passes do around its op."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipeline
from backend.harness import kinds
from custom_kernels.kernels import NEGATE, SUBTRACT, check, floats, one_op, parsed, pointwise, reverse
from pipeline import Kernel, make_target
from pipeline_kernels import BACKEND_PASSES
from support.marks import repeats

SHARED = "memref<8xf32, #gpu.address_space<workgroup>>"
REVERSE_IN_MLIR = f"""
func.func @mirror(%i: index) -> index {{
  %j = affine.apply affine_map<(i) -> (7 - i)>(%i)
  return %j : index
}}
gpu.func @reverse(%x: memref<8xf32>, %y: memref<8xf32>) workgroup(%tile: {SHARED}) kernel
    attributes {{known_block_size = array<i32: 8, 1, 1>}} {{
  %i = gpu.thread_id x
  %own = memref.load %x[%i] : memref<8xf32>
  memref.store %own, %tile[%i] : {SHARED}
  gpu.barrier
  %j = func.call @mirror(%i) : (index) -> index
  %other = memref.load %tile[%j] : {SHARED}
  memref.store %other, %y[%i] : memref<8xf32>
  gpu.return
}}"""

NEGATE_IN_SPIRV = """
!buffer = !spirv.ptr<!spirv.struct<(!spirv.rtarray<f32, stride=4> [0]), Block>, StorageBuffer>
!element = !spirv.ptr<f32, StorageBuffer>
spirv.module Logical GLSL450 {
  spirv.GlobalVariable @id built_in("GlobalInvocationId") : !spirv.ptr<vector<3xi32>, Input>
  spirv.GlobalVariable @x bind(0, 0) : !buffer
  spirv.GlobalVariable @y bind(0, 1) : !buffer
  spirv.func @negate() "None" {
    %id = spirv.mlir.addressof @id : !spirv.ptr<vector<3xi32>, Input>
    %ids = spirv.Load "Input" %id : vector<3xi32>
    %i = spirv.CompositeExtract %ids[0 : i32] : vector<3xi32>
    %zero = spirv.Constant 0 : i32
    %x = spirv.mlir.addressof @x : !buffer
    %y = spirv.mlir.addressof @y : !buffer
    %source = spirv.AccessChain %x[%zero, %i] : !buffer, i32, i32 -> !element
    %destination = spirv.AccessChain %y[%zero, %i] : !buffer, i32, i32 -> !element
    %value = spirv.Load "StorageBuffer" %source : f32
    %negated = spirv.FNegate %value : f32
    spirv.Store "StorageBuffer" %destination, %negated : f32
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @negate, @id
  spirv.ExecutionMode @negate "LocalSize", 8, 1, 1
}"""


def dense(array):
    return f"dense<{array.tolist()}>"


def test_each_form_of_code_runs_in_both_runtimes(runtime, driver, tmp_path):
    (tmp_path / "reverse.spv").write_bytes(reverse().code)
    (tmp_path / "reverse.mlir").write_text(REVERSE_IN_MLIR)
    shader = parsed(NEGATE_IN_SPIRV)
    forms = [reverse().code, tmp_path / "reverse.spv", REVERSE_IN_MLIR, tmp_path / "reverse.mlir", shader]
    kernels = [Kernel(f"my.op{n}", code, 1) for n, code in enumerate(forms)]
    calls = [f'%{n} = "my.op{n}"(%x) : (tensor<8xf32>) -> tensor<8xf32>' for n in range(5)]
    types = ", ".join(["tensor<8xf32>"] * 5)
    text = f"""func.func @main(%x: tensor<8xf32>) -> ({types}) {{
      {" ".join(calls)}
      return %0, %1, %2, %3, %4 : {types}
    }}"""
    artifact, x = pipeline.compile(parsed(text), kernels=kernels), floats(8)
    assert artifact.manifest.shared_memory == 32
    artifact.save(tmp_path / "model.vkm")
    with runtime.load(tmp_path / "model.vkm") as model:
        assert_array_equal(model(x), [x[::-1]] * 4 + [-x])


@pytest.mark.models
def test_a_binary_and_a_function_run_on_every_driver(each_driver):
    for kernel in (reverse(), replace(reverse(), code=REVERSE_IN_MLIR)):
        check(one_op(), [kernel], [x := floats(8)], [x[::-1]], target="portable")


X, W, TABLE = floats(16, 8), floats(8, 8, seed=1), floats(16, 8, seed=2)
# Around the ops are what would be fused, transposed, tiled, folded or placed inside a concat.
CROWDED = f"""
!t = tensor<16x8xf32>
!w = tensor<8x8xf32>
func.func @main(%x: !t) -> (!t, tensor<16x16xf32>, !t, !t) {{
  %w = arith.constant {dense(W)} : !w
  %table = arith.constant {dense(TABLE)} : !t
  %zeros = arith.constant dense<0.0> : !t
  %ones = arith.constant dense<1.0> : !t
  %product = linalg.matmul ins(%x, %w : !t, !w) outs(%zeros : !t) -> !t
  %a = "my.subtract"(%product, %table) : (!t, !t) -> !t
  %b = "my.subtract"(%ones, %a) : (!t, !t) -> !t
  %joined = tensor.concat dim(1) %b, %product : (!t, !t) -> tensor<16x16xf32>
  %half = tensor.extract_slice %joined[0, 4] [16, 8] [1, 1] : tensor<16x16xf32> to !t
  %sum, %unused, %difference = "my.both"(%half, %half, %x) : (!t, !t, !t) -> (!t, !t, !t)
  %negated = "my.negate"(%w) : (!w) -> !w
  %last = linalg.matmul ins(%difference, %negated : !t, !w) outs(%zeros : !t) -> !t
  return %last, %joined, %sum, %sum : !t, tensor<16x16xf32>, !t, !t
}}"""
BOTH = pointwise(
    "my.both",
    "%y0 = arith.addf %x0, %x1 : f32\n %y1 = arith.negf %x0 : f32\n %y2 = arith.subf %x0, %x2 : f32",
    lambda op, x, y, z: (x + y, -x, x - z),
)


@pytest.mark.parametrize("profile", repeats(["software", "nvidia", "mali"], quick=["nvidia"]))
def test_each_op_is_one_dispatch_on_plain_buffers(profile, driver):
    joined = np.concatenate([1 - (X @ W - TABLE), X @ W], 1)
    half = joined[:, 4:12]
    target = make_target(profile, features=[], subgroup=1, max_bindings=16)
    expected = [(half - X) @ -W, joined, 2 * half, 2 * half]
    found = kinds(check(parsed(CROWDED), [SUBTRACT, BOTH, NEGATE], [X], expected, target=target))
    assert (found["my.subtract"], found["my.both"], found["my.negate"]) == (2, 1, 1)


@pytest.mark.parametrize(
    "last",
    repeats([backend_pass.name for backend_pass in BACKEND_PASSES], quick=["normalize"]),
)
def test_printed_ir_compiles_on_without_the_plugin(last, tmp_path):
    options = {"target": "amd", "kernels": [SUBTRACT, BOTH, NEGATE]}
    (path := tmp_path / "printed.mlir").write_text(str(pipeline.lower(parsed(CROWDED), last, **options)))
    assert list(pipeline.compile(path).shaders) == list(pipeline.compile(parsed(CROWDED), **options).shaders)


def test_narrow_types_and_codes(driver):
    """Weights stay a byte each, though these would fit in fewer bits."""
    codes, nibbles = np.arange(1024, dtype=np.uint8), np.resize(np.arange(-8, 8), 1024)
    text = f"""
    !q = !quant.uniform<u8:f32, 0.5:3>
    func.func @main(%c: tensor<1024xi8> {{pipeline.dtype = "uint8"}})
        -> (tensor<1024xf16>, tensor<1024xi1>, tensor<1024xi4>) {{
      %q = quant.scast %c : tensor<1024xi8> to tensor<1024x!q>
      %bytes = arith.constant {dense(nibbles)} : tensor<1024xi8>
      %nibbles = arith.constant {dense(nibbles)} : tensor<1024xi4>
      %y:3 = "my.narrow"(%q, %bytes, %nibbles) {{limit = 2}}
          : (tensor<1024x!q>, tensor<1024xi8>, tensor<1024xi4>)
          -> (tensor<1024xf16>, tensor<1024xi1>, tensor<1024xi4>)
      return %y#0, %y#1, %y#2 : tensor<1024xf16>, tensor<1024xi1>, tensor<1024xi4>
    }}"""

    def body(op):
        quantization = op.operands[0].quantization
        return f"""
          %zero = arith.constant {quantization.zeros}.0 : f16
          %scale = arith.constant {quantization.scales} : f16
          %level = arith.uitofp %x0 : i8 to f16
          %shifted = arith.subf %level, %zero : f16
          %y0 = arith.mulf %shifted, %scale : f16
          %limit = arith.constant {op.attributes["limit"]} : i8
          %y1 = arith.cmpi sgt, %x1, %limit : i8
          %mask = arith.constant 15 : i8
          %y2 = arith.xori %x2, %mask : i8"""

    def reference(op, q, small, tiny):
        quantization = op.operands[0].quantization
        return (
            (q - quantization.zeros) * quantization.scales,
            small > op.attributes["limit"],
            ~tiny.astype("i1"),
        )

    kernel = pointwise("my.narrow", body, reference, ["i8", "i8", "i8", "f16", "i1", "i8"])
    expected = [((codes - 3.0) / 2).astype("f2"), nibbles > 2, (~nibbles).astype(ml_dtypes.int4)]
    artifact = check(parsed(text), [kernel], [codes], expected)
    assert {"float16", "storage16", "int8", "storage8"} <= set(artifact.manifest.features)


def test_in_a_loop_and_a_branch_and_on_state(driver):
    text = """
    !t = tensor<8xf32>
    func.func @main(%x: !t, %flag: tensor<i1>, %h: !t {pipeline.state = "h"})
        -> (!t, !t {pipeline.state = "h"}) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %total = scf.for %i = %c0 to %c3 step %c1 iter_args(%carried = %h) -> !t {
        %next = "my.subtract"(%x, %carried) : (!t, !t) -> !t
        %reversed = "my.op"(%next) : (!t) -> !t
        scf.yield %reversed : !t
      }
      %wanted = tensor.extract %flag[] : tensor<i1>
      %y = scf.if %wanted -> !t {
        %negated = "my.negate"(%total) : (!t) -> !t
        scf.yield %negated : !t
      } else {
        scf.yield %total : !t
      }
      %next_h = "my.subtract"(%h, %x) : (!t, !t) -> !t
      return %y, %next_h : !t, !t
    }"""
    x, h = floats(8), np.zeros(8, "f4")
    with pipeline.load(pipeline.compile(parsed(text), kernels=[SUBTRACT, NEGATE, reverse()])) as model:
        for flag in (True, False, True):
            total = (x - (x - (x - h)[::-1])[::-1])[::-1]
            assert_array_equal(model(x, np.array(flag)), -total if flag else total)
            h = h - x


RANGED = """
func.func @main(%x: tensor<?x8xf32>, %row: tensor<4x8xf32>) -> tensor<?x8xf32> {
  %negated = "my.negate"(%row) : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x8xf32>
  %part = tensor.extract_slice %negated[0, 0] [%rows, 8] [1, 1] : tensor<4x8xf32> to tensor<?x8xf32>
  %y = arith.addf %x, %part : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}"""


def test_an_op_of_fixed_shapes_in_a_model_with_a_range(driver):
    x, table, shapes = floats(3, 8), floats(4, 8, seed=1), {"arr_0": [(1, 4), 8]}
    check(parsed(RANGED), [NEGATE], [x, table], [x - table[:3]], shapes=shapes)
    assert pipeline.verify(parsed(RANGED), kernels=[NEGATE], shapes=shapes).verified


def test_a_kernel_gives_the_shapes_of_its_results(driver):
    source, sized = (
        one_op("?xf32", "?xf32", "my.negate"),
        replace(NEGATE, shapes=lambda op: [op.operands[0].shape]),
    )
    check(source, [sized], [x := floats(5)], [-x], shapes={"arr_0": [5]})
    for kernel, shape, message in [
        (NEGATE, [5], "the kernel for my.negate: a result has a `\\?`, so the kernel needs `shapes`"),
        (replace(NEGATE, shapes=lambda op: [5]), [5], r"`shapes` gives \[5\]"),
        (sized, [(1, 5)], "my.negate.* cannot take .*a range of sizes"),
    ]:
        with pytest.raises(pipeline.CompileError, match=message):
            pipeline.compile(source, kernels=[kernel], shapes={"arr_0": shape})


def test_its_tensors_stay_whole_where_others_are_split(driver):
    text = """
    !t = tensor<900xf32>
    func.func @main(%x: !t, %large: tensor<2000xf32>) -> (!t, tensor<2000xf32>) {
      %a = math.absf %x : !t
      %b = "my.negate"(%a) : (!t) -> !t
      %c = arith.addf %b, %x : !t
      %d = arith.negf %large : tensor<2000xf32>
      return %c, %d : !t, tensor<2000xf32>
    }"""
    x, large, target = floats(900), floats(2000), make_target(max_buffer_bytes=4096)
    found = kinds(check(parsed(text), [NEGATE], [x, large], [x - abs(x), -large], target=target))
    assert found["my.negate"] == 1 and found["elementwise"] > 3


@pytest.mark.parametrize(("element", "length"), [("i8", 6), ("i32", 2)])
def test_a_kernel_may_ask_how_long_a_memref_is(element, length, driver):
    code = f"""
    gpu.func @length(%x: memref<?x{element}>, %y: memref<1xi32>) kernel
        attributes {{known_block_size = array<i32: 1, 1, 1>}} {{
      %c0 = arith.constant 0 : index
      %size = memref.dim %x, %c0 : memref<?x{element}>
      %length = arith.index_cast %size : index to i32
      memref.store %length, %y[%c0] : memref<1xi32>
      gpu.return
    }}"""
    text = """func.func @main(%x: tensor<2x3xi8>) -> tensor<1xi32> {
      %y = "npu.length"(%x) : (tensor<2x3xi8>) -> tensor<1xi32>
      return %y : tensor<1xi32>
    }"""
    artifact = pipeline.compile(parsed(text), target=driver.target, kernels=[Kernel("npu.length", code, 1)])
    with pipeline.load(artifact) as model:
        assert model(np.zeros((2, 3), np.int8)).tolist() == [length]
