"""How weights are stored, and how one is decoded."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.attributes import STORED
from pipeline_ir.dtypes import Array, bit_width

_EVERY_BYTE = 0x01010101


class Field(NamedTuple):
    """One stored array. `run` neighbouring weights of a column share each of its elements."""

    element: str
    run: int = 1

    def place(self, step: ir.AffineExpr) -> ir.AffineExpr:
        """Which of a column's elements holds the weight at a step."""
        return ir.AffineFloorDivExpr.get(step, ir.AffineConstantExpr.get(self.run))


@dataclass(frozen=True)
class WeightFormat:
    """A code for each weight, and tables of what runs of weights share, such as scales.

    `decode` builds scalar ops. It takes the code and one element of each table, in their stored types, and
    gives the weight.

    With `planes`, a code is cut into pieces of those widths, low bits first, and reaches `decode` as an i8.
    Each plane is packed in words. Four neighbouring pieces lie at one place of a word's four bytes, so that
    one mask joins the planes of four codes. A word of a 4-bit plane holds the pieces of eight weights:

        byte       3      2      1      0
        weights   7 3    6 2    5 1    4 0

    `levels` takes a word with the codes of four weights, a byte each. It gives the signed bytes that `decode`
    gets in their place.
    """

    code: str
    tables: tuple[Field, ...]
    decode: Callable[..., ir.Value]
    planes: tuple[int, ...] = ()
    signed: bool = True
    levels: Callable[[ir.Value], ir.Value] | None = None

    @property
    def fields(self) -> tuple[Field, ...]:
        planes = [Field("i32", 32 // bits) for bits in self.planes]
        return (*(planes or [Field(self.code)]), *self.tables)

    def column_bytes(self, depth: int) -> int:
        return sum(-(-depth // field.run) * bit_width(field.element) for field in self.fields) // 8

    def pack(self, codes: Array, *tables: Array) -> tuple[Array, ...]:
        """An array for each field. Codes that are cut into planes come as a byte each."""
        starts = (sum(self.planes[:n]) for n in range(len(self.planes)))
        planes = [_pack_plane(codes, *plane) for plane in zip(starts, self.planes, strict=True)]
        return (*(planes or [codes]), *tables)

    def weight(self, step: Callable[[], ir.Value], *elements: ir.Value) -> ir.Value:
        """A weight, from the element of each field that holds it. `step` builds its index in the column."""
        if not self.planes:
            return self.decode(*elements)
        count = len(self.planes)
        return self.decode(self._unpack(step(), elements[:count]), *elements[count:])

    def _unpack(self, step: ir.Value, words: Sequence[ir.Value]) -> ir.Value:
        k, bits = ir.AffineDimExpr.get(0), sum(self.planes)
        quad = ir.AffineFloorDivExpr.get(k, ir.AffineConstantExpr.get(4))
        places = [quad % (8 // width) * width for width in self.planes]
        word, place = words[0], k % 4 * 8 + places[0]
        if len(words) > 1 or self.levels:
            word, place = _number(0), k % 4 * 8
            for n, width in enumerate(self.planes):
                pieces = build.apply("arith.shrui", words[n], _at(places[n], step))
                pieces = build.apply("arith.andi", pieces, _number(((1 << width) - 1) * _EVERY_BYTE))
                pieces = build.apply("arith.shli", pieces, _number(sum(self.planes[:n])))
                word = build.apply("arith.ori", pieces, word)
        if self.levels:
            word, bits = self.levels(word), 8
        on_top = build.apply("arith.shli", word, _at(place * -1 + (32 - bits), step))
        code = build.apply("arith.shrsi" if self.signed else "arith.shrui", on_top, _number(32 - bits))
        return build.convert(code, "i8")


@dataclass(frozen=True)
class PackedWeights:
    """For each field of a format, an array `[batch, column, step // run]`.

    A table has size one along an axis where it does not change.
    """

    format: WeightFormat
    arrays: tuple[Array, ...]

    @property
    def columns(self) -> int:
        return max(array.shape[1] for array in self.arrays)

    @property
    def nbytes(self) -> int:
        """Of the largest field."""
        fields = zip(self.arrays, self.format.fields, strict=True)
        return max(math.prod(x.shape) * bit_width(field.element) // 8 for x, field in fields)

    def part(self, columns: slice) -> PackedWeights:
        return replace(self, arrays=tuple(x[:, columns] if x.shape[1] > 1 else x for x in self.arrays))


def planes_for(bits: int) -> tuple[int, ...]:
    """The fewest planes that hold a code of under eight bits."""
    return tuple(width for width in (4, 2, 1) if bits & width)


def stored_code(op: ir.Operation | None) -> str:
    """The type of the codes, if this op holds or decodes weights in a declared format."""
    return STORED.get(op) or ""


def _pack_plane(codes: Array, start: int, bits: int) -> Array:
    if missing := -codes.shape[-1] % (32 // bits):
        codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, missing)])
    quads = np.ascontiguousarray(codes).view(np.uint32)
    words = (quads >> start if start else quads) & np.uint32(((1 << bits) - 1) * _EVERY_BYTE)
    while bits < 8:
        words, bits = words[..., ::2] | words[..., 1::2] << bits, 2 * bits
    return words.view(np.int32)


def _number(value: int) -> ir.Value:
    return build.scalar(value, "i32")


def _at(expr: ir.AffineExpr, step: ir.Value) -> ir.Value:
    return build.convert(build.apply_affine(expr, step), "i32")
