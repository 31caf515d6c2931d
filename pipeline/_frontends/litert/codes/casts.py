"""QUANTIZE and DEQUANTIZE."""

import numpy as np

from pipeline._frontends.litert.codes.coding import ALL_TYPES, Coding, rescaled
from pipeline._frontends.litert.node import Lowering, Node, Port
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.quantization import GivenQuantization, dequantize, per_axis_block, quantize
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Shape, Tensor, constant
from pipeline_errors import ModelError
from pipeline_ir.casts import Rounding

_INTEGERS = (*ALL_TYPES, "int32")


def given_quantization(port: Port | None, shape: Shape) -> GivenQuantization:
    """A tensor's scales, of any kind, as the tensor ops take them."""
    if port is None or (scales := port.quantization) is None:
        raise ModelError("its codes have no scale")
    block = list(shape)
    if scales.axis is not None:
        if not 0 <= scales.axis < len(shape):
            raise ModelError(f"'{port.name}' has scales along axis {scales.axis}, but rank {len(shape)}")
        block = per_axis_block(shape, scales.axis)
    if scales.block is not None:
        block = [scales.block if axis == scales.axis else 1 for axis in range(len(shape))]
    return GivenQuantization(port.dtype, block, constant(scales.scale), constant(scales.zero))


def _quantize(node: Node) -> Tensor:
    if is_floating((x := node[0]).dtype):
        return quantize(cast(x, np.float32), given_quantization(node.outputs[0], x.shape), Rounding.TIES_AWAY)
    source, target = Coding.of(node.inputs[0], _INTEGERS), Coding.of(node.outputs[0], _INTEGERS)
    ratio = source.scale / target.scale
    return elementwise(lambda code: target.code(rescaled(source.steps(code), ratio)), x, dtype=target.dtype)


def _dequantize(node: Node) -> Tensor:
    x = node[0]
    return dequantize(x, given_quantization(node.inputs[0], x.shape))


LOWERINGS: dict[str, Lowering] = {"DEQUANTIZE": _dequantize, "QUANTIZE": _quantize}
