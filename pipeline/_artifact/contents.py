"""The initial data of each buffer: in memory, or produced as it is read."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
import numpy.typing as npt

Bytes = bytes | bytearray | memoryview | npt.NDArray[Any]


@runtime_checkable
class Streamed(Protocol):
    """Bytes that are made a piece at a time, so that saving a large model does not hold it twice."""

    @property
    def nbytes(self) -> int: ...

    def pieces(self) -> Iterable[memoryview]: ...


class Contents(Mapping[int, memoryview]):
    """By buffer index. Streamed data is produced again on each access."""

    def __init__(self, data: Mapping[int, Bytes | Streamed]) -> None:
        given = data.sources if isinstance(data, Contents) else data
        self.sources: dict[int, memoryview | Streamed] = {
            index: contents if isinstance(contents, Streamed) else _flat_bytes(contents)
            for index, contents in given.items()
        }

    def __getitem__(self, index: int) -> memoryview:
        source = self.sources[index]
        if isinstance(source, memoryview):
            return source
        whole, done = np.empty(source.nbytes, np.uint8).data, 0
        for piece in source.pieces():
            whole[done : done + piece.nbytes] = piece
            done += piece.nbytes
        return whole

    def __iter__(self) -> Iterator[int]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)


def _flat_bytes(contents: Bytes) -> memoryview:
    if isinstance(contents, np.ndarray):
        return np.ascontiguousarray(contents).reshape(-1).view(np.uint8).data
    return memoryview(contents).cast("B")
