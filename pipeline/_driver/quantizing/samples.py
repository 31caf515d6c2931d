"""The samples to calibrate or compare on. They are read once, checked, and kept in a temporary file."""

import heapq
import math
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from torch_mlir import ir

from pipeline._artifact.manifest import EntryPoint
from pipeline._driver.options import Calibration, Options, Progress
from pipeline._driver.quantizing.batches import Batcher, Sample
from pipeline._reference.interface import read_interfaces
from pipeline._runtime.arrays import Array, bytes_of
from pipeline._runtime.npz import open_npz
from pipeline._units import format_bytes
from pipeline_errors import InputError, UsageError
from pipeline_ir.signature import entry_points
from pipeline_ir.traversal import arguments_of

# These end an endless iterable.
MOST_SAMPLES, MOST_BYTES = 100_000, 4 << 30
_ACTIVITY = "Reading samples"


class _Stored(NamedTuple):
    entry: str
    name: str
    # Each input's offset in the file, shape and type.
    inputs: list[tuple[int, tuple[int, ...], np.dtype[Any]]]


class _Spool:
    """A file without a name, which lasts as long as any samples refer to it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.size = 0
        weakref.finalize(self, self._file.close)

    def write(self, array: Array) -> int:
        offset, self.size = self.size, self.size + array.nbytes
        if self.size > MOST_BYTES:
            raise InputError(f"the samples are past the limit of {format_bytes(MOST_BYTES)}: give fewer")
        try:
            bytes_of(array).tofile(self._file)
        except OSError as error:
            raise InputError(f"cannot keep the samples in {tempfile.gettempdir()}: {error}") from None
        return offset

    def read(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        self._file.seek(offset)
        return np.fromfile(self._file, np.uint8, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


class Samples(Sequence[Sample]):
    """Each reading gives new arrays, so a model may change its inputs."""

    def __init__(self, spool: _Spool, stored: Sequence[_Stored]) -> None:
        self._spool, self._stored = spool, stored

    def __len__(self) -> int:
        return len(self._stored)

    @overload
    def __getitem__(self, index: int) -> Sample: ...

    @overload
    def __getitem__(self, index: slice) -> "Samples": ...

    def __getitem__(self, index: int | slice) -> "Sample | Samples":
        if isinstance(index, slice):
            return Samples(self._spool, self._stored[index])
        entry, name, inputs = self._stored[index]
        return Sample(entry, [self._spool.read(*array) for array in inputs], name)


def entries_of(module: ir.Module) -> list[EntryPoint]:
    arguments = (value for function in entry_points(module) for value in arguments_of(function))
    if not all(getattr(value.type, "has_static_shape", True) for value in arguments):
        raise UsageError(
            "a model runs on samples only with sizes or ranges in place of its `?`: give --shape"
        )
    with module.context:
        return [found.entry for found in read_interfaces(module).values() if not found.specializes]


def read_samples(
    data: Calibration,
    model: ir.Module | Sequence[EntryPoint],
    progress: Progress = Options.progress,
    noun: str = "calibration data",
) -> Samples:
    """There is at least one, and each fits its entry point and is finite. Errors call an iterable `noun`."""
    if isinstance(data, Samples):
        return data
    entries = entries_of(model) if isinstance(model, ir.Module) else model
    source = os.fspath(data) if isinstance(data, str | os.PathLike) else f"the {noun}"
    spool, stored, batcher = _Spool(), list[_Stored](), Batcher(entries)

    def keep(samples: Iterator[Sample]) -> None:
        for sample in samples:
            _check_count(len(stored) + 1, source)
            inputs = [(spool.write(array), array.shape, array.dtype) for array in sample.inputs]
            stored.append(_Stored(sample.entry, sample.name, inputs))
            progress(_ACTIVITY, len(stored), 0)

    progress(_ACTIVITY, 0, 0)
    if isinstance(data, str | os.PathLike):
        with open_npz(Path(data)) as arrays:
            keep(batcher.add(arrays, source))
    elif _is_one_item(data, entries) and not _has_iterables(data, entries):
        keep(batcher.add(data, source))
    else:
        for count, (number, item) in enumerate(_items(data, entries, source), 1):
            _check_count(count, source)
            keep(batcher.add(item, source, number))
    keep(batcher.finish())
    if not stored or (not spool.size and stored[0].inputs):
        raise InputError(f"{source} is empty: it has no samples")
    return Samples(spool, stored)


def _is_one_item(data: object, entries: Sequence[EntryPoint]) -> bool:
    """Whether it is like an `.npz`, with all the samples in an array for each input."""
    if isinstance(data, Mapping) or hasattr(data, "dtype"):
        return True
    if not isinstance(data, tuple | list) or not any(hasattr(part, "dtype") for part in data):
        return False
    # No sample is a single array, so these are the inputs.
    return all(len(entry.inputs) > 1 for entry in entries)


def _has_iterables(data: object, entries: Sequence[EntryPoint]) -> bool:
    """Whether it is `{entry: iterable}`."""
    inputs = {tensor.name for entry in entries for tensor in entry.inputs}
    by_name = {entry.name: entry for entry in entries if entry.name not in inputs}
    if not isinstance(data, Mapping) or not data.keys() <= by_name.keys():
        return False
    return not all(_is_one_item(own, [by_name[name]]) for name, own in data.items())


def _items(data: Any, entries: Sequence[EntryPoint], source: str) -> Iterator[tuple[int, object]]:
    """Each with its place in its own iterable."""
    if isinstance(data, Mapping):
        streams = [_addressed(entry, data[entry.name], source) for entry in entries if entry.name in data]
        return heapq.merge(*streams, key=lambda numbered: numbered[0])
    if isinstance(data, Iterable):
        return enumerate(data)
    if not (hasattr(data, "__getitem__") and hasattr(data, "__len__")):
        raise InputError(f"{source} must be an iterable of inputs or the path of an .npz, not {data!r}")
    # A data set in PyTorch's style may not end by an IndexError.
    return ((number, data[number]) for number in range(len(data)))


def _addressed(entry: EntryPoint, data: object, source: str) -> Iterator[tuple[int, object]]:
    items = _items([data] if _is_one_item(data, [entry]) else data, [entry], source)
    return ((number, {entry.name: item}) for number, item in items)


def _check_count(count: int, source: str) -> None:
    if count > MOST_SAMPLES:
        raise InputError(f"{source} is past the limit of {MOST_SAMPLES:,} samples: a few hundred are enough")
