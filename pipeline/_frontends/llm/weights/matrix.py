"""A matrix as rows of stored tensors. No weight is read until a layer uses it."""

from __future__ import annotations

import itertools
import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch_mlir import ir

from pipeline._frontends.llm.weights.formats import Format
from pipeline_errors import ModelError
from pipeline_ir.constants import borrow_array
from pipeline_ir.dtypes import Array, dtype_of

# So many weights are unpacked at a time, which keeps the work in a core's cache.
_CHUNK = 1 << 18


@dataclass(frozen=True, eq=False)
class Source:
    """One stored tensor. `read` gives the codes and the tables of some rows, for `WeightFormat.pack`."""

    format: Format
    columns: int
    read: Callable[[Array], Sequence[Array]]
    # What `read` reads.
    data: Array
    # Where `read` reorders the columns: the column that each came from.
    order: Array | None = None

    def is_like(self, other: Source) -> bool:
        return self.format == other.format and np.array_equal(self.order, other.order)  # type: ignore[arg-type]


class Rows(NamedTuple):
    source: Source
    numbers: Array


@dataclass(frozen=True)
class Packed:
    """An array for each field of a format."""

    format: Format
    arrays: list[Array]

    @cached_property
    def attributes(self) -> list[ir.Attribute]:
        return [borrow_array(array) for array in self.arrays]

    @cached_property
    def bounds(self) -> Array:
        return self.format.bound(self.arrays[-1])


@dataclass(frozen=True, eq=False)
class Matrix:
    """`[rows, columns]`, where a row holds the weights of one output. Its parts may differ in format."""

    parts: tuple[Rows, ...]
    # What layers have packed. Those that are given the same matrix share it.
    packed: dict[object, Packed] = field(default_factory=dict)

    @staticmethod
    def of(source: Source, rows: int) -> Matrix:
        if not rows or not source.columns:
            raise ModelError(f"a matrix of shape {(rows, source.columns)} has no weights")
        return Matrix((Rows(source, np.arange(rows, dtype=np.int32)),))

    @property
    def shape(self) -> tuple[int, int]:
        return sum(len(part.numbers) for part in self.parts), self.parts[0].source.columns

    def __getitem__(self, rows: slice | Array) -> Matrix:
        """Some rows, in any order."""
        owners = np.repeat(np.arange(len(self.parts)), [len(part.numbers) for part in self.parts])[rows]
        numbers = np.concatenate([part.numbers for part in self.parts])[rows]
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        runs = zip(owners[starts], np.split(numbers, starts[1:]), strict=True)
        return Matrix(tuple(Rows(self.parts[owner].source, run) for owner, run in runs))

    def split(self, count: int) -> list[Matrix]:
        """Equal shares of the rows, such as experts."""
        size, rest = divmod(self.shape[0], count)
        if rest:
            raise ModelError(f"{self.shape[0]} rows cannot be split into {count} equal parts")
        return [self[n * size : (n + 1) * size] for n in range(count)]

    def changes(self) -> Iterator[int]:
        """The rows that are not stored like the one before."""
        starts = itertools.accumulate(len(part.numbers) for part in self.parts)
        for start, (before, after) in zip(starts, itertools.pairwise(self.parts), strict=False):
            if not before.source.is_like(after.source):
                yield start


def stack(matrices: Sequence[Matrix]) -> Matrix:
    """The rows of each in turn."""
    if len({each.shape[1] for each in matrices}) != 1:
        raise ModelError(f"matrices of the shapes {[each.shape for each in matrices]} cannot be stacked")
    return Matrix(tuple(part for each in matrices for part in each.parts))


def pack(matrix: Matrix) -> list[Array]:
    """An array `[rows, columns // run]` for each field of the one format that the matrix has."""
    (rows, columns), form = matrix.shape, matrix.parts[0].source.format
    arrays = [np.empty((rows, -(-columns // each.run)), dtype_of(each.element)) for each in form.fields]
    done, step = 0, max(1, _CHUNK // columns)
    for source, numbers in matrix.parts:
        for chunk in (numbers[start : start + step] for start in range(0, len(numbers), step)):
            for array, values in zip(arrays, form.pack(*source.read(chunk)), strict=True):
                array[done : done + len(chunk)] = values.view(array.dtype)
            done += len(chunk)
        _release(source.data)
    return arrays


def _release(data: object) -> None:
    """Gives back the pages of a mapped file, which would otherwise count as ours until the end."""
    while isinstance(data, np.ndarray | memoryview):
        data = data.base if isinstance(data, np.ndarray) else data.obj
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and memoryview(data).readonly:
        data.madvise(mmap.MADV_DONTNEED)
