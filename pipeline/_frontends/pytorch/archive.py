"""Reads .pt2 files."""

import importlib
import re
import zipfile
import zlib
from pathlib import Path

import torchao  # noqa: F401  A saved program names its ops and tensor classes.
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
        return next(iter(load_pt2(file).exported_programs.values()))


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
