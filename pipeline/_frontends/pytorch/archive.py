"""Reads .pt2 files."""

import importlib
import re
import typing
import zipfile
import zlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torchao  # noqa: F401  A saved program names its ops and tensor classes.
from torch._export.serde import serialize
from torch.export import ExportedProgram
from torch.export.pt2_archive._package import load_pt2

from pipeline._frontends.pytorch.errors import reported_as
from pipeline_errors import ModelError


def load_program(path: Path) -> ExportedProgram:
    graphs = _read_graphs(path)
    with reported_as(ModelError, f"{path}: PyTorch cannot load it"), path.open("rb") as file:
        # The classes of a Hugging Face model's results register themselves when their module is imported.
        for module in sorted(set(re.findall(r'type\\*": \\*"(transformers(?:\.\w+)+)\.\w+', graphs))):
            importlib.import_module(module)
        # torch.export.load would replace the cause of a failure by "check the warnings above".
        with patch.object(serialize, "typing", _typing_with_a_memory()):
            return next(iter(load_pt2(file).exported_programs.values()))


def _typing_with_a_memory() -> SimpleNamespace:
    """The loader resolves a class's type hints again for each of its records, which is half of its time."""
    known: dict[type, dict[str, Any]] = {}

    def get_type_hints(record: type, **options: Any) -> dict[str, Any]:
        if record not in known:
            known[record] = typing.get_type_hints(record, **options)
        return known[record]

    return SimpleNamespace(**vars(typing) | {"get_type_hints": get_type_hints})


def _read_graphs(path: Path) -> str:
    """The archive's graphs as JSON, once its checksums hold. PyTorch itself would load damaged weights."""
    try:
        with zipfile.ZipFile(path) as archive:
            # A checksum is zero where PyTorch was told not to compute it.
            if (damaged := archive.testzip()) and archive.getinfo(damaged).CRC:
                raise ModelError(f"{path} is damaged: {damaged} fails its checksum")
            names = [name for name in archive.namelist() if re.search(r"(^|/)models/[^/]+\.json$", name)]
            if not names:
                raise ModelError(f"{path} holds no exported program. Write it with torch.export.save")
            return "".join(archive.read(name).decode() for name in names)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, ValueError) as error:
        raise ModelError(f"{path} is truncated, or is not a .pt2 archive: {error}") from None
