"""Reads the arrays of `.npz` files, whole or a few rows at a time. Nothing is ever unpickled."""

import io
import lzma
import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np

from pipeline._artifact.dtypes import numpy_dtype
from pipeline._runtime.arrays import Array
from pipeline_errors import InputError

# What zipfile and numpy raise for damaged bytes. RuntimeError stands for features that zipfile lacks.
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, tokenize.TokenError)
# numpy saves float8_e5m2 under a name that it cannot load. Other types of ml_dtypes it saves as raw bytes.
_E5M2, _RAW_BYTE = b"{'descr': '<f1'", b"{'descr': '|V1'"
_LONGEST_HEADER = 1 << 14


class StoredArray:
    """An array in an open `.npz`. Slices of its first axis are quickest in order."""

    def __init__(self, path: Path, member: IO[bytes], stored_bytes: int) -> None:
        self._path, self._member = path, member
        refusal = f"{member.name} in {path} is not an array of numbers"
        header = io.BytesIO(member.read(_LONGEST_HEADER).replace(_E5M2, _RAW_BYTE, 1))
        try:
            is_first_format = np.lib.format.read_magic(header) == (1, 0)
            read = getattr(np.lib.format, f"read_array_header_{1 if is_first_format else 2}_0")
            shape, self._is_fortran, self.dtype = read(header)
        except (ValueError, SyntaxError) as error:
            raise InputError(f"{refusal}: {error}") from None
        self.shape: tuple[int, ...] = shape
        self._start, size = header.tell(), math.prod(shape) * self.dtype.itemsize
        # An array that is never read may hold anything.
        self._refusal = ""
        if self.dtype.hasobject or not self.dtype.itemsize:
            self._refusal = f"{refusal}: it holds {self.dtype}"
        elif min(shape, default=0) < 0 or self._start + size != stored_bytes:
            self._refusal = f"{refusal}: its data does not have the shape {shape}"

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        with _naming_faults(self._path):
            if self._is_fortran and not self._refusal:
                return np.array(self._mapped[rows])
            return self._read(start * math.prod(self.shape[1:]), (stop - start, *self.shape[1:]))

    def whole(self) -> Array:
        with _naming_faults(self._path):
            return self._read(0, self.shape[::-1]).T if self._is_fortran else self._read(0, self.shape)

    def _read(self, first: int, shape: tuple[int, ...]) -> Array:
        if self._refusal:
            raise InputError(self._refusal)
        self._member.seek(self._start + first * self.dtype.itemsize)
        data = self._member.read(math.prod(shape) * self.dtype.itemsize)
        if len(data) < math.prod(shape) * self.dtype.itemsize:
            raise EOFError(f"{self._member.name} ends early")
        return np.frombuffer(data, self.dtype).reshape(shape).copy()

    @cached_property
    def _mapped(self) -> Array:
        """In Fortran's order, a row is spread over the whole array."""
        with tempfile.TemporaryFile() as file:
            self._member.seek(0)
            shutil.copyfileobj(self._member, file)
            file.flush()
            return np.memmap(file, self.dtype, "r", self._start, self.shape, "F")


@contextmanager
def open_npz(path: Path) -> Iterator[dict[str, StoredArray]]:
    with ExitStack() as stack:
        with _naming_faults(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
            arrays = {
                member.filename.removesuffix(".npy"): StoredArray(
                    path, stack.enter_context(archive.open(member)), member.file_size
                )
                for member in archive.infolist()
            }
        yield arrays


def read_npz(path: Path) -> dict[str, Array]:
    with open_npz(path) as arrays:
        return {name: array.whole() for name, array in arrays.items()}


def retyped(array: Array, name: str) -> Array:
    """An `.npz` cannot name the types of `ml_dtypes`. They come as raw bytes, or in a wider type."""
    dtype = numpy_dtype(name)
    if dtype.type.__module__ == "numpy":
        return array
    if array.dtype.kind == "V":
        return array.view(dtype) if array.dtype.itemsize == dtype.itemsize else array
    if array.dtype.kind not in "iuf":
        return array
    with np.errstate(all="ignore"):
        narrowed = array.astype(dtype)
    return narrowed if np.array_equal(narrowed.astype(np.float64), array, equal_nan=True) else array


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise InputError(f"{path} is not an .npz as numpy.savez writes it: {error}") from None
