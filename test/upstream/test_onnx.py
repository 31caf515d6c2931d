"""Upstream faults that the ONNX front end works around. When a test fails, its workaround can go."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from torch_mlir import ir

import pipeline
from onnx_import.graphs import Graph
from pipeline._frontends.mlir.lowering import lower_module
from pipeline_errors import CompileError
from pipeline_ir.context import create_context, importing


def lower_with_torch_mlir(op, inputs, result, attributes=""):
    """One ONNX op as torch-mlir alone lowers it. A user's file does not come this way."""

    def type_of(array):
        element = {"float32": "f32", "uint8": "ui8", "int32": "si32"}[array.dtype.name]
        return f"!torch.vtensor<[{','.join(map(str, array.shape))}],{element}>"

    names, types = [f"%a{index}" for index in range(len(inputs))], [type_of(array) for array in inputs]
    arguments = ", ".join(f"{name}: {type_}" for name, type_ in zip(names, types, strict=True))
    returned = type_of(result)
    text = f"""
    func.func @main({arguments}) -> {returned} attributes {{torch.onnx_meta.opset_version = 21 : si64}} {{
      %r = torch.operator "onnx.{op}"({", ".join(names)}) {{{attributes}}}
        : ({", ".join(types)}) -> {returned}
      return %r : {returned}
    }}"""
    with importing(create_context()):
        lower_module(module := ir.Module.parse(text))
        return module


def torch_mlir_result(op, inputs, result, attributes=""):
    return pipeline.load(lower_with_torch_mlir(op, inputs, result, attributes), device="reference")(*inputs)


@pytest.mark.parametrize(("op", "rank"), [("MatMul", 2), ("Conv", 4)])
def test_torch_mlir_accumulates_integers_in_64_bits(op, rank):
    x = np.ones([1] * rank, np.int32)
    assert "xi64>" in str(lower_with_torch_mlir(op, [x, x], x))


def test_torch_mlirs_tanh_gelu_is_imprecise():
    x = np.linspace(-3, 3, 25, dtype=np.float32)
    exact = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    actual = torch_mlir_result("Gelu", [x], x, 'torch.onnx.approximate = "tanh"')
    assert 1e-5 < np.abs(actual - exact).max() < 1e-3


def test_torch_mlir_reads_unsigned_integers_as_signed():
    x = np.uint8([200])
    assert torch_mlir_result("Div", [x, np.uint8([7])], x) != 200 // 7


def test_torch_mlir_lacks_depthwise_convolution_in_three_dimensions():
    x, weights = np.ones((1, 4, 1, 1, 1), np.float32), np.ones((4, 1, 1, 1, 1), np.float32)
    with pytest.raises(CompileError):
        torch_mlir_result("Conv", [x, weights], x, "torch.onnx.group = 4 : si64")


def test_torch_mlir_samples_a_grid_only_with_zero_padding():
    x, grid = np.ones((1, 1, 2, 2), np.float32), np.ones((1, 2, 2, 2), np.float32)
    with pytest.raises(CompileError):
        torch_mlir_result("GridSample", [x, grid], x, 'torch.onnx.padding_mode = "reflection"')


def test_onnxs_reference_does_not_saturate_a_large_value():
    graph = Graph()
    model = graph.model(graph.QuantizeLinear(np.float32([3e38]), np.float32(1), np.int8(0)))
    with np.errstate(invalid="ignore"):
        assert ReferenceEvaluator(model).run(None, {})[0] != 127


def test_onnxs_inference_cannot_read_a_pads_int32_axes():
    graph = Graph()
    model = graph.model(graph.Pad(graph.input(np.ones(2, np.float32)), [1, 1], None, np.int32([0])))
    with pytest.raises(onnx.shape_inference.InferenceError):
        onnx.shape_inference.infer_shapes(model, strict_mode=True)


def test_onnx_refuses_external_data_behind_a_link(tmp_path):
    graph, data = Graph(), tmp_path / "data"
    model = graph.model(graph.Neg(np.ones(4, np.float32)))
    onnx.save(
        model, tmp_path / "model.onnx", save_as_external_data=True, location=data.name, size_threshold=0
    )
    data.symlink_to(data.rename(tmp_path / "blob"))
    with pytest.raises(onnx.checker.ValidationError):
        onnx.load(tmp_path / "model.onnx")
