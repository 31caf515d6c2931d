"""Our kernels through Mesa's six drivers, which are unpacked on first use."""

import pytest

import pipeline
from backend.harness import compiled
from backend.linears import Linear
from benchmarks.drivers import goals, mesa, models
from benchmarks.drivers.chips import CHIPS
from benchmarks.drivers.jobs import Job
from benchmarks.drivers.kernels import compile_steps, every_step

pytestmark = pytest.mark.models
_ONE_OF_EACH_DRIVER = ("navi21", "ad102", "tgl", "a750", "g610", "m1")
_KNOWN = {
    ("lnl", "Q4_K"): "decode misses its goal: ANV moves a byte before it converts it",
}


def installed(name):
    mesa.install(CHIPS[name].driver.architecture)
    return CHIPS[name]


def kernels_on(name, artifact):
    return compile_steps(installed(name), artifact, every_step(artifact))


@pytest.mark.parametrize("model", ["Q4_K", "heads_128", "w8a8", "depthwise"])
@pytest.mark.parametrize("name", goals.GOALS["decode"])
def test_the_goals_hold_and_nothing_spills(name, model, request):
    if reason := _KNOWN.get((name, model)):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    outcome, _ = Job(model, installed(name)).run()
    assert outcome.kernels
    assert not [note for table in goals.tables([outcome]) for note in table.notes]


@pytest.mark.parametrize("name", _ONE_OF_EACH_DRIVER)
def test_a_tile_past_the_registers_spills(name):
    # Mali has few registers, and its driver takes minutes over many spills.
    side = 8 if name == "g610" else 16
    config = {"variant": "registers", "rows": side, "columns": side, "depth": 1, "workgroup": 64}
    (kernel,) = kernels_on(name, compiled(Linear("w8", 64, 256, 256).module(), "portable", config))
    assert "spills" in kernel.fault


def test_an_artifact_for_another_chip_is_rejected():
    kernels = kernels_on("navi21", compiled(Linear("w8a8", 64, 64, 64).module(), "navi31"))
    assert all("the feature cooperative_matrix" in kernel.fault for kernel in kernels)


def test_a_broken_shader_does_not_take_the_next_one_with_it():
    whole = models.artifact("depthwise", installed("navi21"), "amd")
    first, *others = whole.shaders
    assert others
    broken = pipeline.Artifact(whole.manifest, [first[:200], *others], {})
    assert [bool(kernel.fault) for kernel in kernels_on("navi21", broken)] == [True, *[False] * len(others)]
