"""A matrix as rows of a stored tensor. No weight is read until a layer uses it."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from torch_mlir import ir

from pipeline._frontends.llm.weights.formats import StoredFormat
from pipeline_errors import ModelError
from pipeline_ir.constants import borrow_array
from pipeline_ir.dtypes import Array, dtype_of

# So many weights are unpacked at a time, which keeps the work in a core's cache.
_CHUNK = 1 << 18


@dataclass(frozen=True)
class Packed:
    """An array `[matrix, row, column // run]` for each field of a format."""

    format: StoredFormat
    arrays: list[Array]

    @cached_property
    def attributes(self) -> list[ir.Attribute]:
        return [borrow_array(array) for array in self.arrays]

    @cached_property
    def bounds(self) -> Array:
        return self.format.bound(self.arrays[-1])


@dataclass(frozen=True, eq=False)
class Matrix:
    """`[rows, columns]`, where a row holds the weights of one output."""

    format: StoredFormat
    # Which of the stored tensor's rows it has.
    rows: Array
    columns: int
    # Gives the codes and the tables of some stored rows, for `WeightFormat.pack`.
    read: Callable[[Array], Sequence[Array]]
    # What `read` reads.
    data: Array
    # Where `read` reorders the columns: the column that each came from.
    order: Array | None = None
    # What layers have packed. Those that are given the same matrix share it.
    packed: dict[object, Packed] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if 0 in self.shape:
            raise ModelError(f"a matrix of shape {self.shape} has no weights")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.columns

    def split(self, count: int) -> list[Matrix]:
        """Equal shares of the rows, such as experts."""
        return [replace(self, rows=rows, packed={}) for rows in np.split(self.rows, count)]


def pack(matrices: Sequence[Matrix], rows: range) -> Packed:
    """The same rows of matrices that have one shape and one format."""
    form, columns = matrices[0].format, matrices[0].columns
    arrays = [
        np.empty((len(matrices), len(rows), -(-columns // part.run)), dtype_of(part.element))
        for part in form.fields
    ]
    step = max(1, _CHUNK // columns)
    for number, matrix in enumerate(matrices):
        for start in range(0, len(rows), step):
            chunk = matrix.rows[rows.start : rows.stop][start : start + step]
            for array, values in zip(arrays, form.pack(*matrix.read(chunk)), strict=True):
                array[number, start : start + step] = values.view(array.dtype)
        _release(matrix.data)
    return Packed(form, arrays)


def _release(data: object) -> None:
    """Gives back the pages of a mapped file, which would otherwise count as ours until the end."""
    while isinstance(data, np.ndarray | memoryview):
        data = data.base if isinstance(data, np.ndarray) else data.obj
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and memoryview(data).readonly:
        data.madvise(mmap.MADV_DONTNEED)
