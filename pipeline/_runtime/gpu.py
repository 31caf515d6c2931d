"""An open Vulkan device and its one queue."""

import threading
from collections.abc import Sequence
from functools import cached_property

from pipeline._runtime.adapter import Adapter
from pipeline._runtime.process import current_process, require_no_inherited_device
from pipeline._runtime.vulkan import Handle, HandleScope, call, chain, check, fetch, pointer, vk

_FOREVER = 2**64 - 1


class Submission:
    """Command buffers to run in order, described once so that a call builds nothing.

    Each of `body` goes to the queue by itself, the first along with `before` and the last with `after`.
    """

    def __init__(
        self, body: Sequence[Handle], before: Sequence[Handle] = (), after: Sequence[Handle] = ()
    ) -> None:
        batches = [[buffer] for buffer in body]
        batches[0][:0] = before
        batches[-1] += after
        self._infos = [vk.VkSubmitInfo(pCommandBuffers=batch) for batch in batches]
        *self.leading, self.last = map(pointer, self._infos)


class Gpu:
    """A logical device, which lasts as long as anything refers to it.

    `staged` treats its memory as out of the host's reach, even where it is not.
    """

    def __init__(self, adapter: Adapter, staged: bool = False) -> None:
        self.adapter = adapter
        self.staged = staged
        self.process, name = current_process(), adapter.info.name
        if name.startswith("SwiftShader"):
            # All of its devices share one pool of threads.
            require_no_inherited_device(name)
        queue = vk.VkDeviceQueueCreateInfo(
            queueFamilyIndex=adapter.queue_family, queueCount=1, pQueuePriorities=[1.0]
        )
        info = vk.VkDeviceCreateInfo(
            pQueueCreateInfos=[queue], ppEnabledExtensionNames=adapter.features.extensions
        )
        features = adapter.features.enabling_structures()
        self.handle = fetch("VkDevice", "vkCreateDevice", adapter.handle, chain(info, *features), vk.ffi.NULL)
        self._scope = HandleScope(adapter)
        self._scope.defer(call, "vkDestroyDevice", self.handle, vk.ffi.NULL)
        self.process.open_devices.update([name])
        self._scope.defer(self.process.open_devices.subtract, [name])
        self.queue = fetch("VkQueue", "vkGetDeviceQueue", self.handle, adapter.queue_family, 0)
        self._queue_lock = threading.Lock()

    @cached_property
    def _fences(self) -> Handle:
        """One fence, made on first use: a driver that only compiles cannot make any."""
        return vk.ffi.new("VkFence[]", [self._scope.create(self.handle, "Fence", vk.VkFenceCreateInfo())])

    def run(self, submission: Submission) -> None:
        """Submits work and waits for it. Nothing is in flight between calls, even after an interrupt."""
        lib, device = vk.lib, self.handle
        with self._queue_lock:
            fences = self._fences
            try:
                for batch in submission.leading:
                    call("vkQueueSubmit", self.queue, 1, batch, vk.ffi.NULL)
                if result := (
                    lib.vkResetFences(device, 1, fences)
                    or lib.vkQueueSubmit(self.queue, 1, submission.last, fences[0])
                    or lib.vkWaitForFences(device, 1, fences, True, _FOREVER)
                ):
                    check(result, "running on the device")
            except BaseException:
                lib.vkQueueWaitIdle(self.queue)
                raise
