"""Choosing a device, and what happens when it cannot do the work."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline._artifact import Artifact
from pipeline._artifact.manifest import Buffer, KernelInfo, Span
from pipeline._runtime.vulkan import vk
from pipeline.runtime import Device, devices, load
from pipeline_errors import DeviceError
from support.disguise import Intercepted
from support.drivers import LAVAPIPE_22, LAVAPIPE_26, SWIFTSHADER
from support.handmade import ARENA, BIAS, add, biased, program, slot

X = np.arange(4, dtype=np.int32)


def changed(**fields):
    artifact = program(biased())
    return Artifact(replace(artifact.manifest, **fields), artifact.shaders, artifact.data)


def with_dispatch(dispatch, **fields):
    return changed(entry_points=(replace(biased(), dispatches=(dispatch,)),), **fields)


def test_a_device_is_chosen_by_index_or_name(monkeypatch):
    manifests = [driver.environment()["VK_ICD_FILENAMES"] for driver in (LAVAPIPE_22, SWIFTSHADER)]
    for variable in SWIFTSHADER.environment():
        monkeypatch.setenv(variable, os.pathsep.join(manifests))
    listed = devices()
    assert [info.index for info in listed] == [0, 1]
    assert Device().info == listed[0]
    assert Device(1).info == Device("1").info == listed[1]
    assert Device("swiftSHADER").info.subgroup_size == 4
    assert Device("llvmpipe").info.subgroup_size == 8
    for choice in (2, "geforce"):
        with pytest.raises(DeviceError, match=r"no Vulkan device matches .* The devices are 0: .*; 1: "):
            Device(choice)


def test_cooperative_matrices_are_listed_and_enabled(use_driver):
    use_driver(LAVAPIPE_26, validate=False)
    info = load(changed(features=("cooperative_matrix",))).device.info
    assert ("int8", "int32") in [(shape.operand, shape.accumulator) for shape in info.matrix_shapes]


def test_only_the_matrix_shapes_that_a_device_lists_are_loaded(runtime, use_driver):
    use_driver(LAVAPIPE_26, validate=False)
    listed = ("cooperative_matrix", "shape_8x8x8_f16", "shape_8x8x8_i8")
    assert_array_equal(runtime.load(changed(features=listed))(X), X + BIAS[:4])
    with pytest.raises(DeviceError, match=r"needs matrices of 16x16x32_i8\. "):
        runtime.load(changed(features=(*listed, "shape_16x16x32_i8")))


def test_no_driver(runtime, monkeypatch, tmp_path):
    for variable in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(variable, str(tmp_path / "none.json"))
    assert devices() == []
    with pytest.raises(DeviceError, match=r"no Vulkan driver was found.*mesa-vulkan-drivers"):
        runtime.load(program(biased()))


def test_no_loader(tmp_path):
    (tmp_path / "vulkan.py").write_text("raise OSError('Cannot find Vulkan SDK version')")
    script = "import pipeline.runtime as runtime; print(runtime.devices()); runtime.Device()"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "[]\n"
    assert "DeviceError: no Vulkan driver was found" in result.stderr


WEIGHTS_AND_STATE = (Buffer("weights", 4096), Buffer("state", 4096))
ADD = add(slot(0, 4), slot(1, 4), slot(2, 4))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: changed(features=("int8", "warp_drive")), "the feature int8, the feature warp_drive"),
        (
            lambda: changed(target="mali", features=("int8", "subgroup_shuffle", "float16")),
            "or with --target mali,no-int8,no-float16$",
        ),
        (
            lambda: changed(target="lnl", features=("cooperative_matrix", "shape_8x16x16_f16")),
            "or with --target lnl,no-cooperative_matrix$",
        ),
        (lambda: changed(target="mali", features=("int8",), min_subgroup=8), "or with --target portable$"),
        (lambda: changed(kernels=(KernelInfo("add", 32, subgroup=32),)), r"subgroups of 32 \(it has 4\)"),
        (
            lambda: changed(kernels=(KernelInfo("add", 512),)),
            r"512 invocations in a workgroup \(it has 256\)",
        ),
        (lambda: changed(min_subgroup=8), r"8 invocations in a subgroup \(it has 4\)"),
        (lambda: changed(shared_memory=1 << 20), "1,?048,?576 bytes of shared memory"),
        (lambda: with_dispatch(replace(ADD, grid=(1, 70000, 1))), "70,?000 workgroups along y"),
        (lambda: with_dispatch(replace(ADD, bindings=ADD.bindings * 20)), "60 bindings in a kernel"),
        (lambda: with_dispatch(add(Span(ARENA, 4, 16), slot(1, 4), slot(2, 4))), "no multiple of 256"),
        (
            lambda: with_dispatch(
                add(Span(ARENA, 0, 3 << 29), slot(1, 4), slot(2, 4)),
                buffers=(*WEIGHTS_AND_STATE, Buffer("arena", 3 << 29)),
            ),
            "bytes in a binding .* bytes in an allocation",
        ),
        (
            lambda: changed(buffers=(*WEIGHTS_AND_STATE, *[Buffer("arena", 1 << 30)] * 100)),
            "needs 107,?374,?190,?592 bytes of memory",
        ),
    ],
)
def test_unmet_needs_are_refused_before_anything_is_allocated(
    runtime, use_driver, monkeypatch, build, message
):
    use_driver(SWIFTSHADER)
    monkeypatch.setattr(vk, "lib", Intercepted(vkAllocateMemory=lambda *_: pytest.fail("allocated")))
    with pytest.raises(DeviceError, match=message):
        runtime.load(build())


def test_a_kernel_gets_the_subgroup_size_that_it_asks_for(runtime, each_driver):
    device = Device()
    artifact = changed(kernels=(KernelInfo("add", 1, subgroup=device.info.subgroup_size),))
    if each_driver.disguise:
        with pytest.raises(DeviceError, match=r"subgroups of 32 \(it has no fixed size\)"):
            runtime.load(artifact, device)
    else:
        assert_array_equal(runtime.load(artifact, device)(X), X + BIAS[:4])


def test_running_out_of_memory_frees_what_was_taken(runtime, device, monkeypatch):
    real, live = vk.lib, []

    def allocate(*arguments):
        if len(live) == 2:
            return vk.VK_ERROR_OUT_OF_DEVICE_MEMORY
        live.append(None)
        return real.vkAllocateMemory(*arguments)

    def free(*arguments):
        live.pop()
        real.vkFreeMemory(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(vk, "lib", Intercepted(vkAllocateMemory=allocate, vkFreeMemory=free))
        with pytest.raises(DeviceError, match=r"cannot allocate [\d,]+ bytes: the device ran out of memory"):
            runtime.load(program(biased()), device)
        assert not live
    assert_array_equal(runtime.load(program(biased()), device)(X), X + BIAS[:4])


def test_a_lost_device_is_an_error_and_can_be_closed(device, monkeypatch):
    model = load(program(biased()), device)
    monkeypatch.setattr(vk, "lib", Intercepted(vkQueueSubmit=lambda *_: vk.VK_ERROR_DEVICE_LOST))
    for call in (model, model.on_device):
        with pytest.raises(DeviceError, match=r"the device was lost.* timeout"):
            call(X)
    model.close()


def test_a_model_survives_an_interrupted_call(device, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = load(program(biased()), device)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(vk, "lib", Intercepted(vkWaitForFences=interrupt))
        model(X + 5)
    assert_array_equal(model(X), X + BIAS[:4])


def test_data_larger_than_the_staging_buffer_moves_in_chunks(driver, monkeypatch):
    monkeypatch.setattr("pipeline._runtime.memory.STAGING_BYTES", 100)
    device = Device(_staged=True)
    assert_array_equal(load(program(biased(words=64)), device)(np.zeros(64, np.int32)), BIAS)
    data = np.random.default_rng(0).integers(0, 256, 1001, np.uint8)
    assert_array_equal(device.upload(data).numpy(), data)
