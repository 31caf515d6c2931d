"""`pipeline export-runtime`."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline._c_runtime import source_files
from pipeline._cli.destinations import fill_folder
from pipeline._cli.output import say

# Release 0.1 left no checksums in the folders that it exported. These tell its files from edited ones.
_UNRECORDED_EXPORT = Path(__file__).with_name("exported_by_0_1.sha256")


def export_runtime(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new folder, or an earlier export that has no edits.")
    ],
) -> None:
    """Write the sources of the C runtime that runs this release's artifacts.

    \b
    Examples:
      pipeline export-runtime vkm
      cmake -S vkm -B build && cmake --build build
      build/vkm-run model.vkm results x.npy
    """
    fill_folder(folder, source_files(), earlier=_UNRECORDED_EXPORT.read_text())
    say(f"Wrote the C runtime to {folder}")
