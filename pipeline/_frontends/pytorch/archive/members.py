"""The files inside a .pt2."""

import lzma
import re
import zipfile
import zlib
from pathlib import Path
from typing import Self

from pipeline_errors import ModelError

_VERSION = b"0"
# RuntimeError stands for features that zipfile lacks.
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError)


class NeedsCodeError(Exception):
    """Names a part of the archive that is not known to be plain data."""


class Members:
    """By their names under the archive's one folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._archive = zipfile.ZipFile(path)
        except _DAMAGE as error:
            raise ModelError(f"{path} is truncated, or is not a .pt2 archive: {error}") from None
        self._entries = {entry.filename.partition("/")[2]: entry for entry in self._archive.infolist()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._archive.close()

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def program_name(self) -> str:
        names = [found[1] for name in self._entries if (found := re.fullmatch(r"models/([^/]+)\.json", name))]
        if not names:
            raise ModelError(f"{self.path} holds no exported program. Write it with torch.export.save")
        if len(names) > 1:
            raise ModelError(
                f"{self.path} holds several programs ({', '.join(names)}). Save each with torch.export.save"
            )
        if (version := self.read("archive_version")) != _VERSION:
            raise ModelError(f"{self.path} has the unknown archive version {version.decode('latin-1'):.20}")
        return names[0]

    def read(self, name: str) -> bytes:
        if name not in self._entries:
            raise ModelError(f"{self.path} is damaged: it has no {name}")
        entry = self._entries[name]
        # A checksum is zero where PyTorch was told not to compute it, and zipfile checks none that is absent.
        if not getattr(entry, "CRC", True):
            del entry.CRC
        try:
            with self._archive.open(entry) as member:
                try:
                    return member.read()
                except zipfile.BadZipFile:
                    raise ModelError(f"{self.path} is damaged: {name} fails its checksum") from None
        except _DAMAGE as error:
            raise ModelError(f"{self.path} is damaged: {name} cannot be read: {error}") from None
