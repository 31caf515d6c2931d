"""`pipeline export-runtime`."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline._cli.output import say, writing
from pipeline_errors import UsageError

_SOURCES = Path(__file__).parents[1] / "_c_runtime"
_BUILD_FILE = "CMakeLists.txt"


def export_runtime(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder, or an earlier export.")],
) -> None:
    """Write the sources of the C runtime that runs this release's artifacts.

    \b
    Examples:
      pipeline export-runtime vkm
      cmake -S vkm -B build && cmake --build build
      build/vkm-run model.vkm results x.npy
    """
    names = [path.relative_to(_SOURCES) for path in sorted(_SOURCES.glob("*/*.[ch]"))] + [Path(_BUILD_FILE)]
    if not _is_export(folder):
        for name in names:
            if (path := folder / name).exists() and path.read_bytes() != (_SOURCES / name).read_bytes():
                raise UsageError(f"{path} is not part of an earlier export: choose a folder of its own")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with writing(folder / name) as file:
            file.write((_SOURCES / name).read_bytes())
    say(f"Wrote the C runtime to {folder}")


def _is_export(folder: Path) -> bool:
    path = folder / _BUILD_FILE
    return path.is_file() and b"add_library(vkm::vkm ALIAS" in path.read_bytes()
