"""Real scales as integer multipliers and shifts, and the scalar IR that applies them.

    scale = FixedPoint.of(input_scale * weight_scales / output_scale)
    inputs = [sums, *map(make_constant, scale.tables)]
    build.elementwise(inputs, "i32", partial(scale.multiply, rounding=Rounding.DOUBLE))

The only 64-bit value is the product of two i32, which is one instruction on a device without i64.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import numpy.typing as npt
from torch_mlir import ir

from pipeline_errors import CompileError
from pipeline_ir import build
from pipeline_ir.dtypes import Array
from pipeline_ir.predicates import compare
from pipeline_ir.values import type_of

# A scalar of the IR, or a constant.
Number = ir.Value | int

_FOLDS: dict[str, Callable[[int, int], int]] = {"subi": operator.sub, "shli": operator.lshift, "maxsi": max}
# A multiplier of zero works with any shift. This one never rules out the shortest code.
_SHIFT_OF_ZERO = -2


class Rounding(Enum):
    # The exact product is rounded once, with ties up: TOSA's SINGLE_ROUND.
    SINGLE = "single"
    # As in gemmlowp and LiteRT: the product with the multiplier is rounded with ties up, and then its right
    # shift with ties away from zero.
    DOUBLE = "double"


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """Scales of `multiplier / 2**bits * 2**shift`. Both arrays are int32, and of one shape."""

    multiplier: Array
    shift: Array
    bits: int = 31

    @staticmethod
    def of(scale: npt.ArrayLike) -> FixedPoint:
        """The nearest with a 31-bit multiplier. A scale below 2**-32 becomes zero."""
        real = np.asarray(scale, np.float64)
        if not np.isfinite(real).all():
            raise CompileError("a scale that is not finite has no fixed-point form")
        fraction, shift = np.frexp(real)
        size = np.floor(np.abs(fraction) * 2**31 + 0.5)
        carries = size == 2**31
        multiplier, shift = np.copysign(np.where(carries, 2**30, size), real), shift + carries
        is_zero = (shift < -31) | (real == 0)
        return FixedPoint(
            np.where(is_zero, 0, multiplier).astype(np.int32),
            np.where(is_zero, _SHIFT_OF_ZERO, shift).astype(np.int32),
        )

    def narrowed(self) -> FixedPoint:
        """With a 15-bit multiplier, so that its product with a 48-bit sum fits an i64."""
        multiplier = np.minimum((self.multiplier.astype(np.int64) + (1 << 15)) >> 16, 0x7FFF)
        return FixedPoint(np.asarray(multiplier, np.int32), self.shift, 15)

    @property
    def tables(self) -> list[Array]:
        """The arrays of which `multiply` needs an element each. One scale needs none."""
        return [] if self.multiplier.size == 1 else [self.multiplier, self.shift]

    def multiply(self, x: ir.Value, *entries: ir.Value, rounding: Rounding) -> ir.Value:
        """`x * scale` as an i32, which wraps. `x` is an i32, or with one rounding also an i64."""
        if self.shift.max() >= self.bits:
            raise CompileError(f"a scale of 2**{self.bits - 1} or more cannot be applied in fixed point")
        multiplier, shift = entries or (int(self.multiplier.item()), int(self.shift.item()))
        if rounding == Rounding.SINGLE:
            return self._round_once(x, multiplier, shift)
        assert self.bits == 31
        if self.shift.min() > -31 and self.shift.max() < 0:
            return _round_twice(_wide_product(x, multiplier), _op("subi", 0, shift))
        if self.shift.max() > 0:
            x = _op("shli", x, _op("maxsi", shift, 0))
        product = doubling_high_product(x, multiplier)
        if self.shift.min() >= 0:
            return product
        shifted = rounding_shift(product, _op("maxsi", _op("subi", 0, shift), 1))
        return build.apply("arith.select", compare("slt", _value(shift, x), _value(0, x)), shifted, product)

    def _round_once(self, x: ir.Value, multiplier: Number, shift: Number) -> ir.Value:
        product = _wide_product(x, multiplier)
        if type_of(x) == "i32" and self.bits - self.shift.max() > 32:
            # Neither the half nor the result reaches the low word.
            return _shift_ties_up(_high_word(product), _op("subi", self.bits - 32, shift))
        return build.convert(_shift_ties_up(product, _widened(_op("subi", self.bits, shift))), "i32")


def doubling_high_product(x: ir.Value, y: Number) -> ir.Value:
    """The product of two i32 with 31 fractional bits, with ties up. Only -1 times -1 wraps."""
    if isinstance(y, int) and y == 1 << 30:
        return _op("subi", x, _op("shrsi", x, 1))
    return build.convert(_shift_ties_up(_wide_product(x, y), 31), "i32")


def rounding_shift(x: ir.Value, by: Number) -> ir.Value:
    """`x / 2**by`, with ties away from zero. `by` is at least 1, and `x` is at neither end of its type."""
    lowered = _op("addi", x, _op("shrsi", x, x.type.width - 1))
    # Adding the half first could overflow.
    return _op("shrsi", _op("addi", _op("shrsi", lowered, _op("subi", by, 1)), 1), 1)


def _round_twice(product: ir.Value, by: Number) -> ir.Value:
    """`product / 2**(31 + by)`, for a `by` of 1 to 30.

    The two roundings come to adding a half, and 2**30 with the product's sign. Of the low word, only the top
    two bits can then reach the result.
    """
    high, top = _high_word(product), _op("shrui", build.convert(product, "i32"), 30)
    nudge = _op("addi", _op("ori", _op("shrsi", high, 31), 1), _op("shli", 1, by))
    return _op("shrsi", _op("addi", high, _op("shrsi", _op("addi", top, nudge), 2)), _op("subi", by, 1))


def _high_word(x: ir.Value) -> ir.Value:
    return build.convert(_op("shrsi", x, 32), "i32")


def _shift_ties_up(x: ir.Value, by: Number) -> ir.Value:
    return _op("shrsi", _op("addi", x, _op("shli", 1, _op("subi", by, 1))), by)


def _wide_product(x: ir.Value, y: Number) -> ir.Value:
    return _op("muli", _widened(x), _widened(y))


def _widened(x: Number) -> Number:
    return x if isinstance(x, int) else build.convert(x, "i64")


def _value(x: Number, like: ir.Value) -> ir.Value:
    return build.scalar(x, like.type) if isinstance(x, int) else x


def _op(name: str, left: Number, right: Number) -> Any:
    """An op of `arith`, or its result if both operands are constants."""
    if isinstance(left, int) and isinstance(right, int):
        return _FOLDS[name](left, right)
    like = next(x for x in (left, right) if not isinstance(x, int))
    return build.apply(f"arith.{name}", _value(left, like), _value(right, like))
