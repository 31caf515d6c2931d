"""A model on a device, as its user sees it."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pipeline._artifact import Artifact
from pipeline.runtime._arrays import Array, is_torch, to_torch, view_as
from pipeline.runtime._device import Device, DeviceTensor
from pipeline.runtime._function import Function, allocate_staging
from pipeline.runtime._needs import check_needs
from pipeline.runtime._program import Program
from pipeline.runtime._signature import describe, match
from pipeline.runtime._vulkan import Scope
from pipeline_errors import InputError, UsageError

_CLOSED = "the model is closed"


class Model:
    """A loaded model, from `load`. Threads may share one: their calls take turns."""

    def __init__(self, artifact: Artifact, device: Device, cache_folder: Path | None) -> None:
        check_needs(artifact, device._gpu.adapter)
        self._manifest = artifact.manifest
        self._lock = threading.Lock()
        self._scope = Scope(device._gpu)
        try:
            program = Program(device._gpu, self._scope, artifact, cache_folder)
            staging = allocate_staging(program)
            # Empty once the model is closed.
            self._functions = {e.name: Function(program, e, staging) for e in self._manifest.entry_points}
        except BaseException:
            self._scope.close()
            raise
        self._device: Device | None = device

    def __call__(self, /, *inputs: object, **named_inputs: object) -> Any:
        """Runs the entry point that the inputs fit, and returns its result, or a tuple of several.

        Results are torch tensors if any input is one, and otherwise numpy arrays.
        """
        if len(self._functions) == 1 and not named_inputs:
            with self._lock:
                for function in self._functions.values():
                    if function.takes_as_is(inputs):
                        return _unwrap(function.call_on_host(inputs))  # type: ignore[arg-type]
        return self._call(None, inputs, named_inputs, on_device=False)

    def on_device(self, /, *inputs: object, **named_inputs: object) -> Any:
        """Like a call, but the results are `DeviceTensor`s."""
        return self._call(None, inputs, named_inputs, on_device=True)

    def __getitem__(self, name: str) -> "NamedEntryPoint":
        """The entry point of this name, which is called as the model is."""
        if name not in self.entry_points:
            listing = "".join(f"\n  {describe(entry)}" for entry in self._manifest.entry_points)
            raise InputError(f"there is no entry point named {name!r}. These were compiled:{listing}")
        return NamedEntryPoint(self, name)

    # Without this, Python would try to iterate with the indices 0, 1, ...
    __iter__ = None

    @property
    def entry_points(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self._manifest.entry_points)

    @property
    def device(self) -> Device:
        if self._device is None:
            raise UsageError(_CLOSED)
        return self._device

    def reset(self) -> None:
        """Puts all state back as it was when the model was loaded."""
        with self._lock:
            self._program().reset_state()

    def state(self) -> dict[str, Array]:
        """A copy of each piece of state, by name."""
        with self._lock:
            buffers = self._program().buffers
            return {
                t.name: view_as(buffers[t.span.buffer].read(t.span.offset, t.span.size), t.shape, t.dtype)
                for t in self._manifest.state
            }

    def close(self) -> None:
        """Frees the model's memory now. Results that it has returned stay valid."""
        with self._lock:
            self._functions = {}
            self._scope.close()
            self._device = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        place = "closed" if self._device is None else f"on {self._device.info.name}"
        return f"<Model {place}: {', '.join(map(describe, self._manifest.entry_points))}>"

    def _function(self, name: str) -> Function:
        if not self._functions:
            raise UsageError(_CLOSED)
        return self._functions[name]

    def _program(self) -> Program:
        return self._function(self.entry_points[0]).program

    def _call(
        self, name: str | None, inputs: tuple[object, ...], named: Mapping[str, object], on_device: bool
    ) -> Any:
        device = self.device
        entries = [entry for entry in self._manifest.entry_points if name in (None, entry.name)]
        entry, arguments = match(entries, inputs, named)
        for tensor, argument in zip(entry.inputs, arguments, strict=True):
            if isinstance(argument, DeviceTensor) and argument.device is not device:
                raise InputError(
                    f"input {tensor.name!r} is on another Device. "
                    "Load both models on the same one, as in load(path, device=other_model.device)"
                )
        kept = [DeviceTensor(device, t.shape, t.dtype) for t in entry.outputs] if on_device else None
        with self._lock:
            results: list[Any] = self._function(entry.name).call(arguments, kept)
        if not on_device and any(map(is_torch, (*inputs, *named.values()))):
            results = [to_torch(result) for result in results]
        return _unwrap(results)


class NamedEntryPoint:
    """One entry point of a model."""

    def __init__(self, model: Model, name: str) -> None:
        self._model = model
        self._name = name

    def __call__(self, /, *inputs: object, **named_inputs: object) -> Any:
        return self._model._call(self._name, inputs, named_inputs, on_device=False)

    def on_device(self, /, *inputs: object, **named_inputs: object) -> Any:
        return self._model._call(self._name, inputs, named_inputs, on_device=True)


def _unwrap(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
