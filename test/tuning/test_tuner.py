"""The search, on programs whose "time" is the work that they declare, so that nothing depends on a clock."""

import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import pytest

from pipeline._artifact import Artifact
from pipeline._runtime.dispatch_times import DispatchTime
from pipeline._runtime.tuning_file import TuningResult, default_path, read_results, record, winners
from pipeline._tools.tuning.agreement import disagreement
from pipeline._tools.tuning.bundle import read_bundle, write_bundle
from pipeline._tools.tuning.case import Candidate, Case
from pipeline._tools.tuning.contest import speedup
from pipeline._tools.tuning.tuner import Tuner
from pipeline.runtime import Device, devices
from pipeline_errors import ArtifactError, DeviceError, UsageError
from support.handmade import biased, passing, program

X = np.arange(4, dtype=np.int32)


def costing(flops, entry=None, **fields):
    entry = entry or biased()
    artifact = program(replace(entry, dispatches=(replace(entry.dispatches[0], flops=flops),)))
    return Artifact(replace(artifact.manifest, **fields), artifact.shaders, artifact.data)


def cases_of(**problems):
    return [
        Case(
            name,
            tuple(
                Candidate({"tile": [tile]}, lambda artifact=artifact: artifact)
                for tile, artifact in enumerate(artifacts)
            ),
            (X.tobytes(),),
            tolerance=1e-4,
            weight=artifacts[0].manifest.entry_points[0].dispatches[0].flops,
        )
        for name, artifacts in problems.items()
    ]


def save(cases, path):
    return write_bundle(cases, path, lambda done, total: None)


@pytest.fixture
def timed(monkeypatch):
    """The work of each program that is put on the clock."""
    log = []

    @contextmanager
    def timer(model):
        log.append((dispatch := model._entries[0].dispatches[0]).flops)
        yield lambda: [DispatchTime(dispatch, dispatch.flops, 0)]

    monkeypatch.setattr("pipeline._tools.tuning.contest.dispatch_timer", timer)
    monkeypatch.setattr("pipeline._tools.tuning.contest.repeats", lambda seconds, at_least: range(at_least))
    return log


@pytest.fixture
def tune(driver, timed, tmp_path):
    device = Device()

    def run(cases, progress=lambda done, total: None, **options):
        tuner = Tuner(cases, device, tmp_path / "tuning.json", progress)
        tuner.run(**options)
        return tuner

    return run


def test_the_fastest_right_candidate_wins(tune, tmp_path):
    wrong, unfit = costing(1, passing((4,), np.int32)), costing(1, features=("warp_drive",))
    tuner = tune(cases_of(linear=[costing(100), costing(80), wrong, costing(50), unfit, costing(400)]))
    result = tuner.results["linear"]
    assert (result.winner, result.speedup) == ({"tile": [3]}, 2)
    assert "300 codes off" in result.trials[1].failure
    assert "warp_drive" in result.trials[3].failure
    assert winners(tmp_path / "tuning.json", devices()[0]) == {"linear": {"tile": [3]}}


def test_the_default_stays_unless_it_is_clearly_beaten(tune, tmp_path):
    tune(cases_of(linear=[costing(100), costing(98), costing(150)]))
    assert winners(tmp_path / "tuning.json", devices()[0]) == {}


def test_a_lucky_trial_does_not_win(tune, monkeypatch):
    speedups = iter([3.0, 0.9])
    monkeypatch.setattr("pipeline._tools.tuning.tuner.speedup", lambda *_: next(speedups))
    assert tune(cases_of(linear=[costing(100), costing(100)])).results["linear"].winner == {}


def test_a_gain_that_is_within_the_noise_is_no_speedup():
    defaults, candidates = iter([1.0, 2.0, 3.0, 4.0, 5.0]), iter([1.5, 2.5, 2.0, 1.0, 0.5])
    assert speedup(defaults.__next__, candidates.__next__, seconds=0, at_least=5) == 1


def test_one_quick_run_is_no_speedup():
    runs = chain([0.1], repeat(1.0))
    assert speedup(lambda: 1.0, lambda: next(runs), seconds=0, at_least=5) == 1


@pytest.mark.parametrize("interrupt_at", [1, 3])
def test_an_interrupted_search_resumes_where_it_stopped(tune, timed, interrupt_at):
    def interrupt(done, total):
        if done == interrupt_at:
            raise KeyboardInterrupt

    cases = cases_of(linear=[costing(100), costing(300), costing(200), costing(50)])
    with pytest.raises(KeyboardInterrupt):
        tune(cases, interrupt)
    assert tune(cases).results["linear"].winner == {"tile": [3]}
    assert timed.count(300) == timed.count(200) == 1
    timed.clear()
    assert tune(cases).results["linear"].winner == {"tile": [3]}
    assert timed == []


