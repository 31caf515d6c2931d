"""Convolutions and their transposes. Images have their channels last."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.products.hybrid import hybrid
from pipeline._frontends.litert.products.integers import requantized, with_32_bit_sums, with_64_bit_sums
from pipeline._frontends.litert.products.layer import Layer, Operand, Product
from pipeline._frontends.litert.windows import windows_of
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.movement import move_axis, reshape
from pipeline._tensor_ops.products import convolution, transposed_convolution
from pipeline._tensor_ops.tensor import Tensor
from pipeline._tensor_ops.windows import Window
from pipeline_errors import ModelError
from pipeline_ir.sizes import maximum

# MediaPipe's options are a C struct: the padding, and the strides along the width and the height.
_MEDIAPIPE_OPTIONS, _MEDIAPIPE_SAME = struct.Struct("<3i"), 1


def _conv_2d(node: Node) -> Tensor:
    layer = _sliding(node, Operand.of(node, 1, 4))
    if not layer.is_hybrid:
        return _static(layer, node.option("quantizedBiasType"))
    # Its kernel for one scale and one group is an older one.
    is_newer = bool(np.ptp(layer.weight_scales)) or node[0].shape[-1] != node[1].shape[-1]
    return hybrid(layer, 1, is_asymmetric=is_newer, scales_in_turn=is_newer)


def _depthwise_conv_2d(node: Node) -> Tensor:
    """The shapes give the depth multiplier. The option of that name is not read."""
    weights = Operand.of(node, 1, 4)
    if weights.tensor.shape[0] != 1:
        raise ModelError(f"its weights must have the shape [1, height, width, outputs], not {node[1].shape}")
    return _per_channel(_sliding(node, weights.transposed(3, 1, 2, 0)))


def _conv_3d(node: Node) -> Tensor:
    return _per_channel(_sliding(node, Operand.of(node, 1, 5).transposed(4, 0, 1, 2, 3)))


def _transpose_conv(node: Node) -> Tensor:
    return _per_channel(_transposed(node, Operand.of(node, 1, 4)), node.option("quantizedBiasType"))


def _conv_3d_transpose(node: Node) -> Tensor:
    return _per_channel(_transposed(node, Operand.of(node, 1, 5).transposed(3, 0, 1, 2, 4)))


def _mediapipe_transpose(node: Node) -> Tensor:
    """It works out the result's shape itself, and its `SAME` is not TensorFlow's."""
    if len(node.options) < _MEDIAPIPE_OPTIONS.size:
        raise ModelError("its options must hold a padding and two strides")
    padding, *strides = _MEDIAPIPE_OPTIONS.unpack_from(node.options)
    if min(strides) < 1:
        raise ModelError("its strides must be positive")

    def window(count: int, kernel: int, stride: int) -> Window:
        cut = maximum(kernel - (count - 1) % stride - 1, 0) if padding == _MEDIAPIPE_SAME else 0
        return Window((count - 1) * stride + kernel - cut, kernel, stride, 1, cut // 2, cut - cut // 2, count)

    x, weights = Operand.of(node, 0, 4), Operand.of(node, 1, 4)
    windows = [*map(window, x.tensor.shape[1:3], weights.tensor.shape[1:3], strides[::-1])]
    return _per_channel(_layer(node, x, weights, node.optional(2), partial(_spread, windows)))


def _sliding(node: Node, weights: Operand) -> Layer:
    x, shape = Operand.of(node, 0, weights.tensor.rank), weights.tensor.shape
    windows, groups = _windows(node, x.tensor.shape, shape), x.tensor.shape[-1] // max(shape[-1], 1)
    product = partial(convolution, windows=windows, groups=groups, channels_last=True)
    return _layer(node, x, weights, node.optional(2), product)


def _transposed(node: Node, weights: Operand) -> Layer:
    x, shape = Operand.of(node, 2, weights.tensor.rank), node.sizes(0)
    ends = (x.tensor.shape[0], weights.tensor.shape[0])
    if len(shape) != x.tensor.rank or not are_alike((shape[0], shape[-1]), ends):
        raise ModelError(f"a result of shape {tuple(shape)} does not fit its input and its weights")
    pairs = zip(_windows(node, shape, weights.tensor.shape), x.tensor.shape[1:-1], strict=True)
    product = partial(_spread, [replace(window, count=count) for window, count in pairs])
    return _layer(node, x, weights, node.optional(3), product)


def _spread(windows: Sequence[Window], x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    return transposed_convolution(x, move_axis(weights, -1, 0), bias, windows, 1, channels_last=True)


def _windows(node: Node, image: Sequence[int], weights: Sequence[int]) -> list[Window]:
    axes = "DHW"[2 - len(image) :]
    strides = [node.option(f"stride{axis}") for axis in axes]
    dilations = [getattr(node.options, f"dilation{axis}Factor", 1) for axis in axes]
    return windows_of(node.option("padding"), image[1:-1], weights[1:-1], strides, dilations)


def _layer(node: Node, x: Operand, weights: Operand, bias: Tensor | None, product: Product) -> Layer:
    """`weights` is [outputs, taps..., inputs]."""
    summed, activation = range(1, weights.tensor.rank), node.option("fusedActivationFunction")
    return Layer(x, weights, bias and reshape(bias, [-1]), node.outputs[0], product, 0, summed, activation)


def _per_channel(layer: Layer, bias_type: int = 0) -> Tensor:
    return hybrid(layer, 1, is_asymmetric=True) if layer.is_hybrid else _static(layer, bias_type)


def _static(layer: Layer, bias_type: int) -> Tensor:
    """Sums of 16-bit codes have the type of the bias, which the options give where there is none."""
    if layer.is_float:
        return layer.in_floats()
    dtype = layer.x.tensor.dtype
    has_short_bias = layer.bias.dtype == np.int32 if layer.bias else bias_type == schema.TensorType.INT32
    if dtype == np.uint8:
        return requantized(layer, with_32_bit_sums, by_version=True)
    layer = replace(layer, weights=layer.weights.symmetric())
    return requantized(layer, with_32_bit_sums if dtype != np.int16 or has_short_bias else with_64_bit_sums)


LOWERINGS: dict[str, Lowering] = {
    "CONV_2D": _conv_2d,
    "CONV_3D": _conv_3d,
    "CONV_3D_TRANSPOSE": _conv_3d_transpose,
    "Convolution2DTransposeBias": _mediapipe_transpose,
    "DEPTHWISE_CONV_2D": _depthwise_conv_2d,
    "TRANSPOSE_CONV": _transpose_conv,
}
