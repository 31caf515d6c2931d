"""The C runtime, built as a user builds it, behind the interface and the exceptions of the Python one."""

import io
import re
import weakref
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import cffi
import numpy as np

from pipeline._artifact import Artifact
from pipeline._artifact.dtypes import numpy_dtype
from pipeline._runtime.vulkan import chain, vk
from pipeline.runtime import Device
from pipeline_errors import ArtifactError, DeviceError, InputError, UsageError
from support.command import command
from support.disguise import LOCAL, Intercepted
from support.tools import missing, require_program, run

_ERRORS = dict(
    enumerate([UsageError, ArtifactError, DeviceError, InputError, MemoryError, CancelledError], 1)
)
_VULKAN_TYPES = """
typedef void *VkInstance, *VkPhysicalDevice, *VkDevice, *VkQueue, *PFN_vkGetInstanceProcAddr;
typedef void VkDeviceCreateInfo;
"""


def build(sources, folder, *definitions):
    """Any warning is an error."""
    if not Path("/usr/include/vulkan/vulkan_core.h").exists():
        missing("libvulkan-dev")
    flags = [f"-D{definition}" for definition in ("VKM_WARNINGS_AS_ERRORS=ON", *definitions)]
    run(require_program("cmake"), "-S", sources, "-B", folder, *flags)
    run("cmake", "--build", folder)
    return folder


class CRuntime:
    def __init__(self, folder):
        self.sources = folder / "vkm"
        command("export-runtime", self.sources).succeeded()
        self.folder = build(self.sources, folder / "build", "BUILD_SHARED_LIBS=ON")
        self.command = self.folder / "vkm-run"
        header = (self.sources / "include/vkm.h").read_text().partition('extern "C" {\n#endif')[2]
        self.ffi = cffi.FFI()
        self.ffi.cdef(_VULKAN_TYPES + header.partition("#ifdef __cplusplus")[0].replace("VKM_API", ""))
        self.lib = self.ffi.dlopen(str(self.folder / "libvkm.so"))

    def text(self, characters):
        return self.ffi.string(characters).decode()

    def string(self, text):
        return self.ffi.NULL if text is None else str(text).encode()

    def check(self, status):
        if status.code:
            raise _ERRORS[status.code](self.text(status.message))
        assert not self.text(status.message)

    def fetch(self, kind, function, *arguments):
        made = self.ffi.new(f"{kind}**")
        self.check(getattr(self.lib, function)(*arguments, made))
        return made[0]

    def open_artifact(self, source, stack):
        """A file by its path, and an `Artifact` or bytes from memory, at an odd address."""
        if isinstance(source, Artifact):
            source.save(stream := io.BytesIO())
            source = stream.getvalue()
        if isinstance(source, bytes):
            memory = self.ffi.new("char[]", b"?" + source)
            stack.callback(self.ffi.release, memory)
            artifact = self.fetch("vkm_artifact", "vkm_artifact_open_memory", memory + 1, len(source))
        else:
            artifact = self.fetch("vkm_artifact", "vkm_artifact_open", self.string(source))
        stack.callback(self.lib.vkm_artifact_close, artifact)
        return artifact

    def open_device(self, device, stack):
        """A `Device` is adopted. Calls then pass through `vk.lib`, where disguises and recorders are."""
        if device is None and isinstance(vk.lib, Intercepted):
            device = Device()
        if isinstance(device, Device):
            opened = self.fetch("vkm_device", "vkm_device_adopt", self.vulkan_of(device, stack))
        else:
            opened = self.fetch("vkm_device", "vkm_device_open", self.string(device))
        stack.callback(self.lib.vkm_device_close, opened)
        return opened

    def vulkan_of(self, device, stack):
        gpu, features = device._gpu, device._gpu.adapter.features
        info = vk.VkDeviceCreateInfo(ppEnabledExtensionNames=features.extensions)
        structures, functions = features.enabling_structures(), _Functions(gpu.staged)
        stack.callback(id, (device, info, structures, functions))
        handles = {
            "instance": gpu.adapter.instance.handle,
            "physical_device": gpu.adapter.handle,
            "device": gpu.handle,
            "device_info": chain(info, *structures),
            "queue": gpu.queue,
            "get_instance_proc_addr": functions.find(None, vk.ffi.new("char[]", b"vkGetInstanceProcAddr")),
        }
        fields = {name: self.ffi.cast("void*", handle) for name, handle in handles.items()}
        fields |= {"api_version": vk.VK_MAKE_VERSION(1, 3, 0), "queue_family": gpu.adapter.queue_family}
        return self.ffi.new("vkm_vulkan*", fields)

    def read(self, source):
        with ExitStack() as stack:
            self.open_artifact(source, stack)

    def load(self, source, device=None, cache=None):
        with ExitStack() as lasting, ExitStack() as passing:
            artifact = self.open_artifact(source, passing)
            opened = self.open_device(device, lasting)
            model = self.fetch("vkm_model", "vkm_model_load", opened, artifact, self.string(cache or None))
            return CModel(self, model, _OpenDevice(lasting.pop_all()))


