"""Long work says how far it has come."""

import threading

import pipeline
from support.cases import CASES

MODEL = CASES["linear_w8"].path


def test_a_function_hears_of_every_phase_and_of_steps_within_them():
    heard = []
    pipeline.compile(MODEL, target="portable", progress=lambda *report: heard.append(report))
    activities = list(dict.fromkeys(activity.partition(" (")[0] for activity, _, _ in heard))
    assert activities[:5] == [
        "Importing",
        "Optimizing",
        "Lowering",
        "Forming dispatches",
        "Generating kernels",
    ]
    assert ("Optimizing (fold-qdq)", 0, 0) in heard and ("Generating kernels", 1, 1) in heard


def test_work_that_reports_nothing_is_still_spoken_for(progress_clock, monkeypatch):
    lines, spoken = [], threading.Event()

    def slow(_):
        progress_clock.monotonic = lambda: 41
        spoken.wait()

    def record(line, **_):
        lines.append(line)
        spoken.set()

    monkeypatch.setattr("builtins.print", record)
    pipeline.lower(MODEL, "imported", hooks={"imported": slow}, progress=True)
    assert lines == ["Importing (41 s)"]


def test_python_is_silent_unless_asked(progress_clock, capsys):
    times = iter(range(0, 10**6, 60))
    progress_clock.monotonic = lambda: next(times)
    pipeline.lower(MODEL, "linalg")
    assert not capsys.readouterr().err
