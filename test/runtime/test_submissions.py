"""A short call is one submission, and a long one is split so that no watchdog fires."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipeline
from pipeline._artifact import Artifact
from pipeline._runtime.features import AMD_CORES
from pipeline._runtime.measure import profile
from pipeline._runtime.schedule import budget_of, submissions
from pipeline._runtime.vulkan import vk
from pipeline.runtime import Device, load
from pipeline_errors import DeviceError
from support.disguise import Intercepted, recorded
from support.handmade import program, reusing
from support.programs import SUBTRACT, saved

A, B = np.random.default_rng(0).integers(-1000, 1000, (2, 64), np.int32)


def costing(entry, **work):
    return replace(entry, dispatches=tuple(replace(dispatch, **work) for dispatch in entry.dispatches))


def test_a_short_call_is_one_submission(device, monkeypatch):
    model, a = load(program(reusing()), device), device.upload(A)
    submitted = recorded(monkeypatch, "vkQueueSubmit")
    for count, call in enumerate(
        [lambda: model(A, B), lambda: model(a, B), lambda: model.on_device(a, B)], 1
    ):
        call()
        assert len(submitted) == count


@pytest.mark.parametrize("work", [{"flops": 80 * 10**9}, {"bytes_moved": 6 * 10**9}])
def test_a_long_call_is_split(runtime, work, disguised, monkeypatch):
    model = runtime.load(program(costing(reusing(), **work)), disguised())
    submitted = recorded(monkeypatch, "vkQueueSubmit")
    assert_array_equal(model(A, B), [2 * A + 3 * B, 3 * A + 4 * B])
    assert len(submitted) == 3


def radeon(units_in_array, subgroup):
    """It has eight arrays of compute units."""
    properties = {
        "ShaderCorePropertiesAMD": {"computeUnitsPerShaderArray": units_in_array},
        "SubgroupSizeControlProperties": {"minSubgroupSize": subgroup, "maxSubgroupSize": 64},
    }
    return {"vendor": 0x1002, "counts_cores_by": AMD_CORES, "properties": properties}


@pytest.mark.parametrize(
    ("gpu", "gflop"),
    [
        ({}, 200),
        ({"properties": {"ShaderSMBuiltinsPropertiesNV": {"shaderSMCount": 3}}}, 6),
        (radeon(1, subgroup=64), 4),
        (radeon(4, subgroup=32), 64),
        (radeon(5, subgroup=32) | {"kind": "INTEGRATED_GPU"}, 20),
        ({"vendor": 0x8086, "counts_cores_by": ""}, 50),
        ({"vendor": 0x8086, "counts_cores_by": "", "kind": "INTEGRATED_GPU"}, 20),
        ({"vendor": 0x5143, "counts_cores_by": "", "kind": "INTEGRATED_GPU"}, 4),
        ({"counts_cores_by": "", "kind": "CPU"}, 1),
    ],
)
def test_a_small_gpu_gets_small_submissions(runtime, gpu, gflop, disguised, monkeypatch):
    device, count = disguised(**gpu), len(reusing().dispatches)
    for share, expected in [(0.99 / count, 1), (1.01 / count, 2)]:
        model = runtime.load(program(costing(reusing(), flops=int(share * gflop * 1e9))), device)
        submitted = recorded(monkeypatch, "vkQueueSubmit")
        assert_array_equal(model(A, B), [2 * A + 3 * B, 3 * A + 4 * B])
        assert len(submitted) == expected


def test_a_small_gpu_cuts_a_dispatch_that_would_just_fill_a_large_one(disguised):
    dispatch = replace(reusing().dispatches[0], grid=(1024, 1, 1), flops=100 * 10**9)
    assert len(submissions([dispatch], disguised(**radeon(1, subgroup=64)).info)) == 26


def test_a_long_dispatch_runs_in_pieces(each_driver, monkeypatch, tmp_path):
    device, x = Device(), np.arange(1_100_003, dtype="f4")
    artifact = pipeline.compile(
        saved(SUBTRACT.replace("?", str(x.size)), tmp_path / "model.mlir"), target="portable"
    )
    flops = int(2.5 * budget_of(device.info).flops)
    entries = tuple(costing(entry, flops=flops) for entry in artifact.manifest.entry_points)
    model = load(Artifact(replace(artifact.manifest, entry_points=entries), artifact.shaders, {}), device)
    submitted = recorded(monkeypatch, "vkQueueSubmit")
    assert_array_equal(model(3 * x, x), 2 * x)
    assert len(submitted) == 3
    assert [timing.seconds > 0 for timing in profile(model, seconds=0, at_least=1)] == [True]
    assert len(submitted) == 3 * 3


@pytest.mark.parametrize("grid", [(1, 1, 1), (40, 1, 1), (7, 301, 2), (3, 5, 99), (0, 1, 1)])
@pytest.mark.parametrize("flops", [10**11, 2**62])
def test_the_pieces_cover_a_grid_once_and_each_fills_the_device(grid, flops, disguised):
    dispatch, runs = replace(reusing().dispatches[0], grid=grid, flops=flops), np.zeros(grid, int)
    for (piece,) in submissions([dispatch], disguised(kind="INTEGRATED_GPU").info):
        part = runs[tuple(slice(at, at + size) for at, size in zip(piece.base, piece.grid, strict=True))]
        part += 1
        assert part.shape == piece.grid and part.size >= min(runs.size, 28)
    assert (runs == 1).all()


def test_nothing_stays_in_flight_when_a_later_submission_fails(runtime, disguised, monkeypatch):
    model = runtime.load(program(costing(reusing(), flops=10**11)), disguised())
    real, outcomes = vk.lib, iter([None, vk.VK_ERROR_OUT_OF_HOST_MEMORY])
    with monkeypatch.context() as patch:
        patch.setattr(
            vk, "lib", Intercepted(vkQueueSubmit=lambda *x: next(outcomes) or real.vkQueueSubmit(*x))
        )
        drained = recorded(patch, "vkQueueWaitIdle")
        with pytest.raises(DeviceError, match="out of host memory"):
            model(A, A)
    assert drained
    assert_array_equal(model(A, B)[0], 2 * A + 3 * B)
