"""An open Vulkan device and its one queue."""

import threading
from collections.abc import Sequence
from functools import cached_property

from pipeline._runtime.adapter import Adapter
from pipeline._runtime.vulkan import Handle, Scope, call, chain, check, fetch, pointer, vk

_FOREVER = 2**64 - 1


class Submission:
    """Command buffers to run in order, described once so that a call builds nothing."""

    def __init__(self, command_buffers: Sequence[Handle]) -> None:
        self._info = vk.VkSubmitInfo(pCommandBuffers=list(command_buffers))
        self.pointer = pointer(self._info)


class Gpu:
    """A logical device, which lasts as long as anything refers to it.

    `staged` treats its memory as a discrete GPU's even where the host could map it.
    """

    def __init__(self, adapter: Adapter, staged: bool = False) -> None:
        self.adapter = adapter
        self.staged = staged or adapter.info.kind == "discrete"
        queue = vk.VkDeviceQueueCreateInfo(
            queueFamilyIndex=adapter.queue_family, queueCount=1, pQueuePriorities=[1.0]
        )
        info = vk.VkDeviceCreateInfo(
            pQueueCreateInfos=[queue], ppEnabledExtensionNames=adapter.features.extensions
        )
        features = adapter.features.enabling_structures()
        self.handle = fetch("VkDevice", "vkCreateDevice", adapter.handle, chain(info, *features), vk.ffi.NULL)
        self._scope = Scope(adapter)
        self._scope.defer(call, "vkDestroyDevice", self.handle, vk.ffi.NULL)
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
                result = (
                    lib.vkResetFences(device, 1, fences)
                    or lib.vkQueueSubmit(self.queue, 1, submission.pointer, fences[0])
                    or lib.vkWaitForFences(device, 1, fences, True, _FOREVER)
                )
            except BaseException:
                lib.vkQueueWaitIdle(self.queue)
                raise
        if result:
            check(result, "running on the device")
