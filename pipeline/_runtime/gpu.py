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

    Each batch goes to the queue by itself.
    """

    def __init__(self, batches: Sequence[Sequence[Handle]]) -> None:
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
        """Two fences, made on first use: a driver that only compiles cannot make any."""
        fences = [self._scope.create(self.handle, "Fence", vk.VkFenceCreateInfo()) for _ in range(2)]
        return vk.ffi.new("VkFence[]", fences)

    def run(self, submission: Submission) -> None:
        """Submits work and waits for it. Nothing is in flight between calls, even after an interrupt."""
        lib, device = vk.lib, self.handle
        with self._queue_lock:
            fences = self._fences
            try:
                if submission.leading:
                    self._submit_leading(submission.leading)
                if result := (
                    lib.vkResetFences(device, 1, fences)
                    or lib.vkQueueSubmit(self.queue, 1, submission.last, fences[0])
                    or lib.vkWaitForFences(device, 1 + bool(submission.leading), fences, True, _FOREVER)
                ):
                    check(result, "running on the device")
            except BaseException:
                lib.vkQueueWaitIdle(self.queue)
                raise

    def _submit_leading(self, batches: Sequence[Handle]) -> None:
        """Two are in flight at most: the device never waits for the host, nor an interrupt for long.

        The fences take turns, so that the first is free at the end.
        """
        for number, batch in enumerate(batches):
            turn = (len(batches) - number) % 2
            call("vkResetFences", self.handle, 1, self._fences + turn)
            call("vkQueueSubmit", self.queue, 1, batch, self._fences[turn])
            if number:
                call("vkWaitForFences", self.handle, 1, self._fences + (1 - turn), True, _FOREVER)
