"""From the data that a user has to calls that an entry point takes.

An *item* is a whole `.npz`, or one element of an iterable. It has an array for each input, which holds:

    the input itself             [4, 8] for an input of [4, 8]
    one row of a batch           [8]
    any number of rows           [100, 8], cut into batches of 4
    any number of inputs         [25, 4, 8]
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pipeline._artifact.dtypes import ITEM_SIZES, numpy_dtype
from pipeline._artifact.formulas import evaluate, misfit
from pipeline._artifact.manifest import EntryPoint, TensorInfo
from pipeline._runtime.arrays import Array, to_array
from pipeline._runtime.npz import StoredArray, retyped
from pipeline._runtime.signature import bind, describe, format_tensor, list_entries
from pipeline._units import format_count, format_type
from pipeline_errors import InputError

_Source = Array | StoredArray


class Sample(NamedTuple):
    """The inputs of one call, in the entry point's order."""

    entry: str
    inputs: Sequence[Array]
    # What an error calls it, such as "sample 3 of data.npz".
    name: str = "a sample"


@dataclass(frozen=True)
class _Cut:
    """How an item's arrays divide into calls."""

    entry: EntryPoint
    arrays: Sequence[_Source]
    count: int
    # The rows that a call takes of each array. 0 where the first axis is an extra one, None for all.
    rows: Sequence[int | None]
    left_out: int

    @property
    def has_batch_axis(self) -> bool:
        return len(set(self.rows) - {None}) == 1 and 0 not in self.rows

    def call(self, number: int) -> list[Array]:
        def part(array: _Source, rows: int | None) -> Array:
            if rows is None:
                return array.whole() if isinstance(array, StoredArray) else array
            return array[number * rows : (number + 1) * rows] if rows else array[number : number + 1][0, ...]

        return list(map(part, self.arrays, self.rows))


@dataclass
class Batcher:
    """Checks each item, and gives the calls that it completes. Rows that fill no batch wait for more."""

    entries: Sequence[EntryPoint]
    # By entry point.
    _waiting: dict[str, Sample] = field(default_factory=dict)
    _last: dict[str, Sample] = field(default_factory=dict)

    def add(self, item: object, source: str, number: int | None = None) -> Iterator[Sample]:
        """`number` is the item's place in the source, unless it is all of that."""
        name = source if number is None else f"sample {number} of {source}"
        try:
            cuts = self._cuts(item)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        # Entry points take turns, as they would in use, so that any stretch of the samples has each.
        turns = heapq.merge(*(_turns(cut) for cut in cuts), key=lambda turn: turn[0])
        for _, cut, call in turns:
            rows = max((rows or 1 for rows in cut.rows), default=1)
            sample = _converted(cut, call, name, call * rows if number is None else None)
            yield from self._batched(cut.entry, sample) if cut.has_batch_axis else [_bound(cut.entry, sample)]

    def finish(self) -> Iterator[Sample]:
        for entry in self.entries:
            yield from self._filled_up(entry)

    def _cuts(self, item: object) -> list[_Cut]:
        by_name = {entry.name: entry for entry in self.entries}
        inputs = {tensor.name for entry in self.entries for tensor in entry.inputs}
        if isinstance(item, Mapping) and (addressed := _by_entry(item, set(by_name), inputs)):
            return [_cut(by_name[name], given) for name, given in addressed.items()]
        if len(self.entries) == 1:
            return [_cut(self.entries[0], item)]
        cuts = []
        for entry in self.entries:
            with suppress(InputError):
                cuts.append(_cut(entry, item))
        if not cuts:
            raise InputError(f"no entry point takes these inputs. {list_entries(self.entries)}")
        closest = min(map(_distance, cuts))
        if len(cuts := [cut for cut in cuts if _distance(cut) == closest]) > 1:
            names = [cut.entry.name for cut in cuts]
            raise InputError(
                f"these inputs fit {' and '.join(names)}. "
                f"Name one, as in {{{names[0]!r}: inputs}}, or in an .npz as {names[0]}/INPUT"
            )
        return cuts

    def _batched(self, entry: EntryPoint, sample: Sample) -> Iterator[Sample]:
        if (waiting := self._waiting.get(entry.name)) and _are_alike(waiting, sample):
            sample = _joined(self._waiting.pop(entry.name), sample)
        yield from self._filled_up(entry)
        least, most = _batch_sizes(entry)
        while _row_count(sample) >= least:
            self._last[entry.name] = _bound(entry, _rows(sample, slice(most)))
            yield self._last[entry.name]
            sample = _rows(sample, slice(most, None))
        if _row_count(sample):
            self._waiting[entry.name] = sample

    def _filled_up(self, entry: EntryPoint) -> Iterator[Sample]:
        """The rows that wait, with enough of the batch before them for a call."""
        if (waiting := self._waiting.pop(entry.name, None)) is None:
            return
        least, _ = _batch_sizes(entry)
        if not (last := self._last.get(entry.name)) or not _are_alike(waiting, last):
            rows = format_count(_row_count(waiting), "row")
            raise InputError(
                f"{waiting.name}: it has the wrong shape: {rows} fill no batch of {describe(entry)}"
            )
        yield _bound(entry, _rows(_joined(waiting, last), slice(least)))


