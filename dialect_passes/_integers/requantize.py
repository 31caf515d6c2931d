"""Builds the codes of a `Linear` in one generic: in f32, or with integers alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from torch_mlir import ir

from dialect_passes._integers.linear import Linear, per_element
from dialect_passes._quant.arithmetic import ElementFunction, simplest
from pipeline_ir import fixed_point
from pipeline_ir.build import apply, convert
from pipeline_ir.dtypes import Array, bit_width, dtype_of
from pipeline_ir.quantization import Quantization

# How far rounding the constants may move a result, in codes. Under 1, the result is at most one code off.
_MOST_ERROR, _NEGLIGIBLE_ERROR = 1 / 4, 1 / 16


@dataclass(frozen=True, eq=False)
class Requantize:
    """`clamp(round(steps) + zeros, lows, highs)`, where `steps` is a linear form in units of one code."""

    steps: Linear
    zeros: Array
    lows: Array
    highs: Array
    storage: str
    signed: bool

    @staticmethod
    def of(floats: Linear, q: Quantization, over: ir.Value) -> "Requantize":
        scales, zeros = per_element(q.scales, over), per_element(q.zeros, over)
        lows, highs = (np.clip(np.rint(x / scales) + zeros, q.low, q.high) for x in (floats.low, floats.high))
        return Requantize(floats.map(lambda array: array / scales), zeros, lows, highs, q.storage, q.signed)

    @property
    def is_finite(self) -> bool:
        arrays = (self.steps.offset, *(term.factor for term in self.steps.terms))
        return all((np.abs(array) <= np.finfo(np.float32).max).all() for array in arrays)

    def in_floats(self) -> ElementFunction:
        def rounded(total: ir.Value, zero: ir.Value | None = None) -> ir.Value:
            total = apply("math.roundeven", total)
            return apply("arith.addf", total, zero) if zero else total

        factors, zeros = [term.factor for term in self.steps.terms], _unless_zero(self.zeros)
        return self._formula("f32", self._sum("f32", factors, self.steps.offset), rounded, zeros)

    def in_fixed_point(self) -> ElementFunction | None:
        """None where 64 bits are too few."""
        return (
            self._rescale() or self._shifted_sum(32, _NEGLIGIBLE_ERROR) or self._shifted_sum(64, _MOST_ERROR)
        )

    def _rescale(self) -> ElementFunction | None:
        """The usual form, as in TOSA's `rescale`: an i32 bias, a 31-bit multiplier and a shift."""
        term, *others = self.steps.terms
        if others or not term.factor.all():
            return None
        bias = np.rint(self.steps.offset / term.factor)
        reach = term.reach + np.abs(bias)
        if reach.max() > 1 << 31 or (reach * np.abs(term.factor)).max() > 1 << 30:
            return None
        if np.abs(bias * term.factor - self.steps.offset).max() > _NEGLIGIBLE_ERROR:
            return None
        scale, biases = fixed_point.FixedPoint.of(simplest(term.factor)), _unless_zero(bias)

        def biased(x: ir.Value, bias: ir.Value | None = None) -> ir.Value:
            x = convert(x, "i32", signed=term.signed)
            return apply("arith.addi", x, bias) if bias else x

        def scaled(x: ir.Value, *cells: ir.Value) -> ir.Value:
            entries, zeros = cells[: len(scale.tables)], cells[len(scale.tables) :]
            return reduce(_addi, zeros, scale.multiply(x, *entries, rounding=fixed_point.Rounding.SINGLE))

        first = ElementFunction(biased, _tables(biases, "i32"), "i32")
        return self._formula("i32", first, scaled, [*scale.tables, *_unless_zero(self.zeros)])

    def _shifted_sum(self, bits: int, most_error: float) -> ElementFunction | None:
        """Several terms, or a bias too large for an i32, are added up with fractional bits."""
        terms, offset, element = self.steps.terms, self.steps.offset + self.zeros + 0.5, f"i{bits}"
        sizes = [term.reach * np.abs(term.factor) for term in terms]
        largest = sum(sizes) + np.abs(offset) + 1
        shift = bits - 2 - math.ceil(math.log2(np.max(largest)))
        # A factor's rounding grows with the integer, but only until that saturates the code by itself.
        beyond = largest + (1 << bit_width(self.storage))
        reaches = (
            x.reach * ((beyond - size) / np.maximum(size, beyond - size))
            for x, size in zip(terms, sizes, strict=True)
        )
        if np.max(sum(reaches)) + 1 > most_error * 2.0 ** (shift + 1):
            return None
        *factors, offset = (np.rint(x * 2.0**shift) for x in (*(term.factor for term in terms), offset))
        total = self._sum(element, factors, offset)
        return self._formula(element, total, lambda x, by: apply("arith.shrsi", x, by), [np.array(shift)])

    def _sum(self, element: str, factors: Sequence[Array], offset: Array) -> ElementFunction:
        terms, kind = self.steps.terms, "f" if element == "f32" else "i"

        def emit(*scalars: ir.Value) -> ir.Value:
            numbers = (
                convert(x, element, signed=term.signed) for x, term in zip(scalars, terms, strict=False)
            )
            products = [
                apply(f"arith.mul{kind}", *pair) for pair in zip(numbers, scalars[len(terms) :], strict=False)
            ]
            return reduce(
                lambda *pair: apply(f"arith.add{kind}", *pair), [*products, *scalars[2 * len(terms) :]]
            )

        return ElementFunction(emit, _tables([*factors, *_unless_zero(offset)], element), element, len(terms))

    def _formula(
        self, element: str, first: ElementFunction, emit: Callable[..., ir.Value], grids: Sequence[Array]
    ) -> ElementFunction:
        """`first`, then `emit`, and then saturation."""

        def saturated(x: ir.Value, low: ir.Value, high: ir.Value) -> ir.Value:
            kind = "numf" if element == "f32" else "si"
            x = apply(f"arith.min{kind}", apply(f"arith.max{kind}", x, low), high)
            return convert(x, self.storage, signed=self.signed)

        last = ElementFunction(saturated, _tables([self.lows, self.highs], element), self.storage)
        return first.then(ElementFunction(emit, _tables(grids, element), element)).then(last)


def _tables(arrays: Sequence[Array], element: str) -> list[Array]:
    return [simplest(np.asarray(array).astype(dtype_of(element))) for array in arrays]


def _unless_zero(array: Array) -> list[Array]:
    return [array] if array.any() else []


def _addi(left: ir.Value, right: ir.Value) -> ir.Value:
    return apply("arith.addi", left, right)
