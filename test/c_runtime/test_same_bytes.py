"""Compiled models give the same bytes in C as in Python."""

import re
from functools import partial

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download

import pipeline
import zoo
from backend.harness import compiled
from backend.targets import as_gpu
from benchmarks.engines.ours import linear_source
from benchmarks.problem import Linear
from language import tiny
from loops.harness import built
from onnx_import.graphs import Graph, floats
from pipeline._runtime.base_model import as_list
from pipeline._tensor_ops import reductions
from pipeline._tensor_ops.arithmetic import add, compare, multiply
from pipeline._tensor_ops.control import branch, repeat, repeat_while
from pipeline._tensor_ops.measured import measure
from pipeline._tensor_ops.movement import narrowed
from pipeline.runtime import Device
from pipeline_errors import InputError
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
        try:
            expected = (self.in_python[entry] if entry else self.in_python)(*inputs)
        except InputError as error:
            with pytest.raises(InputError, match=f"^{re.escape(str(error))}$"):
                self.in_c(*inputs, entry=entry)
            raise
        assert_same_bytes(self.in_c(*inputs, entry=entry), expected)
        self.calls += 1
        return expected

    def seed(self, seed):
        self.in_python.seed(seed)
        self.in_c.seed(seed)

    def fork(self):
        return Both(self.in_python.fork(), self.in_c.fork())

    def state(self):
        found, expected = self.in_c.state(), self.in_python.state()
        assert list(found) == list(expected)
        assert_same_bytes(tuple(found.values()), tuple(expected.values()))
        return found

    def set_state(self, state):
        self.in_python.set_state(state)
        self.in_c.set_state(state)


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


def looping(x, factor, count):
    """Scales `x` until its sum is at most 1. Then, `count` times, keeps part of it or raises it."""

    def total(x):
        return reductions.reduce(x, [0], "add", 0)

    def scale(_, carried):
        scaled = multiply(carried[0], factor)
        return compare("gt", total(scaled), 1), [scaled], []

    def change(number, carried):
        (y,), is_early = carried, compare("lt", number, 2)
        return branch(is_early, lambda: [add(y, total(y))], lambda: [multiply(y, y)], "side"), [total(y)]

    scaled, _ = repeat_while(compare("gt", total(x), 1), [x], scale, "scalings")
    steps = measure(count, "count", 0)
    (changed,), (totals,) = repeat(steps, scaled, change, "changes")
    return [narrowed(changed, 0, 0, steps), totals]


@pytest.fixture(scope="module")
def with_loops():
    """The host runs every step."""
    inputs = {"x": (np.float32, (5, 40)), "factor": (np.float32,), "count": (np.int32,)}
    module = built(looping, {"count": 5}, **inputs)
    return pipeline.compile(module, target="portable", bounds={"steps": 30}, disable=["merge-steps"])


def test_loops_branches_and_measured_results(c_runtime, device, with_loops):
    both = Both(pipeline.load(with_loops, device), c_runtime.load(with_loops, device))
    x = np.linspace(0, 3, 40, dtype=np.float32)
    for factor, count, message in [(1, 2, "30 steps"), (0.5, 6, "count is past its bound of 5")]:
        with pytest.raises(InputError, match=message):
            both(x, np.float32(factor), np.int32(count))
    for length, count in [(40, 5), (5, 0), (17, 3), (17, 1), (40, 5)]:
        changed, totals = both(x[:length], np.float32(0.7), np.int32(count))
        assert changed.shape == totals.shape == (count,)


@pytest.fixture(scope="module")
def noisy_lstm():
    g = Graph()
    x = g.input(floats(1), "x", ["steps", 1, 3])
    h, c = (g.input(floats(1, 1, 4), name) for name in "hc")
    noisy = g.Add(x, g.RandomNormalLike(x))
    model = g.model(
        *g.LSTM(noisy, floats(1, 16, 3), floats(1, 16, 4), None, None, h, c, hidden_size=4, outputs=3)
    )
    return pipeline.compile(model, target="portable", dims={"steps": (1, 200)}, state={"h": 1, "c": 2})


def test_a_stream_that_is_seeded_forked_and_restored(c_runtime, device, noisy_lstm):
    both, x = Both(pipeline.load(noisy_lstm, device), c_runtime.load(noisy_lstm, device)), floats(200, 1, 3)
    both.seed(2**40 + 7)
    both(x[:70])
    saved, fork, reseeded = both.state(), both.fork(), both.fork()
    following = both(x[:3])
    assert_same_bytes(fork(x[:3]), following)
    reseeded.seed(1)
    assert not np.array_equal(reseeded(x[:3]), following)
    both(x)
    both.set_state(saved)
    assert_same_bytes(both(x[:3]), following)
    assert saved.keys() == {"h", "c", "random"}


@pytest.mark.models
def test_piper(c_runtime, driver):
    voice = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    artifact = pipeline.compile(voice, dims={"batch_size": 1, "phonemes": (1, 64)}, bounds=200)
    both, phonemes = Both(pipeline.load(artifact), c_runtime.load(artifact)), np.zeros((1, 41), np.int64)
    phonemes[0, ::2] = [1, *range(14, 33), 2]

    def inputs(count, slowness=1):
        return phonemes[:, -count:], np.int64([count]), np.float32([0.667, slowness, 0.8])

    both.seed(3)
    longer, shorter = both(*inputs(41)), both(*inputs(9))
    assert longer.size > shorter.size > 0 and longer.std() > 0.01
    with pytest.raises(InputError, match="past its bound of 200"):
        both(*inputs(41, slowness=20))
    fork = both.fork()
    fork.seed(3)
    assert_same_bytes(fork(*inputs(41)), longer)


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
