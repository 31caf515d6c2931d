"""`program.bin`: the fields of a manifest that a run needs, as 64-bit words. See docs/artifact-format.md.

The other fields are the *reports*, which go to `manifest.json`. Both parts are read into dicts and lists, and
`joined` merges them.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Literal, get_args, get_origin, get_type_hints

from pipeline._artifact import manifest as records
from pipeline._artifact.manifest import Manifest
from pipeline_errors import ArtifactError

MAGIC = b"vkm-flat"
_WORD = struct.Struct("<q")
# The file's layout in the newest format version. The C runtime's structures are generated from it.
FIELDS: dict[Any, str] = {
    Manifest: "target features shared_memory min_subgroup buffers kernels state entry_points",
    records.Buffer: "kind size",
    records.KernelInfo: "workgroup subgroup",
    records.EntryPoint: "name inputs outputs formulas conditions sizes checks dispatches changes controls",
    records.TensorInfo: "name dtype shape span ranges",
    records.Span: "buffer offset size",
    records.Range: "axis name least formula",
    records.Formula: "op left right",
    records.Condition: "formula message",
    records.SizeWord: "span formula",
    records.Check: "span message",
    records.Change: "input span",
    records.Control: "kind before formula span message",
    records.Dispatch: "kernel barrier grid live_grid flops bytes_moved live_work bindings",
    records.Binding: "span writes",
}
# The first version that has a field, for those that version 2 lacks.
SINCE = {(records.EntryPoint, "changes"): 3, (records.EntryPoint, "controls"): 3}
_LISTS_WITH_REPORTS = {"kernels", "entry_points", "dispatches"}
# These have reports only where a tensor has a scale.
_TENSORS = {"inputs", "outputs"}
_INDICES = tuple[int, ...]


def flatten(version: int, manifest: Manifest, data: Sequence[int]) -> bytes:
    """`data` lists the buffers that have a member."""
    return b"".join([MAGIC, *_words(int, version), *_words(Manifest, manifest), *_words(_INDICES, data)])


def unflatten(contents: memoryview, version: int) -> tuple[dict[str, Any], list[int]]:
    """The part of a manifest that a run needs, and the buffers that have a member."""
    reader = _Reader(contents, version)
    if reader.take(len(MAGIC)) != MAGIC or reader.read(int) != version:
        raise ArtifactError(f"its program is not of format version {version}")
    program, data = reader.read(Manifest), reader.read(_INDICES)
    if reader.position != len(contents):
        raise ArtifactError("its program is followed by other bytes")
    return program, data


def reports(record: Any) -> dict[str, Any]:
    """The fields that `flatten` leaves out, in a tree of the same shape."""
    flat = set(FIELDS[type(record)].split())
    found = {name: value for name, value in vars(record).items() if name not in flat}
    scaled = {name for name in flat & _TENSORS if any(tensor.scale for tensor in getattr(record, name))}
    for name in flat & _LISTS_WITH_REPORTS | scaled:
        found[name] = [reports(part) for part in getattr(record, name)]
    return dict(sorted(found.items()))


def joined(program: dict[str, Any], reported: Any) -> dict[str, Any]:
    """Where both have a field, the program's wins, so reports cannot change what runs."""
    if not isinstance(reported, dict):
        raise ArtifactError("its reports do not fit its program")
    whole = reported | program
    for name in program.keys() & (_LISTS_WITH_REPORTS | _TENSORS & reported.keys()):
        if not isinstance(reported.get(name), list) or len(reported[name]) != len(program[name]):
            raise ArtifactError("its reports do not fit its program")
        whole[name] = list(map(joined, program[name], reported[name]))
    return whole


@cache
def _layout(kind: Any, version: float = math.inf) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {name: hints[name] for name in FIELDS[kind].split() if SINCE.get((kind, name), 0) <= version}


def _words(kind: Any, value: Any) -> Iterator[bytes]:
    if kind in (int, bool):
        yield _WORD.pack(value)
    elif kind is str:
        text = value.replace("\0", r"\x00").encode(errors="backslashreplace")
        yield _WORD.pack(len(text)) + text + _padding(len(text))
    elif kind in FIELDS:
        for name, field in _layout(kind).items():
            yield from _words(field, getattr(value, name))
    elif get_origin(kind) is Literal:
        yield _WORD.pack(get_args(kind).index(value))
    else:
        yield _WORD.pack(len(value))
        for item in value:
            yield from _words(get_args(kind)[0], item)


def _padding(length: int) -> bytes:
    """At least one zero, so that C can use a text where it lies."""
    return bytes(_WORD.size - length % _WORD.size)


class _Reader:
    def __init__(self, contents: memoryview, version: int) -> None:
        self._contents, self._version = contents, version
        self.position = 0

    def take(self, size: int) -> memoryview:
        start, self.position = self.position, self.position + size
        if not start <= self.position <= len(self._contents):
            raise ArtifactError("its program is cut short")
        return self._contents[start : self.position]

    def read(self, kind: Any) -> Any:
        """A word that its type does not allow stays as it is, for `from_json` to refuse by name."""
        if kind in FIELDS:
            return {name: self.read(field) for name, field in _layout(kind, self._version).items()}
        (word,) = _WORD.unpack(self.take(_WORD.size))
        if kind is int:
            return word
        if kind is str:
            return self._text(word)
        if kind is bool or get_origin(kind) is Literal:
            choices = get_args(kind) or (False, True)
            return choices[word] if 0 <= word < len(choices) else word
        if word < 0:
            raise ArtifactError("its program has a list of negative length")
        item = get_args(kind)[0]
        return [self.read(item) for _ in range(word)]

    def _text(self, length: int) -> str:
        text, padding = self.take(length), _padding(length)
        if self.take(len(padding)) != padding or 0 in bytes(text):
            raise ArtifactError("its program has a text with no end, or an early one")
        try:
            return str(text, "utf-8")
        except UnicodeDecodeError:
            raise ArtifactError("its program has a text that is not UTF-8") from None
