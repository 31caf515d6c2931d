"""`pipeline compare`, of a float model with one that was quantized elsewhere."""

import copy
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest

import pipeline
from pipeline._artifact.manifest import EntryPoint, Span, TensorInfo
from pipeline._driver.quantizing.batches import Sample
from pipeline._tools.compare.matching import match_sites
from pipeline._tools.compare.signatures import counterparts
from pipeline._tools.compare.sites import find_sites
from pipeline_ir.locations import describe_location
from quantizer import elsewhere
from quantizer.elsewhere import (
    perceptron,
    residual_network,
    samples_for,
    with_bad_codes,
    with_bad_scales,
    with_narrow_range,
    without_names,
)
from support.command import command

slow = pytest.mark.models


@cache
def quantized(network, form):
    return elsewhere.quantized(network(), form)


def in_onnx_runtime(model, samples):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return np.array([session.run(None, {"x": x})[0] for x in samples])


def assert_first(found, name):
    """It alone explains the error, and the layers after it look no worse for it."""
    first, second, *_ = found.layers
    assert first.name == name and first.cost > 4 * second.cost
    assert first.cost == pytest.approx(found.error, rel=0.2)


def matched(original, other):
    modules = [pipeline.lower(model, "imported") for model in (original, other)]
    pairs = match_sites(*map(find_sites, modules))
    return [tuple(describe_location(site.use.op.op.location) for site in pair) for pair in pairs]


@pytest.mark.parametrize(
    "form, spoil",
    [
        ("operators", with_narrow_range),
        *(
            pytest.param(form, with_bad_codes, marks=slow)
            for form in ("qdq", "operators", "dynamic", "nbits")
        ),
        *(
            pytest.param(form, with_bad_scales, marks=slow)
            for form in ("qdq", "operators", "dynamic", "nbits")
        ),
        pytest.param("qdq", with_narrow_range, marks=slow),
    ],
)
def test_a_spoiled_layer_ranks_first(driver, form, spoil):
    model, bad = perceptron(), without_names(spoil(quantized(perceptron, form), "fc1"))
    samples = samples_for(model)
    found = pipeline.compare(model, quantized=bad, inputs=samples)
    assert_first(found, "fc1")
    expected, actual = (in_onnx_runtime(variant, samples) for variant in (model, bad))
    assert found.error == pytest.approx(
        np.linalg.norm(actual - expected) / np.linalg.norm(expected), rel=0.02
    )
    assert {layer.scheme for layer in found.layers} == {"int4" if form == "nbits" else "w8a8"}
    assert not found.notes and found.recipe is None


@slow
@pytest.mark.parametrize("form", ["qdq", "operators"])
def test_a_skip_connection_carries_no_blame(driver, form):
    model, good = residual_network(), quantized(residual_network, form)
    for bad, name in (
        (with_bad_codes(good, "block0.conv1"), "block0.conv1"),
        (with_narrow_range(good, "block0"), "block1.conv0"),
    ):
        assert_first(pipeline.compare(model, quantized=bad, inputs=samples_for(model)), name)


@slow
def test_along_a_range_and_from_an_artifact(driver, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model := perceptron("rows"), "float.onnx")
    onnx.save(with_bad_codes(elsewhere.quantized(model, "qdq"), "fc0"), "bad.onnx")
    np.savez("in.npz", x=np.concatenate(samples_for(model)))
    flags = ["--dim", "rows=1..8", "--inputs", "in.npz", "--json"]
    found = command("compare", "float.onnx", "bad.onnx", *flags).json()
    assert found["layers"][0]["name"] == "fc0" and len(found["layers"]) == 3
    command("compile", "bad.onnx", "--dim", "rows=1..8").succeeded()
    compiled = command("compare", "float.onnx", "bad.vkm", *flags).json()
    assert compiled["outputs"] == found["outputs"] and not compiled["layers"]
    assert "only its outputs" in compiled["notes"][0]


@slow
def test_differences_that_undo_each_other_are_not_ranked(driver):
    model = equalized = perceptron()
    for name, factor in (("fc0.weight", 4), ("fc0.bias", 4), ("fc1.weight", 1 / 4)):
        equalized = elsewhere.spoiled(equalized, [name], lambda array, factor=factor: array * factor)
    found = pipeline.compare(
        model, quantized=elsewhere.quantized(equalized, "qdq"), inputs=samples_for(model)
    )
    assert [layer.name for layer in found.layers] == ["fc2"] and "fc0, fc1" in found.notes[0]


