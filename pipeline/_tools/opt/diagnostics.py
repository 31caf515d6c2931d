"""Diagnostics as records, and their check against the `expected-*` comments of a test."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from torch_mlir import ir

from pipeline_ir.locations import describe_location

_LONGEST_MESSAGE = 2000
# The parser calls text in memory "-".
_PLACE = re.compile(r"-:(?P<line>\d+)(:\d+)?")
_EXPECTATION = re.compile(
    r"expected-(?P<severity>error|warning|remark|note)(?P<regex>-re)? *"
    r"(@(?P<where>[+-]\d+|above|below|unknown))? *\{\{(?P<text>.*)\}\}\s*$"
)


@dataclass(frozen=True)
class Diagnostic:
    location: str
    severity: str
    message: str

    @classmethod
    def of(cls, info: Any) -> list["Diagnostic"]:
        """One of MLIR's, then its notes, less the one that only prints the op and its weights."""
        notes = [note for note in info.notes if not note.message.startswith("see current operation")]
        return [
            cls(describe_location(part.location), part.severity.name.lower(), part.message[:_LONGEST_MESSAGE])
            for part in (info, *notes)
        ]

    @classmethod
    def of_error(cls, error: Exception) -> list["Diagnostic"]:
        """Our errors have a line for each cause, which starts with its location."""
        lines = (line.partition(": ") for line in str(error).splitlines())
        return [cls(place, "error", why) if why else cls("-", "error", place) for place, _, why in lines]

    @property
    def line(self) -> int | None:
        place = _PLACE.match(self.location)
        return int(place["line"]) if place else None

    def in_file(self, name: str) -> str:
        here = self.location == "-" or self.line is not None
        return f"{name + self.location[1:] if here else self.location}: {self.severity}: {self.message}"


@contextmanager
def collecting(context: ir.Context) -> Iterator[list[Diagnostic]]:
    """Upstream's warnings and remarks. Its errors arrive as exceptions."""
    found: list[Diagnostic] = []

    def handle(diagnostic: ir.Diagnostic) -> bool:
        found.extend(Diagnostic.of(diagnostic))
        return True

    with context.attach_diagnostic_handler(handle):
        yield found


def check_expectations(text: str, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """An error for each diagnostic that the text does not expect, and for each that it expects in vain."""
    lines = text.split("\n")
    expectations = {
        number: found for number, line in enumerate(lines, 1) if (found := _EXPECTATION.search(line))
    }
    unmatched = list(diagnostics)
    errors = []
    for number, expected in expectations.items():
        line = _expected_line(number, expected["where"], expectations)
        pattern = _as_pattern(expected["text"]) if expected["regex"] else re.escape(expected["text"])
        candidates = (
            diagnostic
            for diagnostic in unmatched
            if (diagnostic.line, diagnostic.severity) == (line, expected["severity"])
        )
        if met := next(
            (diagnostic for diagnostic in candidates if re.search(pattern, diagnostic.message)), None
        ):
            unmatched = [diagnostic for diagnostic in unmatched if diagnostic != met]
        else:
            message = f'expected {expected["severity"]} "{expected["text"]}" was not produced'
            errors.append(Diagnostic(f"-:{number}", "error", message))
    return errors + [
        replace(
            diagnostic, severity="error", message=f"unexpected {diagnostic.severity}: {diagnostic.message}"
        )
        for diagnostic in unmatched
    ]


def _expected_line(number: int, where: str | None, expectations: dict[int, re.Match[str]]) -> int | None:
    if where == "unknown":
        return None
    if where not in ("above", "below"):
        return number + int(where or 0)
    while number in expectations:
        number += 1 if where == "below" else -1
    return number


def _as_pattern(text: str) -> str:
    """Within an `-re` expectation, only what stands in double braces is a regular expression."""
    pieces = re.split(r"\{\{(.*?)\}\}", text)
    return "".join(f"(?:{piece})" if index % 2 else re.escape(piece) for index, piece in enumerate(pieces))
