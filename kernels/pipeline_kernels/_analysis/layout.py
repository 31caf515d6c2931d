"""Where each element of a tensor lies in memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline_ir.dtypes import Array, bit_width
from pipeline_ir.remembering import lazy
from pipeline_kernels._analysis.index import Index, Point

# Kernels read four words at a time, so every tensor is padded to that.
VECTOR_BYTES = 16


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def power_of_two(limit: int) -> int:
    """The largest that is within a limit, and at least one."""
    return 1 << max(limit, 1).bit_length() - 1


def stored_bits(element: str) -> int:
    """As numpy holds an element: a byte at least."""
    return max(bit_width(element), 8)


class Digit(NamedTuple):
    """`point[axis] // unit % extent` steps through memory by `stride` elements."""

    axis: int
    unit: int
    extent: int
    stride: int


@dataclass(frozen=True)
class Layout:
    """Elements of `bits` each, packed from the low bits of a word up. The outermost digit comes first."""

    bits: int
    digits: tuple[Digit, ...]
    # A part of a larger tensor starts at `offset`, and does not own the elements between its own.
    offset: int = 0
    is_part: bool = False

    @staticmethod
    def dense(
        shape: Sequence[int],
        bits: int,
        order: Sequence[int] | None = None,
        blocks: Sequence[tuple[int, int]] = (),
    ) -> Layout:
        """The axes in `order`, and inside them one block per `(axis, size)`, padded to be whole."""
        units = dict(blocks)
        axes = range(len(shape)) if order is None else order
        pieces = [(axis, units.get(axis, 1), -(-shape[axis] // units.get(axis, 1))) for axis in axes]
        pieces += [(axis, 1, size) for axis, size in blocks]
        extents = [extent for _, _, extent in pieces]
        return Layout(
            bits, tuple(Digit(*piece, math.prod(extents[n + 1 :])) for n, piece in enumerate(pieces))
        )

    def part(self, axis: int, start: int, size: int) -> Layout:
        """The layout of a slice along one axis, in the same memory."""
        (stride,) = (digit.stride for digit in self.digits if digit.axis == axis)
        digits = tuple(digit._replace(extent=size) if digit.axis == axis else digit for digit in self.digits)
        return Layout(self.bits, digits, self.offset + start * stride, is_part=True)

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(digit.axis for digit in self.digits))

    @lazy
    def nbytes(self) -> int:
        """Up to the last element, and padded."""
        elements = self.offset + 1 + sum(max(digit.extent - 1, 0) * digit.stride for digit in self.digits)
        return round_up(-(-elements * self.bits // 8), VECTOR_BYTES)

    def address(self, point: Point) -> Index:
        """In elements."""
        steps = (
            point[digit.axis] // digit.unit % max(digit.extent, 1) * digit.stride for digit in self.digits
        )
        return sum(steps, Index(self.offset))

    def pack(self, array: Array) -> Array:
        """A constant's bytes in this layout."""
        by_axis = sorted(range(len(self.digits)), key=lambda n: (self.digits[n].axis, -self.digits[n].unit))
        padded = [math.prod(d.extent for d in self.digits if d.axis == axis) for axis in range(array.ndim)]
        codes = array.view(f"u{array.dtype.itemsize}")
        if tuple(padded) != array.shape:
            codes = np.pad(codes, [(0, full - size) for full, size in zip(padded, array.shape, strict=True)])
        codes = codes.reshape([self.digits[n].extent for n in by_axis])
        data = np.ascontiguousarray(codes.transpose(np.argsort(by_axis))).reshape(-1).view(np.uint8)
        if self.bits >= 8:
            return data
        per_byte, mask = 8 // self.bits, (1 << self.bits) - 1
        lanes = np.pad(data, (0, -data.size % per_byte)).reshape(-1, per_byte)
        packed: Array = np.bitwise_or.reduce(
            [(lanes[:, n] & mask) << (n * self.bits) for n in range(per_byte)]
        )
        return packed
