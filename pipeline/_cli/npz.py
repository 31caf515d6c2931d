"""Writes arrays as an `.npz` file."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pipeline._cli.output import writing
from pipeline._runtime.arrays import Array


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            is_native = array.dtype.type.__module__ == "numpy"
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array if is_native else array.view(f"V{array.itemsize}"))
