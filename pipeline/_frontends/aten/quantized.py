"""The quantize and dequantize ops of PT2E and torchao, and the copies that ExecuTorch puts between them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline._frontends.aten.call import Call, Lowering, Weight, as_constant
from pipeline._frontends.aten.pointwise import converted
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.quantization import (
    GivenQuantization,
    dequantize,
    full_range,
    per_axis_block,
    quantize,
)
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError
from pipeline_ir.casts import Rounding
from pipeline_ir.dtypes import DType

_F64 = np.dtype(np.float64)


def _block(call: Call) -> Sequence[int]:
    shape = call[0].shape
    if call.name.endswith("_per_tensor"):
        return list(shape)
    if "axis" in call.arguments:
        return per_axis_block(shape, call["axis"])
    if "block_size" in call.arguments:
        return list(call["block_size"])
    # A token is a whole row, and a group is a part of one.
    group = call.get("group_size")
    return [1] * (len(shape) - 1) + [shape[-1] if group is None else min(group, shape[-1])]


def _limit(given: Any, default: float) -> float:
    if given is not None and (array := as_constant(given).array) is None:
        raise CompileError("a range of codes that is computed at run time is not supported")
    return default if given is None else np.asarray(array).item()


def _parameters(call: Call, storage: DType) -> GivenQuantization:
    scale, zero = call.get("scale", call.get("scales")), call.get("zero_point", call.get("zero_points"))
    low, high = map(_limit, (call["quant_min"], call["quant_max"]), full_range(storage))
    zero = None if zero is None else as_constant(zero)
    return GivenQuantization(storage, _block(call), as_constant(scale), zero, (low, high))


def _has_f64_scales(call: Call, given: GivenQuantization) -> bool:
    """PyTorch then multiplies in f64. A scale per tensor is a plain number, so it does not count."""
    return given.scale.dtype == _F64 and not call.name.endswith("_per_tensor")


def _quantize(call: Call) -> Tensor:
    given = _parameters(call, call.dtype)
    given = replace(given, arithmetic=_F64) if _has_f64_scales(call, given) else given
    return quantize(cast(call[0], np.float32), given, Rounding.RECIPROCAL)


def _dequantize(call: Call) -> Tensor:
    codes, given = call[0], _parameters(call, call[0].dtype)
    if _has_f64_scales(call, given):
        is_wide = call.dtype == _F64 or not _f32_will_do(codes, given.scale)
    else:
        is_wide = call.dtype == _F64 and call.name.endswith(("_per_tensor", "_affine"))
    return dequantize(codes, replace(given, arithmetic=_F64) if is_wide else given, call.dtype)


def _f32_will_do(codes: Tensor, scale: Tensor) -> bool:
    """Whether the products are the same in f32, or are weights, whose scales a kernel holds in f32."""
    if scale.array is None or codes.dtype.itemsize > 2:
        return False
    is_constant = isinstance(codes, Weight) or codes.array is not None
    return is_constant or np.array_equal(scale.array, scale.array.astype(np.float32))


_DIM_ORDER_COPIES = ("dim_order_ops._to_dim_order_copy", "dim_order_ops._clone_dim_order")
_BOTH_WAYS = (
    "quantized_decomposed.{}_per_tensor",
    "quantized_decomposed.{}_per_channel",
    "torchao.{}_affine",
)
LOWERINGS: dict[str, Lowering] = {
    **{name.format("quantize"): _quantize for name in _BOTH_WAYS},
    **{name.format("dequantize"): _dequantize for name in _BOTH_WAYS},
    # The quantizers of these two add the zero point before they round, so they are decomposed instead.
    "quantized_decomposed.dequantize_per_channel_group": _dequantize,
    "quantized_decomposed.dequantize_per_token": _dequantize,
    # Layout is the back end's choice, so only the conversion is left.
    **dict.fromkeys(_DIM_ORDER_COPIES, lambda call: converted(call[0], call.dtype)),
}
