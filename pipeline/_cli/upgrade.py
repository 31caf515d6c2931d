"""`pipeline upgrade`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def upgrade(
    artifact: Annotated[Path, typer.Argument(metavar="ARTIFACT", help="A .vkm file.", show_default=False)],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where to write it. By default in its place.")
    ] = None,
) -> None:
    """Rewrite an artifact in the newest format, which the C runtime needs. Nothing is compiled again.

    \b
    Examples:
      pipeline upgrade model.vkm
      pipeline upgrade old.vkm -o new.vkm
    """
    from pipeline._artifact import FORMAT_VERSION, Artifact
    from pipeline._artifact.archive import Archive
    from pipeline._artifact.container import format_version

    contents = Artifact.read(artifact)
    if output is None and format_version(Archive(artifact)) == FORMAT_VERSION:
        typer.echo(f"{artifact} already has format version {FORMAT_VERSION}")
        return
    if str(output) == "-":
        contents.save(sys.stdout.buffer)
        return
    contents.save(output or artifact)
    typer.echo(f"Wrote {output or artifact} in format version {FORMAT_VERSION}")
