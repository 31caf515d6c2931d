"""What commands print and write. Text from a model is never read as markup or as terminal codes."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

import typer

from pipeline_errors import UsageError

STANDARD_OUTPUT = Path("-")


def printable(text: object) -> str:
    return "".join(
        character if character.isprintable() or character == "\n" else repr(character)[1:-1]
        for character in str(text)
    )


def say(text: object = "", file: TextIO | None = None, *, bold: bool = False) -> None:
    typer.secho(printable(text), file=file, bold=bold or None)


def complain(text: object) -> None:
    typer.echo(typer.style("error: ", fg="red", bold=True) + printable(text), err=True)


def print_json(document: object) -> None:
    """Records print as objects."""
    typer.echo(json.dumps(document, indent=2, default=vars))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], file: TextIO | None = None) -> None:
    """One line a row, however wide, so that `grep` works. A heading that starts with > aligns right."""
    lines = [[name.removeprefix(">") for name in header]]
    lines += [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [
            cell.rjust(width) if name.startswith(">") else cell.ljust(width)
            for cell, width, name in zip(line, widths, header, strict=True)
        ]
        say(("  " + "  ".join(cells)).rstrip(), file, bold=line is lines[0])


@contextmanager
def writing(path: Path | None) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is complete. No path, or "-", stands for standard output."""
    from pipeline._artifact.atomic import replacing

    if path is None or path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    try:
        with replacing(path) as file:
            yield file
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from None
