"""The quantize and dequantize ops of PT2E and torchao."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType

import numpy as np
from torch_mlir import ir

from pipeline._frontends.common.torch_values import (
    RUN_TIME,
    constant_value,
    is_dynamic,
    shape_and_dtype,
    to_builtin,
    torch_name,
)
from pipeline._frontends.mlir.torch_ops.operands import Lowering, array_or_tensor, option
from pipeline._tensor_ops.quantization import (
    GivenQuantization,
    dequantize,
    full_range,
    per_axis_block,
    quantize,
)
from pipeline_ir.build import DYNAMIC, astype, elementwise

# From an op's operands after the first, and the tensor's shape: the block, then scale, zero, min and max.
Layout = Callable[[list[ir.Value], Sequence[int]], tuple[Sequence[int], list[ir.Value]]]


def _per_tensor(operands: list[ir.Value], shape: Sequence[int]) -> tuple[Sequence[int], list[ir.Value]]:
    return shape, operands[:4]


def _per_channel(operands: list[ir.Value], shape: Sequence[int]) -> tuple[Sequence[int], list[ir.Value]]:
    scale, zero, axis, low, high = operands[:5]
    return per_axis_block(shape, option(axis)), [scale, zero, low, high]


def _per_group(operands: list[ir.Value], shape: Sequence[int]) -> tuple[Sequence[int], list[ir.Value]]:
    return [1] * (len(shape) - 1) + [min(option(operands[5]), shape[-1])], operands[:4]


def _per_token(operands: list[ir.Value], shape: Sequence[int]) -> tuple[Sequence[int], list[ir.Value]]:
    return [1] * (len(shape) - 1) + [shape[-1]], operands[:4]


def _affine(operands: list[ir.Value], shape: Sequence[int]) -> tuple[Sequence[int], list[ir.Value]]:
    block, scale, zero, _, low, high = operands[:6]
    return option(block), [scale, zero, low, high]


def _parameters(op: ir.Operation, layout: Layout, codes: ir.Value) -> GivenQuantization:
    sizes, storage = shape_and_dtype(codes)
    shape = [DYNAMIC if size < 0 else size for size in sizes]
    block, (scale, zero, low, high) = layout(list(op.operands)[1:], shape)
    limits = [np.asarray(option(each)).item() for each in (low, high)]
    least, most = (
        full if given is None else given for given, full in zip(limits, full_range(storage), strict=True)
    )
    return GivenQuantization(
        storage,
        block,
        array_or_tensor(scale),
        None if constant_value(zero) is None else array_or_tensor(zero),
        (least, most),
    )


def _quantize(layout: Layout, op: ir.Operation) -> list[ir.Value]:
    x = to_builtin(op.operands[0])
    if shape_and_dtype(op.operands[0])[1] != np.float32:
        x = elementwise([x], np.float32, lambda value: astype(value, np.float32))
    parameters = _parameters(op, layout, op.result)
    return [quantize(x, _in_f64(parameters) if _has_f64_scales(op, layout) else parameters)]


def _dequantize(layout: Layout, op: ir.Operation) -> list[ir.Value]:
    codes, dtype = op.operands[0], shape_and_dtype(op.result)[1]
    parameters = _parameters(op, layout, codes)
    if _has_f64_scales(op, layout):
        is_wide = dtype == np.float64 or not _f32_will_do(codes, parameters)
    else:
        is_wide = dtype == np.float64 and layout in (_per_tensor, _affine)
    return [dequantize(to_builtin(codes), _in_f64(parameters) if is_wide else parameters, dtype)]


def _has_f64_scales(op: ir.Operation, layout: Layout) -> bool:
    """PyTorch then multiplies in f64. A scale per tensor is a plain number, so it does not count."""
    scales = op.operands[2 if layout is _affine else 1]
    return layout is not _per_tensor and shape_and_dtype(scales)[1] == np.float64


def _f32_will_do(codes: ir.Value, parameters: GivenQuantization) -> bool:
    """Whether the products are the same in f32, or are weights, whose scales a kernel holds in f32."""
    scales = parameters.scale
    if isinstance(scales, ir.Value) or np.dtype(parameters.storage).itemsize > 2:
        return False
    return np.array_equal(scales, scales.astype(np.float32)) or constant_value(codes) is not RUN_TIME


def _in_f64(parameters: GivenQuantization) -> GivenQuantization:
    return replace(parameters, arithmetic=np.dtype(np.float64))


def takes_dynamic_sizes(op: ir.Operation) -> bool:
    """Whether the op is a cast with parameters per tensor, or per channel of a static axis."""
    name = torch_name(op)
    if name not in LOWERINGS or "[" not in str(op.result.type) or any(map(is_dynamic, op.operands[1:])):
        return False
    if name.endswith("_per_channel"):
        return shape_and_dtype(op.result)[0][option(op.operands[3])] >= 0
    return "_per_tensor" in name


_LAYOUTS: dict[str, Layout] = {
    "quantized_decomposed.{}_per_tensor": _per_tensor,
    "quantized_decomposed.{}_per_tensor.tensor": _per_tensor,
    "quantized_decomposed.{}_per_tensor.tensor2": _per_tensor,
    "quantized_decomposed.{}_per_channel": _per_channel,
    "torchao.{}_affine": _affine,
}
_QUANTIZE = {name.format("quantize"): partial(_quantize, each) for name, each in _LAYOUTS.items()}
_DEQUANTIZE = {name.format("dequantize"): partial(_dequantize, each) for name, each in _LAYOUTS.items()}
# The quantizers of these two add the zero point before they round, so they are decomposed instead.
LOWERINGS: MappingProxyType[str, Lowering] = MappingProxyType(
    {
        **_QUANTIZE,
        **_DEQUANTIZE,
        "quantized_decomposed.dequantize_per_channel_group": partial(_dequantize, _per_group),
        "quantized_decomposed.dequantize_per_token": partial(_dequantize, _per_token),
    }
)
