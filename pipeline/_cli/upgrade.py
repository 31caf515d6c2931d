"""`pipeline upgrade`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from pipeline._cli.output import STANDARD_OUTPUT, writing
from pipeline_errors import UsageError


def upgrade(
    artifact: Annotated[Path, typer.Argument(metavar="ARTIFACT", help="A .vkm file.", show_default=False)],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where to write it. By default in its place.")
    ] = None,
) -> None:
    """Rewrite an artifact in the newest format. Nothing is compiled again.

    \b
    Examples:
      pipeline upgrade model.vkm
      pipeline upgrade old.vkm -o new.vkm
    """
    from pipeline._artifact import FORMAT_VERSION, Artifact
    from pipeline._artifact.archive import Archive, write_archive
    from pipeline._artifact.container import format_version

    contents = Artifact.read(artifact)
    if output is None and format_version(Archive(artifact)) == FORMAT_VERSION:
        typer.echo(f"{artifact} already has format version {FORMAT_VERSION}")
        return
    if output == STANDARD_OUTPUT:
        contents.save(sys.stdout.buffer)
        return
    destination = output or artifact
    foreign = sorted(set(Archive(artifact)) - contents._members().keys())
    if foreign and destination.exists() and destination.samefile(artifact):
        raise UsageError(
            f"{artifact} holds {foreign[0]}, which is no part of an artifact and would be lost. "
            "Write another file with -o"
        )
    with writing(destination) as file:
        write_archive(file, contents._members())
        # Windows replaces no file that is still mapped.
        del contents
    typer.echo(f"Wrote {destination} in format version {FORMAT_VERSION}")
