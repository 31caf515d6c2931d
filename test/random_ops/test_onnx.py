"""ONNX's random ops, against ONNX Runtime's distributions."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from onnx_import.graphs import Graph, run_onnx_runtime, run_ours
from random_ops.samples import COUNT, assert_alike_in_distribution
from support.command import command

pytestmark = pytest.mark.usefixtures("driver")
TYPES = onnx.TensorProto


def test_distributions():
    g = Graph()
    x = g.input(np.ones(COUNT, np.float32))
    logits = np.array([[0, 2, -np.inf, 1, -0.5]], np.float32) + 500
    outputs = [
        g.RandomUniform(shape=[2, COUNT // 2], low=-2.0, high=3.0, seed=1.0),
        g.RandomUniformLike(x, dtype=TYPES.DOUBLE, seed=2.0),
        g.RandomNormal(shape=[COUNT], mean=4.0, scale=0.5, seed=3.0),
        g.RandomNormalLike(np.zeros(COUNT, np.int32), dtype=TYPES.FLOAT, seed=4.0),
        g.Multinomial(g.input(logits), sample_size=COUNT, seed=5.0),
        g.Multinomial(np.tile(logits, (COUNT, 1)), dtype=TYPES.INT64, seed=6.0),
        *g.Dropout(x, g.input(np.float32(0.2)), np.array(True), outputs=2, seed=7),
        g.Dropout(x, None, g.input(True), seed=8),
    ]
    model = g.model(*outputs)
    for pair in zip(run_ours(model, g.feeds), run_onnx_runtime(model, g.feeds), outputs, strict=True):
        assert_alike_in_distribution(*pair)


def test_bernoulli_and_dropout_follow_their_operands():
    g = Graph()
    x = g.input(np.repeat(np.array([[0], [0.25], [1]], np.float16), COUNT, 1))
    dropped, mask = g.Dropout(x, np.float32(0.5), np.array(True), outputs=2)
    model = g.model(g.Bernoulli(x, dtype=TYPES.INT32), dropped, mask, g.Dropout(x, None, g.input(False)))
    (flips, dropped, mask, unchanged), x = run_ours(model, g.feeds), g.feeds[x]
    assert_allclose(flips.mean(1), [0, 0.25, 1], rtol=0.05)
    assert_array_equal(dropped, 2 * x * mask, strict=True)
    assert_array_equal(unchanged, x, strict=True)


def test_only_ops_with_one_seed_attribute_draw_the_same_numbers():
    g = Graph()
    seeds = ({"seed": 7.0}, {"seed": 7.0}, {"seed": 0.0}, {}, {})
    model = g.model(*(g.RandomUniform(shape=[8], **seed) for seed in seeds))
    assert_array_equal(*run_onnx_runtime(model, {})[:2])
    loaded = pipeline.load(pipeline.compile(model))
    first, second = loaded(), loaded()
    assert_array_equal(*first[:2])
    assert len(np.unique([first, second])) == 2 * 4 * 8


def noisy():
    g = Graph()
    x = g.input(np.ones(16, np.float32), "x")
    return g.model(g.Add(x, g.Mul(g.RandomNormalLike(x), g.input(np.float32(1), "scale"))))


def test_the_models_of_a_dict_share_one_generator():
    model = pipeline.load(pipeline.compile({"first": noisy(), "second": noisy()}))
    model.seed(3)
    inputs = np.zeros(16, np.float32), np.float32(1)
    assert len(np.unique([model["first"](*inputs), model["second"](*inputs)])) == 32
    assert {name: words.tolist() for name, words in model.state().items()} == {"random": [3, 0, 2, 0]}


@pytest.mark.parametrize("device", [[], ["--device", "reference"]])
def test_the_command_takes_a_seed(tmp_path, device):
    onnx.save(noisy(), source := tmp_path / "noisy.onnx")
    np.savez(tmp_path / "in.npz", **(inputs := {"x": np.zeros(16, np.float32), "scale": np.float32(1)}))
    command("run", source, "-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz", "--seed", 2**40, *device)
    model = pipeline.load(pipeline.compile(source))
    model.seed(2**40)
    assert_array_equal(*np.load(tmp_path / "out.npz").values(), model(**inputs))


def test_verify_says_that_the_framework_draws_other_numbers():
    verdict = pipeline.verify(noisy())
    assert verdict.passed and not verdict.verified
    assert "not compared with ONNX Runtime: the model draws random numbers" in str(verdict)
    assert all(step.outcome == "exact" for step in verdict.steps if step.stage in ("dispatch", "model"))
    assert pipeline.verify(noisy(), inputs={"x": np.ones(16, np.float32), "scale": np.float32(0)}).verified
