"""lavapipe silently ends long loops, so a kernel that has one says so."""

from dataclasses import replace

import numpy as np
import pytest

from backend.harness import compiled, module_of, run
from backend.random_graphs import arithmetic
from pipeline_errors import DeviceError
from pipeline_ir import build
from pipeline_ir.dtypes import type_name
from pipeline_ir.reductions import reduce_axis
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


@pytest.mark.parametrize(
    ("name", "function", "dtype"),
    [("arith.remsi", np.fmod, "i8"), ("arith.remf", np.fmod, "f8"), ("math.ipowi", np.power, "i8")],
)
def test_ops_that_take_many_steps_do_not_cut_a_long_sum_short(name, function, dtype, use_driver):
    use_driver(LAVAPIPE_22)
    x = np.random.default_rng(0).integers(1 << 45, 1 << 50, (64, 40_000)).astype(dtype)
    element = type_name(x.dtype)

    def body(x):
        terms = build.elementwise([x], element, lambda a: build.apply(name, a, build.scalar(7, element)))
        return reduce_axis(terms, 1, "arith.addi" if dtype == "i8" else "arith.addf")

    artifact = compiled(module_of(body, x), "software")
    np.testing.assert_array_equal(run(artifact, x), function(x, 7).sum(1))
