"""Memory stays flat. Each case has a process of its own, where nothing else allocates."""

import subprocess
import sys

import pytest

from support.handmade import biased, program

SCRIPT = """
import ctypes, gc, os, sys
import numpy as np
from pipeline.runtime import Device, load

class Heap(ctypes.Structure):
    _fields_ = [("other", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("more", ctypes.c_size_t * 2),
                ("used", ctypes.c_size_t), ("rest", ctypes.c_size_t * 2)]

def usage():
    gc.collect()
    heap = ctypes.CFUNCTYPE(Heap)(("mallinfo2", ctypes.CDLL(None)))()
    resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
    handles = len(os.listdir("/proc/self/fd") + os.listdir("/proc/self/task"))
    return np.array([heap.mapped + heap.used, sys.getallocatedblocks(), resident, handles])

path, step, repeats, staged = sys.argv[1:]
step, x = compile(step, "step", "exec"), np.arange(4, dtype=np.int32)
model = load(path, Device(_staged=staged == "True"))
for _ in range(30):
    exec(step)
before = usage()
for _ in range(int(repeats)):
    exec(step)
print(*(usage() - before))
"""

# lavapipe 26 itself loses 3.4 kB between a bare vkCreateDevice and vkDestroyDevice.
DRIVER_LEAK = 4096


@pytest.mark.parametrize(
    ("step", "repeats", "staged", "devices_opened"),
    [
        ("model(x)", 10_000, False, 0),
        ("model(x=x)", 10_000, True, 0),
        ("x = model.on_device(x)", 2_000, True, 0),
        ("with load(path) as other: other(x)", 200, False, 200),
        ("load(path, model.device)(x)", 200, True, 0),
    ],
)
def test_memory_stays_flat(driver, use_driver, tmp_path, step, repeats, staged, devices_opened):
    use_driver(driver, validate=False)
    program(biased()).save(tmp_path / "model.vkm")
    command = [sys.executable, "-c", SCRIPT, tmp_path / "model.vkm", step, str(repeats), str(staged)]
    heap, python_objects, resident, files_and_threads = map(int, subprocess.check_output(command).split())
    assert heap < 100_000 + DRIVER_LEAK * devices_opened
    assert python_objects < 1000
    assert resident < 8 << 20
    assert files_and_threads <= 0
