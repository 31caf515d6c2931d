"""Forked workers, and systems other than this one."""

import sys

import pytest

from pipeline.runtime import devices
from support.handmade import accumulator
from support.tools import run

FORKING = """
import multiprocessing, sys
import numpy as np
from pipeline import DeviceError
from pipeline.runtime import load

def work():
    global model, device, tensor
    uses = model, model["peek"], model.state, model.reset, tensor.numpy
    for use in (*uses, lambda: device.upload(x), lambda: load(path, device)):
        try:
            use()
        except DeviceError as error:
            print("spawn" in str(error))
    model.close()
    del model, device, tensor
    try:
        print(load(path)["step"](x), flush=True)
    except DeviceError:
        print("refused", flush=True)

path, x = sys.argv[1], np.ones(4, np.int32)
model = load(path)
device, tensor = model.device, model["step"].on_device(x)
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
print(worker.exitcode, model["step"](x))
"""

# No library opens by a bare name, and one opens where Homebrew puts it.
ELSEWHERE = """
import importlib.util, runpy, sys, types
import pipeline_errors
system, present = sys.argv[1:]
folder = importlib.util.find_spec("vulkan").submodule_search_locations[0]
real = runpy.run_path(f"{folder}/_vulkancache.py")["ffi"]

class Ffi:
    def __getattr__(self, name):
        return getattr(real, name)

    def dlopen(self, name):
        return real.dlopen("libvulkan.so.1" if name == present else "/no/such/library")

sys.modules["vulkan._vulkancache"] = types.SimpleNamespace(ffi=Ffi())
import pipeline.runtime  # What it needs of Python must load as on this system.
sys.platform = system
for name in [name for name in sys.modules if name.startswith(("pipeline._runtime", "pipeline.runtime"))]:
    del sys.modules[name]
try:
    print(importlib.import_module("pipeline.runtime").Device())
except pipeline_errors.DeviceError as error:
    print(error)
"""


def test_a_forked_worker_refuses_its_parents_model_and_never_hangs(each_driver, tmp_path):
    accumulator().save(tmp_path / "model.vkm")
    printed = run(sys.executable, "-W", "ignore", "-c", FORKING, tmp_path / "model.vkm")
    own = "refused" if devices()[0].name.startswith("SwiftShader") else "[2 3 4 1]"
    assert printed.splitlines() == [*["True"] * 7, own, "0 [3 4 5 2]"]


@pytest.mark.parametrize(
    ("system", "library", "expected"),
    [
        ("darwin", "/opt/homebrew/lib/libvulkan.1.dylib", "<Device 0"),
        ("darwin", "/usr/local/lib/libMoltenVK.dylib", "<Device 0"),
        ("darwin", "none", "brew install molten-vk"),
        ("win32", "none", "driver from its maker"),
    ],
)
def test_each_system_has_its_own_places_for_vulkan_and_its_own_advice(driver, system, library, expected):
    printed = run(sys.executable, "-c", ELSEWHERE, system, library)
    assert expected in printed
    assert "apt install" not in printed