def _turns(cut: _Cut) -> Iterator[tuple[float, _Cut, int]]:
    return ((call / cut.count, cut, call) for call in range(cut.count))


def _distance(cut: _Cut) -> tuple[bool, int, bool]:
    """The entry point that takes an item as it is wins over one for which it must be cut or converted."""
    pairs = list(zip(cut.arrays, cut.entry.inputs, strict=True))
    changes_kind = any(_is_float(array.dtype) != ("float" in tensor.dtype) for array, tensor in pairs)
    return changes_kind, cut.left_out, any(misfit(tensor, array.shape) is not None for array, tensor in pairs)


def _by_entry(item: Mapping[Any, object], entries: set[str], inputs: set[str]) -> dict[str, Any]:
    """For the keys `ENTRY` and `ENTRY/INPUT`."""
    addressed: dict[str, Any] = {}
    for key, value in item.items():
        entry, _, name = str(key).partition("/")
        if key in entries and key not in inputs:
            addressed[key] = value
        elif entry in entries and key not in inputs:
            addressed.setdefault(entry, {})[name] = value
        elif name and key not in inputs and name in inputs:
            raise InputError(f"there is no entry point named {entry!r}, only {', '.join(sorted(entries))}")
    return addressed


def _inputs(entry: EntryPoint, item: object) -> tuple[list[object], int]:
    """In order, and how many other things the item has, such as labels."""
    is_tuple = isinstance(item, tuple) or (isinstance(item, list) and any(map(_is_data, item)))
    parts: Sequence[object] = item if is_tuple and isinstance(item, Sequence) else [item]
    named = (
        parts[0] if parts and isinstance(parts[0], Mapping) else {f"arr_{n}": x for n, x in enumerate(parts)}
    )
    found = []
    for position, tensor in enumerate(entry.inputs):
        if not (keys := [key for key in (tensor.name, f"arr_{position}") if key in named]):
            given = format_count(len(parts), "array")
            given = (", ".join(map(str, named)) or "no array") if parts and named is parts[0] else given
            raise InputError(f"input {tensor.name!r} of {describe(entry)} is missing: it has {given}")
        found.append(named[keys[0]])
    return found, len(named) - len(found)


def _is_data(value: object) -> bool:
    """Whether it is an array or a mapping of them, and not a number or a list of numbers."""
    return isinstance(value, Mapping) or (hasattr(value, "shape") and not isinstance(value, np.generic))


def _cut(entry: EntryPoint, item: object) -> _Cut:
    given, left_out = _inputs(entry, item)
    arrays = [_as_source(value, tensor.dtype) for value, tensor in zip(given, entry.inputs, strict=True)]
    pairs = list(zip(arrays, entry.inputs, strict=True))
    for array, tensor in pairs:
        if array.dtype.kind in "USO":
            raise InputError(f"input {tensor.name!r} is not an array of numbers: tokenize or decode it first")
    if all(misfit(tensor, array.shape) is None for array, tensor in pairs) and not _names_its_batch(entry):
        return _Cut(entry, arrays, 1, [None] * len(arrays), left_out)
    # The only axis of a vector is a batch only beside a matrix's.
    has_batches = any(len(tensor.shape) > 1 for tensor in entry.inputs)
    is_row = has_batches and all(len(array.shape) == max(len(tensor.shape) - 1, 0) for array, tensor in pairs)
    if is_row:
        arrays = [_as_batch(array) if tensor.shape else array for array, tensor in pairs]
    rows: list[int | None] = []
    for array, (original, tensor) in zip(arrays, pairs, strict=True):
        if not array.shape and not tensor.shape:
            rows.append(None)
        elif array.shape and misfit(tensor, array.shape[1:]) is None:
            rows.append(0)
        elif has_batches and array.shape and misfit(tensor, (*tensor.shape[:1], *array.shape[1:])) is None:
            rows.append(tensor.shape[0] or None)
        else:
            inner = array.shape[1:] if len(array.shape) > len(tensor.shape) else array.shape
            reason = misfit(tensor, (*tensor.shape[:1], *inner[1:])) or misfit(tensor, inner)
            raise InputError(
                f"input {tensor.name!r} has the wrong shape: expected {format_tensor(tensor)}, "
                f"or several along the first axis, got {format_type(original.dtype, original.shape)}"
                + (f", so {reason}" if reason else "")
            )
    counts = {
        array.shape[0] / (step or 1) for array, step in zip(arrays, rows, strict=True) if step is not None
    }
    if len(counts) > 1:
        shapes = ", ".join(f"{tensor.name} {list(array.shape)}" for array, tensor in pairs)
        raise InputError(f"the inputs of {describe(entry)} have different numbers of samples: {shapes}")
    return _Cut(entry, arrays, int(np.ceil(max(counts, default=1))), rows, left_out)