class _OpenDevice:
    """It closes once no model refers to it."""

    def __init__(self, stack):
        weakref.finalize(self, stack.close).atexit = False


class CModel:
    def __init__(self, runtime, handle, device):
        self.runtime, self.handle, self._device = runtime, handle, weakref.ref(device)
        self.close = weakref.finalize(self, lambda _device: runtime.lib.vkm_model_free(handle), device)
        self.close.atexit = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def __getitem__(self, name):
        return partial(self, entry=name)

    def __call__(self, *inputs, entry=None, function="vkm_model_run_in_place"):
        runtime, ffi = self.runtime, self.runtime.ffi
        given, _alive = self.tensors(inputs)
        results, count = ffi.new("vkm_tensor**"), ffi.new("size_t*")
        run = getattr(runtime.lib, function)
        runtime.check(run(self.handle, runtime.string(entry), given, len(given), results, count))
        found = tuple(map(self.array, results[0][0 : count[0]]))
        return found[0] if len(found) == 1 else found

    def tensors(self, values):
        """Also gives what they point to, which the caller must keep alive."""
        ffi, arrays = self.runtime.ffi, [np.asarray(value, order="C") for value in values]
        names = [ffi.new("char[]", array.dtype.name.encode()) for array in arrays]
        tensors = [
            (name, array.ndim, array.shape, ffi.cast("void*", array.ctypes.data), array.nbytes)
            for name, array in zip(names, arrays, strict=True)
        ]
        return ffi.new("vkm_tensor[]", tensors), (arrays, names)

    def array(self, tensor):
        data, dtype = self.runtime.ffi.buffer(tensor.data, tensor.size)[:], self.runtime.text(tensor.dtype)
        return np.frombuffer(data, numpy_dtype(dtype)).reshape(tuple(tensor.shape)[: tensor.rank])

    def reset(self):
        self.runtime.check(self.runtime.lib.vkm_model_reset(self.handle))

    def state(self):
        state = self.runtime.fetch("vkm_state", "vkm_model_state", self.handle)
        pieces = {self.runtime.text(state.names[n]): self.array(state.tensors[n]) for n in range(state.count)}
        self.runtime.lib.vkm_state_free(state)
        return pieces

    def set_state(self, pieces):
        ffi, (tensors, _alive) = self.runtime.ffi, self.tensors(pieces.values())
        texts = [ffi.new("char[]", name.encode()) for name in pieces]
        names = ffi.new("char*[]", texts)
        state = ffi.new("vkm_state*", (len(pieces), names, tensors))
        self.runtime.check(self.runtime.lib.vkm_model_set_state(self.handle, state))

    def seed(self, seed):
        self.runtime.check(self.runtime.lib.vkm_model_seed(self.handle, seed))

    def fork(self):
        return CModel(
            self.runtime, self.runtime.fetch("vkm_model", "vkm_model_fork", self.handle), self._device()
        )

    def cancel(self):
        self.runtime.lib.vkm_model_cancel(self.handle)


class _Functions:
    """Vulkan's functions as C pointers. `staged` splits each type of memory between device and host."""

    def __init__(self, staged):
        self.staged, self.pointers = staged, {}

    def find(self, _, characters):
        name = vk.ffi.string(characters).decode()
        if name not in self.pointers:
            self.pointers[name] = vk.ffi.callback(f"PFN_{name}", partial(self.call, name))
        return vk.ffi.cast("PFN_vkVoidFunction", self.pointers[name])

    def call(self, name, *arguments):
        if re.fullmatch("vkGet(Instance|Device)ProcAddr", name):
            return self.find(*arguments)
        if self.staged and name == "vkAllocateMemory":
            arguments[1].memoryTypeIndex %= self.type_count
        result = getattr(vk.lib, name)(*arguments)
        if self.staged and name == "vkGetBufferMemoryRequirements":
            arguments[2].memoryTypeBits *= 1 + (1 << self.type_count)
        if self.staged and name == "vkGetPhysicalDeviceMemoryProperties":
            memory = arguments[1]
            self.type_count = memory.memoryTypeCount
            types = [
                (memory_type.propertyFlags, memory_type.heapIndex)
                for memory_type in memory.memoryTypes[0 : self.type_count]
            ]
            memory.memoryTypes = [(flags & mask, heap) for mask in (LOCAL, ~LOCAL) for flags, heap in types]
            memory.memoryTypeCount *= 2
        return result
