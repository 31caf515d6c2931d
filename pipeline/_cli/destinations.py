"""Keeps a command from overwriting a file that it reads, or one that may hold the user's work.

A file that the user names as an output is replaced, unless the command reads it. A file whose name we choose
is replaced only while it has the checksum that we wrote it with.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pipeline._cli.output import STANDARD_OUTPUT, writing
from pipeline_errors import UsageError

# In a folder that we fill, in the format of `sha256sum`.
_CHECKSUMS = ".pipeline.sha256"
_LAST_LINE = {".mlir": "\n// sha256: {}\n", ".html": "\n<!-- sha256: {} -->\n"}


def check_destinations(
    named: Iterable[Path | None], inputs: Iterable[Path | None], chosen: Iterable[Path] = ()
) -> None:
    """Refuses bad outputs before any long work. `chosen` are our own names, for what `with_checksum` gives.

    `inputs` is read only if an output exists.
    """
    files = [path for path in named if path and path != STANDARD_OUTPUT]
    for path in files:
        if not path.parent.is_dir():
            raise UsageError(f"cannot write {path}: there is no directory {path.parent}")
    outputs = [*files, *(chosen := list(chosen))]
    places = [os.path.realpath(path) for path in outputs]
    for path, place in zip(outputs, places, strict=True):
        if path.is_dir():
            raise UsageError(f"cannot write {path}: it is a directory")
        if places.count(place) > 1 and not path.is_char_device():
            raise UsageError(f"two outputs cannot both be {path}")
    existing = [path for path in outputs if path.is_file()]
    read = [path for path in inputs if path and path.exists()] if existing else []
    for path in existing:
        if any(map(path.samefile, read)):
            raise UsageError(f"cannot write {path}: it is an input of this command")
        if not os.access(path, os.W_OK):
            raise UsageError(f"cannot write {path}: it is read-only")
    _refuse_to_replace([path for path in chosen if path.is_file() and not _has_its_checksum(path)])


def model_inputs(source: Path, target: str = "auto", *others: Path | str | None) -> Iterator[Path | None]:
    """The files that a command reads to open an artifact or to compile a model."""
    from pipeline._runtime.tuning_file import default_path

    yield from (source, None if target.isidentifier() else Path(target), default_path())
    yield from map(Path, filter(None, others))
    if source.suffix != ".vkm" and source.exists():
        from pipeline._frontends import companion_files

        yield from companion_files(source)


def with_checksum(path: Path, text: bytes) -> bytes:
    """The text of a file whose name we choose, with a last line that shows whether it has been edited."""
    return text + _LAST_LINE[path.suffix].format(_digest(text)).encode()


def fill_folder(folder: Path, files: Mapping[str, bytes | memoryview], earlier: str = "") -> None:
    """Writes the files in order, or none if that would lose an edit. `earlier` has more checksums."""
    record = folder / _CHECKSUMS
    listed = record.read_text(errors="replace") if record.is_file() else ""
    new = "".join(f"{_digest(contents)}  {name}\n" for name, contents in files.items())
    ours = {*listed.splitlines(), *earlier.splitlines(), *new.splitlines()}
    existing = {name: folder / name for name in files if (folder / name).exists()}
    _refuse_to_replace(
        [path for name, path in existing.items() if f"{_digest(path.read_bytes())}  {name}" not in ours]
    )
    # Files that only an earlier run wrote are still ours.
    kept = "".join(f"{line}\n" for line in listed.splitlines() if line.partition("  ")[2] not in files)
    for name, contents in {**files, _CHECKSUMS: (new + kept).encode()}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with writing(folder / name) as file:
            file.write(contents)


def _has_its_checksum(path: Path) -> bool:
    contents = path.read_bytes()
    return contents == with_checksum(path, contents[: -len(with_checksum(path, b""))])


def _refuse_to_replace(paths: list[Path]) -> None:
    if paths:
        names = ", ".join(map(str, paths))
        raise UsageError(
            f"cannot replace what was edited, or was not written by this command: {names}. "
            "Move or delete that, or write somewhere else"
        )


def _digest(contents: bytes | memoryview) -> str:
    return hashlib.sha256(contents).hexdigest()
