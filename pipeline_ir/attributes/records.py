"""The values of the attributes that hold more than a number or a string, and the text that some print as."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple, cast

from pipeline_ir.layout import Layout
from pipeline_ir.sizes import Dim, Extent, Symbols, extent_text, most, parse_extent

MemoryKind = Literal["weights", "state", "arena"]
# An extent for each axis of a tensor.
Box = tuple[Extent, ...]

_BUFFER = r"(weights|state|arena)(\d+)"
_ALLOCATION = re.compile(rf"{_BUFFER}:\s*(\d+)")
_PLACEMENT = re.compile(rf"{_BUFFER}\+(\d+)(.*)")
_CHECKS = re.compile(r"(\d+) at (\S+)")
_FIELD = re.compile(r"([a-z_]+)(?:=(\d+|true|false))?")


class Role(StrEnum):
    """The part that a `linalg.generic` plays in a kernel."""

    # A matmul or a convolution, in the one form that kernels take.
    CONTRACTION = "contraction"
    # An operand of a contraction. It is never stored: the kernel computes each element where it needs it.
    OPERAND = "operand"
    # A copy of a contraction's input with more channels. It is always stored.
    PADDED_CHANNELS = "padded channels"
    # Gives the expert of each block of sorted rows, from the blocks' slots. Kernels skip an empty block.
    EXPERTS = "experts"
    # What attention takes the softmax of. With guarded logits, a row that hides every key gives zeros.
    LOGITS = "logits"
    GUARDED_LOGITS = "guarded logits"
    # A reduction that a kernel computes before its own work.
    PROLOGUE = "prologue"
    # An op that runs only for the sake of its assertions.
    CHECK = "check"
    # Gives a size that depends on the data, which the host then writes to the tensor of sizes.
    MEASURE = "measure"


class Branch(NamedTuple):
    """One of the bodies of an entry point, of which each call runs one."""

    # 1 in the calls that it takes, and 0 in the others.
    selector: Dim
    # The entry point's symbols, in the ranges that this body was built for.
    symbols: Symbols


@dataclass(frozen=True)
class Allocation:
    """A buffer of the device. `size` counts bytes."""

    kind: MemoryKind
    number: int
    size: int

    @property
    def name(self) -> str:
        return f"{self.kind}{self.number}"

    def __str__(self) -> str:
        return f"{self.name}: {self.size}"

    @staticmethod
    def parse(text: str) -> Allocation:
        if not (match := _ALLOCATION.fullmatch(text)):
            raise ValueError(
                'an allocation is written as "arena1: 4096", and holds weights, state or an arena'
            )
        return Allocation(cast(MemoryKind, match[1]), int(match[2]), int(match[3]))


@dataclass(frozen=True)
class Placement:
    """Where a tensor lies: its layout counts from `offset` bytes into the allocation numbered `buffer`."""

    kind: MemoryKind
    buffer: int
    offset: int
    layout: Layout

    @property
    def end(self) -> int:
        return self.offset + self.layout.nbytes

    @property
    def address(self) -> str:
        return f"{self.kind}{self.buffer}+{self.offset}"

    def __str__(self) -> str:
        if self.layout.is_row_major:
            return f"{self.address} packed" if self.layout.bits < 8 else self.address
        return f"{self.address} {self.layout}"

    @staticmethod
    def parse(text: str, shape: Sequence[int], element: str) -> Placement:
        if not (match := _PLACEMENT.fullmatch(text)):
            raise ValueError(
                'a placement is written as "arena1+256", or with a layout as "arena1+256 [d1, d0]"'
            )
        layout = Layout.parse(match[4], shape, element)
        return Placement(cast(MemoryKind, match[1]), int(match[2]), int(match[3]), layout)


def span_text(span: range) -> str:
    return f"{span.start}:{span.stop}"


def parse_span(text: str) -> range:
    if not (match := re.fullmatch(r"(\d+):(\d+)", text)) or not (span := range(*map(int, match.groups()))):
        raise ValueError('a span is written as "256:512", and is not empty')
    return span


def checks_text(words: Placement) -> str:
    return f"{words.layout.subaxes[0].size} at {words.address}"


def parse_checks(text: str) -> Placement:
    """The words in which a dispatch reports its failed checks, as a tensor of i32."""
    if not (match := _CHECKS.fullmatch(text)):
        raise ValueError('checks are written as their number and their address, as in "2 at arena1+256"')
    return Placement.parse(match[2], [int(match[1])], "i32")


class Configuration(NamedTuple):
    """A family of kernels, and those of its fields that differ from their defaults."""

    family: str
    fields: tuple[tuple[str, int | bool], ...]

    def __str__(self) -> str:
        fields = (name if value is True else f"{name}={str(value).lower()}" for name, value in self.fields)
        return " ".join([self.family, *fields])

    @staticmethod
    def parse(text: str) -> Configuration:
        family, *words = text.split() or [""]
        flags: Mapping[str | None, bool] = {None: True, "true": True, "false": False}
        fields: dict[str, int | bool] = {}
        for word in words:
            if not (match := _FIELD.fullmatch(word)):
                raise ValueError(f"{word!r} is not a field, such as rows=4, packed_dot or packed_dot=false")
            if match[1] in fields:
                raise ValueError(f"it gives {match[1]} twice")
            fields[match[1]] = flags[match[2]] if match[2] in flags else int(match[2])
        return Configuration(family, tuple(fields.items()))


@dataclass(frozen=True)
class Launch:
    """How a shader runs."""

    # The most workgroups along each axis, and the invocations in one.
    grid: tuple[int, int, int]
    workgroup: int
    # The grid of one call as formulas of its sizes, where that is not always the whole.
    call_grid: tuple[str, ...] = ()
    # The size of subgroup that the code relies on, or 0, and the least that it can do with.
    subgroup: int = 0
    min_subgroup: int = 1
    shared_memory: int = 0
    features: tuple[str, ...] = ()
    # A checksum of the dispatch that it was generated from, which shows a later edit to that.
    source: str = ""


@dataclass(frozen=True)
class Merged:
    """How a loop or a branch runs as one dispatch: the most steps of one launch, and its invocations."""

    steps: int
    workgroup: int


def box_text(box: Box) -> str:
    """Such as `[s0 of 8; s1 of 512] x 384`, where an axis that is not whole stands in brackets."""
    return " x ".join(str(axis.padded) if axis.is_whole else f"[{extent_text(axis)}]" for axis in box)


def parse_box(text: str, symbols: Symbols, shape: Sequence[int] | None = None) -> Box:
    """Raises a `ValueError` unless it has this padded shape, where one is given."""
    if not re.fullmatch(r"((\d+|\[[^][]+\])( x (?=.)|$))*", text):
        raise ValueError('extents are written as "[s0 of 8] x 384"')
    box = tuple(parse_extent(axis.strip("[]"), symbols) for axis in text.split(" x ") if axis)
    if shape is not None and [axis.padded for axis in box] != list(shape):
        raise ValueError(
            f"its padded shape is {[axis.padded for axis in box]}, and the tensor's is {list(shape)}"
        )
    for padded, valid in (subaxis for axis in box for subaxis in axis.subaxes):
        if most(valid) > padded:
            raise ValueError(f"a size that reaches {most(valid)} does not fit in {padded}")
    return box
