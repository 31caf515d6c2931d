"""Setting a model's state, and forking it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipeline
from pipeline._runtime.vulkan import HandleScope
from pipeline.runtime import load
from pipeline_errors import InputError, UsageError
from support.handmade import FIRST_TOTAL, STATE, accumulator, ints, program, refusing_x, slot

X = np.arange(4, dtype=np.int32)
SUMS = """
func.func @step(%x: tensor<4xi32>,
    %total: tensor<4xi32> {pipeline.state = "total", pipeline.initial = dense<INITIAL> : tensor<4xi32>},
    %random: tensor<4xi32> {pipeline.state = "random", pipeline.dtype = "uint32"})
    -> (tensor<4xi32>, tensor<4xi32> {pipeline.state = "total"}) {
  %sum = arith.addi %x, %total : tensor<4xi32>
  return %sum, %sum : tensor<4xi32>, tensor<4xi32>
}
""".replace("INITIAL", str(FIRST_TOTAL.tolist()))


def with_two_pieces(step):
    random = replace(ints("random", slot(1, 4, STATE)), dtype="uint32")
    return program(step, state=(*accumulator().manifest.state, random))


@pytest.fixture(params=["mapped", "staged", "reference"])
def model(request, driver, tmp_path):
    """It adds its input to the state `total`, and returns that."""
    if request.param == "reference":
        (tmp_path / "sums.mlir").write_text(SUMS)
        return pipeline.load(tmp_path / "sums.mlir", "reference")
    device = pipeline.runtime.Device(_staged=request.param == "staged")
    return load(with_two_pieces(accumulator().manifest.entry_points[0]), device)


def test_restored_state_gives_the_same_results_again(model):
    model(X)
    saved = model.state()
    model(X)
    model.set_state(saved)
    saved["total"][:] = -1
    assert_array_equal(model(X), FIRST_TOTAL + 2 * X)


def test_a_seed_sets_only_its_own_piece(model):
    model.set_state({"total": [1, 2, 3, 4], "random": np.ones(4, ">u4")})
    assert model.state()["random"].tolist() == [1] * 4
    model.seed((5 << 32) + 2**32 - 1)
    assert {name: x.tolist() for name, x in model.state().items()} == {
        "total": [1, 2, 3, 4],
        "random": [2**32 - 1, 5, 0, 0],
    }


def test_state_that_does_not_fit_changes_nothing(model):
    for state, message in [
        ({"total": X, "other": X}, "no state named 'other'. The model has total, random"),
        ({"total": X, "random": X}, r"state 'random' has the wrong type: expected uint32\[4\], got int32"),
        ({"total": X[:3]}, "state 'total' has the wrong shape"),
        ([X], "must be a dict by name"),
    ]:
        with pytest.raises(InputError, match=message):
            model.set_state(state)
    for seed in (-1, 2**64, 1.5):
        with pytest.raises(InputError, match="a seed is a whole number"):
            model.seed(seed)
    assert_array_equal(model(X), FIRST_TOTAL + X)


def test_forks_start_from_a_copy_and_run_on_threads_after_their_parent_has_closed(model):
    model(X)
    forks = [model.fork() for _ in range(3)]
    assert_array_equal(model(X), FIRST_TOTAL + 2 * X)
    model.close()
    with pytest.raises(UsageError, match="closed"):
        model.fork()

    def count(step):
        return [forks[step](X * step) for _ in range(20)][-1]

    with ThreadPoolExecutor(3) as threads:
        for step, total in enumerate(threads.map(count, range(3))):
            assert_array_equal(total, FIRST_TOTAL + X + 20 * step * X)
    forks[1].reset()
    assert_array_equal(forks[1].fork()(X), FIRST_TOTAL + X)


def test_forks_share_weights_and_pipelines_until_the_last_one_goes(driver, monkeypatch):
    model, freed, created = load(accumulator()), [], []
    model.seed(1)
    shared = model._program.shared
    shared._scope.defer(freed.append, True)
    create = HandleScope.create
    monkeypatch.setattr(HandleScope, "create", lambda *given: created.append(given[2]) or create(*given))
    closed, dropped = model.fork(), model.fork()
    assert closed._program.buffers[0] is model._program.buffers[0]
    assert "DescriptorPool" in created and "ShaderModule" not in created
    model.close()
    del dropped
    assert not freed
    closed.close()
    assert freed


def test_only_the_whole_state_replaces_a_torn_one(driver):
    step = accumulator().manifest.entry_points[0]
    model = load(with_two_pieces(refusing_x(step)))
    saved = model.state()
    with pytest.raises(InputError, match="x is refused"):
        model(X + 1)
    for use in (model.fork, lambda: model.seed(1), lambda: model.set_state({"total": X})):
        with pytest.raises(UsageError, match=r"an earlier call failed.*set_state"):
            use()
    model.set_state(saved)
    assert_array_equal(model(X), FIRST_TOTAL + X)
