"""`--max-error`."""

import itertools
import math

import numpy as np
import onnx
import pytest

import pipeline
from dialect_passes import Scheme, reusing_codes
from dialect_passes._quantizer import rounding
from pipeline import CompileError, InputError, Recipe, UsageError
from pipeline._driver.quantizing.batches import Sample
from pipeline._driver.quantizing.mixes import Option, cheapest_mix
from pipeline._driver.quantizing.splits import halves, hold_out
from quantizer.chains import in_numpy, in_onnx, random_inputs, random_weights
from support.command import command


def uneven_weights():
    """The second layer adds next to nothing, so its error hardly counts."""
    weights = random_weights(3)
    weights["block.1"] *= 0.02
    return weights


def fresh_error(artifact, weights):
    inputs = random_inputs(16, seed=7)
    with pipeline.load(artifact) as model:
        actual = np.array([model(x) for x in inputs])
    expected = in_numpy(weights, np.array(inputs))
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize("seed", range(5))
def test_a_mix_is_as_cheap_as_the_best_of_all(seed):
    random, schemes = np.random.default_rng(seed), [Scheme.INT4, Scheme.INT8, Scheme.FLOAT]
    layers = {}
    for name in "abcdef":
        size, error = 10 ** random.uniform(0, 2, 2)
        options = Option(size, error), Option(2 * size, error / 20), Option(8 * size, 0)
        layers[name] = dict(zip(schemes, options, strict=True))
    totals = [np.sum(mix, 0) for mix in itertools.product(*(x.values() for x in layers.values()))]
    for budget in (0, 2, 10, 50, 1000):
        price, error = np.sum([layers[name][x] for name, x in cheapest_mix(layers, budget).items()], 0)
        assert error <= budget
        assert price <= 1.002 * min(price for price, error in totals if error <= 0.999 * budget)


def test_each_entry_point_has_samples_on_both_sides():
    samples = [Sample(entry, [], str(n)) for n, entry in enumerate("ab" * 2 + "a" * 28)]
    seen, held_out = map(list, hold_out(samples))
    assert sorted(seen + held_out) == sorted(samples)
    assert [sample.entry for sample in held_out].count("a") == 10
    assert {sample.entry for sample in seen} == {sample.entry for sample in held_out} == {"a", "b"}
    first, second = halves(seen)
    assert [sample.entry for sample in first if sample in second] == ["b"]


def test_the_mix_holds_on_fresh_data_and_its_recipe_gives_it_again(driver, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(in_onnx(weights := uneven_weights()), "chain.onnx")
    np.savez("data.npz", x=random_inputs(12))
    common = "compile", "chain.onnx", "--calibration", "data.npz"
    report = command(*common, "--max-error", "0.015", "--save-recipe", "mix.json", "--json").json()
    assert list(Recipe.read("mix.json").layers.values()) == ["int8-coarse", "int4-coarse", "int8-coarse"]
    assert {x["scheme"]: x["layers"] for x in report["schemes"]} == {"int8-coarse": 2, "int4-coarse": 1}
    assert sum(x["bytes"] for x in report["schemes"]) == pytest.approx(report["weight_bytes"], rel=0.05)
    assert report["held_out"]["samples"] == 4
    error = fresh_error("chain.vkm", weights)
    assert error <= 0.015 and report["held_out"]["outputs"][0]["error"] == pytest.approx(error, rel=0.15)
    assert "int4" in command(*common, "--quantize", "mix.json", "-o", "again.vkm").succeeded()
    assert (tmp_path / "again.vkm").read_bytes() == (tmp_path / "chain.vkm").read_bytes()


@pytest.mark.models
@pytest.mark.parametrize(
    ("quantize", "most", "schemes"),
    [
        (None, 1e300, ["int4"] * 3),
        ("int4", 1e-3, ["f16", "int8", "f16"]),
        ("w8a8", 0.03, ["w8a8", "w4a8", "w8a8"]),
        (Recipe("int8", {"*.1": "float", "*.2": "int8"}), 0.3, ["int4", "float", "int8"]),
    ],
)
def test_the_family_and_the_bound_decide(driver, tmp_path, quantize, most, schemes):
    model, data = in_onnx(weights := uneven_weights()), random_inputs(48)
    artifact = pipeline.compile(model, quantize=quantize, calibration=iter(data), max_error=most)
    assert [scheme.fine for scheme in Recipe.of(artifact).layers.values()] == schemes
    assert fresh_error(artifact, weights) <= most
    artifact.save(tmp_path / "1.vkm")
    pipeline.compile(model, quantize=Recipe.of(artifact), calibration=data).save(tmp_path / "2.vkm")
    assert (tmp_path / "1.vkm").read_bytes() == (tmp_path / "2.vkm").read_bytes()


@pytest.mark.models
@pytest.mark.parametrize(
    ("quantize", "message"),
    [(None, "short of leaving every layer"), (Recipe("int8", {"*.0": "int4"}), "that the recipe names")],
)
def test_a_bound_that_nothing_meets_is_refused(driver, quantize, message):
    with pytest.raises(CompileError, match=f"no mix keeps the error within 1e-09.*{message}"):
        pipeline.compile(
            in_onnx(random_weights(2)), quantize=quantize, calibration=random_inputs(4), max_error=1e-9
        )


@pytest.mark.parametrize("most", [0, -0.1, math.inf, math.nan, "0.1", True])
def test_a_bound_must_be_a_positive_number(most):
    with pytest.raises(UsageError, match="must be a positive number"):
        pipeline.compile("unread.onnx", calibration=[], max_error=most)


def test_a_search_needs_two_samples():
    model = in_onnx(random_weights(1))
    with pytest.raises(UsageError, match="needs --calibration"):
        pipeline.compile(model, max_error=0.1)
    with pytest.raises(InputError, match=r"only one call of main.*give two or more"):
        pipeline.compile(model, target="portable", calibration=random_inputs(1), max_error=0.1)


def test_weights_are_rounded_once_unless_they_change(monkeypatch):
    rounded, original = [], rounding._round
    monkeypatch.setattr(rounding, "_round", lambda *given: rounded.append(given[0].name) or original(*given))
    weights = random_weights(2)
    modules = [in_onnx(weights)] * 2 + [in_onnx(weights | {"block.1": -weights["block.1"]})]
    with reusing_codes():
        first, again, changed = (str(pipeline.lower(x, "imported", quantize="int4")) for x in modules)
    assert rounded == ["block.0", "block.1", "block.1"]
    assert first == again != changed


@pytest.mark.models
def test_the_error_of_the_precision_counts(driver):
    model, data = in_onnx(random_weights(2)), random_inputs(4)
    with pytest.raises(CompileError, match="from the precision"):
        pipeline.compile(model, precision="f16", calibration=data, max_error=1e-5)
