"""One entry point, recorded once for each set of sizes and replayed by each call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline._artifact.dtypes import numpy_dtype
from pipeline._artifact.manifest import EntryPoint
from pipeline._runtime.memory import DeviceBuffer
from pipeline._runtime.program import LoadedProgram
from pipeline._runtime.recorded_call import RecordedCall
from pipeline._runtime.recorder import Cache, Recorder, Shapes
from pipeline_errors import UsageError


class LoadedEntryPoint:
    """A callable entry point. Its caller lets only one of a program's entry points run at a time."""

    def __init__(self, program: LoadedProgram, entry: EntryPoint, staging: DeviceBuffer | None) -> None:
        self._recorder = Recorder(program, entry, staging)
        self._types = [numpy_dtype(tensor.dtype) for tensor in entry.inputs]
        self._recordings: Cache[Shapes, RecordedCall] = Cache()
        self._latest: RecordedCall | None = None
        if not any(tensor.ranges for tensor in entry.inputs):
            self.at([tensor.shape for tensor in entry.inputs])

    @property
    def latest(self) -> RecordedCall:
        """The commands of the last call."""
        if self._latest is None:
            raise UsageError(f"{self._recorder.entry.name} has ranges, so it needs a call to give it sizes")
        return self._latest

    def at(self, shapes: Sequence[tuple[int, ...]]) -> RecordedCall:
        """The commands for these input shapes, each of which is within its own ranges."""
        if (key := tuple(shapes)) not in self._recordings:
            self._recordings.keep(key, RecordedCall(self._recorder, key))
        self._latest = self._recordings[key]
        return self._latest

    def ready_for(self, values: Sequence[Any]) -> RecordedCall | None:
        """The fast path: the commands for numpy arrays of the exact types, if these sizes are recorded."""
        if [type(value) is np.ndarray and value.dtype for value in values] != self._types:
            return None
        found = self._recordings.get(tuple([value.shape for value in values]))
        self._latest = found or self._latest
        return found
