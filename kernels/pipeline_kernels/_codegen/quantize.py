"""A quantize as one step of about a dozen instructions, which gives the same code as its ops would.

    fptosi(minnumf(maxnumf(roundeven(x / scale) + zero, low), high))

The division and the zero point are optional. Every product below that needs to be exact is, so it makes no
difference whether a device fuses a multiply-add.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch_mlir import ir

from pipeline_ir.constants import read_uniform
from pipeline_ir.dtypes import bit_width
from pipeline_ir.traversal import has_one_user, producer
from pipeline_ir.values import type_of
from pipeline_kernels._codegen import scalars
from pipeline_kernels._codegen.floats import add_product, is_power_of_two
from pipeline_kernels._codegen.registers import Reg

# A sum with this is rounded to a whole number, which is then its low bits.
_WHOLE = 1.5 * 2**23
# The largest quotient for which `_near_quotient` holds.
_MOST_QUOTIENT = 511
_MOST_CODE = 1 << 16


@dataclass(frozen=True)
class Quantize:
    # The ops that it stands for, from the last one back.
    ops: list[ir.Operation]
    # The value, and then the scale and the zero point as far as it has them.
    inputs: list[ir.Value]
    divides: bool
    has_zero: bool
    low: float
    high: float
    code_type: str

    @staticmethod
    def ending_in(op: ir.Operation) -> Quantize | None:
        if op.name not in ("arith.fptosi", "arith.fptoui") or type_of(op.operands[0]) != "f32":
            return None
        ops = [op]

        def take(name: str) -> list[ir.Value]:
            """The other operands of the op before the chain, which joins it if it has this name."""
            earlier = producer(ops[-1].operands[0], name)
            if earlier is None or earlier.block != op.block or not has_one_user(earlier.result):
                return []
            ops.append(earlier)
            return [earlier.operands[-1]]

        limits = [_whole_constant(x) for name in ("arith.minnumf", "arith.maxnumf") for x in take(name)]
        zeros, is_rounded = take("arith.addf"), take("math.roundeven")
        zero_limits = _limits_of(zeros[0]) if zeros else (0, 0)
        match limits:
            case [float(high), float(low)] if is_rounded and zero_limits and low <= high:
                reach = max(high - zero_limits[0], zero_limits[1] - low)
            case _:
                return None
        if reach > 2 * _MOST_CODE or not 1 < bit_width(type_of(op.result)) <= 16:
            return None
        scales = take("arith.divf") if reach <= _MOST_QUOTIENT else []
        inputs = [ops[-1].operands[0], *scales, *zeros]
        return Quantize(ops, inputs, bool(scales), bool(zeros), low, high, type_of(op.result))

    def evaluate(self, operands: Sequence[Reg]) -> scalars.Scalar:
        x, b = operands[0], operands[0].builder
        zero = operands[-1] if self.has_zero else b.constant(0, "f32")
        low, high = (
            limit - zero if zero.constant is None else b.constant(limit - zero.constant, "f32")
            for limit in (self.low, self.high)
        )
        x = _near_quotient(x, operands[1], low, high) if self.divides else _clamp(x, low, high)
        # An even zero point changes no tie, so it can be added before the rounding.
        if zero.constant is not None and zero.constant % 2 == 0:
            code = (x + (_WHOLE + zero.constant)).bitcast("i32")
        else:
            code = (x + _WHOLE).bitcast("i32") + b.pure("arith.fptosi", "i32", zero)
        return scalars.convert(code, "i32", self.code_type)


def _whole_constant(value: ir.Value) -> float | None:
    number = read_uniform(value)
    return float(number) if number is not None and float(number).is_integer() else None


def _limits_of(zero: ir.Value) -> tuple[float, float] | None:
    """Of a float that is sure to be a whole number."""
    if conversion := producer(zero, "arith.sitofp", "arith.uitofp"):
        count = 1 << bit_width(type_of(conversion.operands[0]))
        return (-count // 2, count // 2 - 1) if conversion.name == "arith.sitofp" else (0, count - 1)
    return None if (number := _whole_constant(zero)) is None else (number, number)


def _clamp(x: Reg, low: Reg, high: Reg) -> Reg:
    """A NaN becomes `low`."""
    b = x.builder
    if b.use("preserve_infinity"):
        return b.apply("spirv.GL.NClamp", x, low, high)
    return b.apply("spirv.GL.FMin", b.apply("arith.maxnumf", x, low), high)


def _near_quotient(x: Reg, scale: Reg, low: Reg, high: Reg) -> Reg:
    """A number that rounds to the same integer as the correctly rounded `x / scale`, clamped, does.

    Only a quotient near an odd multiple of 0.5 is in doubt. So this takes the nearest multiple `half`, and
    adds `(x - half * scale) / scale` to it. The remainder is exact, since `half` has 10 bits, and the scale
    is split into a `head` of 13 and a `tail`.

    Say that the scale is the integer S of 24 bits. The quotient rounds to `half` itself if the remainder is
    under S, in units of half an ULP of `half`. In those units the remainder is a multiple of 2**15, and no
    multiple of 2**12 lies between S and its head, which is an odd multiple of 2**11. So a rough reciprocal of
    the head decides as an exact division would, with a margin of a thousand ULPs.
    """
    known = scale.constant
    if known and known > 0 and is_power_of_two(known):
        return _clamp(x * (1 / known), low, high)
    if not (known and 2.0**-64 < known < 2.0**64):
        x, scale = _normalized(x, scale)
    head = (scale.bitcast("i32") & -(1 << 12) | 1 << 11).bitcast("f32")
    tail, reciprocal, halves = scale - head, 1 / head, x.builder.constant(_WHOLE / 2, "f32")
    x = _clamp(x, low * scale, high * scale)
    half = add_product(halves, x, reciprocal) - halves
    return add_product(half, add_product(add_product(x, half, -head), half, -tail), reciprocal)


def _normalized(x: Reg, scale: Reg) -> tuple[Reg, Reg]:
    """Both times the power of two that takes the scale into [2, 4). For a scale of zero, that is infinite."""
    bits = scale.bitcast("i32")
    power = scale.is_nan().select(math.nan, (bits & -(1 << 23) ^ 0xFF << 23).bitcast("f32"))
    return x * power, (bits & (1 << 23) - 1 | 128 << 23).bitcast("f32")
