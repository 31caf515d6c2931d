"""Arrays in `.npz` files. Nothing is ever unpickled."""

import io
import lzma
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pipeline._cli.output import writing
from pipeline._runtime.arrays import Array
from pipeline_errors import InputError

# What zipfile and numpy raise for damaged bytes. RuntimeError stands for features that zipfile lacks.
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, tokenize.TokenError)
# numpy saves float8_e5m2 under a name that it cannot load. Other types of ml_dtypes it saves as raw bytes.
_E5M2, _RAW_BYTE = b"{'descr': '<f1'", b"{'descr': '|V1'"
_HEADER_START = 32


def read_npz(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy"): _read_array(archive, name) for name in archive.namelist()}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise InputError(f"{path} is not an .npz as numpy.savez writes it: {error}") from None


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    data = archive.read(name)
    if _E5M2 in data[:_HEADER_START]:
        data = data.replace(_E5M2, _RAW_BYTE, 1)
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, SyntaxError, MemoryError) as error:
        raise InputError(f"{name} in {archive.filename} is not an array of numbers: {error}") from None


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            is_native = array.dtype.type.__module__ == "numpy"
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array if is_native else array.view(f"V{array.itemsize}"))
