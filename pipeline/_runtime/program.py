"""An artifact on a device: its buffers, its pipelines, and the descriptors that join them."""

from collections.abc import Sequence

from pipeline._artifact.manifest import Dispatch, Span
from pipeline._runtime.commands import Commands, Place, transfer
from pipeline._runtime.memory import ByteArray, DeviceBuffer
from pipeline._runtime.schedule import Piece
from pipeline._runtime.shared import SharedProgram
from pipeline._runtime.state import is_random_state
from pipeline._runtime.vulkan import Handle, HandleScope, call, fetch, pointer, vk
from pipeline_errors import UsageError


class LoadedProgram:
    """What the entry points of one model share. `scope` owns its state, its arenas and its descriptors.

    Reset or copy its state before the first call.
    """

    def __init__(self, shared: SharedProgram, scope: HandleScope) -> None:
        self.shared, self.gpu, self.manifest = shared, shared.gpu, shared.manifest
        self.scope = scope
        self.buffers = [
            shared.weights.get(index) or DeviceBuffer(self.gpu, scope, buffer.size)
            for index, buffer in enumerate(self.manifest.buffers)
        ]
        for buffer, described in zip(self.buffers, self.manifest.buffers, strict=True):
            if described.kind == "arena":
                buffer.initialize(b"")
        self._initial_state, self._pipelines = shared.initial_state, shared.pipelines
        # Torn means half written: something began to write the state, and has not succeeded.
        self.is_state_torn = False

    def place(self, span: Span) -> Place:
        return self.buffers[span.buffer].at(span.offset)

    def read(self, span: Span) -> ByteArray:
        return self.buffers[span.buffer].read(span.offset, span.size)

    def reset_state(self) -> None:
        self.is_state_torn = bool(self._initial_state)
        for index, data in self._initial_state.items():
            self.buffers[index].initialize(data)
        self.is_state_torn = False

    def copy_state(self, other: "LoadedProgram") -> None:
        with transfer(self.gpu) as commands:
            for index in self._initial_state:
                source = other.buffers[index]
                commands.copy(source.at(0), self.buffers[index].at(0), source.size)

    def write_state(self, pieces: Sequence[tuple[Span, ByteArray]]) -> None:
        """Only all of it can replace a torn state."""
        if len(pieces) < len(self.manifest.state):
            self.require_whole_state()
        self.is_state_torn = bool(pieces)
        for span, data in pieces:
            self.buffers[span.buffer].write(span.offset, data)
        self.is_state_torn = False

    def can_tear_state(self, dispatches: Sequence[Dispatch]) -> bool:
        """Whether they write any state but that of the random ops, every value of which is sound."""
        bindings = (binding for dispatch in dispatches for binding in dispatch.bindings)
        written = {b.span for b in bindings if b.writes and b.span.buffer in self._initial_state}
        return bool(written - {piece.span for piece in self.manifest.state if is_random_state(piece)})

    def require_whole_state(self) -> None:
        if self.is_state_torn:
            raise UsageError(
                "an earlier call failed while it changed the model's state: "
                "call reset() first, or set_state() with all of it"
            )

    def bind(self, dispatches: Sequence[Dispatch]) -> list[Handle]:
        """A descriptor set for each dispatch."""
        if not dispatches:
            return []
        count = sum(len(dispatch.bindings) for dispatch in dispatches)
        size = vk.VkDescriptorPoolSize(type=vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, descriptorCount=count)
        info = vk.VkDescriptorPoolCreateInfo(maxSets=len(dispatches), pPoolSizes=[size])
        pool = self.scope.create(self.gpu.handle, "DescriptorPool", info)
        return [self._descriptor_set(pool, dispatch) for dispatch in dispatches]

    def launch(self, commands: Commands, dispatch: Dispatch, descriptors: Handle, piece: Piece) -> None:
        compute, layout = vk.VK_PIPELINE_BIND_POINT_COMPUTE, self._pipelines.layout(dispatch).pipeline
        call("vkCmdBindPipeline", commands.handle, compute, self._pipelines.pipeline(dispatch))
        call("vkCmdBindDescriptorSets", commands.handle, compute, layout, 0, 1, [descriptors], 0, vk.ffi.NULL)
        if any(piece.base):
            call("vkCmdDispatchBase", commands.handle, *piece.base, *piece.grid)
        else:
            call("vkCmdDispatch", commands.handle, *piece.grid)

    def _descriptor_set(self, pool: Handle, dispatch: Dispatch) -> Handle:
        layout = self._pipelines.layout(dispatch).descriptors
        info = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[layout])
        descriptors = fetch("VkDescriptorSet", "vkAllocateDescriptorSets", self.gpu.handle, pointer(info))
        spans = [(*self.place(binding.span), binding.span.size) for binding in dispatch.bindings]
        ranges = vk.ffi.new("VkDescriptorBufferInfo[]", spans)
        writes = [
            {
                "sType": vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                "dstSet": descriptors,
                "dstBinding": number,
                "descriptorCount": 1,
                "descriptorType": vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                "pBufferInfo": ranges + number,
            }
            for number in range(len(spans))
        ]
        call("vkUpdateDescriptorSets", self.gpu.handle, len(writes), writes, 0, vk.ffi.NULL)
        return descriptors
