"""An f64 in a kernel: two words, with the operators of a float register."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_kernels._codegen import soft_float
from pipeline_kernels._codegen.registers import Reg, RegisterBuilder
from pipeline_kernels._codegen.soft_float import SIGN, Parts, magnitude, signed
from pipeline_kernels._codegen.wide import Wide

_PAIR = "vector<2xi32>"


@dataclass(frozen=True)
class Double:
    """Its arithmetic is the device's where the target has `float64`, and otherwise runs in integers."""

    bits: Wide

    @staticmethod
    def of(b: RegisterBuilder, value: Double | Reg | float) -> Double:
        """From a number or an f32, exactly."""
        if isinstance(value, Double):
            return value
        if not isinstance(value, Reg):
            return Double(Wide.constant(b, *struct.unpack("q", struct.pack("d", value))))
        return (
            Double(soft_float.from_single(value)) if value.constant is None else Double.of(b, value.constant)
        )

    @staticmethod
    def from_integer(value: Wide, *, is_signed: bool, exponent: int = 0) -> Double:
        """The nearest to `value * 2**exponent`."""
        size = Parts(abs(value) if is_signed else value, value.low.builder.constant(exponent)).rounded()
        return Double(signed(size, value.high) if is_signed else size)

    @property
    def builder(self) -> RegisterBuilder:
        return self.bits.low.builder

    @property
    def constant(self) -> float | None:
        known = self.bits.known
        return None if known is None else struct.unpack("d", struct.pack("q", known))[0]

    def to_single(self, *, to_odd: bool = False) -> Reg:
        if self.constant is not None and not to_odd:
            return self.builder.constant(self.constant, "f32")
        return soft_float.to_single(self.bits, to_odd=to_odd)

    def to_integer(self) -> Wide:
        """Rounds toward zero."""
        mantissa, exponent = Parts.of(self.bits)
        whole = mantissa.shift_right(self.builder.apply("arith.minsi", -exponent, 63), signed=False)
        size = whole.where(exponent < 0, mantissa << exponent)
        return (-size).where(self.is_negative(), size)

    def scaled(self, exponent: Reg) -> Double:
        """A positive, finite number times a power of two."""
        mantissa, own = Parts.of(self.bits)
        return Double(Parts(mantissa, own + exponent).rounded())

    def __add__(self, other: Double | Reg | float) -> Double:
        return self._compute("spirv.FAdd", soft_float.add, other)

    def __sub__(self, other: Double | Reg | float) -> Double:
        return self + -Double.of(self.builder, other)

    def __rsub__(self, other: float) -> Double:
        return -self + other

    def __mul__(self, other: Double | Reg | float) -> Double:
        return self._compute("spirv.FMul", soft_float.multiply, other)

    def __truediv__(self, other: Double | Reg | float) -> Double:
        return self._compute("spirv.FDiv", soft_float.divide, other, needs="exact_division")

    def __rtruediv__(self, other: float) -> Double:
        return Double.of(self.builder, other) / self

    def sqrt(self) -> Double:
        return self._compute("math.sqrt", soft_float.square_root, needs="exact_division")

    def __neg__(self) -> Double:
        return Double(Wide(self.bits.low, self.bits.high ^ SIGN))

    def __abs__(self) -> Double:
        return Double(magnitude(self.bits))

    def with_sign_of(self, other: Double) -> Double:
        return Double(signed(magnitude(self.bits), other.bits.high))

    def __lt__(self, other: Double | float) -> Reg:
        return self.compare("olt", other)

    def __gt__(self, other: Double | float) -> Reg:
        return self.compare("ogt", other)

    def __ge__(self, other: Double | float) -> Reg:
        return self.compare("oge", other)

    def equals(self, other: Double | float) -> Reg:
        return self.compare("oeq", other)

    def is_nan(self) -> Reg:
        return soft_float.is_nan(self.bits)

    def is_negative(self) -> Reg:
        return self.bits.high < 0

    def compare(self, predicate: str, other: Double | float) -> Reg:
        """By a predicate of `arith.cmpf`."""
        other = Double.of(self.builder, other)
        if predicate in ("true", "false"):
            return self.builder.constant(predicate == "true", "i1")
        is_unordered = self.is_nan() | other.is_nan()
        if predicate in ("ord", "uno"):
            return is_unordered if predicate == "uno" else ~is_unordered
        relation = predicate[1:] if predicate[1:] in ("eq", "ne") else "s" + predicate[1:]
        holds = self._rank().compare(relation, other._rank())
        return holds | is_unordered if predicate.startswith("u") else holds & ~is_unordered

    def _rank(self) -> Wide:
        """An integer that is ordered as the floats are. Both zeros give the same one."""
        return (-magnitude(self.bits)).where(self.is_negative(), self.bits)

    def _compute(
        self,
        name: str,
        in_integers: Callable[..., Wide],
        *others: Double | Reg | float,
        needs: str = "float64",
    ) -> Double:
        b = self.builder
        operands = [Double.of(b, operand) for operand in (self, *others)]
        known = [operand.constant for operand in operands if operand.constant is not None]
        # A driver may fold an op as if every result were finite, as lavapipe does a division by zero.
        is_safe = len(known) < len(operands) and all(number and math.isfinite(number) for number in known)
        if not (is_safe and {"float64", needs} <= b.style.features):
            return Double(in_integers(*(operand.bits for operand in operands)))
        b.features |= {"float64", needs}
        pairs = (b.pure("vector.from_elements", _PAIR, *operand.bits.words) for operand in operands)
        natives = [b.pure("spirv.Bitcast", "f64", pair) for pair in pairs]
        marks = {"no_contraction": ir.UnitAttr.get()} if others else {}
        pair = b.pure("spirv.Bitcast", _PAIR, b.pure(name, "f64", *natives, **marks))
        places = (ir.DenseI64ArrayAttr.get([place]) for place in (0, 1))
        return Double(Wide(*(b.pure("vector.extract", "i32", pair, static_position=at) for at in places)))
