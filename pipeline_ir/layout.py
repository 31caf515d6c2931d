"""Where each element of a tensor lies in memory.

A layout lists *subaxes*, from the outermost to the innermost. For a `tensor<6x8xf32>`:

    [d0, d1]              row-major
    [d1, d0]              column-major
    [d0/4, d1, d0%4]      tiles of four rows side by side, the last tile padded: 2 x 8 x 4 elements
    (8 + d0*16 + d1)      the right half of a 6 x 16 tensor, as the address of an element

`packed` before any of these puts elements of under eight bits several to a byte.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pipeline_ir.dtypes import Array, bit_width
from pipeline_ir.remembering import lazy

# Kernels read four words at a time, so every tensor is padded to that.
VECTOR_BYTES = 16
# The largest alignment that Vulkan lets a device ask of a binding, and so that of every tensor.
BINDING_ALIGNMENT = 256

_LAYOUT = re.compile(r"(?P<packed>packed)?\s*(?:\[(?P<subaxes>.*)\]|\((?P<start>\d+)(?P<terms>.*)\))?")
_SUBAXIS = re.compile(r"d(\d+)(?:/([1-9]\d*))?(?:%([1-9]\d*))?")
_TERM = re.compile(r"d(\d+)(?:\*(\d+))?")


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def power_of_two(limit: int) -> int:
    """The largest that is within a limit, and at least one."""
    return 1 << max(limit, 1).bit_length() - 1


def stored_bits(element: str) -> int:
    """As numpy holds an element: a byte at least."""
    return max(bit_width(element), 8)


class Strided(NamedTuple):
    """A subaxis of a layout: `point[axis] // unit % size` steps through memory by `stride` elements."""

    axis: int
    unit: int
    size: int
    stride: int


@dataclass(frozen=True)
class Layout:
    """Elements of `bits` each, packed from the low bits of a word up."""

    bits: int
    subaxes: tuple[Strided, ...]
    # A part of a larger tensor starts at `offset`, and does not own the elements between its own.
    offset: int = 0
    is_part: bool = False

    @staticmethod
    def dense(
        shape: Sequence[int],
        bits: int,
        order: Sequence[int] | None = None,
        tiles: Sequence[tuple[int, int]] = (),
    ) -> Layout:
        """The axes in `order`, and inside them a tile for each `(axis, size)`, padded to be whole."""
        units = dict(tiles)
        axes = range(len(shape)) if order is None else order
        outer = [(axis, units.get(axis, 1), -(-shape[axis] // units.get(axis, 1))) for axis in axes]
        return Layout.nested(bits, [*outer, *((axis, 1, size) for axis, size in tiles)])

    @staticmethod
    def nested(bits: int, subaxes: Sequence[tuple[int, int, int]]) -> Layout:
        """Each `(axis, unit, size)` inside the one before, with no gaps."""
        sizes = [size for _, _, size in subaxes]
        return Layout(
            bits, tuple(Strided(*subaxis, math.prod(sizes[n + 1 :])) for n, subaxis in enumerate(subaxes))
        )

    @staticmethod
    def parse(text: str, shape: Sequence[int], element: str) -> Layout:
        """The inverse of `str`. An empty text is row-major.

        Raises a `ValueError` unless each element of such a tensor gets an address of its own.
        """
        if not (match := _LAYOUT.fullmatch(text.strip())):
            raise ValueError("a layout is written as [d0, d2, d1], or with tiles as [d0/4, d1, d0%4]")
        bits = bit_width(element) if match["packed"] else stored_bits(element)
        if match["start"]:
            return _parse_part(bits, int(match["start"]), match["terms"].split("+"), shape)
        if match["subaxes"] is None:
            return Layout.dense(shape, bits)
        return _parse_nested(bits, match["subaxes"].split(",") if match["subaxes"].strip() else [], shape)

    def __str__(self) -> str:
        packed = "packed " if self.bits < 8 else ""
        if self.is_part:
            terms = (f"d{axis}" if step == 1 else f"d{axis}*{step}" for axis, _, _, step in self.subaxes)
            return f"{packed}({' + '.join([str(self.offset), *terms])})"
        # The shape gives the size of an axis's coarsest subaxis, so that one is written without a `%`.
        coarsest: dict[int, int] = {}
        for n in sorted(range(len(self.subaxes)), key=lambda n: -self.subaxes[n].unit):
            coarsest.setdefault(self.subaxes[n].axis, n)
        names = (
            f"d{axis}" + (f"/{unit}" if unit > 1 else "") + ("" if coarsest[axis] == n else f"%{size}")
            for n, (axis, unit, size, _) in enumerate(self.subaxes)
        )
        return f"{packed}[{', '.join(names)}]"

    def part(self, axis: int, start: int, size: int) -> Layout:
        """The layout of a slice along one axis, which must not be tiled, in the same memory."""
        (stride,) = (subaxis.stride for subaxis in self.subaxes if subaxis.axis == axis)
        subaxes = (part._replace(size=size) if part.axis == axis else part for part in self.subaxes)
        return Layout(self.bits, tuple(subaxes), self.offset + start * stride, is_part=True)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes, from the outermost to the innermost."""
        return tuple(dict.fromkeys(subaxis.axis for subaxis in self.subaxes))

    @property
    def is_tiled(self) -> bool:
        return len(self.subaxes) > len(self.order)

    @lazy
    def is_row_major(self) -> bool:
        return not self.is_part and all(subaxis.axis == n for n, subaxis in enumerate(self.subaxes))

    @lazy
    def nbytes(self) -> int:
        """Up to the last element, and padded."""
        elements = self.offset + 1 + sum(max(size - 1, 0) * stride for _, _, size, stride in self.subaxes)
        return round_up(-(-elements * self.bits // 8), VECTOR_BYTES)

    def pack(self, array: Array) -> Array:
        """A constant's bytes in this layout."""
        subaxes = self.subaxes
        by_axis = sorted(range(len(subaxes)), key=lambda n: (subaxes[n].axis, -subaxes[n].unit))
        padded = [math.prod(part.size for part in subaxes if part.axis == axis) for axis in range(array.ndim)]
        codes = array.view(f"u{array.dtype.itemsize}")
        if tuple(padded) != array.shape:
            codes = np.pad(codes, [(0, full - size) for full, size in zip(padded, array.shape, strict=True)])
        codes = codes.reshape([subaxes[n].size for n in by_axis])
        data = np.ascontiguousarray(codes.transpose(np.argsort(by_axis))).reshape(-1).view(np.uint8)
        if self.bits >= 8:
            return data
        per_byte, mask = 8 // self.bits, (1 << self.bits) - 1
        lanes = np.pad(data, (0, -data.size % per_byte)).reshape(-1, per_byte)
        packed: Array = np.bitwise_or.reduce(
            [(lanes[:, n] & mask) << (n * self.bits) for n in range(per_byte)]
        )
        return packed


def _parse_nested(bits: int, names: list[str], shape: Sequence[int]) -> Layout:
    subaxes = []
    for name in names:
        if not (match := _SUBAXIS.fullmatch(name.replace(" ", ""))):
            raise ValueError(f"{name.strip()!r} is not a subaxis, such as d1, d1/4 or d1%4")
        subaxes.append((int(match[1]), int(match[2] or 1), int(match[3] or 0)))
    _check_axes({axis for axis, _, _ in subaxes}, shape)
    for axis in range(len(shape)):
        # Each unit must be the span of the next finer subaxis. The coarsest has no size, and so spans 0.
        own = [(unit, size) for other, unit, size in subaxes if other == axis]
        own.sort(key=lambda subaxis: (subaxis[0], subaxis[1] or math.inf))
        if [*(unit for unit, _ in own), 0] != [1, *(unit * size for unit, size in own)]:
            raise ValueError(
                f"the subaxes of d{axis} must make up that axis once, as d{axis}/4 and d{axis}%4 do"
            )
    return Layout.nested(
        bits, [(axis, unit, size or -(-shape[axis] // unit)) for axis, unit, size in subaxes]
    )


def _parse_part(bits: int, start: int, terms: list[str], shape: Sequence[int]) -> Layout:
    matches = [match for term in terms[1:] if (match := _TERM.fullmatch(term.replace(" ", "")))]
    strides = {int(match[1]): int(match[2] or 1) for match in matches}
    if terms[0].strip() or len(strides) != len(terms) - 1:
        raise ValueError("a part of a tensor is written as (8 + d0*16 + d1), with one term for each axis")
    _check_axes(set(strides), shape)
    subaxes = tuple(Strided(axis, 1, shape[axis], stride) for axis, stride in strides.items())
    nesting = [*(subaxis for subaxis in subaxes if subaxis.size > 1), Strided(0, 1, 1, 1)]
    if all(shape) and any(outer.stride < inner.stride * inner.size for outer, inner in pairwise(nesting)):
        raise ValueError("each stride must span the axes after it, or elements would share an address")
    return Layout(bits, subaxes, start, is_part=True)


def _check_axes(axes: set[int], shape: Sequence[int]) -> None:
    if axes != set(range(len(shape))):
        named = ", ".join(f"d{axis}" for axis in sorted(axes)) or "no axis"
        raise ValueError(f"the layout has {named}, but the tensor's rank is {len(shape)}")
