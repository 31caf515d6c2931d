"""Each front end's float functions reach the device whole, not as formulas that overflow on the way."""

import numpy as np
import onnx
import pytest
import torch

import pipeline
from onnx_import.graphs import Graph, run_ours
from support.whole_range import FUNCTIONS, assert_close, whole_range

pytestmark = pytest.mark.models

X = whole_range(2000)


def test_onnx(driver):
    functions = {name.capitalize(): function for name, function in FUNCTIONS.items()}
    functions |= dict.fromkeys(("Elu", "Celu"), lambda x: np.where(x < 0, np.expm1(x), x))
    functions |= {"Sigmoid": lambda x: 1 / (1 + np.exp(-x)), "Softplus": lambda x: np.logaddexp(0, x)}
    graph, names = Graph(21), [name for name in functions if onnx.defs.has(name, 21)]
    x = graph.input(X)
    results = run_ours(graph.model(*(graph.node(name, x) for name in names)), graph.feeds)
    for name, result in zip(names, results, strict=True):
        assert_close(name, result, functions[name], X)


def test_pytorch(driver):
    names = [name for name in FUNCTIONS if hasattr(torch, name)]

    class Functions(torch.nn.Module):
        def forward(self, x):
            return tuple(getattr(torch, name)(x) for name in names)

    results = pipeline.load(pipeline.compile(Functions(), example_inputs=(torch.tensor(X),)))(X)
    for name, result in zip(names, results, strict=True):
        assert_close(name, result, FUNCTIONS[name], X)
