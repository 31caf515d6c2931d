"""Floats under 32 bits as plain bits: each op decodes its operands, computes in f32, and rounds its result.

LLVM has no FP8 or FP4, and for bf16 and f16 it calls helpers that a process may lack.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import arith, math

from pipeline_ir.build import attributes_of
from pipeline_ir.dtypes import dtype_of
from pipeline_ir.editing import replace_op
from pipeline_ir.traversal import nested_ops

_MOVES_BITS = {"arith.bitcast", "arith.constant", "arith.select"}
_CONVERSIONS = {"arith.extf", "arith.truncf", "arith.convertf"}
_F64_MANTISSA, _F64_BIAS = 52, 1023
_Int, _Float = arith.CmpIPredicate, arith.CmpFPredicate


@dataclass(frozen=True)
class _Format:
    """A format's layout, and the codes without a sign that it gives to special values."""

    bits: int
    mantissa: int
    min_exponent: int
    largest: int
    overflow: int
    nan: int
    has_infinity: bool
    # E8M0 is a bare exponent: it has no sign, no zero and no subnormals.
    is_exponent: bool

    @staticmethod
    def of(type: ir.Type) -> "_Format":
        dtype = dtype_of(type)
        info = ml_dtypes.finfo(dtype)
        special = np.array([float(info.max), np.inf, np.nan], np.float32).astype(dtype)
        largest, overflow, nan = special.view(f"u{dtype.itemsize}").tolist()
        has_infinity = bool(np.isinf(special[1]))
        return _Format(
            info.bits, info.nmant, info.minexp, largest, overflow, nan, has_infinity, not info.nmant
        )


def widen_narrow_floats(function: ir.Operation) -> None:
    for op in nested_ops(function):
        computes = op.name.startswith(("arith.", "math.")) and op.name not in _MOVES_BITS
        if computes and any(is_narrow(value.type) for value in [*op.operands, *op.results]):
            with ir.InsertionPoint(op):
                replace_op(op, _widened(op))


def is_narrow(type: ir.Type) -> bool:
    return isinstance(type, ir.FloatType) and type.width < 32


def _widened(op: ir.Operation) -> ir.Value:
    type = op.result.type
    operands = [_decode(value) if is_narrow(value.type) else value for value in op.operands]
    if op.name in _CONVERSIONS:
        wide = operands[0]
    else:
        wide_type = ir.F32Type.get() if is_narrow(type) else type
        wide = ir.Operation.create(op.name, [wide_type], operands, attributes_of(op)).result
    if is_narrow(type):
        return _encode(wide, type)
    return wide if wide.type == type else arith.extf(type, wide)


def _decode(value: ir.Value) -> ir.Value:
    """The f32 that a narrow float stands for."""
    format, i64, f64 = _Format.of(value.type), ir.IntegerType.get_signless(64), ir.F64Type.get()
    code = arith.extui(i64, arith.bitcast(ir.IntegerType.get_signless(format.bits), value))
    if format.is_exponent:
        unsigned, magnitude = code, _power_of_two(arith.addi(code, _int(format.min_exponent)))
    else:
        unsigned = arith.andi(code, _int((1 << format.bits - 1) - 1))
        binade = arith.maxsi(arith.subi(arith.shrui(unsigned, _int(format.mantissa)), _int(1)), _int(0))
        steps = arith.subi(unsigned, arith.shli(binade, _int(format.mantissa)))
        step = _power_of_two(arith.addi(binade, _int(format.min_exponent - format.mantissa)))
        magnitude = arith.mulf(arith.sitofp(f64, steps), step)
    special = arith.cmpi(_Int.ugt, unsigned, _int(format.largest))
    magnitude = arith.select(special, arith.constant(f64, np.nan), magnitude)
    if format.has_infinity:
        infinite = arith.cmpi(_Int.eq, unsigned, _int(format.overflow))
        magnitude = arith.select(infinite, arith.constant(f64, np.inf), magnitude)
    signed = arith.select(arith.cmpi(_Int.eq, code, unsigned), magnitude, arith.negf(magnitude))
    return arith.truncf(ir.F32Type.get(), signed)


def _encode(value: ir.Value, type: ir.Type) -> ir.Value:
    """The nearest narrow float, with ties to even."""
    format, i64, f64 = _Format.of(type), ir.IntegerType.get_signless(64), ir.F64Type.get()
    wide = value if value.type == f64 else arith.extf(f64, value)
    magnitude = arith.minnumf(math.absf(wide), arith.constant(f64, 2.0**200))
    exponent = arith.subi(arith.shrui(arith.bitcast(i64, magnitude), _int(_F64_MANTISSA)), _int(_F64_BIAS))
    exponent = arith.maxsi(exponent, _int(format.min_exponent))
    per_step = _power_of_two(arith.subi(_int(format.mantissa), exponent))
    steps = arith.fptosi(i64, math.roundeven(arith.mulf(magnitude, per_step)))
    binade = arith.subi(exponent, _int(format.min_exponent + format.is_exponent))
    code = arith.maxsi(arith.addi(arith.shli(binade, _int(format.mantissa)), steps), _int(0))
    code = arith.select(arith.cmpi(_Int.ugt, code, _int(format.largest)), _int(format.overflow), code)
    if not format.is_exponent:
        sign = arith.shrui(arith.bitcast(i64, wide), _int(63))
        code = arith.ori(code, arith.shli(sign, _int(format.bits - 1)))
    code = arith.select(arith.cmpf(_Float.UNO, wide, wide), _int(format.nan), code)
    return arith.bitcast(type, arith.trunci(ir.IntegerType.get_signless(format.bits), code))


def _power_of_two(exponent: ir.Value) -> ir.Value:
    biased = arith.addi(exponent, _int(_F64_BIAS))
    return arith.bitcast(ir.F64Type.get(), arith.shli(biased, _int(_F64_MANTISSA)))


def _int(value: int) -> ir.Value:
    return arith.constant(ir.IntegerType.get_signless(64), value)
