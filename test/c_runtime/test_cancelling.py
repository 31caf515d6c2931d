"""`vkm_model_cancel`, and Ctrl-C in `vkm-run`."""

import re
import signal
import subprocess
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline._runtime.schedule import budget_of
from pipeline.runtime import Device
from pipeline_errors import UsageError
from support.disguise import recorded
from support.handmade import FIRST_TOTAL, STATE, accumulator, ints, program, slot
from support.handmade_controls import counting_down, repeating

X = np.arange(4, dtype=np.int32)
TOTAL = slot(0, 4, STATE)


def cancelling_at(monkeypatch, model, submission):
    """Cancels while that submission is made, counting from 1. Gives all that are made."""

    def note(_):
        if len(submitted) + 1 == submission:
            model.cancel()

    submitted = recorded(monkeypatch, "vkQueueSubmit", keep=note)
    return submitted


@pytest.mark.parametrize(("submission", "is_torn"), [(1, False), (5, False), (6, True)])
def test_a_long_call_without_loops_stops_between_submissions(
    c_runtime, device, monkeypatch, submission, is_torn
):
    """Each dispatch fills a submission, and only the sixth writes the state."""
    step = accumulator().manifest.entry_points[0]
    reading, writing = (replace(x, flops=int(0.9 * budget_of(device.info).flops)) for x in step.dispatches)
    step = replace(step, dispatches=(*[reading] * 5, writing, writing))
    model = c_runtime.load(program(step, state=(ints("total", TOTAL),)), device)
    submitted = cancelling_at(monkeypatch, model, submission)
    with pytest.raises(CancelledError, match="the call was cancelled"):
        model(X)
    assert len(submitted) == submission
    if is_torn:
        with pytest.raises(UsageError, match="vkm_model_reset"):
            model(X)
        model.reset()
    assert_array_equal(model(X), FIRST_TOTAL + X)


def test_a_cancel_that_comes_too_late_affects_no_call(c_runtime, driver, monkeypatch):
    model = c_runtime.load(accumulator(), Device())
    model.cancel()
    cancelling_at(monkeypatch, model, 1)
    assert_array_equal(model["step"](X), FIRST_TOTAL + X)
    assert_array_equal(model["step"](X), FIRST_TOTAL + 2 * X)


@pytest.mark.parametrize(
    ("entry", "endless", "short"),
    [
        (repeating(scale=2**50), np.zeros(9, np.int8), np.zeros(1, np.int8)),
        (counting_down(most=2**50), np.int32(-1), np.int32(2)),
    ],
    ids=["repeat", "while"],
)
def test_another_thread_cancels_a_loop(c_runtime, use_driver, driver, entry, endless, short):
    use_driver(driver, validate=False)
    model = c_runtime.load(program(entry))
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(model, X, endless)
        while wait([call], 0.02).not_done:
            model.cancel()
    with pytest.raises(CancelledError, match="the call was cancelled"):
        call.result()
    assert_array_equal(model(X, short), 2 * X)


def wait_until_it_loops(child):
    """It has its handler of Ctrl-C, and has since waited for the device many times."""

    def field(name):
        assert child.poll() is None
        time.sleep(0.005)
        return re.search(rf"^{name}:\s*(\w+)", Path(f"/proc/{child.pid}/status").read_text(), re.MULTILINE)[1]

    while not int(field("SigCgt"), 16) >> (signal.SIGINT - 1) & 1:
        pass
    start = int(field("voluntary_ctxt_switches"))
    while int(field("voluntary_ctxt_switches")) < start + 50:
        pass


def test_ctrl_c_ends_vkm_run_and_nothing_is_written(c_runtime, driver):
    program(counting_down(most=2**50)).save("model.vkm")
    np.save("x.npy", X)
    np.save("n.npy", np.int32(-1))
    command = [c_runtime.command, "model.vkm", "out", "x.npy", "n.npy"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        wait_until_it_loops(child)
        child.send_signal(signal.SIGINT)
        assert (child.stderr.read(), child.wait()) == ("error: the call was cancelled\n", 130)
    assert not Path("out").exists()
