"""Writing a file so that an interrupt or a full disk leaves the old one."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def spooling(stream: BinaryIO) -> Iterator[BinaryIO]:
    """A file that can seek, whose contents go to `stream` once the block has ended without an error."""
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        shutil.copyfileobj(spool, stream)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once the block has ended without an error."""
    if path.exists() and not path.is_file():
        # Renaming over a device or a pipe would remove it, and neither can seek.
        with path.open("wb") as stream, spooling(stream) as spool:
            yield spool
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name[:100]}.{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
