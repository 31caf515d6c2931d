"""Timestamps, the driver's statistics, and the pipeline cache."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline._runtime.dispatch_times import Ceilings, DispatchTime
from pipeline._runtime.kernel_statistics import kernel_statistics
from pipeline._runtime.measure import device_runner, profile, time_calls
from pipeline._runtime.pipeline_cache import pipeline_cache
from pipeline._runtime.pipelines import Pipelines
from pipeline._runtime.vulkan import HandleScope
from pipeline.runtime import Device, load
from support.drivers import RADV
from support.handmade import BIAS, FIRST_TOTAL, accumulator, biased, program, reusing

X = np.arange(4, dtype=np.int32)


def test_a_profile_times_every_dispatch(each_driver):
    artifact = program(reusing())
    times = profile(load(artifact), seconds=0)
    assert tuple(time.dispatch for time in times) == artifact.manifest.entry_points[0].dispatches
    assert all(time.seconds > 1e-9 for time in times)


def test_a_dispatch_is_compared_with_the_nearer_ceiling():
    time = DispatchTime(biased(words=64).dispatches[0], seconds=1e-9, position=0)
    assert (time.gflops, time.gbytes_per_second) == pytest.approx((64, 768))
    assert time.share_of(Ceilings(gflops=128, gbytes_per_second=7680)) == pytest.approx(0.5)
    assert time.share_of(Ceilings(gflops=1280, gbytes_per_second=1024)) == pytest.approx(0.75)


def test_timing_the_device_runs_it_on_the_last_inputs(device):
    model = load(accumulator(), device)
    model["step"](X)
    timing = time_calls(device_runner(model, "step"), seconds=0, at_least=3)
    assert timing.runs == 3
    assert_array_equal(model["peek"](), FIRST_TOTAL + 5 * X)


def test_a_gpu_compiler_reports_registers_and_spills(use_driver):
    use_driver(RADV, validate=False)
    (statistics,) = kernel_statistics(program(biased()))
    assert statistics["VGPRs"] > 0
    assert statistics["Spilled VGPRs"] == 0


def test_a_driver_without_statistics_reports_none(driver):
    assert kernel_statistics(program(biased())) == [{}]


@pytest.fixture
def compile_on_radv(use_driver):
    """The software drivers keep nothing in a pipeline cache."""
    use_driver(RADV, validate=False)

    def compile(folder):
        gpu = Device()._gpu
        Pipelines(gpu, HandleScope(gpu), program(biased()), folder)

    return compile


def test_the_second_start_is_given_what_the_first_compiled(compile_on_radv, tmp_path):
    from pipeline._runtime.pipeline_cache import _contents

    compile_on_radv(tmp_path)
    (path,) = tmp_path.iterdir()
    gpu = Device()._gpu
    with pipeline_cache(gpu, program(biased()).shaders, tmp_path) as cache:
        assert len(_contents(gpu, cache)) == path.stat().st_size - 32 > 32


def test_a_damaged_cache_is_replaced(compile_on_radv, tmp_path):
    compile_on_radv(tmp_path)
    (path,) = tmp_path.iterdir()
    size = path.stat().st_size
    path.write_bytes(path.read_bytes()[:100])
    compile_on_radv(tmp_path)
    assert path.stat().st_size == size


def test_the_cache_folder_is_kept_within_its_limit(compile_on_radv, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline._runtime.pipeline_cache.MAX_FOLDER_BYTES", 100_000)
    (tmp_path / "old.vkcache").write_bytes(bytes(100_000))
    os.utime(tmp_path / "old.vkcache", (0, 0))
    (tmp_path / "notes.txt").write_bytes(bytes(100_000))
    compile_on_radv(tmp_path)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".txt", ".vkcache"]
    assert not (tmp_path / "old.vkcache").exists()


def test_a_cache_that_cannot_be_written_is_no_error(compile_on_radv, tmp_path):
    (tmp_path / "file").write_text("not a folder")
    compile_on_radv(tmp_path / "file")
    assert (tmp_path / "file").read_text() == "not a folder"


def test_a_model_runs_with_a_cache_folder_or_with_none(driver, tmp_path):
    for cache in (tmp_path, tmp_path, False):
        assert_array_equal(load(program(biased()), cache=cache)(X), X + BIAS[:4])
