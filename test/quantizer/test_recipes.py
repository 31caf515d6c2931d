"""Recipes: their patterns, their files, and giving one again."""

import json

import onnx
import pytest

import pipeline
from pipeline import Recipe, UsageError
from quantizer.chains import in_onnx, random_weights
from support.command import command

NAMES = ["embed", "blocks.0.up", "blocks.0.down", "blocks.1.up", "heads[0]"]


@pytest.fixture
def model(tmp_path):
    onnx.save(in_onnx(random_weights(3)), path := tmp_path / "chain.onnx")
    return path


def test_a_name_comes_before_a_pattern_and_a_later_pattern_before_an_earlier():
    layers = {"blocks.0.up": "float", "blocks.*": "int4", "blocks.?.up": "f16", "heads[0]*": "w8a8"}
    assert list(Recipe("int8", layers).for_layers(NAMES).layers.items()) == [
        ("blocks.0.up", "float"),
        ("blocks.0.down", "int4"),
        ("blocks.1.up", "f16"),
        ("heads[0]", "w8a8"),
    ]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ({"blocks.0.dwon": "int8"}, "no layer blocks.0.dwon. Did you mean blocks.0.down"),
        ({"blocks.0": "int8"}, r"write blocks.0.\*"),
        ({"decoder.*": "int8"}, r"no layer decoder.\*"),
        ({"blocks.1.*": "int8", "blocks.1.up": "int4"}, "has no effect.* such as blocks.1.up"),
        ({"blocks.1.*": "int8", "*": "int4"}, "has no effect"),
    ],
)
def test_a_key_that_decides_no_layer_is_refused(layers, message):
    with pytest.raises(UsageError, match=message):
        Recipe("int8", layers).for_layers(NAMES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it(tmp_path, encoding):
    recipe, path = Recipe("int4", {"größe": "float", "a.*": "int8"}, calibrated=True), tmp_path / "r.json"
    recipe.save(path)
    text = path.read_text("utf-8")
    assert '\n    "größe": "float",\n    "a.*": "int8"\n' in text
    path.write_text(text, encoding, newline="\r\n")
    assert Recipe.read(path) == recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ('{"layers": {\n"a": "int8",\n}}', "not valid JSON.* line"),
        ("[]", "has a scheme or layers"),
        ('{"layer": {}}', "no key layer"),
        ('{"scheme": "INT8"}', "one of float, f16, int8, int4, w8a8, w4a8, .* not 'INT8'"),
        ('{"layers": {"a": 4}}', "the scheme of a must be one of"),
        ('{"layers": ["a"]}', "must map names to schemes"),
        ('{"layers": {"a": "int8", "a": "int4"}}', "a is given twice"),
        ('{"calibrated": "no"}', "true or false"),
    ],
)
def test_a_bad_file_is_refused_by_its_name(tmp_path, text, message):
    (path := tmp_path / "r.json").write_text(text)
    with pytest.raises(UsageError, match=f"r.json: .*{message}"):
        Recipe.read(path)


def test_a_saved_recipe_gives_the_same_artifact(model, tmp_path):
    first, second, saved = (tmp_path / name for name in ("1.vkm", "2.vkm", "saved.json"))
    given = {"scheme": "int8", "layers": {"*.1": "int4", "block.2": "float"}}
    artifact = pipeline.compile(model, target="portable", quantize=given)
    artifact.save(first)
    Recipe.of(artifact).save(edited := tmp_path / "edited.json")
    flags = "--target", "portable", "--quantize", edited, "--save-recipe", saved
    command("compile", model, "-o", second, *flags).succeeded()
    assert "Layers:   1 int8, 1 int4, 1 float" in command("inspect", second).succeeded()
    assert command("inspect", second, "--json").json()["layers"] == Recipe.read(saved).layers
    assert first.read_bytes() == second.read_bytes()
    assert json.loads(saved.read_text())["layers"] == {
        "block.0": "int8",
        "block.1": "int4",
        "block.2": "float",
    }


def test_the_command_refuses(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Recipe("w8a8", calibrated=True).save("static.json")
    for flags, message in {
        "--quantize int3": "one of float, f16, int8, int4, w8a8, w4a8, int8-coarse",
        "--quantize missing.json": "cannot read the recipe missing.json",
        "--quantize static.json": "Give --calibration",
        "--quantize static.json --save-recipe static.json": "it is an input",
        "--save-recipe out.json": "--save-recipe needs",
    }.items():
        command("compile", model, "--target", "portable", *flags.split()).refused(message)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["chain.onnx", "static.json"]