def _as_source(value: object, dtype: str) -> _Source:
    if isinstance(value, list | tuple) and any(map(_is_data, value)):
        return to_array([to_array(part) for part in value])
    return value if isinstance(value, StoredArray) else to_array(value, dtype)


def _as_batch(array: _Source) -> Array:
    return (array.whole() if isinstance(array, StoredArray) else array)[None]


def _converted(cut: _Cut, call: int, source: str, first: int | None) -> Sample:
    """In the inputs' types, and in memory of its own. `first` numbers its first row in the source."""

    def name(row: int) -> str:
        return source if first is None else f"sample {first + row} of {source}"

    inputs = []
    for array, tensor in zip(cut.call(call), cut.entry.inputs, strict=True):
        given = array if array.dtype.name in ITEM_SIZES else retyped(array, tensor.dtype)
        if not _converts(given.dtype, tensor.dtype):
            raise InputError(
                f"{name(0)}: input {tensor.name!r} has the wrong type: "
                f"expected {format_tensor(tensor)}, got {format_type(given.dtype, given.shape)}"
            )
        with np.errstate(all="ignore"):
            inputs.append(converted := given.astype(numpy_dtype(tensor.dtype), order="C"))
            is_kept = np.isfinite(converted) if "float" in tensor.dtype else converted == given
        if not is_kept.all():
            place = np.unravel_index(np.argmin(is_kept), given.shape)
            number = given[place].item()
            fault = f"{number}, which is no {tensor.dtype}" if np.isfinite(number) else "infinity"
            row = int(place[0]) if cut.has_batch_axis and place else 0
            raise InputError(f"{name(row)}: input {tensor.name!r} has {'NaN' if np.isnan(number) else fault}")
    sample = Sample(cut.entry.name, inputs, name(0))
    if first is not None and cut.has_batch_axis and (rows := _row_count(sample)) > 1:
        return sample._replace(name=f"samples {first} to {first + rows - 1} of {source}")
    return sample


def _converts(given: np.dtype[Any], wanted: str) -> bool:
    """Integers do not stand for floats: they are likely to be pixels or samples that were never scaled."""
    if given.name not in ITEM_SIZES:
        return False
    return _is_float(given) == ("float" in wanted) or given.name == "bool"


def _is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def _bound(entry: EntryPoint, sample: Sample) -> Sample:
    try:
        bind(entry, sample.inputs, {})
        evaluate(entry, [array.shape for array in sample.inputs])
    except InputError as error:
        raise InputError(f"{sample.name}: {error}") from None
    return sample


def _batch_sizes(entry: EntryPoint) -> tuple[int, int]:
    first = next(tensor for tensor in entry.inputs if tensor.shape)
    least = max(_least_rows(first), 1)
    return least, least if _names_its_batch(entry) else first.shape[0]


def _names_its_batch(entry: EntryPoint) -> bool:
    """Then its rows are samples to count and hold out apart. Any other first axis may be a sequence."""
    tensors = [tensor for tensor in entry.inputs if tensor.shape]
    names = {next((x.name for x in tensor.ranges if x.axis == 0), "") for tensor in tensors}
    return len(names) == 1 and "batch" in min(names).lower() and any(x.shape[1:] for x in tensors)


def _least_rows(tensor: TensorInfo) -> int:
    return next((range_.least for range_ in tensor.ranges if range_.axis == 0), tensor.shape[0])


def _row_count(sample: Sample) -> int:
    return next(len(array) for array in sample.inputs if array.shape)


def _rows(sample: Sample, rows: slice) -> Sample:
    return sample._replace(inputs=[array[rows] if array.shape else array for array in sample.inputs])


def _are_alike(first: Sample, second: Sample) -> bool:
    pairs = zip(first.inputs, second.inputs, strict=True)
    return all(x.shape[1:] == y.shape[1:] if x.shape else x == y for x, y in pairs)


def _joined(first: Sample, second: Sample) -> Sample:
    pairs = zip(first.inputs, second.inputs, strict=True)
    return first._replace(inputs=[np.concatenate([x, y]) if x.shape else x for x, y in pairs])
