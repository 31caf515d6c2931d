"""GGUF's container, in one file or split over several.

`gguf.GGUFReader` makes numpy arrays for each string, which takes many seconds for a large vocabulary. So this
reads the header itself.
"""

import math
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFReader, GGUFValueType

from pipeline._frontends.common.settings import Settings
from pipeline._frontends.llm.sources import GGUF_MAGIC
from pipeline_errors import CompileError, ModelError
from pipeline_ir.dtypes import Array

_VERSIONS = (2, 3)
_MOST_DIMENSIONS = 4


class Entry(NamedTuple):
    """What the header says of a tensor."""

    name: str
    shape: tuple[int, ...]
    type: GGMLQuantizationType
    offset: int


class GgufTensor(NamedTuple):
    type: GGMLQuantizationType
    # As numpy has it: the last axis is the one that blocks run along.
    shape: tuple[int, ...]
    # Its bytes in the mapped file, with the last axis of `shape` counting them.
    data: Array


def read_gguf(paths: list[Path]) -> tuple[Settings, dict[str, GgufTensor]]:
    """The settings, which the first file holds, and where the tensors of all the files are."""
    parts = [_read_part(path) for path in paths]
    settings = parts[0][0]
    tensors = {name: tensor for _, part in parts for name, tensor in part.items()}
    if (count := settings.count("split.count", 1, least=0)) > len(paths):
        raise ModelError(
            f"{paths[0]} is one of {count} parts. Their names must end as in -00001-of-{count:05}.gguf"
        )
    if settings.count("split.tensors.count", len(tensors), least=0) != len(tensors):
        raise ModelError(f"the {len(paths)} parts of {paths[0]} are not of one model: their tensors differ")
    return settings, tensors


def read_header(file: BinaryIO, path: Path, size: int) -> tuple[Settings, list[Entry]]:
    """The settings and the tensors' entries. The file has `size` bytes, and may be remote."""
    if file.read(len(GGUF_MAGIC)) != GGUF_MAGIC:
        raise ModelError(f"{path} is not a GGUF file: it does not start with 'GGUF'")
    header = _Header(file, path, size)
    if (version := header.number("I")) not in _VERSIONS:
        kind = f"of version {version}" if version & 0xFFFF else "big-endian"
        raise ModelError(f"{path} is {kind}. Only little-endian GGUF of versions 2 and 3 is supported")
    tensor_count, setting_count = header.number("Q"), header.number("Q")
    settings = Settings({header.text(): header.value() for _ in range(setting_count)}, path)
    return settings, [header.tensor() for _ in range(tensor_count)]


def _read_part(path: Path) -> tuple[Settings, dict[str, GgufTensor]]:
    size = path.stat().st_size
    with path.open("rb") as file:
        settings, entries = read_header(file, path, size)
        start = file.tell() + -file.tell() % settings.count("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    if len({entry.name for entry in entries}) < len(entries):
        raise _damaged(path, "two tensors have one name")
    spans, end = {}, 0
    for name, shape, kind, offset in sorted(entries, key=lambda entry: entry.offset):
        if start + offset < end:
            raise _damaged(path, f"the tensor {name} overlaps another")
        block_weights, block_bytes = GGML_QUANT_SIZES[kind]
        end = start + offset + math.prod(shape) // block_weights * block_bytes
        spans[name] = slice(start + offset, end)
    if end > size:
        raise ModelError(f"{path} is truncated: it has {size:,} bytes, and should have {end:,}")
    mapped = np.asarray(np.memmap(path, np.uint8, "r"))
    return settings, {
        name: GgufTensor(kind, shape, mapped[spans[name]].reshape(*shape[:-1], -1))
        for name, shape, kind, _ in entries
    }


def _damaged(path: Path, reason: str) -> ModelError:
    return ModelError(f"{path} is damaged: {reason}")


class _Header:
    def __init__(self, file: BinaryIO, path: Path, size: int) -> None:
        self._file, self._path, self._size = file, path, size

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self._take(struct.calcsize(code)))[0]

    def text(self) -> str:
        return self._take(int.from_bytes(self._take(8), "little")).decode(errors="replace")

    def value(self) -> Any:
        kind = self.number("I")
        if kind != GGUFValueType.ARRAY:
            return self._values(kind, 1)[0]
        return self._values(self.number("I"), self.number("Q"))

    def tensor(self) -> Entry:
        name, rank = self.text(), self.number("I")
        if not 0 < rank <= _MOST_DIMENSIONS:
            raise _damaged(self._path, f"a tensor has {rank} dimensions")
        shape = tuple(reversed(self._values(GGUFValueType.UINT64, rank)))
        if (kind := self.number("I")) not in GGML_QUANT_SIZES:
            raise CompileError(f"{self._path}: the tensor {name} has the unknown type {kind}")
        if 0 in shape or shape[-1] % GGML_QUANT_SIZES[kind][0]:
            raise _damaged(
                self._path, f"the tensor {name} has the shape {shape}, which is not of whole blocks"
            )
        return Entry(name, shape, GGMLQuantizationType(kind), self.number("Q"))

    def _values(self, kind: Any, count: int) -> list[Any]:
        if kind == GGUFValueType.STRING:
            return [self.text() for _ in range(count)]
        if (scalar := GGUFReader.gguf_scalar_to_np.get(kind)) is None:
            raise _damaged(self._path, f"a setting has the type {kind}")
        dtype = np.dtype(scalar).newbyteorder("<")
        return np.frombuffer(self._take(count * dtype.itemsize), dtype).tolist()

    def _take(self, size: int) -> bytes:
        if size > self._size or len(data := self._file.read(size)) < size:
            raise ModelError(f"{self._path} is truncated or damaged: its header runs past its end")
        return data
