"""lavapipe silently ends long loops, so a kernel that has one says so."""

from dataclasses import replace

import numpy as np
import pytest

from backend.harness import compiled, module_of, run
from backend.random_graphs import arithmetic
from pipeline_errors import DeviceError
from pipeline_ir import build
from pipeline_kernels import PROFILES
from support.drivers import LAVAPIPE_22, SWIFTSHADER

ANY_LOOPS = replace(PROFILES["portable"], max_loop_steps=PROFILES["nvidia"].max_loop_steps)


def alternating_sum(length):
    """Each term needs the one before, so one invocation takes them all, four at a time."""
    x = np.random.default_rng(0).integers(-9, 10, length, np.int32)

    def body(x):
        zero = build.fill([], build.scalar(0, "i32"))
        return build.generic([x], [zero], [[0], []], lambda a, b: arithmetic("sub", a, b), ["reduction"])

    return compiled(module_of(body, x), ANY_LOOPS), x, x[::-2].sum() - x[-2::-2].sum()


def test_a_short_loop_runs_anywhere(each_driver):
    artifact, x, expected = alternating_sum(200_000)
    assert not artifact.manifest.features
    assert run(artifact, x) == expected


def test_lavapipe_refuses_a_long_loop(use_driver):
    use_driver(LAVAPIPE_22)
    artifact, x, _ = alternating_sum(300_000)
    with pytest.raises(DeviceError, match="needs the feature long_loops"):
        run(artifact, x)


def test_another_driver_runs_a_long_loop(use_driver):
    use_driver(SWIFTSHADER)
    artifact, x, expected = alternating_sum(300_000)
    assert artifact.manifest.features == ("long_loops",)
    assert run(artifact, x) == expected
