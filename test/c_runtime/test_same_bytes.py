"""Compiled models give the same bytes in C as in Python."""

from functools import partial

import numpy as np
import pytest
import torch

import pipeline
import zoo
from backend.harness import compiled
from backend.targets import as_gpu
from benchmarks.engines.ours import linear_source
from benchmarks.problem import Linear
from language import tiny
from pipeline._runtime.base_model import as_list
from pipeline.runtime import Device
from support.cases import CASES
from support.marks import repeats
from support.tools import run


def assert_same_bytes(found, expected):
    described = [[(x.dtype, x.shape, x.tobytes()) for x in as_list(results)] for results in (found, expected)]
    assert described[0] == described[1]


class Both:
    """Stands in for a Python model, and repeats each of its calls in C."""

    def __init__(self, in_python, in_c):
        self.in_python, self.in_c, self.calls = in_python, in_c, 0

    def __getitem__(self, name):
        return partial(self, entry=name)

    def __call__(self, *inputs, entry=None):
        expected = (self.in_python[entry] if entry else self.in_python)(*inputs)
        assert_same_bytes(self.in_c(*inputs, entry=entry), expected)
        self.calls += 1
        return expected


def check_command(c_runtime, artifact, inputs):
    artifact.save("model.vkm")
    for n, x in enumerate(inputs):
        np.save(f"in{n}.npy", x)
    run(c_runtime.command, "model.vkm", "out", *(f"in{n}.npy" for n in range(len(inputs))))
    with pipeline.load("model.vkm") as model:
        expected = model(*inputs)
    found = tuple(np.load(f"out/{n}.npy") for n in range(len(as_list(expected))))
    assert_same_bytes(found, expected)
    return found


@pytest.mark.parametrize("name", repeats(CASES, quick=["linear_w8a8"]))
def test_cases(name, c_runtime, each_driver):
    inputs, artifact = (
        CASES[name].arrays("inputs"),
        pipeline.compile(CASES[name].path, target=each_driver.target),
    )
    if each_driver.disguise:
        # A disguise holds only in this process.
        CASES[name].check(Both(pipeline.load(artifact), c_runtime.load(artifact))(*inputs))
    else:
        CASES[name].check(check_command(c_runtime, artifact, inputs))


@pytest.mark.models
@pytest.mark.parametrize("name", zoo.MODELS)
def test_zoo(name, c_runtime, driver):
    sample = zoo.build(name)
    check_command(c_runtime, pipeline.compile(sample.program), sample.inputs)


@pytest.mark.models
def test_cooperative_matrices(c_runtime, matrix_driver):
    linear = Linear.of("w8", 32, 32, 32)
    artifact = compiled(
        pipeline.lower(linear_source(linear), "optimized"), as_gpu(Device()), {"stage": 1}, precision="f16"
    )
    assert "cooperative_matrix" in artifact.manifest.features
    check_command(c_runtime, artifact, [linear.x])


@pytest.mark.models
def test_a_decode_loop(c_runtime, driver, tmp_path):
    tiny.save_folder(tiny.network(), tmp_path / "llama")
    pipeline.compile(tmp_path / "llama", context=48).save("model.vkm")
    language_model = pipeline.LanguageModel("model.vkm")
    session = language_model._cache
    session.model = both = Both(session.model, c_runtime.load("model.vkm"))
    tokens = list(range(19))
    for _ in range(20):
        tokens.append(int(language_model.logits(tokens).argmax()))
    assert both.calls >= 40


class Pooling(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.linear = torch.nn.Embedding(50, 32), torch.nn.Linear(32, 24)

    def forward(self, tokens):
        x = self.linear(self.table(tokens))
        return (x @ x.transpose(1, 2)).softmax(-1), x.mean(1)


@pytest.mark.models
def test_a_range_of_sizes(c_runtime, driver):
    example = torch.zeros(2, 5, dtype=torch.int64)
    artifact = pipeline.compile(Pooling().eval(), (example,), shapes={"tokens": [(1, 3), (1, 40)]})
    both, draw = Both(pipeline.load(artifact), c_runtime.load(artifact)), np.random.default_rng(0)
    for batch, length in [(3, 40), (1, 1), *draw.integers(1, (4, 41), (8, 2))]:
        weights, _ = both(draw.integers(50, size=(batch, length), dtype=np.int32))
        assert weights.shape == (batch, length, length)
