"""Small loops and branches as one dispatch, against numpy."""

import numpy as np
import pytest

from backend.harness import compiled, kinds, run
from backend.targets import as_gpu
from loops.harness import built
from pipeline._tensor_ops import reductions
from pipeline._tensor_ops.arithmetic import add, compare, multiply, subtract
from pipeline._tensor_ops.control import at_step, branch, repeat, repeat_while
from pipeline._tensor_ops.gather import take
from pipeline._tensor_ops.norms import softmax
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.tensor import constant, full
from pipeline.runtime import Device
from pipeline_errors import InputError
from pipeline_ir.attributes import MOST_STEPS
from support.marks import repeats

F32, I32 = np.float32, np.int32
RANDOM = np.random.default_rng(2)
WIDTHS = {"portable": 5, "software": 24, "amd": 24, "nvidia": 5, "mali": 24}


@pytest.mark.parametrize("profile", repeats(WIDTHS, quick=["amd"]))
def test_a_step_may_hold_linears_reductions_and_branches(profile, driver):
    width = WIDTHS[profile]
    weights = RANDOM.standard_normal((width, width)).astype(F32)

    def body(x):
        def step(number, carried):
            mixed = add(matmul(carried[0], constant(weights)), at_step(x, number))
            is_up = compare("gt", reductions.reduce(at_step(x, number), [0, 1], "add", 0), 0)
            (state,) = branch(
                is_up, lambda: [softmax(mixed, 1)], lambda: [multiply(carried[0], -0.5)], "side"
            )
            return [state], [state]

        return repeat(x.shape[0], [full(x.shape[1:], 0, F32)], step, "steps")[1]

    target = profile if profile in ("portable", "software") else as_gpu(Device(), profile)
    artifact = compiled(built(body, x=(F32, (0, 3000), (1, 2), width)), target)
    assert kinds(artifact)["loop"] == 1
    for length, batch in ((3000, 2), (0, 1), (7, 1)):
        x, states = RANDOM.standard_normal((length, batch, width)).astype(F32), [np.zeros((batch, width))]
        for row in x:
            powers = np.exp(states[-1] @ weights + row)
            states.append(powers / powers.sum(1, keepdims=True) if row.sum() > 0 else states[-1] * -0.5)
        np.testing.assert_allclose(run(artifact, x), np.stack(states)[1:], atol=1e-5)


def test_a_loop_goes_on_over_many_launches_and_starts_again_in_an_outer_loop(driver):
    def body(counts):
        def outer(number, totals):
            def inner(_, carried):
                left = subtract(carried[0], 1)
                return compare("gt", left, 0), [left, add(carried[1], carried[0])], []

            left = take(counts, number, 0)
            return repeat_while(compare("gt", left, 0), [left, *totals], inner, "inner")[0][1:], []

        return repeat(3, [constant(0, np.int64)], outer, "outer")[0]

    module = built(body, counts=(np.int64, 3))
    with module.context:
        MOST_STEPS.set(module.operation, 70_000)
    artifact, counts = compiled(module, "software"), np.array([70_000, 0, 12_345])
    assert kinds(artifact)["loop"] == 1
    assert run(artifact, counts) == sum(counts * (counts + 1) // 2)
    with pytest.raises(InputError, match="within 70,000 steps"):
        run(artifact, counts + 1)
