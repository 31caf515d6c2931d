"""Buffers on the device, and moving bytes between them and the host."""

from contextlib import closing

import numpy as np
import numpy.typing as npt

from pipeline._runtime.commands import Place, transfer
from pipeline._runtime.gpu import Gpu
from pipeline._runtime.vulkan import Scope, call, fetch, pointer, vk
from pipeline_errors import DeviceError

ByteArray = npt.NDArray[np.uint8]

# Weights pass through a staging buffer of this size, so that they are never held twice.
STAGING_BYTES = 32 << 20


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Allocation:
    """A buffer with its own memory, freed with `scope`: on the device, or else for `staging` on the host.

    `mapped` is its bytes where the host can reach them, which is always so for staging.
    """

    def __init__(self, gpu: Gpu, scope: Scope, size: int, staging: bool = False) -> None:
        self._gpu = gpu
        self.size = round_up(max(size, 1), 4)
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        if not staging:
            usage |= vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
        device = gpu.handle
        self.handle = scope.create(device, "Buffer", vk.VkBufferCreateInfo(size=self.size, usage=usage))
        needs = fetch("VkMemoryRequirements", "vkGetBufferMemoryRequirements", device, self.handle)
        memory_type, is_mapped = _choose_memory_type(gpu, needs.memoryTypeBits, staging)
        info = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=memory_type)
        try:
            memory = fetch("VkDeviceMemory", "vkAllocateMemory", device, pointer(info), vk.ffi.NULL)
        except DeviceError as error:
            raise DeviceError(f"cannot allocate {self.size:,} bytes: {error}") from None
        scope.defer(call, "vkFreeMemory", device, memory, vk.ffi.NULL)
        call("vkBindBufferMemory", device, self.handle, memory, 0)
        self.mapped: ByteArray | None = None
        if is_mapped:
            address = fetch("void*", "vkMapMemory", device, memory, 0, self.size, 0)
            self.mapped = np.frombuffer(vk.ffi.buffer(address, self.size), np.uint8)

    def at(self, offset: int) -> Place:
        return Place(self.handle, offset)

    def window(self, offset: int, size: int) -> ByteArray:
        assert self.mapped is not None
        return self.mapped[offset : offset + size]

    def initialize(self, data: memoryview | bytes) -> None:
        """Fills the buffer with `data` and then zeros."""
        if self.mapped is not None:
            self.mapped[len(data) :] = 0
        elif len(data) < self.size:
            start = len(data) - len(data) % 4
            with transfer(self._gpu) as commands:
                commands.zero(self.at(start), self.size - start)
        self.write(0, np.frombuffer(data, np.uint8))

    def write(self, offset: int, data: ByteArray) -> None:
        if self.mapped is not None:
            self.window(offset, len(data))[:] = data
            return
        with closing(Scope(self._gpu)) as scope:
            staging = Allocation(self._gpu, scope, min(len(data), STAGING_BYTES), staging=True)
            for start in range(0, len(data), STAGING_BYTES):
                chunk = data[start : start + STAGING_BYTES]
                staging.write(0, chunk)
                with transfer(self._gpu) as commands:
                    commands.copy(staging.at(0), self.at(offset + start), len(chunk))

    def read(self, offset: int, size: int) -> ByteArray:
        if self.mapped is not None:
            return self.window(offset, size).copy()
        data = np.empty(size, np.uint8)
        with closing(Scope(self._gpu)) as scope:
            staging = Allocation(self._gpu, scope, min(size, STAGING_BYTES), staging=True)
            for start in range(0, size, STAGING_BYTES):
                chunk = data[start : start + STAGING_BYTES]
                with transfer(self._gpu) as commands:
                    commands.copy(self.at(offset + start), staging.at(0), len(chunk))
                chunk[:] = staging.window(0, len(chunk))
        return data


def _choose_memory_type(gpu: Gpu, allowed: int, staging: bool) -> tuple[int, bool]:
    """The best of the allowed memory types, and whether to map it."""
    local = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
    visible = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
    # The host reads uncached memory so slowly that a staged copy is better.
    cached = visible | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
    wishes = [cached, visible] if staging else [local] if gpu.staged else [local | cached, local]
    memory = gpu.adapter.memory
    for wish in wishes:
        # Vulkan lists the types so that the first which fits has no needless property.
        for index in range(memory.memoryTypeCount):
            if allowed >> index & 1 and memory.memoryTypes[index].propertyFlags & wish == wish:
                return index, wish != local
    raise DeviceError(f"{gpu.adapter.info.name} has no memory for storage buffers")
