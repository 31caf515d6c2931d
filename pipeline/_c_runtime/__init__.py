"""The sources of the C runtime. Those that repeat a table of the Python runtime come from `generate`."""

from pathlib import Path

SOURCES = Path(__file__).parent


def source_files() -> dict[str, bytes]:
    """All that a build needs, by path from the folder."""
    paths = [*sorted(SOURCES.glob("*/*.[ch]")), SOURCES / "CMakeLists.txt"]
    return {path.relative_to(SOURCES).as_posix(): path.read_bytes() for path in paths}
