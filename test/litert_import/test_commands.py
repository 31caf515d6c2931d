"""The commands on `.tflite` files, and `verify` against LiteRT."""

import numpy as np
import pytest

import pipeline
from litert_import.graphs import Graph, Quant, codes, floats, loaded, options, oracle
from litert_import.test_control import counter
from pipeline._frontends.litert import codes as quantized
from pipeline._tensor_ops.arithmetic import add, where
from pipeline._tensor_ops.tensor import constant
from support.command import command
from support.marks import repeats


def adder(size=4):
    g = Graph()
    x = g.input(codes(np.int8, 1, size), Quant(0.5, -3), "x:0", dynamic=[0])
    total = g.ADD(x, g.constant(codes(np.int8, size), Quant(0.3)), quant=Quant(0.7, 5))
    return g.model(total, g.EXP(g.DEQUANTIZE(x, dtype=np.float32)))


def test_an_artifact_tells_the_scales_of_its_inputs_and_outputs(driver, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.tflite").write_bytes(model := adder())
    command("compile", "model.tflite", "--shape", "x:0=1..8x4", "-o", "model.vkm").succeeded()
    assert "x:0: int8[1..8x4], scale 0.5, zero point -3\n" in command("inspect", "model.vkm").succeeded()
    ports = command("inspect", "model.vkm", "--json").json()["entry_points"][0]["outputs"]
    assert [(port.get("scale"), port.get("zero_point")) for port in ports] == [
        (np.float32(0.7), 5),
        (None, None),
    ]
    for main in (pipeline.load("model.vkm")["main"], loaded(model, "reference")["main"]):
        assert (main.inputs[0].scale, main.inputs[0].zero_point) == (0.5, -3)
    np.savez("in.npz", x := codes(np.int8, 3, 4))
    command("run", "model.vkm", "--inputs", "in.npz", "-o", "out.npz").succeeded()
    np.testing.assert_array_equal(np.load("out.npz")["t2"], oracle(model, [x])[0])


def test_state_pairs_in_a_dict_of_models():
    g = Graph()
    g.signature("serving_default", total=g.ADD(g.input(x := floats(2), name="x"), g.input(x, name="so_far")))
    ours = loaded({"sums": g.model(), "other": adder()}, "reference", state={"so_far": "total"})
    for _ in range(2):
        ours["sums"](x)
    np.testing.assert_array_equal(ours.state()["so_far"], x + x)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "model.tflite").write_bytes(adder())
    monkeypatch.setattr("pipeline._extras.find_spec", lambda package: None)
    command("compile", tmp_path / "model.tflite").refused("pip install 'quant-pipeline[litert]'")


@pytest.mark.parametrize("model", repeats([adder, counter], quick=[adder]))
def test_verify_starts_at_litert(model):
    result = pipeline.verify({"first": model()}, device="reference")
    assert result.verified
    assert "LiteRT" in str(result)


def test_verify_finds_the_layer_with_one_wrong_code(monkeypatch):
    def off_by_one(node):
        right = lowering(node)
        return where(constant(np.arange(20_000) == 7), add(right, 1), right)

    lowering = quantized.LOWERINGS["ADD"]
    monkeypatch.setattr(quantized, "LOWERINGS", {**quantized.LOWERINGS, "ADD": off_by_one})
    result = pipeline.verify(adder(20_000), device="reference")
    assert not result.passed
    assert "t2 (ADD)" in str(result)


@pytest.mark.models
def test_verify_takes_mediapipes_ops_from_xnnpack():
    g, valid_2x2 = Graph(), np.int32([2, 2, 2, 2, 2, 0, 0, 0, 0, 0]).tobytes()
    pooled = g.op(
        "MaxPoolingWithArgmax2D", g.input(floats(1, 4, 6, 3)), valid_2x2, outputs=2, shape=(1, 2, 3, 3)
    )
    model = g.model(g.op("MaxUnpooling2D", *pooled, valid_2x2, shape=(1, 4, 6, 3)))
    assert pipeline.verify(model, device="reference").verified


@pytest.mark.models
def test_verify_says_why_litert_has_no_answer():
    g = Graph()
    result = pipeline.verify(g.model(g.ABS(g.input(floats(2)), version=99)), device="reference")
    assert result.passed
    assert not result.verified
    assert "'ABS' version '99'" in str(result)


@pytest.mark.models
def test_verify_outlives_a_kernel_that_aborts():
    g = Graph()
    x = g.input(flat := np.zeros((1, 1000), np.int8), Quant(0.1), "x")
    model = g.model(g.SOFTMAX(x, options("Softmax", beta=1.0), quant=Quant(1 / 256, -128)))
    assert pipeline.verify(model, inputs={"x": flat}, device="reference").passed


@pytest.mark.models
def test_verify_passes_floats_whose_rounding_a_later_layer_magnifies():
    g = Graph()
    y = g.GELU(g.TANH(g.LOGISTIC(g.input(floats(256)))))
    result = pipeline.verify(g.model(g.SIN(g.MUL(y, np.float32(1e6)))), device="reference")
    assert result.verified
    assert result.steps[0].difference.relative_error > 1e-4
