"""A compiled model: its manifest, shaders and packed weights."""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from pipeline._artifact.archive import Archive, write_archive
from pipeline._artifact.atomic import replacing, spooling
from pipeline._artifact.container import from_members, to_members
from pipeline._artifact.contents import Bytes, Contents, Streamed
from pipeline._artifact.files import naming_failures
from pipeline._artifact.manifest import Manifest
from pipeline._artifact.validation import validate
from pipeline_errors import UsageError


class Artifact:
    """A compiled model, ready to save or to load onto a device."""

    def __init__(
        self,
        manifest: Manifest,
        shaders: Sequence[bytes],
        data: Mapping[int, Bytes | Streamed],
        attachments: Mapping[str, bytes] | None = None,
    ) -> None:
        """`shaders` has one SPIR-V module for each kernel. `data` holds the first bytes of some buffers.

        `attachments` are files that a run does not read, such as a tokenizer.
        """
        self.manifest = manifest
        self.shaders = tuple(bytes(code) for code in shaders)
        self.data = Contents(data)
        self.attachments = dict(attachments or {})
        self._archive: Archive | None = None
        validate(self.manifest, self.shaders, self.data.sources)

    def save(self, path: str | os.PathLike[str] | BinaryIO) -> None:
        """Writes to a path or a binary stream. If that fails, an older file is left as it was."""
        if isinstance(path, str | os.PathLike):
            name, destination = str(path), replacing(Path(path))
        elif (
            hasattr(path, "write") and not isinstance(path, io.TextIOBase) and not getattr(path, "closed", 0)
        ):
            name, destination = "to the stream", spooling(path)
        else:
            raise UsageError(f"save takes a path or an open binary stream, not {path!r}")
        with naming_failures("write", name), destination as file:
            write_archive(file, self._members())

    def _members(self) -> Mapping[str, bytes | memoryview | Streamed]:
        self._require_unchanged()
        return to_members(self.manifest, self.shaders, self.data.sources, self.attachments)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Artifact":
        """Maps a saved artifact into memory, and checks all of it."""
        if not isinstance(path, str | os.PathLike):
            raise UsageError(
                f"an artifact is mapped from a file, so give its path, not a {type(path).__name__}"
            )
        with naming_failures("read the artifact", Path(path)):
            archive = Archive(Path(path))
            artifact = cls(*from_members(archive))
        artifact._archive = archive
        return artifact

    def _require_unchanged(self) -> None:
        if self._archive:
            self._archive.require_unchanged()

    def __repr__(self) -> str:
        names = ", ".join(entry.name for entry in self.manifest.entry_points)
        return f"<Artifact for {self.manifest.target}: {names}>"