@pytest.mark.parametrize(("fault", "winner"), [(KeyboardInterrupt, 1), (DeviceError, 2)])
def test_only_a_candidate_that_took_the_device_down_is_not_tried_again(tune, monkeypatch, fault, winner):
    def fail(*_):
        raise fault

    cases = cases_of(linear=[costing(100), costing(25), costing(50)])
    with monkeypatch.context() as patch, pytest.raises(fault):
        patch.setattr("pipeline._tools.tuning.tuner.speedup", fail)
        tune(cases)
    assert tune(cases).results["linear"].winner == {"tile": [winner]}


def test_a_full_bundle_keeps_the_first_candidates_of_every_problem(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline._tools.tuning.bundle.MAX_BYTES", 30_000)
    many = [costing(flops) for flops in range(1, 100)]
    kept = save(cases_of(first=many, second=many), tmp_path / "model.vkb")
    assert (tmp_path / "model.vkb").stat().st_size < 30_000
    first, second = read_bundle(tmp_path / "model.vkb")
    assert len(first.candidates) + len(second.candidates) == kept
    assert len(first.candidates) >= len(second.candidates) >= kept // 2 > 3
    assert second.candidates[2].build().manifest == many[2].manifest


def test_the_budget_goes_to_the_largest_problem_first(tune, timed, monkeypatch):
    monkeypatch.setattr("pipeline._tools.tuning.tuner.time.monotonic", lambda: len(timed))
    cases = cases_of(small=[costing(10), costing(5)], large=[costing(1000 - step) for step in range(9)])
    tuner = tune(cases, budget=4)
    assert [len(tuner.results[name].trials) for name in ("large", "small")] == [3, 0]
    assert tuner.untried == 6
    assert tune(cases).untried == 0


def test_the_runtime_alone_times_a_bundle(driver, tmp_path):
    save(cases_of(linear=[costing(1), costing(1, passing((4,), np.int32))]), tmp_path / "model.vkb")
    script = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch_mlir", "torch", "ml_dtypes", "typer", "rich"]))
runpy.run_module("pipeline.runtime", run_name="__main__")
"""
    command = [sys.executable, "-c", script, "model.vkb", "-o", "tuning.json"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert 'rejected {"tile": [1]}' in result.stdout
    assert "Timed 1 of 1" in result.stderr
    assert [tuned.problem for tuned in read_results(tmp_path / "tuning.json")] == ["linear"]


def test_a_damaged_bundle_is_refused(tmp_path):
    path = tmp_path / "model.vkb"
    save(cases_of(linear=[costing(1)]), path)
    path.write_bytes(path.read_bytes().replace(b'"linear"', b'"lineal"'))
    with pytest.raises(ArtifactError, match="does not match its checksum"):
        read_bundle(path)
    program(biased()).save(path)
    with pytest.raises(ArtifactError, match="another kind of file"):
        read_bundle(path)


def test_winners_belong_to_a_device_and_its_driver(driver, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    here, path = devices()[0], default_path()
    updated = replace(here, driver="a later driver")
    assert winners(None, here) == {}
    record(path, TuningResult("linear", here.name, here.driver, (), {"tile": 1}, 2.0, True))
    assert winners(None, here) == winners(path, None) == {"linear": {"tile": 1}}
    assert winners(None, updated) == winners(None, None) == {}
    with pytest.raises(UsageError, match=r"not for .*a later driver"):
        winners(path, updated)
    record(path, TuningResult("linear", updated.name, updated.driver, (), {"tile": 2}, 2.0, True))
    assert [winners(path, device)["linear"] for device in (here, updated)] == [{"tile": 1}, {"tile": 2}]
    with pytest.raises(UsageError, match="several devices"):
        winners(path, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "its JSON is not valid"),
        ("[" * 100_000, "its JSON is not valid"),
        ('{"notes": []}', "its format is not pipeline-tuning"),
        (json.dumps({"format": "pipeline-tuning", "version": 2}), "newer than this release's"),
        (json.dumps({"format": "pipeline-tuning", "version": 1, "results": [{}]}), "lacks problem"),
    ],
    ids=["empty", "deep", "foreign", "newer", "incomplete"],
)
def test_a_file_that_is_not_ours_is_refused_and_left_alone(tune, tmp_path, text, message):
    (tmp_path / "tuning.json").write_text(text)
    with pytest.raises(ArtifactError, match=message):
        tune(cases_of(linear=[costing(2), costing(1)]))
    assert (tmp_path / "tuning.json").read_text() == text


@pytest.mark.parametrize(
    ("result", "expected", "tolerance", "agrees"),
    [
        ([1.00001, np.nan, np.inf], [1.0, np.nan, np.inf], 1e-4, True),
        ([1.001, np.nan], [1.0, np.nan], 1e-4, False),
        ([np.nan, 1.0], [1.0, 1.0], 1e-4, False),
        ([1.0, 1.0], [np.inf, 1.0], 1e-4, False),
        ([1e-9], [0.0], 1e-4, False),
        ([3, 5], [4, 5], 1e-4, True),
        ([3, 5], [5, 5], 1e-4, False),
        ([3, 5], [4, 5], 0.0, False),
    ],
)
def test_agreement(result, expected, tolerance, agrees):
    assert (not disagreement([np.array(result)], [np.array(expected)], tolerance)) == agrees
