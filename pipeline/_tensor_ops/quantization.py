"""Quantize and dequantize: quant ops where a quant type can hold the parameters, else the same arithmetic."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import numpy.typing as npt
from torch_mlir import ir
from torch_mlir.dialects import arith
from torch_mlir.dialects import math as math_ops

from pipeline_errors import ModelError
from pipeline_ir import casts
from pipeline_ir.build import astype, elementwise, scalar
from pipeline_ir.casts import Rounding
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import Array, DType, dtype_of, element_type, is_float, type_name
from pipeline_ir.quantization import Quantization
from pipeline_ir.tensors import reshape
from pipeline_ir.values import shape_of, type_of

# A type prints its scales in full wherever it is used, and at some 20 microseconds each.
_MOST_SCALES_IN_A_BLOCKED_TYPE = 1024
_F32 = np.dtype(np.float32)


@dataclass(frozen=True)
class GivenQuantization:
    """Parameters as a model gives them, perhaps at run time. A `Quantization` is what a type can hold."""

    storage: DType
    # How many elements along each dimension share a scale.
    block: Sequence[int]
    scale: Array | ir.Value
    zero: Array | ir.Value | None = None
    # The range of the codes, where it is narrower than the storage type's.
    limits: tuple[float, float] | None = None
    # The type in which values and scales are multiplied.
    arithmetic: DType = _F32


def per_axis_block(shape: Sequence[int], axis: int) -> list[int]:
    return [1 if dimension == axis % len(shape) else size for dimension, size in enumerate(shape)]


def quantize(x: ir.Value, parameters: GivenQuantization) -> ir.Value:
    """Multiplies f32 values by 1 / scale, as PyTorch does, then rounds half to even and saturates."""
    storage = np.dtype(parameters.storage)
    if static := _static_parameters(shape_of(x), parameters, np.dtype(np.float32)):
        return casts.quantize(x, static, rounding=Rounding.RECIPROCAL)
    low, high = parameters.limits or full_range(storage)
    is_float_code, real = is_float(type_name(storage)), parameters.arithmetic

    def body(value: ir.Value, scale: ir.Value, zero: ir.Value | None = None) -> ir.Value:
        exact = scale if type_of(scale) == "f64" else astype(scale, real)
        value = arith.mulf(astype(value, real), astype(arith.divf(scalar(1, exact.type), exact), real))
        if not is_float_code:
            value = math_ops.roundeven(value)
        if zero is not None:
            value = arith.addf(value, astype(zero, real, _zero_dtype(parameters)))
        # An integer has no NaN, so there a NaN saturates as it does in a quant op.
        maximum, minimum = (
            (arith.maximumf, arith.minimumf) if is_float_code else (arith.maxnumf, arith.minnumf)
        )
        return astype(minimum(maximum(value, scalar(low, real)), scalar(high, real)), storage)

    return _blockwise(x, parameters, storage, body)


def dequantize(codes: ir.Value, parameters: GivenQuantization, dtype: npt.DTypeLike = np.float32) -> ir.Value:
    """(code - zero) * scale, rounded once to `dtype`."""
    shape, storage, real = shape_of(codes), np.dtype(parameters.storage), parameters.arithmetic
    if static := _static_parameters(shape, parameters, np.dtype(dtype)):
        return casts.dequantize(codes, static)

    def body(code: ir.Value, scale: ir.Value, zero: ir.Value | None = None) -> ir.Value:
        value = astype(code, real, storage)
        if zero is not None:
            value = arith.subf(value, astype(zero, real, _zero_dtype(parameters)))
        return astype(arith.mulf(value, astype(scale, real)), dtype)

    return _blockwise(codes, parameters, np.dtype(dtype), body)


def full_range(storage: DType) -> tuple[float, float]:
    if is_float(type_name(storage)):
        return float(ml_dtypes.finfo(storage).min), float(ml_dtypes.finfo(storage).max)
    return ml_dtypes.iinfo(storage).min, ml_dtypes.iinfo(storage).max


def _zero_dtype(parameters: GivenQuantization) -> DType:
    """A zero point of the codes' width has their sign too."""
    zero, storage = parameters.zero, np.dtype(parameters.storage)
    if isinstance(zero, np.ndarray):
        return zero.dtype
    if zero is None or zero.type.element_type == element_type(storage):
        return storage
    return dtype_of(zero.type.element_type)


