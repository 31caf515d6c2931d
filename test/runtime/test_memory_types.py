"""Where buffers go on each kind of GPU, and which copies a call makes."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline._artifact import Artifact
from pipeline._artifact.manifest import Buffer, EntryPoint
from pipeline._runtime.vulkan import vk
from pipeline_errors import DeviceError, InputError
from support.disguise import CACHED, LOCAL, VISIBLE, recorded
from support.handmade import FIRST_TOTAL, accumulator, add, checked, ints, program, slot

MIB = 1 << 20
HOST = ((VISIBLE, 1), (VISIBLE | CACHED, 1))
# AMD's, which no program may use without turning on a feature.
DEVICE_COHERENT = 0x40

WHOLE_BAR = {"memory_types": ((LOCAL, 0), *HOST, (LOCAL | VISIBLE, 0))}
SMALL_BAR = {"memory_types": ((LOCAL, 0), *HOST, (LOCAL | VISIBLE, 2)), "heaps": (64 * MIB, 64 * MIB, MIB)}
NO_BAR = {"memory_types": ((LOCAL | VISIBLE | DEVICE_COHERENT, 0), (LOCAL, 0), *HOST)}
COHERENT_LINK = {"memory_types": ((LOCAL, 0), *HOST, (LOCAL | VISIBLE | CACHED, 0))}
APU = {**WHOLE_BAR, "kind": "INTEGRATED_GPU", "heaps": (MIB, 64 * MIB)}
PHONE = {"memory_types": ((LOCAL | VISIBLE, 0),), "kind": "INTEGRATED_GPU"}


def doubling(words=256, sizes=(4096, 4096, 4096)):
    x, y = slot(0, words), slot(8, words)
    artifact = program(EntryPoint("main", (ints("x", x),), (ints("y", y),), (add(x, x, y),)))
    buffers = tuple(map(Buffer, ("weights", "state", "arena"), sizes))
    return Artifact(replace(artifact.manifest, buffers=buffers), artifact.shaders, artifact.data)


def flags_of_buffers():
    return [vk.lib.disguise.memory_types[number][0] for number, _ in vk.lib.allocations.values()]


def check(model, words=256):
    x = np.arange(words, dtype=np.int32)
    assert_array_equal(model(x), 2 * x)


@pytest.mark.parametrize(
    ("gpu", "words", "flags", "copies"),
    [
        (COHERENT_LINK, 256, [LOCAL | VISIBLE | CACHED] * 3, 0),
        (WHOLE_BAR, 4, [LOCAL | VISIBLE] * 3, 0),
        (WHOLE_BAR, 256, [LOCAL | VISIBLE] * 3 + [VISIBLE | CACHED], 1),
        (SMALL_BAR, 4, [LOCAL] * 3 + [VISIBLE | CACHED], 2),
        (NO_BAR, 4, [LOCAL] * 3 + [VISIBLE | CACHED], 2),
        (PHONE, 256, [LOCAL | VISIBLE] * 3, 0),
    ],
)
def test_only_what_the_host_cannot_reach_quickly_is_copied(
    runtime, gpu, words, flags, copies, disguised, monkeypatch
):
    device = disguised(**gpu)
    copied = recorded(monkeypatch, "vkCmdCopyBuffer")
    model = runtime.load(doubling(words), device)
    check(model, words)
    assert flags_of_buffers() == flags
    assert len(copied) == copies + 2 * (flags[0] == LOCAL)


def test_an_integrated_gpu_goes_on_in_the_hosts_memory(runtime, disguised):
    model = runtime.load(doubling(sizes=(3 * MIB // 4, 2 * MIB, MIB // 2)), disguised(**APU))
    check(model)
    assert flags_of_buffers()[:3] == [LOCAL | VISIBLE, VISIBLE, VISIBLE]


def test_a_card_does_not(runtime, disguised):
    device = disguised(**{**APU, "kind": "DISCRETE_GPU"})
    with pytest.raises(DeviceError, match=r"the model needs .* bytes of memory"):
        runtime.load(doubling(sizes=(2 * MIB, 4096, 4096)), device)
    first = runtime.load(doubling(sizes=(3 * MIB // 4, 4096, 4096)), device)
    with pytest.raises(DeviceError, match="the device ran out of memory"):
        runtime.load(doubling(sizes=(3 * MIB // 4, 4096, 4096)), device)
    check(first)


def test_a_large_tensor_is_not_read_from_uncached_memory(disguised, monkeypatch):
    device, data = disguised(**WHOLE_BAR), np.arange(1000, dtype="f4")
    copied = recorded(monkeypatch, "vkCmdCopyBuffer")
    tensor = device.upload(data)
    assert not copied
    assert_array_equal(tensor.numpy(), data)
    assert len(copied) == 1


@pytest.mark.parametrize("gpu", [WHOLE_BAR, SMALL_BAR, NO_BAR])
def test_state_and_checks_work_in_any_memory(runtime, gpu, disguised):
    device, x = disguised(**gpu), np.arange(4, dtype=np.int32)
    model = runtime.load(accumulator(), device)
    model["step"](x)
    assert_array_equal(model["peek"](), FIRST_TOTAL + x)
    model.reset()
    assert_array_equal(model["peek"](), FIRST_TOTAL)
    model = runtime.load(program(checked()), device)
    with pytest.raises(InputError, match="x is not zero"):
        model(np.int32([3]))
    assert model(np.int32([0])) == 0
