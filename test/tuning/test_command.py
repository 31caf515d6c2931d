"""`pipeline tune` on what the compiler really makes."""

import subprocess
import sys
from dataclasses import replace

import pytest

import pipeline
import pipeline_kernels
from pipeline._artifact import Artifact
from pipeline._runtime.tuning_file import default_path, read_results
from pipeline._tools.tuning.bundle import read_bundle
from pipeline._tools.tuning.case import fill
from support.cases import CASES
from support.command import command
from support.marks import repeats

W4 = CASES["linear_w4"]


@pytest.fixture(autouse=True)
def short_search(driver, tmp_path, monkeypatch):
    """Three candidates, and a clock by which each is twice as fast as the default."""
    problems = pipeline_kernels.tuning_problems

    def first_few(module, options):
        return [replace(problem, candidates=problem.candidates[:3]) for problem in problems(module, options)]

    monkeypatch.setattr(pipeline_kernels, "tuning_problems", first_few)
    monkeypatch.setattr("pipeline._tools.tuning.tuner.speedup", lambda *_: 2.0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", repeats(["linear_w4", "linear_w8a8"], quick=["linear_w4"]))
def test_a_later_compile_uses_the_winners_of_an_artifact(name):
    case = CASES[name]
    command("compile", case.path, "-o", "default.vkm").succeeded()
    (result,) = command("tune", "default.vkm", "--json").json()["results"]
    assert [trial["failure"] for trial in result["trials"]] == ["", ""]
    assert [tuned.winner for tuned in read_results(default_path())] == [result["winner"]]
    default, tuned = Artifact.read("default.vkm"), pipeline.compile(case.path)
    assert tuned.shaders != default.shaders
    assert pipeline.compile(case.path, tuning=False).shaders == default.shaders
    case.check(pipeline.load(tuned)(*case.arrays("inputs")))


def test_a_spent_budget_leaves_the_rest_for_the_next_run():
    assert "2 of 2 candidates are left" in command("tune", W4.path, "--budget", 0).succeeded()
    assert "All 2 candidates" in command("tune", W4.path).succeeded()


def test_a_bundle_has_no_weights_and_is_timed_by_the_runtime_alone(tmp_path):
    (tmp_path / "device.json").write_text(command("devices", "--json").succeeded())
    command("compile", W4.path, "--target", "device.json", "--tuning-bundle", "w4.vkb").succeeded()
    (case,) = read_bundle(tmp_path / "w4.vkb")
    programs = [candidate.build() for candidate in case.candidates]
    assert len(programs) == 3
    assert not any(len(data) for program in programs for data in program.data.values())
    result = pipeline.load(programs[0])(*fill(case.inputs, programs[0].manifest.entry_points[0].inputs))
    assert len(set(result.flat)) == result.size, "the inputs should tell every element from every other"
    script = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch_mlir", "torch", "ml_dtypes", "typer", "rich"]))
runpy.run_module("pipeline.runtime", run_name="__main__")
"""
    subprocess.run([sys.executable, "-c", script, "w4.vkb", "-o", "tuning.json"], check=True)
    (result,) = read_results(tmp_path / "tuning.json")
    assert [trial.failure for trial in result.trials] == ["", ""]
    assert "All 2 candidates" in command("tune", "w4.vkb", "-o", "tuning.json").succeeded()
    command("compile", W4.path, "--target", "device.json", "--tuning", "tuning.json").succeeded()


def test_a_model_without_a_linear_has_nothing_to_tune():
    assert "nothing to tune" in command("tune", CASES["pad_zero_point"].path).succeeded()


def test_bad_files_are_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    command("tune", "missing.vkm").refused("missing.vkm", "No such file")
    command("tune", "notes.txt").refused("another kind of file")
    command("tune", W4.path, "-o", "notes.txt").refused("notes.txt", "not valid")
    command("compile", W4.path, "--tuning", "missing.json").refused("missing.json", "No such file")
    command("compile", W4.path, "-o", "same", "--tuning-bundle", "same").refused("cannot both be")
    assert [path.name for path in tmp_path.iterdir() if path.is_file()] == ["notes.txt"]
    assert (tmp_path / "notes.txt").read_text() == "notes"