@slow
@pytest.mark.parametrize("scheme", ["w4", "8da4w", "8da8w"])
def test_torchao(driver, scheme):
    import torch

    from zoo.quantizers import torchao

    class Attention(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(50, 64)
            self.query, self.key, self.value, self.output = (torch.nn.Linear(64, 64) for _ in range(4))

        def forward(self, tokens):
            x = self.table(tokens)
            scores = self.query(x) @ self.key(x).mT / 8
            return x + self.output(scores.softmax(-1) @ self.value(x))

    torch.manual_seed(0)
    bad = copy.deepcopy(model := Attention())
    bad.value.weight.data = bad.value.weight.data.flip(0)
    found = pipeline.compare(model, (torch.randint(50, (1, 6)),), quantized=torchao(bad, scheme))
    assert_first(found, "value")
    assert len(found.layers) == 5


@slow
@pytest.mark.filterwarnings("ignore")
def test_pt2e_with_batch_norms_folded_against_onnx(driver, tmp_path):
    """The layer is spoiled before calibration, so the ranges after it fit its wrong results."""
    import torch

    from zoo.quantizers import pt2e

    torch.manual_seed(0)
    x, nn = (torch.randn(1, 4, 8, 8),), torch.nn
    stages = [(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU()) for _ in range(3)]
    model = nn.Sequential(*(layer for stage in stages for layer in stage)).eval()
    for _, norm, _ in stages:
        norm.running_var.uniform_(0.05, 0.5)
    torch.onnx.export(model, x, tmp_path / "float.onnx", optimize=False)
    bad = copy.deepcopy(model)
    bad[3].weight.data /= 2
    program = torch.export.export(pt2e(bad, x), x)
    found = pipeline.compare(tmp_path / "float.onnx", quantized=program, inputs=[x])
    assert len(found.layers) == 3
    assert_first(found, next(layer.name for layer in found.layers if layer.position == 1))


@slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scheme", ["int8", "dynamic_int8"])
def test_litert(driver, scheme):
    from litert_import.networks import TINY
    from litert_import.schemes import SCHEMES, packed, unpacked

    network = TINY["mobilenet"]()
    file = unpacked(SCHEMES[scheme](network).model)
    tensors = file.subgraphs[0].tensors
    filters = [x for x in tensors if len(x.shape) == 4 and file.buffers[x.buffer].data is not None]
    filters[1].quantization.scale = filters[1].quantization.scale / 2
    found = pipeline.compare(network.model, quantized=packed(file), inputs=[network.inputs])
    assert (
        not found.notes and found.layers[0].position == 1 and found.layers[0].cost > 4 * found.layers[1].cost
    )


def test_ruined_layers_are_matched_by_their_places():
    ruined = with_bad_codes(with_bad_codes(quantized(perceptron, "qdq"), "fc1"), "fc2")
    products = [node.name for node in without_names(ruined).graph.node if node.op_type == "MatMul"]
    assert matched(perceptron(), without_names(ruined)) == list(
        zip(["fc0", "fc1", "fc2"], products, strict=True)
    )


def test_unrelated_weights_are_not_matched_even_by_name():
    other = perceptron()
    for name in ("fc0", "fc1", "fc2"):
        other = elsewhere.spoiled(other, [f"{name}.weight"], elsewhere.shuffled)
    assert not matched(perceptron(), other)


def entry(inputs, outputs):
    def ports(tensors):
        return tuple(
            TensorInfo(name, shape, dtype, Span(0, 0, 0), (), *rest) for name, shape, dtype, *rest in tensors
        )

    return EntryPoint("main", ports(inputs), ports(outputs), ())


def test_ports_pair_by_name_and_then_in_order_and_codes_are_converted():
    original = entry([("a", (1,), "float32"), ("b", (1,), "int64")], [("y", (1,), "float32")])
    other = entry([("b", (1,), "int32"), ("c", (1,), "int8", 0.5, 3)], [("z", (1,), "uint8", 0.25, 128)])
    pair = counterparts([original], [other])["main"]
    b, c = pair.sample(Sample("main", [np.float32([2]), np.int64([9])])).inputs
    assert (b.dtype, b.item(), c.dtype, c.item()) == ("int32", 9, "int8", 7)
    assert pair.results([np.uint8([120])])[0].tolist() == [-2]


@pytest.mark.parametrize(
    "inputs, outputs, phrase",
    [
        ([("x", (3,), "float32")], [("y", (1,), "float32")], r"input x is float32\[2\].*float32\[3\]"),
        ([("x", (2,), "int8")], [("y", (1,), "float32")], "int8"),
        ([("x", (2,), "float32")] * 2, [("y", (1,), "float32")], "has 1 input"),
        ([("x", (2,), "float32")], [("a", (1,), "float32"), ("b", (1,), "float32")], r"1 output \(y\)"),
    ],
)
def test_other_signatures_are_refused(inputs, outputs, phrase):
    original = entry([("x", (2,), "float32")], [("y", (1,), "float32")])
    with pytest.raises(pipeline.UsageError, match=f"different signatures.*{phrase}"):
        counterparts([original], [entry(inputs, outputs)])
