"""Inputs that a call changes in place, and state after a call that fails."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

from pipeline.runtime import Device, load
from pipeline_errors import InputError, UsageError
from support.command import command
from support.handmade import BIAS, FIRST_TOTAL, accumulator, changing, program, refusing_x

X = np.arange(4, dtype=np.int32)


def test_the_callers_array_changes(runtime, driver, staged):
    model, cache = runtime.load(program(changing()), Device(_staged=staged)), np.full(4, 10, np.int32)
    for calls in (1, 2, 3):
        assert_array_equal(model(X, cache), X + BIAS[:4])
        assert_array_equal(cache, 10 + calls * X)


def test_a_change_reaches_a_view_by_name_and_leaves_its_neighbours(device):
    model, whole = load(program(changing()), device), np.ones((4, 2), ">i4")
    whole[:, 0] = X
    model(cache=whole[::-1, 1], x=whole[:, 0])
    assert_array_equal(whole.T, [X, 1 + X[::-1]])


def test_a_tensor_on_the_device_changes_there_and_its_copy_does_not(device):
    model, on_device, on_host = load(program(changing()), device), device.upload(X), X.copy()
    earlier = copy.copy(on_device)
    for call in (model, model.on_device):
        for cache in (on_device, on_host):
            assert_array_equal(call(X, cache), X + BIAS[:4])
    assert_array_equal([on_device.numpy(), on_host, earlier.numpy()], [3 * X, 3 * X, X])
    with pytest.raises(InputError, match="'x' shares memory"):
        model(on_device, on_device)


@pytest.mark.parametrize(
    ("cache", "reason"),
    [
        ([0, 0, 0, 0], "it is a list"),
        (np.frombuffer(bytes(16), np.int32), "read-only"),
        (as_strided(np.zeros(4, np.int32), (4,), (0,)), "its elements share memory"),
    ],
)
def test_what_cannot_take_the_change_is_refused(driver, cache, reason):
    with pytest.raises(InputError, match=f"changes its input 'cache' in place, but .*{reason}"):
        load(program(changing()))(X, cache)


def test_a_changed_input_may_touch_another_but_not_overlap_it(runtime, driver):
    model, whole = runtime.load(program(changing())), np.arange(8, dtype=np.int32)
    for start in (0, 3):
        with pytest.raises(InputError, match=r"'cache' in place.*shares memory"):
            model(whole[:4], whole[start : start + 4])
    model(whole[:4], whole[4:])
    assert whole.tolist() == [0, 1, 2, 3, 4, 6, 8, 10]


def test_c_writes_to_inputs_only_through_the_function_that_says_so(c_runtime, driver):
    cache = X.copy()
    with pytest.raises(UsageError, match="Call vkm_model_run_in_place"):
        c_runtime.load(program(changing()))(X, cache, function="vkm_model_run")
    assert_array_equal(cache, X)


def test_a_call_that_fails_leaves_its_inputs(runtime, driver, staged):
    model, cache = runtime.load(program(refusing_x(changing())), Device(_staged=staged)), X.copy()
    with pytest.raises(InputError, match="x is refused"):
        model(X + 1, cache)
    model(X, cache)
    assert_array_equal(cache, 2 * X)


@pytest.fixture
def fallible_accumulator():
    manifest = accumulator().manifest
    step, peek = manifest.entry_points
    return program(
        refusing_x(step), peek, refusing_x(replace(changing(), name="other")), state=manifest.state
    )


def test_after_a_call_fails_while_it_changes_state_every_call_fails_until_a_reset(
    runtime, driver, fallible_accumulator
):
    model = runtime.load(fallible_accumulator)
    with pytest.raises(InputError, match="x is refused"):
        model["step"](X + 1)
    for call in (lambda: model["step"](X), model["peek"], getattr(model, "state", model["peek"])):
        with pytest.raises(UsageError, match=r"an earlier call failed.*reset"):
            call()
    model.reset()
    assert_array_equal(model["step"](X), FIRST_TOTAL + X)


def test_a_failure_that_cannot_have_touched_the_state_needs_no_reset(runtime, driver, fallible_accumulator):
    model = runtime.load(fallible_accumulator)
    model["step"](X)
    with pytest.raises(InputError, match="wrong shape"):
        model["step"](X[:3])
    with pytest.raises(InputError, match="x is refused"):
        model["other"](X + 1, X.copy())
    assert_array_equal(model["step"](X), FIRST_TOTAL + 2 * X)


def test_the_commands_show_a_changed_input(driver, tmp_path):
    model, inputs, outputs = (tmp_path / name for name in ("model.vkm", "in.npz", "out.npz"))
    program(changing()).save(model)
    np.savez(inputs, x=X, cache=X)
    assert "writes cache: int32[4]" in command("inspect", model).succeeded()
    printed = command("run", model, "--inputs", inputs).succeeded()
    assert "cache: int32[4] (changed input)\n[0 2 4 6]" in printed
    command("run", model, "--inputs", inputs, "--outputs", outputs).succeeded()
    with np.load(outputs) as saved:
        assert {name: saved[name].tolist() for name in saved} == {
            "y": [0, 101, 202, 303],
            "cache": [0, 2, 4, 6],
        }