def _grid(shape: Sequence[int], parameters: GivenQuantization) -> list[int]:
    """The number of scales along each dimension."""
    block, scale = list(parameters.block), parameters.scale
    count = math.prod(shape_of(scale)) if isinstance(scale, ir.Value) else np.size(scale)
    grid = [size // each if each else 1 for size, each in zip(shape, block, strict=False)]
    covered = [cells * each for cells, each in zip(grid, block, strict=False)]
    if covered != list(shape) or len(block) != len(shape) or count != math.prod(grid):
        raise ModelError(f"a tensor {list(shape)} in blocks of {block} cannot have {count} scales")
    return grid


def _static_parameters(
    shape: Sequence[int], parameters: GivenQuantization, expressed: DType
) -> Quantization | None:
    """The parameters as a quant type holds them, if one can."""
    storage, grid = np.dtype(parameters.storage), _grid(shape, parameters)
    if isinstance(parameters.scale, ir.Value) or isinstance(parameters.zero, ir.Value):
        return None
    if {expressed, parameters.arithmetic} != {_F32} or is_float(type_name(storage)) or 0 in shape:
        return None
    scales = np.asarray(parameters.scale).astype(np.float64).reshape(grid)
    zeros = np.asarray(0 if parameters.zero is None else parameters.zero).astype(np.float64)
    zeros = zeros.reshape(grid if zeros.size > 1 else ())
    least, most = full_range(storage)
    low, high = parameters.limits or (least, most)
    are_codes = (zeros == np.round(zeros)) & (zeros >= least) & (zeros <= most)
    if not are_codes.all() or low < least or high > most:
        return None
    signed = not storage.name.startswith("u")
    static = Quantization.make(type_name(storage), scales, zeros, signed=signed, limits=(int(low), int(high)))
    is_blocked = [grid[axis] == shape[axis] for axis in static.axes] not in ([], [True])
    if is_blocked and static.scales.size > _MOST_SCALES_IN_A_BLOCKED_TYPE:
        return None
    return static if static.fits_a_type else None


def _blockwise(
    x: ir.Value, parameters: GivenQuantization, dtype: DType, body: Callable[..., ir.Value]
) -> ir.Value:
    """`body(element, scale[, zero])`, each element with the parameters of its block."""
    shape, grid = shape_of(x), _grid(shape_of(x), parameters)
    given = [parameters.scale]
    if isinstance(parameters.zero, ir.Value) or (parameters.zero is not None and np.any(parameters.zero)):
        given.append(parameters.zero)
    # A blocked dimension splits in two, so that the parameters broadcast along the inner one.
    split: list[int] = []
    table: list[int] = []
    for size, count, block in zip(shape, grid, parameters.block, strict=True):
        split += [count, block] if count > 1 and block > 1 else [size]
        table += [count, 1] if count > 1 and block > 1 else [count]
    tables = [_table(each, table, parameters.arithmetic) for each in given]
    if split == list(shape):
        return elementwise([x, *tables], dtype, body)
    return reshape(elementwise([reshape(x, split), *tables], dtype, body), shape)


def _table(parameter: Array | ir.Value, shape: Sequence[int], real: DType) -> ir.Value:
    if isinstance(parameter, ir.Value):
        shared = math.prod(shape_of(parameter)) == 1
        return reshape(parameter, [1] * len(shape) if shared else shape)
    array = np.asarray(parameter)
    if array.dtype in (np.float64, np.int64):
        array = array.astype(real if array.dtype == np.float64 else np.int32)
    return make_constant(array.reshape(shape) if array.size > 1 else np.broadcast_to(array.flat[0], shape))
