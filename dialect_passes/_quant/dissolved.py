"""Matches a *dissolved* quantize or dequantize: one that torch-mlir has lowered to plain arithmetic."""

from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from dialect_passes._quant.arithmetic import difference_type, holds_codes
from dialect_passes._rewriting.pattern import Declined
from pipeline_ir.casts import Rounding
from pipeline_ir.clamps import read_clamps
from pipeline_ir.dequantized import Dequantized, readings
from pipeline_ir.dtypes import Array, bit_width, is_float
from pipeline_ir.elements import Aligned, definition, table_of, tensor_of
from pipeline_ir.quantization import EXPRESSED_TYPES, STORAGE_TYPES, Quantization, storage_limits
from pipeline_ir.values import is_plain_tensor, type_of

_RUN_TIME = Declined("its scales or zero points are not constants")


@dataclass(frozen=True)
class Dissolved:
    source: ir.Value
    parameters: Quantization
    rounding: Rounding = Rounding.DIVIDE


def read_dissolved_quantize(result: ir.Value, *, of_tensor: bool = True) -> Dissolved | Declined | None:
    """convert(clamp(roundeven(x / scale) + zero)), where float codes have no roundeven.

    Unless `of_tensor`, x may also be a step in the body of a generic.
    """
    conversion = definition(result, "arith.fptosi", "arith.fptoui", "arith.truncf")
    if conversion is None or not is_plain_tensor(result):
        return None
    storage, clamps = type_of(result), read_clamps(conversion.operands[0])
    if storage not in STORAGE_TYPES or not clamps:
        return None
    clamp = clamps[-1]
    term, zeros = _peel(clamp.inner, "arith.addf", 0)
    if not is_float(storage):
        rounding = definition(term, "math.roundeven")
        if rounding is None:
            return None if zeros is not None else _RUN_TIME
        term = rounding.operands[0]
    reciprocal = definition(term, "arith.mulf") is not None
    term, factors = _peel(term, "arith.mulf" if reciprocal else "arith.divf", 1)
    if zeros is None or factors is None:
        return _RUN_TIME
    source = tensor_of(term) if of_tensor else term
    if source is None:
        return None

    signed = conversion.name != "arith.fptoui"
    least, most = storage_limits(storage, signed)
    if not (least <= clamp.low and clamp.high <= most and _are_whole(np.array([clamp.low, clamp.high]))):
        return Declined(f"its clamp is not to a range of {storage} codes")
    scales = _scales_with_reciprocals(factors) if reciprocal else factors
    q = _parameters(storage, signed, type_of(source), scales, zeros, (int(clamp.low), int(clamp.high)))
    if isinstance(q, Declined):
        return q
    if not (holds_codes(q.expressed, q) or is_float(storage)) or (reciprocal and bit_width(q.expressed) < 32):
        return Declined(f"it rounds in {q.expressed} where a quant op is exact")
    return Dissolved(source, q, Rounding.RECIPROCAL if reciprocal else Rounding.DIVIDE)


def read_dissolved_dequantize(result: ir.Value) -> Dissolved | Declined | None:
    """(convert(code) − zero) × scale, with the difference taken in floats or in wider integers."""
    if not is_plain_tensor(result) or not definition(result, "arith.mulf"):
        return None
    # No conversion may follow the product, so nothing deeper than its own operands is read.
    matches = (_read_product(reading, type_of(result)) for reading in readings(Aligned(result), depth=1))
    return next(filter(None, matches), None)


def _read_product(found: Dequantized[Aligned], expressed: str) -> Dissolved | Declined | None:
    codes, difference = tensor_of(found.codes.term.value), found.difference
    # The codes become floats once, in the product's own type.
    steps = (*found.codes.through, *(difference.through if difference else ()))
    if len(found.scales) != 1 or [step for step in steps if is_float(step)] != [expressed]:
        return None
    if codes is None or type_of(codes) not in STORAGE_TYPES or found.scales[0].type != expressed:
        return None
    scales = table_of(found.scales[0].value)
    zeros = (
        table_of(difference.term.match("arith.subf", "arith.subi")[1].value) if difference else np.array(0)
    )
    if scales is None or zeros is None:
        return _RUN_TIME

    storage, in_integers = type_of(codes), difference is not None and not is_float(difference.term.type)
    q = _parameters(storage, found.codes.signed, expressed, scales, zeros, None)
    if isinstance(q, Declined):
        return q
    if difference and in_integers:
        wide = difference.term.type
        least, most = storage_limits(wide, signed=True)
        if q.low - int(q.zeros.max()) < least or q.high - int(q.zeros.min()) > most:
            return Declined(f"its subtraction wraps around in {wide}")
    exact = holds_codes(q.expressed, q) or in_integers or difference is None
    if not is_float(storage) and not (exact and difference_type(q) == q.expressed):
        return Declined(f"it rounds in {q.expressed} where a quant op is exact")
    return Dissolved(codes, q)


def _peel(term: ir.Value, name: str, neutral: int) -> tuple[ir.Value, Array | None]:
    """The variable and the constant operand of an op that may have been folded away."""
    op = definition(term, name)
    if op is None:
        return term, np.array(neutral)
    left, right = op.operands
    table = table_of(right)
    return (right, table_of(left)) if table is None and name != "arith.divf" else (left, table)


def _scales_with_reciprocals(factors: Array) -> Array:
    """Prefers scales that the expressed type holds, as the matching dequantize's are."""
    with np.errstate(all="ignore"):
        exact = 1 / factors.astype(np.float64)
        rounded = np.asarray(exact).astype(factors.dtype).astype(np.float64)
        return np.where(np.asarray(1 / rounded).astype(factors.dtype) == factors, rounded, exact)


def _parameters(
    storage: str, signed: bool, expressed: str, scales: Array, zeros: Array, limits: tuple[int, int] | None
) -> Quantization | Declined:
    if expressed not in EXPRESSED_TYPES:
        return Declined(f"it computes in {expressed}")
    if not _are_whole(zeros.astype(np.float64)):
        return Declined("its zero points are not integers")
    q = Quantization.make(storage, scales, zeros, signed=signed, expressed=expressed, limits=limits)
    return q if q.fits_a_type else Declined("no quant type holds its scales and zero points")


def _are_whole(numbers: Array) -> bool:
    return bool(((np.rint(numbers) == numbers) & (np.abs(numbers) <= 2**32)).all())
