"""Calls of an artifact with ranges, and the commands that take one."""

import math

import numpy as np
import onnx
import pytest

import pipeline
from onnx_import.graphs import Graph, floats
from support.command import command
from support.ranges import last_call, poison

WEIGHTS, TABLE = floats(32, 64), floats(10, 32)
DIMS = {"batch": (1, 4), "length": (1, 128)}
FLAGS = ("--dim", "batch=1..4", "--dim", "length=1..16")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def encoder():
    g = Graph()
    tokens, mask = (g.input(np.int64([[0]]), name, [*DIMS]) for name in ("tokens", "mask"))
    states = g.MatMul(g.Gather(TABLE, tokens), WEIGHTS)
    return g.model(g.ReduceMean(g.Mul(states, g.Unsqueeze(g.Cast(mask, to=1), [2])), [1], keepdims=0))


def inputs(*shape, dtype=np.int64):
    tokens = np.arange(math.prod(shape), dtype=dtype).reshape(shape) % 10
    return tokens, tokens % 2 ^ 1


def assert_right(result, tokens, mask):
    expected = (TABLE[tokens] @ WEIGHTS * np.float32(mask[..., None])).mean(1)
    np.testing.assert_allclose(result, expected, atol=1e-4, strict=True)


@pytest.fixture(scope="module")
def artifacts():
    return {}


@pytest.fixture
def model(driver, artifacts):
    if driver.target not in artifacts:
        artifacts[driver.target] = pipeline.compile(encoder(), target=driver.target, dims=DIMS)
    with pipeline.load(artifacts[driver.target]) as loaded:
        yield loaded


def test_work_follows_the_size_and_one_row_has_its_own_kernel(model):
    calls = {}
    for shape in ((4, 128), (1, 1), (1, 16)):
        assert_right(poison(model)(*inputs(*shape)), *inputs(*shape))
        calls[shape] = last_call(model)
    most, few = (sum(math.prod(dispatch.grid) for dispatch in calls[shape]) for shape in ((4, 128), (1, 16)))
    assert few * 4 <= most
    assert {dispatch.kernel for dispatch in calls[1, 1]} - {dispatch.kernel for dispatch in calls[4, 128]}


def test_int32_serves_for_int64(model):
    assert_right(model(*inputs(2, 5, dtype=np.int32)), *inputs(2, 5))


def test_tensors_on_the_device_have_their_true_shapes(model):
    for shape in ((3, 7), (1, 2)):
        result = poison(model).on_device(*map(model.device.upload, inputs(*shape)))
        assert_right(result.numpy(), *inputs(*shape))


@pytest.mark.parametrize(
    ("tokens", "mask", "message"),
    [
        ((5, 3), (5, 3), r"batch is 5, outside its range of 1\.\.4"),
        ((1, 0), (1, 0), r"length is 0, outside its range of 1\.\.128"),
        ((2, 3), (2, 4), r"'mask' has a size of 4 along axis 1, but that is length \(1\.\.128\)"),
    ],
)
def test_a_wrong_size_names_its_dimension_and_range(model, tokens, mask, message):
    with pytest.raises(pipeline.InputError, match=message):
        model(np.zeros(tokens, np.int64), np.zeros(mask, np.int64))


@pytest.mark.models
def test_the_commands_take_ranges(driver):
    onnx.save(encoder(), "model.onnx")
    np.savez("in.npz", *inputs(3, 5))
    command("compile", "model.onnx", "--shape", "tokens=1..4x1..16").succeeded()
    assert "1..4x1..16" in command("inspect", "model.vkm").succeeded()
    for source in (["model.vkm"], ["model.onnx", *FLAGS, "--device", "reference"]):
        command("run", *source, "--inputs", "in.npz", "--outputs", "out.npz").succeeded()
        assert_right(*np.load("out.npz").values(), *inputs(3, 5))
    assert "Verified" in command("verify", "model.onnx", *FLAGS, "--inputs", "in.npz").succeeded()
    assert "GFLOP/s" in command("bench", "model.vkm", "--profile", "--seconds", 0.01).succeeded()
    command("inspect", "model.vkm", "--html").succeeded()


@pytest.mark.models
def test_each_variant_is_tuned_at_its_own_size(driver):
    onnx.save(encoder(), "model.onnx")
    results = command("tune", "model.onnx", *FLAGS, "--budget", 20, "--json").json()["results"]
    assert len({result["problem"] for result in results}) == 2
    with pipeline.load(pipeline.compile("model.onnx", shapes={"tokens": [(1, 4), (1, 16)]})) as tuned:
        assert_right(tuned(*inputs(3, 9)), *inputs(3, 9))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dim", "batch=4..1"], "an empty range"),
        (["--dim", "size=1..4"], "The dimensions are batch, length"),
        (["--dim", "batch=1.."], "--dim"),
        (["--dim", "batch=1..4"], "--shape tokens=1..4x1"),
        (["--dim", "batch=1..4", "--shape", "mask=1..3x5"], "already"),
    ],
)
def test_a_wrong_range_is_refused(flags, message):
    onnx.save(encoder(), "model.onnx")
    command("compile", "model.onnx", "--target", "portable", *flags).refused(message)
