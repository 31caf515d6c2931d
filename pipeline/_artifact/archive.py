"""ZIP files whose members are stored whole and aligned, so that they can be used where they are mapped."""

import mmap
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pipeline._artifact.contents import Streamed
from pipeline_errors import ArtifactError

ALIGNMENT = 64

_LOCAL_SIGNATURE = b"PK\x03\x04"
# The signature, and the lengths of the name and of the extra fields.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
# The extra field that Android's zipalign pads with: its id, its size, and the alignment.
_PADDING_FIELD = struct.Struct("<HHH")
_PADDING_ID = 0xD935
_ZIP64_FIELD_BYTES = 20
_UNIX = 3


def write_archive(file: BinaryIO, members: Mapping[str, bytes | memoryview | Streamed]) -> None:
    """The same members give the same bytes: no time or owner is recorded."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, contents in members.items():
            is_large = (contents.nbytes if isinstance(contents, Streamed) else len(contents)) >= 1 << 30
            header = _LOCAL_HEADER.size + len(name) + _PADDING_FIELD.size + is_large * _ZIP64_FIELD_BYTES
            padding = -(archive.start_dir + header) % ALIGNMENT
            info = zipfile.ZipInfo(name)
            info.create_system = _UNIX
            info.external_attr = (stat.S_IFREG | 0o644) << 16
            info.extra = _PADDING_FIELD.pack(_PADDING_ID, 2 + padding, ALIGNMENT) + bytes(padding)
            with archive.open(info, "w", force_zip64=is_large) as member:
                member.writelines(contents.pieces() if isinstance(contents, Streamed) else [contents])


class Archive:
    """A mapped ZIP file. The mapping lasts as long as any member that was read from it."""

    def __init__(self, path: Path) -> None:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ArtifactError("it is not a regular file")
        with path.open("rb") as file:
            signature = file.read(len(_LOCAL_SIGNATURE))
            if signature != _LOCAL_SIGNATURE:
                raise ArtifactError("it is another kind of file" if signature else "it is empty")
            try:
                with zipfile.ZipFile(file) as directory:
                    self._members = {info.filename: info for info in directory.infolist()}
            except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, struct.error):
                raise ArtifactError("it is truncated or corrupted") from None
            self._path, self._status = path.resolve(), os.fstat(file.fileno())
            self._bytes = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def require_unchanged(self) -> None:
        """Writing to a file changes its mapping. Replacing or removing the file does not."""
        with suppress(OSError):
            now, then = self._path.stat(), self._status
            if os.path.samestat(now, then) and (now.st_size, now.st_mtime_ns) != (
                then.st_size,
                then.st_mtime_ns,
            ):
                raise ArtifactError(f"{self._path} has been written to since it was read: read it again")

    def read(self, name: str, limit: int | None = None) -> memoryview:
        """A member's bytes, checked against their checksum and not copied."""
        info = self._members.get(name)
        if info is None:
            raise ArtifactError(f"it is corrupted: {name} is missing")
        if info.compress_type != zipfile.ZIP_STORED:
            raise ArtifactError(f"{name} is compressed or corrupted: members must be stored as they are")
        if limit is not None and info.file_size > limit:
            raise ArtifactError(f"{name} takes {info.file_size:,} bytes, past the limit of {limit:,}")
        start = self._start_of(info)
        contents = self._bytes[start : start + info.file_size]
        if len(contents) != info.file_size or zlib.crc32(contents) != info.CRC:
            raise ArtifactError(f"it is corrupted: {name} does not match its checksum")
        return contents

    def _start_of(self, info: zipfile.ZipInfo) -> int:
        name_start = info.header_offset + _LOCAL_HEADER.size
        if info.header_offset >= 0 and name_start <= len(self._bytes):
            signature, name_size, extra_size = _LOCAL_HEADER.unpack_from(self._bytes, info.header_offset)
            name = self._bytes[name_start : name_start + name_size]
            if signature == _LOCAL_SIGNATURE and name == info.filename.encode():
                return int(name_start + name_size + extra_size)
        raise ArtifactError(f"it is corrupted: the header of {info.filename} is damaged")
