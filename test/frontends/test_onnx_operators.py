"""`torch.operator "onnx.*"`, as torch-mlir's ONNX importer writes it, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import parser
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras import onnx_importer

import pipeline
from dialects.program import assert_agree

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> '
MODELS = {
    "what torch-mlir gets wrong": """(float[2,8] x, uint8[2,8] codes)
        => (float[2,8] y, uint8[2,8] z, uint8[2,8] same) <uint8[1] seven = {7}> {
          y = Gelu <approximate = "tanh"> (x)
          z = Div (codes, seven)
          same = Identity (z)
        }""",
    "quantized weights and an absent input": """(float[2,8] x, uint8[2,8] codes) => (float[2,2] y)
        <float[2] scales = {0.5, 0.25}, uint8[2] zeros = {3, 200}, float top = {9}> {
          weights = DequantizeLinear <axis = 0> (codes, scales, zeros)
          product = Gemm <transB = 1, alpha = 0.125> (x, weights)
          y = Clip (product, , top)
        }""",
    "branches": """(float[2,8] x, uint8[2,8] codes) => (float[2,8] y) <float zero = {0}> {
          total = ReduceSum <keepdims = 0> (x)
          is_positive = Greater (total, zero)
          y = If (is_positive) <
            then_branch = first () => (float[2,8] a) { a = Exp (x) },
            else_branch = second () => (float[2,8] b) { b = Neg (x) }>
        }""",
    "another domain": """(float[2,8] x, uint8[2,8] codes) => (float[2,8] y) {
          y = com.microsoft.QuickGelu <alpha = 1.5> (x)
        }""",
}
INPUTS = {
    "x": np.linspace(-3, 4, 16, dtype=np.float32).reshape(2, 8),
    "codes": np.arange(15, 256, 16, dtype=np.uint8).reshape(2, 8),
}


def saved_as_mlir(model, folder):
    context = ir.Context()
    torch_dialect.register_dialect(context)
    info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model))
    module = info.create_module(context=context).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    (folder / "model.mlir").write_text(module.get_asm())
    return folder / "model.mlir"


def in_onnx_runtime(model, inputs):
    from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions

    options = SessionOptions()
    options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    return InferenceSession(model.SerializeToString(), options).run(None, inputs)


@pytest.mark.parametrize("name", MODELS)
def test_results_are_onnx_runtimes(name, tmp_path):
    model = parser.parse_model(f"{HEADER} network {MODELS[name]}")
    results = pipeline.load(saved_as_mlir(model, tmp_path), "reference")["network"](*INPUTS.values())
    assert_agree(results if isinstance(results, tuple) else [results], in_onnx_runtime(model, INPUTS))


def test_a_dynamic_dimension_takes_a_range(tmp_path):
    model = parser.parse_model(
        HEADER + "main (float[n,8] x) => (float[n,8] y) { y = Softmax <axis = 0> (x) }"
    )
    module = pipeline.lower(saved_as_mlir(model, tmp_path), "imported", shapes={"arg0": [(1, 5), 8]})
    assert_agree(
        [pipeline.load(module, "reference")(INPUTS["x"])], in_onnx_runtime(model, {"x": INPUTS["x"]})
    )


def test_other_ops_among_them_are_refused(tmp_path):
    (tmp_path / "model.mlir").write_text("""!t = !torch.vtensor<[4],f32>
      func.func @main(%x: !t) -> !t attributes {torch.onnx_meta.opset_version = 21 : si64} {
        %y = torch.operator "onnx.Floor"(%x) : (!t) -> !t
        %z = torch.aten.neg %y : !t -> !t
        return %z : !t
      }""")
    with pytest.raises(
        pipeline.CompileError, match=r"model.mlir:4:.*aten.neg is not supported in a function of ONNX"
    ):
        pipeline.lower(tmp_path / "model.mlir", "imported")
