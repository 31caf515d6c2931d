"""What the reference, `.npz` files and emitted IR work around. A failure here means that one can go."""

import io
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from support.tools import require_module


def after(passes, text):
    with ir.Context():
        module = ir.Module.parse(text)
        PassManager.parse(f"builtin.module({passes})").run(module.operation)
        return str(module)


def test_a_strided_copy_calls_the_runner_library():
    text = """func.func @f(%a: memref<2xf32, strided<[2]>>, %b: memref<2xf32>) {
      memref.copy %a, %b : memref<2xf32, strided<[2]>> to memref<2xf32>
      return
    }"""
    assert "@memrefCopy" in after("finalize-memref-to-llvm", text)


def test_softmax_does_not_become_loops():
    text = """func.func @f(%x: memref<2xf32>) {
      linalg.softmax dimension(0) ins(%x : memref<2xf32>) outs(%x : memref<2xf32>)
      return
    }"""
    assert "linalg.softmax" in after("linalg-generalize-named-ops, convert-linalg-to-loops", text)


def test_expm1_becomes_a_subtraction():
    text = "func.func @f(%x: f32) -> f32 { %y = math.expm1 %x : f32  return %y : f32 }"
    assert "llvm.fsub" in after("convert-math-to-llvm", text)


def test_fp8_has_no_conversion_in_llvm():
    text = "func.func @f(%x: f8E4M3FN) -> f32 { %y = arith.extf %x : f8E4M3FN to f32  return %y : f32 }"
    assert "arith.extf" in after("arith-expand, convert-arith-to-llvm", text)


def test_numpy_cannot_load_the_e5m2_that_it_saves():
    file = io.BytesIO()
    np.save(file, np.zeros(1, ml_dtypes.float8_e5m2))
    with pytest.raises(ValueError, match="<f1"):
        np.load(io.BytesIO(file.getvalue()))


def test_iree_cannot_place_a_small_four_bit_constant(tmp_path):
    require_module("iree")
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %codes = arith.constant dense<[1, 2, 3, 4]> : tensor<4xi4>
      %y = linalg.map ins(%x, %codes : tensor<4xf32>, tensor<4xi4>) outs(%x : tensor<4xf32>)
          (%a: f32, %code: i4, %_: f32) {
        %b = arith.sitofp %code : i4 to f32
        %c = arith.mulf %a, %b : f32
        linalg.yield %c : f32
      }
      return %y : tensor<4xf32>
    }"""
    flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    compiler = [Path(sys.executable).with_name("iree-compile"), "-", *flags, "-o", tmp_path / "out.vmfb"]
    result = subprocess.run(compiler, input=text, capture_output=True, text=True)
    assert "failed to emulate bit width" in result.stderr


def test_iree_shares_memory_without_a_barrier_on_vulkan(tmp_path):
    """Why no recipe for its Vulkan back end is documented: invocations read weights that others write."""
    require_module("iree")
    text = f"""func.func @main(%x: tensor<2x16xf32>) -> tensor<2x8xf32> {{
      %codes = arith.constant dense<"0x{bytes(range(128)).hex()}"> : tensor<16x8xi8>
      %empty = tensor.empty() : tensor<16x8xf32>
      %w = linalg.map ins(%codes : tensor<16x8xi8>) outs(%empty : tensor<16x8xf32>) (%code: i8, %old: f32) {{
        %0 = arith.sitofp %code : i8 to f32
        linalg.yield %0 : f32
      }}
      %zeros = arith.constant dense<0.0> : tensor<2x8xf32>
      %y = linalg.matmul ins(%x, %w : tensor<2x16xf32>, tensor<16x8xf32>)
        outs(%zeros : tensor<2x8xf32>) -> tensor<2x8xf32>
      return %y : tensor<2x8xf32>
    }}"""
    flags = ["--iree-hal-target-device=vulkan", f"--iree-hal-dump-executable-files-to={tmp_path}"]
    compiler = [Path(sys.executable).with_name("iree-compile"), "-", *flags, "-o", tmp_path / "out.vmfb"]
    subprocess.run(compiler, input=text, text=True, check=True)
    (shader,) = (path.read_text() for path in tmp_path.glob("*.spirv.mlir"))
    assert 'spirv.Store "Workgroup"' in shader and "Barrier" not in shader
