"""Whole models from ONNX Runtime's quantizers, on the device."""

import pytest

import pipeline
from onnx_import import zoo
from onnx_import.graphs import quantized_products
from support.cases import relative_error
from support.marks import repeats

ON_CODES = {"MatMulInteger", "MatMulNBits", "QGemm", "QLinearConv", "QLinearMatMul"}


def count_quantized_products(graph):
    restored = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    return sum(
        node.op_type in ON_CODES or (node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in restored)
        for node in graph.node
    )


@pytest.mark.parametrize("name", repeats(zoo.MODELS, quick=[]))
def test_model_matches_onnx_runtime_on_quantized_kernels(name, driver):
    sample = zoo.build(name)
    artifact = pipeline.compile(sample.model, shapes=sample.shapes)
    assert relative_error(pipeline.load(artifact)(*sample.inputs), sample.expected) <= sample.bound
    assert quantized_products(artifact) == count_quantized_products(sample.model.graph) > 0
