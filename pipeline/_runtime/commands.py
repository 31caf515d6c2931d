"""Recording command buffers."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import Literal, NamedTuple

from pipeline._runtime.gpu import Gpu, Submission
from pipeline._runtime.vulkan import Handle, HandleScope, call, fetch, pointer, vk

Stage = Literal["compute", "transfer", "host"]


class Place(NamedTuple):
    """A position in a Vulkan buffer."""

    buffer: Handle
    offset: int


class Commands:
    """A command buffer that is being recorded."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle

    def copy(self, source: Place, destination: Place, size: int) -> None:
        if size:
            region = vk.ffi.new("VkBufferCopy*", (source.offset, destination.offset, size))
            call("vkCmdCopyBuffer", self.handle, source.buffer, destination.buffer, 1, region)

    def zero(self, place: Place, size: int) -> None:
        if size:
            call("vkCmdFillBuffer", self.handle, place.buffer, place.offset, size, 0)

    def barrier(self, before: Stage, *after: Stage) -> None:
        """Makes what stage `before` has done so far precede, and be visible to, the stages `after`."""
        stages, later_stages, barrier = _barrier(before, after)
        none = (0, vk.ffi.NULL)
        vk.lib.vkCmdPipelineBarrier(self.handle, stages, later_stages, 0, 1, pointer(barrier), *none, *none)


class CommandPool:
    """Command buffers that last as long as `scope`, which this keeps alive. For one thread at a time."""

    def __init__(self, gpu: Gpu, scope: HandleScope) -> None:
        self._device, self._scope = gpu.handle, scope
        info = vk.VkCommandPoolCreateInfo(queueFamilyIndex=gpu.adapter.queue_family)
        self._pool = scope.create(gpu.handle, "CommandPool", info)

    @contextmanager
    def record(self, is_repeated: bool = False) -> Iterator[Commands]:
        """A command buffer that `is_repeated` may be in flight several times at once."""
        info = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        handle = fetch("VkCommandBuffer", "vkAllocateCommandBuffers", self._device, pointer(info))
        flags = vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT if is_repeated else 0
        begin = vk.VkCommandBufferBeginInfo(flags=flags)
        call("vkBeginCommandBuffer", handle, pointer(begin))
        yield Commands(handle)
        call("vkEndCommandBuffer", handle)


@contextmanager
def transfer(gpu: Gpu) -> Iterator[Commands]:
    """Records copies and fills, and runs them once when the block ends."""
    with closing(HandleScope(gpu)) as scope:
        with CommandPool(gpu, scope).record() as commands:
            yield commands
            commands.barrier("transfer", "transfer", "compute", "host")
        gpu.run(Submission([[commands.handle]]))


@cache
def _barrier(before: Stage, after: tuple[Stage, ...]) -> tuple[int, int, Handle]:
    stage, _, writes = _stage_flags(before)
    later_stages = later_accesses = 0
    for later_stage, later_reads, later_writes in map(_stage_flags, after):
        later_stages |= later_stage
        later_accesses |= later_reads | later_writes
    return stage, later_stages, vk.VkMemoryBarrier(srcAccessMask=writes, dstAccessMask=later_accesses)


def _stage_flags(stage: Stage) -> tuple[int, int, int]:
    """A stage's pipeline bit, and the access bits of its reads and of its writes."""
    if stage == "compute":
        return (
            vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
            vk.VK_ACCESS_SHADER_READ_BIT,
            vk.VK_ACCESS_SHADER_WRITE_BIT,
        )
    if stage == "transfer":
        return (
            vk.VK_PIPELINE_STAGE_TRANSFER_BIT,
            vk.VK_ACCESS_TRANSFER_READ_BIT,
            vk.VK_ACCESS_TRANSFER_WRITE_BIT,
        )
    return vk.VK_PIPELINE_STAGE_HOST_BIT, vk.VK_ACCESS_HOST_READ_BIT, 0
