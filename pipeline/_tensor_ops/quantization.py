"""Quantize and dequantize: quant ops where a quant type can hold the parameters, else the same arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import numpy.typing as npt
from torch_mlir import ir

from pipeline._tensor_ops.conditions import require_zero
from pipeline._tensor_ops.loops import Access, Body, elementwise, generic
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.scalar import Scalar, is_floating, is_unsigned
from pipeline._tensor_ops.tensor import Shape, Tensor, constant, full
from pipeline_errors import ModelError
from pipeline_ir import build, casts
from pipeline_ir.casts import Rounding
from pipeline_ir.dtypes import DType, type_name
from pipeline_ir.quantization import Quantization

_F32 = np.dtype(np.float32)


@dataclass(frozen=True)
class GivenQuantization:
    """Parameters as a model gives them, perhaps at run time. A `Quantization` is what a type can hold."""

    storage: DType
    # How many elements along each axis share a scale. The last block of an axis may be short.
    block: Sequence[int]
    # One for each block, in any shape. One zero point may also serve all the blocks.
    scale: Tensor
    zero: Tensor | None = None
    # The range of the codes, where it is narrower than the storage type's.
    limits: tuple[float, float] | None = None
    # The type in which values and scales are multiplied.
    arithmetic: DType = _F32


def per_axis_block(shape: Sequence[int], axis: int) -> list[int]:
    return [1 if dimension == axis % len(shape) else size for dimension, size in enumerate(shape)]


def full_range(storage: DType) -> tuple[float, float]:
    if is_floating(storage):
        return float(ml_dtypes.finfo(storage).min), float(ml_dtypes.finfo(storage).max)
    return ml_dtypes.iinfo(storage).min, ml_dtypes.iinfo(storage).max


def quantize(x: Tensor, given: GivenQuantization, rounding: Rounding) -> Tensor:
    """Scales f32 values, rounds, adds the zero point and saturates.

    `rounding` is ONNX's `DIVIDE`, PyTorch's `RECIPROCAL` or LiteRT's `TIES_AWAY`.
    """
    storage, real = given.storage, given.arithmetic
    if static := _as_quant_type(x.shape, given, _F32):
        return x.alike(casts.quantize(x.padded, static, rounding=rounding), storage)
    low, high = given.limits or full_range(storage)

    def body(value: Scalar, scale: Scalar, zero: Scalar | None = None) -> Scalar:
        if rounding == Rounding.RECIPROCAL:
            exact = scale if scale.value.type == ir.F64Type.get() else scale.to(real)
            code = value.to(real) * (exact.like(1) / exact).to(real)
        else:
            code = value.to(real) / scale.to(real)
        code = code if is_floating(storage) else code.apply(rounding.op)
        code = code + zero.to(real) if zero else code
        if is_floating(storage):
            return Scalar(build.astype(code.clamp(low, high).value, storage))
        # An integer has no NaN, so there a NaN saturates as it does in a quant op.
        code = code.apply("arith.maxnumf", low).apply("arith.minnumf", high)
        return Scalar(build.astype(code.value, storage))

    return _blockwise(body, x, given, storage)


def dequantize(codes: Tensor, given: GivenQuantization, dtype: npt.DTypeLike = np.float32) -> Tensor:
    """(code - zero) * scale, rounded once to `dtype`."""
    if static := _as_quant_type(codes.shape, given, np.dtype(dtype)):
        return codes.alike(casts.dequantize(codes.padded, static), dtype)

    def body(code: Scalar, scale: Scalar, zero: Scalar | None = None) -> Scalar:
        value = code.to(given.arithmetic)
        value = value - zero.to(given.arithmetic) if zero else value
        return (value * scale.to(given.arithmetic)).to(dtype)

    return _blockwise(body, codes, given, np.dtype(dtype))


def _grid(shape: Shape, given: GivenQuantization) -> list[int]:
    """The number of blocks along each axis."""
    message = f"a tensor {list(shape)} in blocks of {list(given.block)} cannot have {given.scale.size} scales"
    if len(given.block) != len(shape) or any(b == 0 != n for n, b in zip(shape, given.block, strict=True)):
        raise ModelError(message)
    grid = [1 if block == size else -(-size // block) for size, block in zip(shape, given.block, strict=True)]
    require_zero(math.prod(grid) - given.scale.size, message)
    return grid


def _has_short_blocks(shape: Shape, given: GivenQuantization) -> bool:
    return any(size != block and size % block != 0 for size, block in zip(shape, given.block, strict=True))


def _as_quant_type(shape: Shape, given: GivenQuantization, expressed: DType) -> Quantization | None:
    """The parameters as a quant type holds them, if one can."""
    storage, scales, zeros = given.storage, given.scale.array, (given.zero or constant(0)).array
    if scales is None or zeros is None or {expressed, given.arithmetic} != {_F32} or is_floating(storage):
        return None
    grid = _grid(shape, given)
    if 0 in shape or _has_short_blocks(shape, given):
        return None
    scales = scales.astype(np.float64).reshape(grid)
    zeros = zeros.astype(np.float64).reshape(grid if zeros.size > 1 else ())
    least, most = full_range(storage)
    low, high = given.limits or (least, most)
    are_codes = (zeros == np.round(zeros)) & (zeros >= least) & (zeros <= most)
    if not are_codes.all() or low < least or high > most:
        return None
    static = Quantization.make(
        type_name(storage), scales, zeros, signed=not is_unsigned(storage), limits=(int(low), int(high))
    )
    return static if static.suits_a_type(shape) else None


def _blockwise(body: Body, x: Tensor, given: GivenQuantization, dtype: DType) -> Tensor:
    """`body(element, scale[, zero])`, each element with the parameters of its block."""
    if x.size == 0:
        return full(x.shape, 0, dtype)
    grid = _grid(x.shape, given)
    has_zero = given.zero and (given.zero.array is None or given.zero.array.any())
    tables = [_narrowed(table, given.arithmetic) for table in (given.scale, has_zero and given.zero) if table]
    if _has_short_blocks(x.shape, given):
        axes = [axis for axis, count in enumerate(grid) if count != 1]
        blocks = {ir.AffineDimExpr.get(axis): ir.AffineConstantExpr.get(given.block[axis]) for axis in axes}
        cells = [ir.AffineFloorDivExpr.get(loop, block) for loop, block in blocks.items()]
        counts = [grid[axis] for axis in axes]
        tables = [reshape(table, counts if table.size != 1 else ()) for table in tables]
        accesses: list[Access] = [(table, cells[: table.rank]) for table in tables]
        return generic(body, [(x, range(x.rank)), *accesses], x.shape, dtype)
    # A blocked axis splits in two, [count, block], so that the parameters broadcast along the inner one.
    split: list[int] = []
    cover: list[int] = []
    for size, count, block in zip(x.shape, grid, given.block, strict=True):
        split += [size] if 1 in (count, block) else [count, block]
        cover += [count] if 1 in (count, block) else [count, 1]
    tables = [reshape(table, cover if table.size != 1 else ()) for table in tables]
    return reshape(elementwise(body, reshape(x, split), *tables, dtype=dtype), x.shape)


def _narrowed(table: Tensor, real: DType) -> Tensor:
    """Constants of 64 bits, which many devices lack, in the types that they are computed in."""
    if table.array is None or table.dtype not in (np.float64, np.int64):
        return table
    return constant(table.array.astype(real if table.dtype == np.float64 else np.int32))
