"""Buffers on the device, and moving bytes between them and the host."""

from contextlib import closing

import numpy as np
import numpy.typing as npt

from pipeline._runtime.commands import Place, transfer
from pipeline._runtime.gpu import Gpu
from pipeline._runtime.memory_types import MemoryType, Use, has_cached_memory, memory_types
from pipeline._runtime.vulkan import Handle, HandleScope, call, failure, fetch, pointer, vk
from pipeline_errors import DeviceError

ByteArray = npt.NDArray[np.uint8]

# Weights pass through a staging buffer of this size, so that they are never held twice.
STAGING_BYTES = 32 << 20
# Each read of uncached memory crosses the bus, so past this a copy by the device is faster.
FEW_BYTES = 256


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class DeviceBuffer:
    """A buffer with its own memory, freed with `scope`.

    `mapped` is its bytes where the host can reach them, which is always so for staging.
    """

    def __init__(self, gpu: Gpu, scope: HandleScope, size: int, use: Use = "resident") -> None:
        self._gpu = gpu
        self.size = round_up(max(size, 1), 4)
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        if use != "staging":
            usage |= vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
        device = gpu.handle
        self.handle = scope.create(device, "Buffer", vk.VkBufferCreateInfo(size=self.size, usage=usage))
        try:
            memory, self._type = self._allocate(use)
        except DeviceError as error:
            raise DeviceError(f"cannot allocate {self.size:,} bytes: {error}") from None
        scope.defer(call, "vkFreeMemory", device, memory, vk.ffi.NULL)
        call("vkBindBufferMemory", device, self.handle, memory, 0)
        self.mapped: ByteArray | None = None
        if self._type.is_mapped:
            address = fetch("void*", "vkMapMemory", device, memory, 0, self.size, 0)
            self.mapped = np.frombuffer(vk.ffi.buffer(address, self.size), np.uint8)

    def _allocate(self, use: Use) -> tuple[Handle, MemoryType]:
        device, memory = self._gpu.handle, vk.ffi.new("VkDeviceMemory*")
        needs = fetch("VkMemoryRequirements", "vkGetBufferMemoryRequirements", device, self.handle)
        result = vk.VK_ERROR_OUT_OF_DEVICE_MEMORY
        for memory_type in memory_types(self._gpu, use, needs.size, needs.memoryTypeBits):
            info = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=memory_type.number)
            if not (result := vk.lib.vkAllocateMemory(device, pointer(info), vk.ffi.NULL, memory)):
                return memory[0], memory_type
        raise failure(result, "vkAllocateMemory")

    def is_read_in_place(self, size: int) -> bool:
        """Whether the host reads `size` bytes sooner through `mapped` than by way of a staging buffer."""
        is_quick = self._type.is_cached or size <= FEW_BYTES
        return self._type.is_mapped and (is_quick or not has_cached_memory(self._gpu))

    def at(self, offset: int) -> Place:
        return Place(self.handle, offset)

    def window(self, offset: int, size: int) -> ByteArray:
        assert self.mapped is not None
        return self.mapped[offset : offset + size]

    def initialize(self, data: memoryview | bytes) -> None:
        """Fills the buffer with `data` and then zeros."""
        if self._type.is_cached:
            self.window(len(data), self.size)[:] = 0
        elif len(data) < self.size:
            start = len(data) - len(data) % 4
            with transfer(self._gpu) as commands:
                commands.zero(self.at(start), self.size - start)
        self.write(0, np.frombuffer(data, np.uint8))

    def write(self, offset: int, data: ByteArray) -> None:
        if self.mapped is not None:
            self.window(offset, len(data))[:] = data
            return
        with closing(HandleScope(self._gpu)) as scope:
            staging = DeviceBuffer(self._gpu, scope, min(len(data), STAGING_BYTES), "staging")
            for start in range(0, len(data), STAGING_BYTES):
                chunk = data[start : start + STAGING_BYTES]
                staging.write(0, chunk)
                with transfer(self._gpu) as commands:
                    commands.copy(staging.at(0), self.at(offset + start), len(chunk))

    def read(self, offset: int, size: int) -> ByteArray:
        if self.is_read_in_place(size):
            return self.window(offset, size).copy()
        data = np.empty(size, np.uint8)
        with closing(HandleScope(self._gpu)) as scope:
            staging = DeviceBuffer(self._gpu, scope, min(size, STAGING_BYTES), "staging")
            for start in range(0, size, STAGING_BYTES):
                chunk = data[start : start + STAGING_BYTES]
                with transfer(self._gpu) as commands:
                    commands.copy(self.at(offset + start), staging.at(0), len(chunk))
                chunk[:] = staging.window(0, len(chunk))
        return data
