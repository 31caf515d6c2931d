"""Loops, branches and measured sizes, in handmade programs."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline._artifact.manifest import Condition, Control, Formula
from pipeline._runtime.measure import profile, time_device
from pipeline._runtime.schedule import budget_of
from pipeline._runtime.vulkan import vk
from pipeline.runtime import Device, load
from pipeline_errors import ArtifactError, InputError, UsageError
from support.broken import ENTRY, write_broken
from support.disguise import Intercepted, recorded
from support.handmade import BIAS, STATE, ints, program, slot
from support.handmade_controls import END, branching, counting_down, prefix, repeating, triangle

X = np.arange(4, dtype=np.int32)
TOTAL = slot(0, 4, STATE)


def number(value):
    return np.array(value, np.int32)


def steps(count):
    """The input of `repeating` for an inner count of `scale` times this."""
    return np.zeros(count + 1, np.int8)


@pytest.mark.parametrize(("outer", "scale"), [(0, 1), (1, 1), (9, 1), (2, 3)])
def test_repeats_run_their_counts(runtime, device, outer, scale):
    model = runtime.load(program(repeating(outer, scale)), device)
    for count in (3, -1, 0, 1, 2, 8, 75, 3):
        assert_array_equal(model(X, steps(count)), X * (1 + outer * (1 + scale * max(count, 0))))


def test_every_driver_runs_a_command_buffer_many_times(runtime, each_driver):
    assert_array_equal(runtime.load(program(repeating()))(X, steps(150)), X * 152)


def test_a_while_runs_up_to_its_most_steps(runtime, device):
    model = runtime.load(program(counting_down(most=5)), device)
    for n in (3, 0, 1, 5):
        assert_array_equal(model(X, number(n)), X * n)
    for n in (6, -1):
        with pytest.raises(InputError, match="more than 5 steps"):
            model(X, number(n))
    assert_array_equal(model(X, number(2)), X * 2)


def test_a_branch_follows_the_data(runtime, device):
    model = runtime.load(program(branching()), device)
    for n in (1, 0, 0, 1):
        assert_array_equal(model(X, number(n)), 2 * X if n else X + BIAS[:4])


def test_a_size_is_measured_in_each_step(runtime, device):
    model = runtime.load(program(triangle()), device)
    for n in (4, 0, 12, 1):
        assert_array_equal(model(X, number(n)), X * n * (n + 1) // 2)


def test_results_have_their_measured_shapes(runtime, device):
    model = runtime.load(program(prefix()), device)
    for n in (3, 1, 5, 3):
        y, count = model(X, number(n), number(0))
        assert (y.tolist(), count.tolist()) == ((X + BIAS[:4])[: n - 1].tolist(), [n - 1])


def test_tensors_on_the_device_have_their_measured_shapes(device):
    model = load(program(prefix()), device)
    for n in (3, 1, 5):
        y, _ = model.on_device(device.upload(X), device.upload(number(n)), 0)
        assert y.shape == (n - 1,)
        assert_array_equal(y.numpy(), (X + BIAS[:4])[: n - 1])


def test_a_size_past_its_limits_is_damage_unless_a_check_refuses_it(runtime, device):
    model = runtime.load(program(prefix()), device)
    for x, n, late, error, message in [
        (X + 1, 6, 0, InputError, "^x is refused"),
        (X, 0, 1, InputError, "^late is refused"),
        (X, 6, 0, ArtifactError, "damaged"),
        (X, -1, 0, ArtifactError, "damaged"),
        (X, 0, 0, ArtifactError, "damaged"),
    ]:
        with pytest.raises(error, match=message):
            model(x, number(n), number(late))
    assert model(X, number(2), number(0))[0].shape == (1,)


def test_a_repeat_shares_a_submission_and_a_new_count_records_nothing(use_driver, driver, monkeypatch):
    use_driver(driver, validate=False)
    model = load(program(repeating(scale=8)))
    model(X, steps(9))
    submitted, dispatched = recorded(monkeypatch, "vkQueueSubmit"), recorded(monkeypatch, "vkCmdDispatch")
    assert_array_equal(model(X, steps(200)), X * 1602)
    assert (len(submitted), len(dispatched)) == (1, 0)


def test_a_step_of_a_while_is_one_submission_that_records_nothing(device, monkeypatch):
    model = load(program(counting_down()), device)
    model(X, 1)
    submitted, begun = recorded(monkeypatch, "vkQueueSubmit"), recorded(monkeypatch, "vkBeginCommandBuffer")
    model(X, 20)
    assert 21 <= len(submitted) <= 22 and not begun


def test_a_long_repeat_is_cut_into_submissions(runtime, driver, monkeypatch):
    entry, device = repeating(), Device()
    flops = int(budget_of(device.info).flops / 10.5)
    entry = replace(entry, dispatches=tuple(replace(dispatch, flops=flops) for dispatch in entry.dispatches))
    model = runtime.load(program(entry), device)
    submitted = recorded(monkeypatch, "vkQueueSubmit")
    assert_array_equal(model(X, steps(100)), X * 102)
    assert 21 <= len(submitted) <= 42


def interrupt_a_wait(patch, after):
    """Gives the submissions that are made."""
    submitted, real, waits = recorded(patch, "vkQueueSubmit"), vk.lib.vkWaitForFences, iter(range(after))

    def wait(*arguments):
        if next(waits, None) is None:
            raise KeyboardInterrupt
        return real(*arguments)

    patch.setattr(vk, "lib", Intercepted(vkWaitForFences=wait))
    return submitted


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize(
    ("build", "sizes", "endless", "short"),
    [(repeating, {"scale": 2**50}, steps(9), steps(0)), (counting_down, {"most": 2**50}, -1, 2)],
)
def test_an_interrupt_ends_a_loop(use_driver, driver, monkeypatch, has_state, build, sizes, endless, short):
    use_driver(driver, validate=False)
    entry = build(**sizes, total=TOTAL) if has_state else build(**sizes)
    model = load(program(entry, state=(ints("total", TOTAL),)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        submitted = interrupt_a_wait(patch, after=1)
        model(X, endless)
    assert len(submitted) <= 3
    if has_state:
        with pytest.raises(UsageError, match="an earlier call failed"):
            model(X, short)
        model.reset()
    assert_array_equal(model(X, short), 2 * X)


def test_a_failed_call_that_wrote_only_the_random_state_needs_no_reset(runtime, driver):
    random = replace(ints("random", TOTAL), dtype="uint32")
    model = runtime.load(program(counting_down(most=2, total=TOTAL), state=(random,)))
    with pytest.raises(InputError, match="more than 2 steps"):
        model(X, number(3))
    assert_array_equal(model(X, number(2)), 2 * X)


def test_recordings_are_kept_up_to_a_limit(driver, monkeypatch):
    monkeypatch.setattr("pipeline._runtime.recorder._MOST_KEPT", 2)
    model = load(program(prefix()))
    for n in (2, 3, 4, 5):
        model(X, n, 0)
    dispatched = recorded(monkeypatch, "vkCmdDispatch")
    for n, recorded_anew in [(5, 0), (4, 0), (2, 3)]:
        assert_array_equal(model(X, n, 0)[0], (X + BIAS[:4])[: n - 1])
        assert len(dispatched) == recorded_anew


def test_a_profile_counts_the_runs_of_each_dispatch(device):
    model = load(program(triangle()), device)
    model(X, 4)
    times = profile(model, seconds=0, at_least=1)
    assert [timed.runs for timed in times] == [1, 1, 10, 10, 4, 4]
    assert times[2].dispatch.flops == 40 and all(timed.seconds > 0 for timed in times)
    assert time_device(model, seconds=0, at_least=2).runs == 2


REPEAT = Control("repeat", 0, 1)
# Changes to `prefix`.
BROKEN_CONTROLS = [
    ("controls.0.before", 5, "a control is out of order"),
    ("controls", (replace(REPEAT, before=1), END), "a control is out of order"),
    ("controls", (END,), "a loop that has not begun"),
    ("controls", (REPEAT,), "a loop has no end"),
    ("controls", (REPEAT,) * 33 + (END,) * 33, "limit of 32"),
    ("controls.0.formula", 3, "a formula that does not exist"),
    ("controls.0.formula", 1, "measures a computed size"),
    ("controls.0.span.buffer", 1, "outside the arena"),
    ("controls.0.span.size", 0, "smaller than a word"),
    ("controls.0.before", 2, "uses a size before it is measured"),
    ("controls", (), "uses a size before it is measured"),
    ("controls", (Control("repeat", 0, 2), END, *prefix().controls), "uses a size before it is measured"),
    ("conditions", (Condition(2, "fault"),), "uses a size before it is measured"),
    ("formulas.1", Formula("measured", 0, 5), "more than one measured size"),
]


@pytest.mark.parametrize(("address", "value", "message"), BROKEN_CONTROLS)
def test_a_control_that_breaks_a_rule_is_refused(runtime, tmp_path, address, value, message):
    write_broken(tmp_path / "model.vkm", f"{ENTRY}.{address}", value, program(prefix()))
    with pytest.raises(ArtifactError, match=message):
        runtime.read(tmp_path / "model.vkm")


def test_the_first_dispatch_after_a_control_has_a_barrier():
    (entry,) = program(prefix()).manifest.entry_points
    assert [dispatch.barrier for dispatch in entry.dispatches] == [False, True, False, False]
