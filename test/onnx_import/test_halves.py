"""Chains of f16 ops, whose middle would overflow f16."""

import numpy as np
import pytest
from onnx import TensorProto

import pipeline
from onnx_import.graphs import Graph, codes, floats, quantized_kernels, scales

pytestmark = pytest.mark.usefixtures("driver")


def halves(*shape):
    return floats(*shape).astype(np.float16)


def test_a_chain_is_rounded_where_onnx_runtime_rounds_it():
    graph, small = Graph(14), np.float16(1 / 1024)
    x, wide = graph.input(halves(4, 8) * 400), graph.input(floats(4, 8) * 1e5)
    squares, lowered = graph.Pow(x, np.float16(2)), graph.Cast(wide, to=TensorProto.FLOAT16)
    overflowing = [
        graph.Transpose(squares),
        graph.MatMul(x, graph.Transpose(x)),
        graph.Gemm(squares, halves(8, 3), halves(3)),
        graph.Conv(graph.Reshape(squares, [1, 2, 4, 4]), halves(2, 2, 3, 3)),
        graph.Mul(np.float16([[300]]), np.float16(300)),
        lowered,
    ]
    graph.check(
        graph.Div(x, graph.Sqrt(graph.ReduceMean(squares, axes=[-1]))),
        *(graph.Mul(value, small) for value in overflowing),
        graph.ArgMax(squares, axis=1),
        squares,
        tolerance=1e-3,
    )
    graph.check(*(graph.Cast(value, to=TensorProto.FLOAT) for value in (graph.Mul(x, x), lowered)))


def test_weights_stay_narrow():
    graph = Graph()
    x = graph.Relu(graph.input(halves(1, 32, 4, 64)))
    results = graph.MatMul(x, halves(64, 256)), graph.Conv(x, halves(64, 32, 3, 3))
    stored = sum(len(contents) for contents in pipeline.compile(graph.model(*results)).data.values())
    assert stored < 1.2 * 2 * (64 * 256 + 64 * 32 * 9)


@pytest.mark.models
def test_packed_weights_keep_their_kernels():
    graph = Graph()
    x, steps = graph.Relu(graph.input(halves(2, 64))), scales(16, 2).astype(np.float16)
    results = (
        graph.MatMul(x, graph.DequantizeLinear(codes(np.int8, 64, 16), steps[:, 0])),
        graph.microsoft("MatMulNBits", x, codes(np.uint8, 16, 2, 16), steps, K=64, N=16, block_size=32),
    )
    assert quantized_kernels(graph.check(*results, tolerance=2e-3)) == 2
