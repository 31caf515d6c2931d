"""Memory stays flat. Each case has a process of its own, where nothing else allocates."""

import subprocess
import sys

import numpy as np
import pytest

from support.drivers import LAVAPIPE
from support.handmade import biased, program

SCRIPT = """
import ctypes, gc, os, sys
import numpy as np
from pipeline.runtime import Device, load

class Heap(ctypes.Structure):
    _fields_ = [("other", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("more", ctypes.c_size_t * 2),
                ("used", ctypes.c_size_t), ("rest", ctypes.c_size_t * 2)]

mallinfo = ctypes.CFUNCTYPE(Heap)(("mallinfo2", ctypes.CDLL(None)))

def usage():
    # lavapipe frees destroyed pipelines, 352 kB each in version 22, on its queue's thread and only after it
    # has signalled a submission's fence. So it takes the end of a second one to know that they are gone.
    for _ in range(2):
        model(x)
    gc.collect()
    heap = mallinfo()
    resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
    handles = len(os.listdir("/proc/self/fd") + os.listdir("/proc/self/task"))
    return heap.mapped + heap.used, sys.getallocatedblocks(), resident, handles

path, step, repeats, staged = sys.argv[1:]
step, x = compile(step, "step", "exec"), np.arange(4, dtype=np.int32)
model = load(path, Device(_staged=staged == "True"))
for _ in range(3):
    for _ in range(int(repeats)):
        exec(step)
    print(*usage())
"""

# lavapipe 26 itself loses 3.4 kB between a bare vkCreateDevice and vkDestroyDevice.
DRIVER_LEAK = 3600
HEAP_LIMIT = 20_000


@pytest.fixture
def growth(use_driver, tmp_path):
    """What so many steps add after a warm-up. A leak shows in each of two rounds, so the lesser counts.

    The limits are lavapipe's: a GPU's driver keeps pools of its own.
    """
    use_driver(LAVAPIPE, validate=False)
    program(biased()).save(tmp_path / "model.vkm")

    def measure(step, repeats, staged):
        command = [sys.executable, "-c", SCRIPT, tmp_path / "model.vkm", step, str(repeats), str(staged)]
        return np.diff(np.loadtxt(subprocess.check_output(command).splitlines()), axis=0).min(0)

    return measure


@pytest.mark.parametrize(
    ("step", "repeats", "staged", "devices_opened"),
    [
        ("model(x)", 2000, False, 0),
        ("model(x=x)", 2000, True, 0),
        ("x = model.on_device(x)", 400, True, 0),
        ("with load(path) as other: other(x)", 20, False, 20),
        ("load(path, model.device)(x)", 40, True, 0),
    ],
)
def test_memory_stays_flat(growth, step, repeats, staged, devices_opened):
    heap, python_objects, resident, files_and_threads = growth(step, repeats, staged)
    assert heap < HEAP_LIMIT + DRIVER_LEAK * devices_opened
    assert python_objects < 100
    assert resident < 1 << 20
    assert files_and_threads <= 0


def test_a_pipeline_that_is_never_destroyed_shows(growth):
    step = """
from pipeline._runtime import pipelines
pipelines.call = lambda *_: None
load(path, model.device)(x)"""
    heap, *_ = growth(step, 2, True)
    assert heap > HEAP_LIMIT
