"""PyTorch programs in f64 give f64's results, also on a target that has no such type."""

import pytest
import torch

import pipeline
from frontends.harness import Function, assert_close, floats
from support.marks import repeats

TIMES = 1.7e9 + torch.arange(12, dtype=torch.float64).reshape(3, 4) / 8
CASES = {
    "elapsed": (lambda t: t - t[0], TIMES, 0),
    "flip": (lambda x: x.flip(0), TIMES * 1e290, 0),
    "requantize": (lambda x: (x.double() * 0.7).round().int(), torch.arange(2**30, 2**30 + 9).int(), 0),
    "sort": (lambda t: (-t).sort(1), TIMES, 0),
    "mean": (lambda t: (t.mean(1), t.amax(), t.cumsum(0)), TIMES, 0),
    "matmul": (lambda t: t @ (t - t[0]).T, TIMES, 1e-15),
    "softmax": (lambda t: t.softmax(1), TIMES, 1e-14),
    "scatter": (lambda t: t.index_add(0, torch.tensor([0, 0, 2]), t), TIMES, 0),
    "attention": (lambda x: ((x @ x.T).double() + 1e9).softmax(1).float() @ x, floats(4, 4), 1e-5),
}


@pytest.mark.models
@pytest.mark.parametrize("name", repeats(CASES, quick=CASES.keys() - {"attention"}))
def test_f64_programs(name, driver):
    function, x, tolerance = CASES[name]
    with pipeline.load(pipeline.compile(Function(function), (x,), target="portable")) as model:
        assert_close(model(x), function(x), tolerance)
