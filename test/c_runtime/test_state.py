"""Reading, setting and seeding a model's state, and forking it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline._artifact import Artifact
from pipeline._artifact.manifest import Span, TensorInfo
from pipeline.runtime import Device
from pipeline_errors import InputError, UsageError
from support.broken import edited
from support.disguise import recorded
from support.handmade import BIAS, FIRST_TOTAL, STATE, accumulator, biased, ints, program, refusing_x, slot

X = np.arange(4, dtype=np.int32)
STEP = accumulator().manifest.entry_points[0]
PIECES = (
    ints("total", slot(0, 4, STATE)),
    replace(ints("random", slot(1, 4, STATE)), dtype="uint32"),
    TensorInfo("position", (), "int64", slot(2, 2, STATE)),
    TensorInfo("odd", (3, 1), "int8", slot(3, 1, STATE)),
    TensorInfo("empty", (0, 2), "float32", slot(4, 0, STATE)),
)


@pytest.fixture
def model(c_runtime, device):
    """`main` adds BIAS to its input. `step` adds its input to the state `total`, and returns that."""
    return c_runtime.load(program(biased(), STEP, state=PIECES), device)


def as_lists(state):
    return {name: (x.dtype.name, x.shape, x.tolist()) for name, x in state.items()}


def test_state_that_is_set_is_read_back(model):
    state = {
        piece.name: np.arange(1, 1 + np.prod(piece.shape)).astype(piece.dtype).reshape(piece.shape)
        for piece in reversed(PIECES)
    }
    model.set_state(state)
    assert as_lists(model.state()) == as_lists(state)
    assert_array_equal(model["step"](X), state["total"] + X)
    model.set_state({"position": np.int32(-7)})
    model.seed((5 << 32) + 2**32 - 1)
    state |= {
        "total": state["total"] + X,
        "position": np.int64(-7),
        "random": np.uint32([2**32 - 1, 5, 0, 0]),
    }
    assert as_lists(model.state()) == as_lists(state)


def test_a_copy_of_the_state_outlives_its_model_and_suits_another(c_runtime, model):
    model["step"](X)
    saved, other = c_runtime.fetch("vkm_state", "vkm_model_state", model.handle), model.fork()
    model.close()
    other.reset()
    c_runtime.check(c_runtime.lib.vkm_model_set_state(other.handle, saved))
    assert_array_equal(other["step"](X), FIRST_TOTAL + 2 * X)
    saved.names[1] = saved.names[0]
    with pytest.raises(InputError, match="state 'total' is given twice"):
        c_runtime.check(c_runtime.lib.vkm_model_set_state(other.handle, saved))
    c_runtime.lib.vkm_state_free(saved)


def test_state_that_does_not_fit_changes_nothing(model):
    for state, message in [
        ({"total": X, "other": X}, r"no state named 'other'\. The model has total, random"),
        ({"total": X, "random": X}, r"state 'random' has the wrong type: expected uint32\[4\], got int32"),
        ({"total": X[:3]}, "state 'total' has the wrong shape"),
    ]:
        with pytest.raises(InputError, match=message):
            model.set_state(state)
    assert_array_equal(model["step"](X), FIRST_TOTAL + X)


def test_a_seed_leaves_a_model_without_random_numbers_as_it_is(c_runtime, driver):
    model = c_runtime.load(program(STEP, state=(replace(PIECES[0], name="random"),)))
    model.seed(9)
    assert_array_equal(model(X), FIRST_TOTAL + X)


def test_only_the_whole_state_replaces_a_torn_one(c_runtime, driver):
    model = c_runtime.load(program(refusing_x(STEP), state=PIECES))
    saved = model.state()
    with pytest.raises(InputError, match="x is refused"):
        model(X + 1)
    for use in (model.state, model.fork, lambda: model.seed(1), lambda: model.set_state({"total": X})):
        with pytest.raises(UsageError, match=r"an earlier call failed.*vkm_model_set_state"):
            use()
    model.set_state(saved)
    assert_array_equal(model(X), FIRST_TOTAL + X)


def test_state_past_the_staging_buffer_moves_in_chunks(c_runtime, driver):
    values = np.arange(9 << 20, dtype=np.int32)
    artifact = program(biased(), state=(ints("total", slot(0, 4, STATE)),))
    manifest = edited(artifact.manifest, "buffers.1.size", 256 + values.nbytes)
    manifest = replace(manifest, state=(ints("cache", Span(STATE, 256, values.nbytes)),))
    model = c_runtime.load(Artifact(manifest, artifact.shaders, {}), Device(_staged=True))
    model.set_state({"cache": values})
    assert_array_equal(model.fork().state()["cache"], values)


def test_forks_start_from_a_copy_and_run_on_threads_after_their_parent_is_freed(model):
    model["step"](X)
    forks = [model.fork() for _ in range(3)]
    assert_array_equal(model["step"](X), FIRST_TOTAL + 2 * X)
    model.close()

    def count(step):
        return [forks[step]["step"](X * step) for _ in range(20)][-1]

    with ThreadPoolExecutor(3) as threads:
        for step, total in enumerate(threads.map(count, range(3))):
            assert_array_equal(total, FIRST_TOTAL + X + 20 * step * X)
    forks[1].reset()
    assert_array_equal(forks[1].fork()["step"](X), FIRST_TOTAL + X)
    assert_array_equal(forks[2]["main"](X), X + BIAS[:4])


def test_forks_share_weights_and_pipelines_until_the_last_one_is_freed(c_runtime, driver, monkeypatch):
    model = c_runtime.load(accumulator(), Device())
    names = ("vkCreateBuffer", "vkCreateComputePipelines", "vkDestroyBuffer", "vkDestroyPipeline")
    calls = [recorded(monkeypatch, name) for name in names]
    fork = model.fork()
    assert list(map(len, calls[:2])) == [2, 0]
    model.close()
    assert (sum(bool(buffer) for _, buffer, _ in calls[2]), len(calls[3])) == (2, 0)
    fork.close()
    assert (sum(bool(buffer) for _, buffer, _ in calls[2]), len(calls[3])) == (5, 1)
