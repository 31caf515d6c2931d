"""How a model is called, whatever runs it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn, Self

from pipeline._artifact.manifest import EntryPoint, TensorInfo
from pipeline._runtime.arrays import Array, is_torch, to_torch
from pipeline._runtime.changes import changed_inputs, overwrite
from pipeline._runtime.signature import Argument, describe, find_entry, in_order, match
from pipeline._runtime.state import checked_state, seeded_state
from pipeline_errors import UsageError


class BaseModel(ABC):
    """A subclass runs entry points and keeps state. Its hooks run one at a time, and never after closing."""

    def __init__(self, entries: Sequence[EntryPoint], state: Iterable[TensorInfo]) -> None:
        self._entries = tuple(entries)
        self._pieces = {piece.name: piece for piece in state}
        self._lock = threading.Lock()
        self._closed = False

    def __call__(self, /, *inputs: object, **named_inputs: object) -> Any:
        """Runs the entry point that the inputs fit, and returns its result, or a tuple of several.

        Results are torch tensors if any input is one, and otherwise numpy arrays. An input that the model
        changes in place is changed for the caller, unless the call fails.
        """
        return self._call(self._entries, inputs, named_inputs, on_device=False)

    def on_device(self, /, *inputs: object, **named_inputs: object) -> Any:
        """Like a call, but the results stay on the device, ready to be the inputs of another."""
        return self._call(self._entries, inputs, named_inputs, on_device=True)

    def __getitem__(self, name: str) -> "NamedEntryPoint":
        """The entry point of this name, which is called as the model is."""
        return NamedEntryPoint(self, self._entry(name))

    # Without this, Python would try to iterate with the indices 0, 1, ...
    __iter__ = None

    @property
    def entry_points(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self._entries)

    def reset(self) -> None:
        """Puts all state back as it was when the model was loaded."""
        with self._locked():
            self._require_open()
            self._reset()

    def state(self) -> dict[str, Array]:
        """A copy of each piece of state, by name."""
        with self._locked():
            self._require_open()
            return self._read_state()

    def set_state(self, state: Mapping[str, object]) -> None:
        """Sets the named pieces of state, and leaves the others. If any does not fit, nothing changes."""
        arrays = checked_state(self._pieces, state)
        with self._locked():
            self._require_open()
            self._write_state(arrays)

    def seed(self, seed: int) -> None:
        """Restarts the model's random numbers, if it draws any, from a seed in 0..2**64 - 1."""
        self.set_state(seeded_state(self._pieces, seed))

    def fork(self) -> Self:
        """A second model with a copy of the state. It shares the weights, and may outlive this one."""
        with self._locked():
            self._require_open()
            return self._fork()

    def close(self) -> None:
        """Frees the model's memory now. Results that it has returned stay valid."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise UsageError("a loaded model cannot be copied or pickled: fork() it, or load its artifact again")

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {'closed' if self._closed else ', '.join(map(describe, self._entries))}>"
        )

    @abstractmethod
    def _run(self, entry: EntryPoint, arguments: Sequence[Argument], on_device: bool) -> list[Any]:
        """Gives `entry.produced`. The arguments have been checked against the signature."""

    @abstractmethod
    def _reset(self) -> None: ...

    @abstractmethod
    def _read_state(self) -> dict[str, Array]: ...

    @abstractmethod
    def _write_state(self, arrays: Mapping[str, Array]) -> None:
        """The arrays have been checked, and may be the caller's own."""

    @abstractmethod
    def _fork(self) -> Self: ...

    @abstractmethod
    def _release(self) -> None: ...

    def _locked(self) -> AbstractContextManager[bool]:
        """The lock that each use of the model holds."""
        return self._lock

    def _require_open(self) -> None:
        if self._closed:
            raise UsageError("the model is closed")

    def _entry(self, name: str) -> EntryPoint:
        return find_entry(self._entries, name)

    def _call(
        self,
        entries: Sequence[EntryPoint],
        inputs: Sequence[object],
        named: Mapping[str, object],
        on_device: bool,
    ) -> Any:
        entry, arguments = match(entries, inputs, named)
        changed = changed_inputs(entry, in_order(entry, inputs, named)) if entry.changes else ()
        with self._locked():
            self._require_open()
            results = self._run(entry, arguments, on_device)
            for destination in reversed(changed):
                overwrite(destination, results.pop())
        if not on_device and any(map(is_torch, (*inputs, *named.values()))):
            results = [to_torch(result) for result in results]
        return results[0] if len(results) == 1 else tuple(results)


class NamedEntryPoint:
    """One entry point of a model."""

    def __init__(self, model: BaseModel, entry: EntryPoint) -> None:
        self._model = model
        self._entries = (entry,)
        # Each has a `name`, a `shape` and a `dtype`. Codes also have a `scale` and a `zero_point`.
        self.inputs, self.outputs = entry.inputs, entry.outputs

    def __call__(self, /, *inputs: object, **named_inputs: object) -> Any:
        return self._model._call(self._entries, inputs, named_inputs, on_device=False)

    def on_device(self, /, *inputs: object, **named_inputs: object) -> Any:
        return self._model._call(self._entries, inputs, named_inputs, on_device=True)


def as_list(results: Any) -> list[Any]:
    """What a call returned, as a list even where it has one result."""
    return list(results) if isinstance(results, tuple) else [results]
