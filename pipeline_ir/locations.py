"""Locations as people read them."""

import os
import re
import traceback
from collections.abc import Iterable

from torch_mlir import ir

from pipeline_ir.strings import first_not_utf8

# A file has an extension, which tells it from a node with a name such as "dense/BiasAdd:0".
_FOLDERS = re.compile(r"^.*/(?=[^/]+\.\w+:\d)")
_OWN_PACKAGES = ("pipeline.", "pipeline_ir.", "dialect_passes.")


def file_name(path: str | os.PathLike[str]) -> str:
    """As MLIR's bindings can take it: bytes that are not UTF-8 are spelled as escapes."""
    return os.fsencode(path).decode(errors="backslashreplace")


def describe_location(location: ir.Location) -> str:
    """`file:line:column`, a node's name, or both."""
    if first_not_utf8(text := str(location)):
        return text
    location = ir.Location.from_attr(location.attr, location.context)  # A diagnostic's is not downcast.
    if isinstance(location, ir.FileLineColLoc):
        column = f":{location.start_col}" if location.start_col else ""
        return f"{location.filename}:{location.start_line}{column}"
    if isinstance(location, ir.NameLoc):
        if isinstance(location.child_loc, ir.UnknownLoc):
            return location.name_str
        return f"{describe_location(location.child_loc)} ({location.name_str})"
    if isinstance(location, ir.CallSiteLoc):
        return describe_location(location.callee)
    if isinstance(location, ir.FusedLoc) and location.locations:
        return describe_location(location.locations[0])
    return "unknown location"


def place_in_plugin(error: Exception) -> str:
    """` at file:line`, for the last line of a plugin's file that ran. Empty if none did."""
    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(_OWN_PACKAGES)
    ]
    return next((f" at {file}:{line}" for file, line in reversed(places) if file == places[0][0]), "")


def describe_problems(problems: Iterable[tuple[str, ir.Location]]) -> list[str]:
    """A line for each problem, with the first place that has it."""
    places: dict[str, list[ir.Location]] = {}
    for problem, location in problems:
        places.setdefault(problem, []).append(location)
    return [
        f"{describe_location(first)}: {problem}" + (f" (and {len(others)} more)" if others else "")
        for problem, (first, *others) in places.items()
    ]


def without_folders(description: str) -> str:
    """A described location that is the same wherever the model lies, as an artifact's bytes must be."""
    return _FOLDERS.sub("", description)
