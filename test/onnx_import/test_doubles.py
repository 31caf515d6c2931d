"""No op narrows f64 on the way. ONNX Runtime has few f64 kernels, so the oracle is onnx's own, in numpy."""

import math

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from onnx_import.graphs import Graph, run_ours
from support.marks import repeats

pytestmark = pytest.mark.usefixtures("driver")


def doubles(*shape):
    return np.random.default_rng(shape).uniform(0.1, 0.9, shape)


def unary(*names):
    return lambda g, x: [g.node(name, x) for name in names]


# Each takes [1, 2, 4, 4].
GROUPS = {
    "images": lambda g, x: [
        g.Resize(x, None, np.float32([1, 1, 1.75, 1.5]), mode="linear"),
        g.RoiAlign(x, doubles(1, 4).cumsum(1), np.int64([0]), output_height=2, sampling_ratio=3),
    ],
    "near zero": lambda g, x: [g.node(name, g.Mul(x, np.float64(0.03))) for name in ("Log1p", "Expm1")],
    "functions": unary("Exp", "Log", "Sqrt", "Sigmoid", "Tanh", "Softplus", "Softsign", "Mish", "Reciprocal"),
    "angles": unary("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh"),
    "rows": lambda g, x: [
        *unary("Softmax", "LogSoftmax", "LpNormalization", "ReduceLogSumExp", "ReduceL2", "ReduceMean")(g, x),
        g.CumSum(x, np.int64(2)),
        g.InstanceNormalization(x, doubles(2), doubles(2), epsilon=2**-10),
    ],
    "products": lambda g, x: [
        g.MatMul(x, doubles(4, 3)),
        g.Conv(x, doubles(2, 2, 3, 3), doubles(2)),
        g.ConvTranspose(x, doubles(2, 1, 2, 2)),
        g.AveragePool(x, kernel_shape=[3, 3]),
        g.DFT(g.Reshape(x, [4, 8, 1])),
        g.Pow(x, np.float64(1.3)),
    ],
}


@pytest.mark.parametrize("group", repeats(list(GROUPS), quick=("images", "near zero")))
def test_results_have_all_their_digits(group):
    g = Graph(29)
    model = g.model(*GROUPS[group](g, g.input(doubles(1, 2, 4, 4))))
    pairs = zip(run_ours(model, g.feeds), ReferenceEvaluator(model).run(None, g.feeds), strict=True)
    for output, (actual, expected) in zip(model.graph.output, pairs, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-11, 1e-14, err_msg=output.name, strict=True)


def test_ops_that_onnx_itself_evaluates_in_f32():
    g, x = Graph(), doubles(2, 8)
    given, erf = g.input(x), np.vectorize(math.erf)
    normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 2**-10)
    expected = {
        g.Erf(given): erf(x),
        g.Gelu(given): x * (1 + erf(x / math.sqrt(2))) / 2,
        g.LayerNormalization(given, np.ones(8), epsilon=2**-10): normal,
    }
    np.testing.assert_allclose(run_ours(g.model(*expected), g.feeds), list(expected.values()), 1e-11)


def test_grid_sampling():
    g = Graph()
    g.check(g.GridSample(g.input(doubles(1, 2, 4, 4)), doubles(1, 2, 2, 2)), tolerance=1e-12)


def test_casts():
    g = Graph()
    x = g.input([1e-300, 1 - 1e-12, 101 - 1e-12, 0])
    g.check(*(g.Cast(x, to=to) for to in (TensorProto.BOOL, TensorProto.UINT8, TensorProto.INT16)))
