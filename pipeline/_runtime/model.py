"""A model on a Vulkan device."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

from pipeline._artifact.manifest import EntryPoint
from pipeline._runtime.arrays import Array, bytes_of, view_as
from pipeline._runtime.base_model import BaseModel
from pipeline._runtime.device import Device, DeviceTensor
from pipeline._runtime.entry_point import LoadedEntryPoint
from pipeline._runtime.ports import allocate_staging
from pipeline._runtime.program import LoadedProgram
from pipeline._runtime.shared import SharedProgram
from pipeline._runtime.signature import Argument
from pipeline_errors import InputError


class Model(BaseModel):
    """A loaded model, from `load`. Threads may share one: their calls take turns."""

    def __init__(self, shared: SharedProgram, device: Device, parent: LoadedProgram | None = None) -> None:
        super().__init__(shared.manifest.entry_points, shared.manifest.state)
        self._process = device._gpu.process
        self._device = device
        self._scope = shared.new_scope()
        try:
            self._program = LoadedProgram(shared, self._scope)
            if parent:
                self._program.copy_state(parent)
            else:
                self._program.reset_state()
            staging = allocate_staging(self._program)
            self._loaded_entries = {
                entry.name: LoadedEntryPoint(self._program, entry, staging) for entry in self._entries
            }
        except BaseException:
            self._scope.close()
            raise
        first, *others = self._entries
        self._only_entry = None if others or first.changes else self._loaded_entries[first.name]

    def __call__(self, /, *inputs: Any, **named_inputs: object) -> Any:
        # The usual call skips the general matching, which would cost as much as a small model's run.
        with self._locked():
            only = self._only_entry
            if only is not None and not named_inputs and (recording := only.ready_for(inputs)):
                results = recording.call_on_host(inputs)
                return results[0] if len(results) == 1 else tuple(results)
        return super().__call__(*inputs, **named_inputs)

    @property
    def device(self) -> Device:
        self._require_open()
        return self._device

    def _locked(self) -> AbstractContextManager[bool]:
        # This comes first, since a fork may have copied the lock while another thread held it.
        self._process.require_current()
        return self._lock

    def _run(self, entry: EntryPoint, arguments: Sequence[Argument], on_device: bool) -> list[Any]:
        for tensor, argument in zip(entry.inputs, arguments, strict=True):
            if isinstance(argument, DeviceTensor) and argument.device is not self._device:
                raise InputError(
                    f"input {tensor.name!r} is on another Device. "
                    "Load both models on the same one, as in load(path, device=other_model.device)"
                )
        recording = self._loaded_entries[entry.name].at([argument.shape for argument in arguments])
        stays = [on_device] * len(entry.outputs)
        stays += [isinstance(arguments[change.input], DeviceTensor) for change in entry.changes]
        return recording.call(arguments, self._device, stays)

    def _reset(self) -> None:
        self._program.reset_state()

    def _accept_torn_state(self) -> None:
        """Allows calls after a failed one without a reset, for a caller that will not read what it wrote."""
        with self._locked():
            if not self._closed:
                self._program.is_state_torn = False

    def _read_state(self) -> dict[str, Array]:
        program = self._program
        program.require_whole_state()
        return {t.name: view_as(program.read(t.span), t.shape, t.dtype) for t in program.manifest.state}

    def _write_state(self, arrays: Mapping[str, Array]) -> None:
        self._program.write_state([(self._pieces[name].span, bytes_of(x)) for name, x in arrays.items()])

    def _fork(self) -> Self:
        self._program.require_whole_state()
        return type(self)(self._program.shared, self._device, self._program)

    def _release(self) -> None:
        self._only_entry = None
        # Dropping these lets the device close, even while the caller still holds the model.
        del self._loaded_entries, self._program, self._device
        self._scope.close()
