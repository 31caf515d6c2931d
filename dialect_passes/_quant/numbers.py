"""What the arithmetic does to given numbers, so that a rewrite can prove itself exact."""

import ml_dtypes
import numpy as np

from dialect_passes._quant.arithmetic import common_grid, difference_type, refine, scale_factors
from pipeline_ir.casts import Rounding
from pipeline_ir.dtypes import Array, dtype_of, is_float
from pipeline_ir.quantization import Quantization, storage_limits
from pipeline_ir.scalar_ops import FUNCTIONS


def quantize_number(value: float, q: Quantization, *, rounding: Rounding) -> int | None:
    """The integer code of a number, where every cell of the grid gives the same one."""
    codes = quantize_in_cells(value, q, rounding=rounding)
    return int(codes.flat[0]) if codes is not None and (codes == codes.flat[0]).all() else None


def quantize_in_cells(value: float | Array, q: Quantization, *, rounding: Rounding) -> Array | None:
    """The integer code of a number in each cell of the grid."""
    factors = scale_factors(q, rounding=rounding)
    with np.errstate(all="ignore"):
        x = np.array(value).astype(factors.dtype)
        scaled, zeros = np.asarray(x * factors if rounding is Rounding.RECIPROCAL else x / factors), q.zeros
        if rounding is Rounding.ZERO_FIRST:
            scaled, zeros = np.asarray(scaled + zeros.astype(scaled.dtype)), 0 * zeros
    codes = np.clip(FUNCTIONS[rounding.op](scaled.astype(np.float64)) + zeros, q.low, q.high)
    return None if is_float(q.storage) or np.isnan(codes).any() else np.asarray(codes).astype(np.int64)


def dequantize_number(code: float | Array, q: Quantization) -> Array:
    """What a code stands for in each cell of the grid."""
    wide = dtype_of(difference_type(q))
    with np.errstate(over="ignore"):
        product = np.asarray(code - q.zeros).astype(wide) * scale_factors(q, rounding=Rounding.DIVIDE).astype(
            wide
        )
        return np.asarray(product).astype(dtype_of(q.expressed)).astype(np.float64)


def exact_code(value: float, q: Quantization) -> int | None:
    """The code that stands for exactly this number everywhere. No code stands for −0."""
    code = quantize_number(value, q, rounding=Rounding.DIVIDE)
    if code is None or (value == 0 and np.signbit(value)):
        return None
    return code if (dequantize_number(code, q) == value).all() else None


def keeps_steps(first: Quantization, second: Quantization, *, rounding: Rounding) -> bool:
    """Whether dequantizing by `first` and scaling by `second` rounds back to code − zero, for every code.

    Equal scales do not suffice: f32 drops bits of 32-bit codes, bf16 of 8-bit ones, and f16 can overflow.
    """
    if first.expressed != second.expressed:
        return False
    scales = scale_factors(first, rounding=Rounding.DIVIDE).astype(np.float64)
    factors = scale_factors(second, rounding=rounding).astype(np.float64)
    if scales.ndim and factors.ndim:
        cells = common_grid([scales.shape, factors.shape], scales.ndim)
        scales, factors = refine(scales, cells), refine(factors, cells)
    low, high = storage_limits(first.storage, first.signed)
    steps = max(high - int(first.zeros.min()), int(first.zeros.max()) - low)
    info = ml_dtypes.finfo(dtype_of(first.expressed))
    if steps * scales.max() > float(info.max):
        return False
    # Two or three roundings, each by at most half of eps, and the factors may not cancel exactly.
    roundings = 1.0 if difference_type(first) == first.expressed and steps * float(info.eps) < 1 else 1.5
    error = np.abs((scales * factors if rounding is Rounding.RECIPROCAL else scales / factors) - 1).max()
    error += 1.001 * roundings * float(info.eps)
    if is_float(first.storage):
        # The smallest code must not underflow, and the error must stay within half a unit in the last place.
        codes = ml_dtypes.finfo(dtype_of(first.storage))
        underflows = scales.min() * float(codes.smallest_subnormal) < float(info.smallest_normal)
        return bool(not underflows and not first.zeros.any() and error < float(codes.eps) / 4)
    # Added before the rounding, the zero point is converted, and the sum rounded once more.
    zero = int(np.abs(second.zeros).max()) if rounding is Rounding.ZERO_FIRST else 0
    return bool(steps * error + (zero and (steps + 2 * zero) * float(info.eps) / 2) < 0.5)
