"""Arithmetic inside the body of a `linalg.generic`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
import numpy.typing as npt
from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.dtypes import DType, bit_width, is_float, type_name
from pipeline_ir.predicates import compare
from pipeline_ir.ranges import size_value
from pipeline_ir.sizes import Size
from pipeline_ir.values import type_of

# The op for floats, for signed integers and for unsigned ones.
_BINARY = {
    "add": ("addf", "addi", "addi"),
    "sub": ("subf", "subi", "subi"),
    "mul": ("mulf", "muli", "muli"),
    "div": ("divf", "divsi", "divui"),
    "rem": ("remf", "remsi", "remui"),
    "max": ("maximumf", "maxsi", "maxui"),
    "min": ("minimumf", "minsi", "minui"),
    "and": ("", "andi", "andi"),
    "or": ("", "ori", "ori"),
    "xor": ("", "xori", "xori"),
    "shl": ("", "shli", "shli"),
    "shr": ("", "shrsi", "shrui"),
}


@cache
def is_unsigned(dtype: DType) -> bool:
    return dtype.name.startswith(("uint", "bool"))


def is_floating(dtype: DType) -> bool:
    return is_float(type_name(dtype))


def bits_of(dtype: DType) -> int:
    return bit_width(type_name(dtype))


@dataclass(frozen=True)
class Scalar:
    """A number in a body. MLIR's integers have no sign, so `unsigned` chooses among its ops."""

    value: ir.Value
    unsigned: bool = False

    @staticmethod
    def loop_index(loop: int) -> Scalar:
        return Scalar(build.loop_index(loop))

    @property
    def floating(self) -> bool:
        return is_float(type_of(self.value))

    def like(self, other: Scalar | float) -> Scalar:
        """A number or a size, in this one's type."""
        if isinstance(other, Scalar):
            return other
        if isinstance(other, Size):
            return Scalar(size_value(other, self.value.type), self.unsigned)
        return Scalar(build.scalar(other, self.value.type), self.unsigned)

    def apply(self, op: str, *others: Scalar | float) -> Scalar:
        return Scalar(
            build.apply(op, self.value, *(self.like(other).value for other in others)), self.unsigned
        )

    def binary(self, name: str, other: Scalar | float) -> Scalar:
        return self.apply(f"arith.{_BINARY[name][0 if self.floating else 1 + self.unsigned]}", other)

    def compare(self, name: str, other: Scalar | float) -> Scalar:
        """Only "ne" holds for a NaN."""
        if self.floating:
            prefix = "u" if name == "ne" else "o"
        else:
            prefix = "" if name in ("eq", "ne") else "su"[self.unsigned]
        return Scalar(compare(prefix + name, self.value, self.like(other).value), unsigned=True)

    def where(self, condition: Scalar, otherwise: Scalar | float) -> Scalar:
        """This where the condition holds."""
        chosen = build.apply("arith.select", condition.value, self.value, self.like(otherwise).value)
        return Scalar(chosen, self.unsigned)

    def clamp(self, low: Scalar | float, high: Scalar | float) -> Scalar:
        return self.binary("max", low).binary("min", high)

    def to_index(self) -> Scalar:
        return Scalar(build.convert(self.value, "index", signed=not self.unsigned))

    def to(self, dtype: npt.DTypeLike) -> Scalar:
        """Converts as C does: floats round to the nearest, and towards zero into integers, which wrap."""
        source, target, unsigned = type_of(self.value), type_name(dtype), is_unsigned(np.dtype(dtype))
        if source == target:
            return Scalar(self.value, unsigned)
        if self.floating and not is_float(target) and bit_width(target) < 32:
            wide = self if source == "f64" else self.to(np.float32)
            return wide.compare("ne", 0) if target == "i1" else wide.to(np.int32).to(dtype)
        if target == "i1":
            return self.compare("ne", 0)
        if self.floating and "f32" not in (source, target) and min(bit_width(source), bit_width(target)) < 16:
            return self.to(np.float32).to(dtype)
        signed = not (unsigned if self.floating else self.unsigned)
        return Scalar(build.convert(self.value, target, signed=signed), unsigned)

    def __add__(self, other: Scalar | float) -> Scalar:
        return self.binary("add", other)

    def __sub__(self, other: Scalar | float) -> Scalar:
        return self.binary("sub", other)

    def __mul__(self, other: Scalar | float) -> Scalar:
        return self.binary("mul", other)

    def __truediv__(self, other: Scalar | float) -> Scalar:
        return self.binary("div", other)

    def __and__(self, other: Scalar | float) -> Scalar:
        return self.binary("and", other)

    def __or__(self, other: Scalar | float) -> Scalar:
        return self.binary("or", other)

    def __lshift__(self, other: Scalar | int) -> Scalar:
        return self.binary("shl", other)

    def __rshift__(self, other: Scalar | int) -> Scalar:
        return self.binary("shr", other)

    def __neg__(self) -> Scalar:
        return self.apply("arith.negf") if self.floating else self.like(0) - self
