"""Every program of test/cases, through the command line, on each driver and under the validation layer."""

import numpy as np
import pytest

import pipeline
from support.cases import CASES
from support.command import command
from support.tools import validate_shaders


def run(source, case, *flags):
    inputs = case.path.with_suffix(".inputs.npz")
    command("run", source, "--inputs", inputs, "--outputs", "out.npz", *flags).succeeded()
    with np.load("out.npz") as results:
        assert results.files == [f"arr_{position}" for position in range(len(results))]
        case.check(list(results.values()))


@pytest.mark.parametrize("name", CASES)
def test_on_vulkan(name, each_driver):
    target = "portable" if each_driver.target == "portable" else "auto"
    command("compile", CASES[name].path, "-o", "case.vkm", "--target", target).succeeded()
    run("case.vkm", CASES[name])
    validate_shaders(pipeline.Artifact.read("case.vkm").shaders)


@pytest.mark.parametrize("name", CASES)
def test_on_the_reference(name, no_driver):
    run(CASES[name].path, CASES[name], "--device", "reference")


@pytest.mark.parametrize("name", CASES)
def test_verify(name, driver):
    case = CASES[name]
    report = command("verify", case.path, "--inputs", case.path.with_suffix(".inputs.npz"), "--json").json()
    assert report["passed"]
    assert {"dispatch", "model"} <= {step["stage"] for step in report["steps"]}
