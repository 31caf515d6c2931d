"""The values of a kernel, with Python's operators on them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from torch_mlir import ir

from pipeline_ir.predicates import comparison

if TYPE_CHECKING:
    from pipeline_kernels._codegen.builder import Builder

# A register's MLIR type. Nearly all are "i1", "i32" or "f32".
Kind = str


@dataclass(eq=False)
class Scope:
    """A block being filled. Pure ops never rise above `floor`, the depth of the nearest branch."""

    at: ir.InsertionPoint
    depth: int
    floor: int
    is_open: bool = True


class BitField(NamedTuple):
    word: Reg
    shift: int
    bits: int
    signed: bool = True


@dataclass(eq=False, slots=True)
class Reg:
    """A value of one invocation. Float operators round after each step, and no driver may merge them."""

    builder: Builder
    value: ir.Value
    kind: Kind
    scope: Scope
    constant: float | None = None
    # Where this is an integer or an f16 that was unpacked from a word.
    field: BitField | None = None
    # Where this is a word moved up by a known number of bits, which may be the first step in unpacking.
    lifted: tuple[Reg, int] | None = None

    def _binary(self, on_integers: str, on_floats: str, other: Reg | float) -> Reg:
        if self.kind == "f32":
            return self.builder.pure(on_floats, "f32", self, other, no_contraction=ir.UnitAttr.get())
        return self.builder.apply(on_integers, self, other)

    def __add__(self, other: Reg | float) -> Reg:
        return self._binary("arith.addi", "spirv.FAdd", other)

    def __sub__(self, other: Reg | float) -> Reg:
        return self._binary("arith.subi", "spirv.FSub", other)

    def __mul__(self, other: Reg | float) -> Reg:
        return self._binary("arith.muli", "spirv.FMul", other)

    def __truediv__(self, other: Reg | float) -> Reg:
        return self._binary("arith.divsi", "spirv.FDiv", other)

    def __rsub__(self, other: float) -> Reg:
        return self.builder.constant(other, self.kind) - self

    def __rtruediv__(self, other: float) -> Reg:
        return self.builder.constant(other, self.kind) / self

    def __neg__(self) -> Reg:
        return self.builder.apply("arith.negf", self) if self.kind == "f32" else 0 - self

    def __abs__(self) -> Reg:
        return self.builder.apply("math.absf" if self.kind == "f32" else "math.absi", self)

    def __and__(self, other: Reg | int) -> Reg:
        return self.builder.apply("arith.andi", self, other)

    def __or__(self, other: Reg | int) -> Reg:
        return self.builder.apply("arith.ori", self, other)

    def __xor__(self, other: Reg | int) -> Reg:
        return self.builder.apply("arith.xori", self, other)

    def __invert__(self) -> Reg:
        return self ^ -1

    def __lshift__(self, other: Reg | int) -> Reg:
        return self.builder.apply("arith.shli", self, other)

    def __rshift__(self, other: Reg | int) -> Reg:
        return self.builder.apply("arith.shrsi", self, other)

    def __lt__(self, other: Reg | float) -> Reg:
        return self.compare("olt" if self.kind == "f32" else "slt", other)

    def __gt__(self, other: Reg | float) -> Reg:
        return self.compare("ogt" if self.kind == "f32" else "sgt", other)

    def __ge__(self, other: Reg | float) -> Reg:
        return self.compare("oge" if self.kind == "f32" else "sge", other)

    def equals(self, other: Reg | float) -> Reg:
        return self.compare("oeq" if self.kind == "f32" else "eq", other)

    def is_nan(self) -> Reg:
        return self.builder.pure("math.isnan", "i1", self)

    def shift_in_zeros(self, by: Reg | int) -> Reg:
        return self.builder.apply("arith.shrui", self, by)

    def compare(self, predicate: str, other: Reg | float) -> Reg:
        name, number = comparison(predicate, self.kind)
        return self.builder.pure(name, "i1", self, other, predicate=number)

    def select(self, chosen: Reg | float, otherwise: Reg | float) -> Reg:
        """`chosen if self else otherwise`. Two plain numbers give a float if the first is one."""
        kinds = [each.kind for each in (chosen, otherwise) if isinstance(each, Reg)]
        kind = kinds[0] if kinds else "f32" if isinstance(chosen, float) else "i32"
        yes, no = (self.builder.register(each, kind) for each in (chosen, otherwise))
        if self.constant is not None or yes is no:
            return yes if self.constant else no
        return self.builder.pure("arith.select", kind, self, yes, no)

    def bitcast(self, kind: Kind) -> Reg:
        return self if kind == self.kind else self.builder.pure("arith.bitcast", kind, self)
