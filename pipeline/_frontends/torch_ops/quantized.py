"""The quantize and dequantize ops of PT2E and torchao."""

from collections.abc import Callable, Sequence
from functools import partial
from types import MappingProxyType

import numpy as np
from torch_mlir import ir

from pipeline._frontends.emit.tensor import Tensor
from pipeline._frontends.quantization import (
    GivenQuantization,
    dequantize,
    full_range,
    per_axis_block,
    quantize,
)
from pipeline._frontends.torch_ops.operands import Lowering, array_or_tensor, option
from pipeline._frontends.torch_ops.wide_scales import quantize_in_f64
from pipeline._frontends.torch_values import (
    constant_value,
    is_dynamic,
    shape_and_dtype,
    to_builtin,
    torch_name,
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
    if layout is _per_channel and shape_and_dtype(op.operands[1])[1] == np.float64:
        scales, zeros = (
            Tensor(array_or_tensor(op.operands[at]), shape_and_dtype(op.operands[at])[1]) for at in (1, 2)
        )
        values, limits = Tensor(x, np.float32), parameters.limits or full_range(parameters.storage)
        axis = values.axis(option(op.operands[3]))
        return [quantize_in_f64(values, scales, zeros, axis, limits, parameters.storage).value]
    return [quantize(x, parameters)]


def _dequantize(layout: Layout, op: ir.Operation) -> list[ir.Value]:
    codes = op.operands[0]
    return [dequantize(to_builtin(codes), _parameters(op, layout, codes), shape_and_dtype(op.result)[1])]


def takes_dynamic_sizes(op: ir.Operation) -> bool:
    """Whether the op is a cast with parameters per tensor, or per channel of a static axis."""
    name = torch_name(op)
    if name not in LOWERINGS or "[" not in str(op.result.type) or any(map(is_dynamic, op.operands[1:])):
        return False
    if name.endswith("_per_channel"):
        is_wide = name in _QUANTIZE and shape_and_dtype(op.operands[1])[1] == np.float64
        return not is_wide and shape_and_dtype(op.result)[0][option(op.operands[3])] >= 0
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
