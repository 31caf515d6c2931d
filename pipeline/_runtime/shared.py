"""The part of a loaded artifact that no call changes."""

from pathlib import Path

from pipeline._artifact import Artifact
from pipeline._runtime.gpu import Gpu
from pipeline._runtime.memory import DeviceBuffer
from pipeline._runtime.needs import check_needs
from pipeline._runtime.pipelines import Pipelines
from pipeline._runtime.vulkan import HandleScope


class SharedProgram:
    """The weights and pipelines of a model and its forks. They are freed with the last of those."""

    def __init__(self, gpu: Gpu, artifact: Artifact, cache_folder: Path | None) -> None:
        gpu.process.require_current()
        artifact._require_unchanged()
        check_needs(artifact, gpu.adapter)
        self.gpu, self.manifest = gpu, artifact.manifest
        self._scope, self._users = HandleScope(gpu), set[int]()
        self.weights: dict[int, DeviceBuffer] = {}
        self.initial_state: dict[int, bytes] = {}
        try:
            for index, buffer in enumerate(self.manifest.buffers):
                data = artifact.data.get(index, b"")
                if buffer.kind == "weights":
                    self.weights[index] = DeviceBuffer(gpu, self._scope, buffer.size)
                    self.weights[index].initialize(data)
                elif buffer.kind == "state":
                    # A copy, so that the artifact's file may change or go. Trailing zeros need not be kept.
                    self.initial_state[index] = bytes(data).rstrip(b"\0")
            self.pipelines = Pipelines(gpu, self._scope, artifact, cache_folder)
        except BaseException:
            self._scope.close()
            raise

    def new_scope(self) -> HandleScope:
        """A scope for one model's own objects, which keeps the shared ones until it closes."""
        scope = HandleScope(self.gpu)
        self._users.add(id(scope))
        scope.defer(self._leave, id(scope))
        return scope

    def _leave(self, user: int) -> None:
        # No lock: the garbage collector may call this at any point of any thread, and closing twice is safe.
        self._users.remove(user)
        if not self._users:
            self._scope.close()
