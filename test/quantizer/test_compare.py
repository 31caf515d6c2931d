"""`pipeline compare`, of a model with what our quantizer makes of it."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import pipeline
from onnx_import.graphs import Graph
from pipeline._cli.compare import _print_json, _print_text
from pipeline._driver.quantizing.errors import OutputError
from pipeline._tools.compare.result import ranked
from quantizer.chains import in_numpy, in_onnx, random_inputs, random_weights
from support.browser import NAME, Page, in_browser
from support.command import command
from support.programs import DEMO


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def relative_error(actual, expected):
    return np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected)


def handmade(costs, name="layer"):
    layers = ranked(
        pipeline.RankedLayer(name, n, ("int4", "int8")[n % 2], 4096, cost) for n, cost in enumerate(costs)
    )
    outputs = (OutputError(name, name, True, max(costs), 0.5, max(costs), 0),)
    return pipeline.Comparison(name, name, 1, outputs, 8192, 4096, layers, (name,))


def with_outliers():
    """Large weights take up the range of each group in block.1, and only ever multiply zero."""
    weights, inputs = random_weights(3), random_inputs(4)
    weights["block.1"][::32] = 30
    weights["block.0"][:, ::32] = 0
    for x in inputs:
        x[:, ::32] = 0
    return weights, inputs


def test_a_spoiled_layer_ranks_first(driver):
    weights, inputs = with_outliers()
    onnx.save(in_onnx(weights), "model.onnx")
    np.savez("in.npz", x=inputs)
    Path("recipe.json").write_text('{"layers": {"block.*": "int8"}}')
    flags = [
        "--quantize",
        "recipe.json",
        "-i",
        "in.npz",
        "--save-recipe",
        "saved.json",
        "--html",
        "page.html",
    ]
    found = command("compare", "model.onnx", *flags, "--json").json()

    first, second, _ = found["layers"]
    assert first["name"] == "block.1" and first["cost"] > 10 * second["cost"] > 0
    assert (first["position"], first["scheme"]) == (1, "int8") and 1 < first["bytes"] / 128**2 < 1.1
    assert found["samples"] == 4 and found["inputs"] == "in.npz"
    assert found["quantized_bytes"] < 0.3 * found["float_bytes"]
    assert '"block.1": "float"' in found["notes"][-1]
    assert json.loads(Path("saved.json").read_text())["layers"] == dict.fromkeys(weights, "int8")
    assert "block.1" in Page(Path("page.html").read_text()).text

    with pipeline.load(pipeline.compile("model.onnx", quantize="saved.json")) as model:
        error = relative_error([model(x) for x in inputs], [in_numpy(weights, x) for x in inputs])
    assert found["error"] == found["outputs"][0]["error"] == pytest.approx(error, rel=1e-3)
    assert first["cost"] == pytest.approx(error, rel=0.05)


@pytest.mark.models
def test_f16_alone_on_made_up_inputs(driver):
    onnx.save(in_onnx(random_weights(1)), "model.onnx")
    printed = command("compare", "model.onnx", "--precision", "f16", "--seed", "3").succeeded()
    (cost,) = (line.split()[-1] for line in printed.splitlines() if " block.0  f16 " in line)
    assert 0.001 < float(cost.removesuffix("%")) < 0.1
    assert "made up from seed 3" in printed and "--inputs" in printed


@pytest.mark.models
def test_an_iterator_calibrates_and_is_compared_on(driver):
    model = in_onnx(random_weights(2))
    found = pipeline.compare(model, quantize="w8a8", calibration=iter(random_inputs(6)))
    assert (found.samples, found.inputs) == (6, "the calibration data")
    assert {layer.scheme for layer in found.layers} == {"w8a8"} and found.recipe.calibrated
    assert math.hypot(*(layer.cost for layer in found.layers)) == pytest.approx(found.error, rel=0.3)


@pytest.mark.models
def test_a_module_runs_on_its_example_inputs(driver):
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(128, 128) for _ in range(3)))
    recipe = pipeline.Recipe("float", {"0": "int8", "1": "int4"})
    found = pipeline.compare(model, (torch.randn(4, 128),), quantize=recipe)
    assert found.inputs == "the example inputs"
    assert [(layer.name, layer.scheme) for layer in found.layers] == [("1", "int4"), ("0", "int8")]
    assert '"1": "int8"' in found.notes[0]


@pytest.mark.models
def test_a_layer_that_the_quantizer_spares_is_ranked_by_what_it_would_cost(driver):
    weights, inputs = with_outliers()
    found = pipeline.compare(in_onnx(weights), quantize="int4", inputs=inputs)
    first, second, _ = found.layers
    assert (first.name, first.scheme) == ("block.1", "int4") and first.cost > found.error
    assert first.spared_as == found.recipe.layers["block.1"] != "int4" and second.spared_as is None
    assert second.name in found.notes[-1]


@pytest.mark.models
def test_a_hugging_face_folder_along_its_ranges(driver):
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=100, max_position_embeddings=16, **sizes)
    transformers.BertModel(config).save_pretrained("bert")
    found = command("compare", "bert", "--quantize", "int8", "--json").json()
    assert "encoder.layer.0.attention.self.query" in [layer["name"] for layer in found["layers"]]
    assert 0 < found["error"] < 0.05 and "--inputs" in found["notes"][0]


@pytest.mark.parametrize(
    "arguments, phrase",
    [
        ([DEMO], "nothing to compare"),
        ([DEMO, DEMO, "--quantize", "int8"], "quantized already"),
        ([DEMO, DEMO, "--save-recipe", "recipe.json"], "--save-recipe needs"),
        (["model.vkm", "--quantize", "int8"], "give the float model"),
        (["model.gguf", "--quantize", "int8"], "pipeline generate"),
        ([DEMO, "--quantize", "int8", "--device", "reference"], "Vulkan device"),
        ([DEMO, "--quantize", "int8", "--html", "none/page.html"], "no directory"),
        ([DEMO, "--quantize", "int8", "-i", "in.npz", "--html", "in.npz"], "an input of this command"),
        ([DEMO, "--quantize", "int8", "-i", "in.npz"], "NaN"),
    ],
)
def test_refusals(driver, arguments, phrase):
    np.savez("in.npz", x=np.full((2, 16), np.nan, "f4"))
    command("compare", *arguments).refused(phrase)


def test_an_infinite_error_is_null_in_json(capsys):
    _print_json(handmade([0.5, math.inf]))
    found = json.loads(capsys.readouterr().out)
    assert found["error"] is None and [layer["cost"] for layer in found["layers"]] == [None, 0.5]


def test_a_long_table_shows_the_costliest(capsys):
    _print_text(handmade([n / 1000 for n in range(25)]))
    printed = capsys.readouterr().out
    assert "2.4%" in printed and "0.5%" in printed and "0.4%" not in printed and "5 cheaper layers" in printed


def test_bars_are_in_the_order_of_the_model_and_as_high_as_their_costs():
    page = Page(handmade([0.01, 0.04, 0.02]).html())
    bars = sorted(zip(*(map(float, page.all("rect", key)) for key in ("x", "height")), strict=True))
    assert [height / bars[0][1] for _, height in bars] == pytest.approx([1, 4, 2])
    assert "svg" not in dict(Page(replace(handmade([0]), layers=()).html()).elements)


def test_in_a_browser_names_stay_text_and_300_layers_fit(tmp_path):
    page = in_browser(handmade([math.inf, *np.linspace(0, 0.03, 299)], NAME).html(NAME), tmp_path)
    assert not {"script", "img", "link"} & {tag for tag, _ in page.elements}
    assert page.text.count(NAME) > 300
    _, _, width, height = map(float, page.all("svg", "viewbox")[0].split())
    boxes = np.array([page.all("rect", key) for key in ("x", "y", "width", "height")], float)
    assert boxes.shape == (4, 300) and (boxes > 0).all()
    assert (boxes[0] + boxes[2] < width).all() and (boxes[1] + boxes[3] < height).all()
    assert set(page.all("a", "href")) == {f"#{name}" for name in page.all("span", "id")}


def test_a_sample_that_the_model_refuses_is_named(driver):
    g = Graph()
    rows = g.Gather(random_weights(1)["block.0"], g.input(np.zeros(2, np.int64)))
    with pytest.raises(pipeline.InputError, match="sample 1 of the inputs: an index is out of range"):
        pipeline.compare(g.model(rows), quantize="int8", inputs=[np.array([0, 1]), np.array([0, 9999])])
