"""Upstream faults that the ONNX front end works around. When a test fails, its workaround can go."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from onnx_import.graphs import Graph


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
