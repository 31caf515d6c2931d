"""From a shader's loops and a driver's to instructions for a product, and from those to the goals."""

import math

import pytest

from backend.harness import compiled
from backend.linears import Linear
from benchmarks.drivers import goals
from benchmarks.drivers.counts import count
from benchmarks.drivers.execution import Execution, Launch, ShaderLoop, execute
from benchmarks.drivers.figures import Figure, Rates
from benchmarks.drivers.kernels import every_step
from benchmarks.drivers.listings import Instruction, Loop
from benchmarks.drivers.mesa import SetupError
from benchmarks.drivers.reports import Report

_ONE_INVOCATION = Launch((1, 1, 1), workgroup=1, subgroup=16, sizes={})


def source(trips, products, others, *inner):
    run = trips * (products + sum(loop.products_run for loop in inner))
    return ShaderLoop(trips, products + others, products, run, inner)


def listed(products, others, *inner):
    return Loop((Instruction("fma", 1),) * products + (Instruction("add"),) * others, inner)


def counted(assembly, shader):
    return count(assembly, Execution(shader, bytes_read=0), _ONE_INVOCATION)


# 100 stages. Each is filled in 3 trips, and multiplied in 4.
_STAGED = source(1, 0, 50, source(100, 0, 10, source(3, 0, 40), source(4, 64, 16)))


@pytest.mark.parametrize(
    ("stage", "instructions"),
    [
        (listed(0, 10, listed(0, 30), listed(64, 12)), 10 + 3 * 30 + 4 * 76),
        (listed(256, 60, listed(0, 30)), 316 + 3 * 30),
        (listed(0, 100, listed(64, 12)), 100 + 4 * 76),
        (listed(256, 150), 406),
    ],
    ids=["both kept", "products unrolled", "filling unrolled", "both unrolled"],
)
def test_an_inner_loop_counts_once_for_each_trip(stage, instructions):
    result = counted(listed(0, 40, stage), _STAGED)
    assert (result.in_hot, result.in_all, result.share) == (100 * instructions, 40 + 100 * instructions, 1)


def test_an_unrolled_hot_loop_counts_as_the_whole_shader():
    result = counted(listed(256, 300, listed(0, 20)), source(1, 0, 90, source(4, 64, 70), source(2, 0, 25)))
    assert result.in_hot == result.in_all == 556 + 2 * 20


def test_a_slab_after_the_loop_is_not_the_loops_work():
    result = counted(listed(70, 90, listed(64, 30)), source(1, 70, 100, source(7, 64, 40)))
    assert (result.in_hot, result.share) == (7 * 94, 7 / 8)


def test_a_loop_of_the_drivers_own_runs_for_each_lane():
    result = counted(listed(0, 10, listed(64, 30), listed(0, 18)), source(1, 0, 20, source(100, 64, 40)))
    assert result.in_all == 10 + 100 * 94 + 16 * 18


def test_a_long_loop_that_the_assembly_lacks_gives_no_count():
    assert counted(listed(64, 30), source(1, 0, 20, source(100, 64, 40))) is None


@pytest.mark.parametrize(("rows", "workgroups"), [(4, 1), (12, 3)])
def test_each_workgroup_of_four_rows_streams_the_weights(rows, workgroups):
    config = {"variant": "registers", "rows": 4, "columns": 4, "depth": 16, "workgroup": 64, "lanes": 1}
    (step,) = every_step(compiled(Linear("w8", rows, 512, 256).module(), "mali", config))
    assert math.prod(step.dispatch.grid) == workgroups
    execution = execute(step.shader, Launch(step.dispatch.grid, 64, 16, step.sizes))
    (loop,) = execution.loops.inner
    assert (loop.trips, loop.products) == (512 // 16, 4 * 4 * 16)
    # The weights and four rows, and at most a scale, a zero point and a bias for each column.
    assert 0 <= execution.bytes_read - (512 * 256 + 4 * 512 * 4) <= 3 * 4 * 256


@pytest.mark.parametrize("target", ["navi21", "ad102", "a750", "g610", "m1"])
@pytest.mark.parametrize("rows", [1, 128])
def test_the_default_kernels_can_be_followed(target, rows):
    """An op that the execution does not know would make a loop's bound or an address unknown."""
    artifact = compiled(Linear("w4a8" if rows > 1 else "w4", rows, 512, 256).module(), target)
    step = next(step for step in every_step(artifact) if step.dispatch.flops)
    kernel, workgroups = artifact.manifest.kernels[step.dispatch.kernel], math.prod(step.dispatch.grid)
    launch = Launch(step.dispatch.grid, kernel.workgroup, kernel.subgroup or 32, step.sizes)
    execution = execute(step.shader, launch)
    assert 1 <= execution.loops.products_run * kernel.workgroup * workgroups / (rows * 512 * 256) < 2.5
    assert step.dispatch.bytes_moved / workgroups / 4 < execution.bytes_read <= step.dispatch.bytes_moved


def outcome(chip, hot, *, model="Q4_K", measure="prefill", faults=(), **fields):
    fields = {"tokens": 512, "uses_matrices": False, "has_single_rows": False} | fields
    figure = Figure(hot and Rates(hot, hot, 1 << 20), **fields)
    return goals.Outcome(model, chip, "auto", {measure: figure}, 1, faults)


@pytest.mark.parametrize(
    ("measured", "note"),
    [
        (outcome("navi21", 0.5), None),
        (outcome("navi21", 0.5001), "0.5001 is over 0.5"),
        (outcome("navi21", 0.9, model="Q6_K"), None),
        (outcome("navi21", None), "could not be counted"),
        (outcome("navi31", 12 / 128, uses_matrices=True), None),
        (outcome("navi31", 0.3), "38.4 is over 12"),
        (outcome("navi21", 0.4, faults=["linear_w4: 1 spills"]), "navi21, Q4_K, linear_w4: 1 spills"),
        (outcome("m1", 1, model="experts", measure="experts", has_single_rows=True), "has one row"),
        (outcome("m1", 1, model="experts", measure="experts", tokens=170), "only 170 tokens"),
        (outcome("navi31", 1, model="experts", measure="experts"), "uses no matrices"),
    ],
)
def test_a_missed_goal_fails_and_says_why(measured, note):
    failed = [table for table in goals.tables([measured]) if table.failed]
    assert [note in table.markdown() for table in failed] == ([True] if note else [])


def test_statistics_without_spills_are_not_taken_for_none():
    assert Report({"Spills": 2, "Fills": 3, "Threads": 1}).spills == 5
    with pytest.raises(SetupError, match="none of the driver's statistics counts spills"):
        _ = Report({"Renamed": 2}).spills
