"""Ops that take codes with their scales and zero points. Their contractions stay in integers."""

from collections.abc import Callable

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node, Value
from pipeline._frontends.onnx.ops.activations import activate
from pipeline._frontends.onnx.ops.convolution import convolve
from pipeline._frontends.onnx.ops.matmul import gemm_operands
from pipeline._frontends.onnx.ops.normalization import along_softmax_axis, embed_layer_norm
from pipeline._frontends.onnx.ops.pooling import average_pool, global_average_pool
from pipeline._frontends.onnx.ops.quantize import dequantize, dynamic_quantize, quantize
from pipeline._frontends.onnx.ops.reduction import reduce_node
from pipeline._tensor_ops import arithmetic, reductions
from pipeline._tensor_ops.arithmetic import add, cast, divide, multiply, subtract, widened
from pipeline._tensor_ops.movement import along, concat, move_axis, reshape
from pipeline._tensor_ops.norms import softmax
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.stated_scales import with_stated_scale
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError


def scaled_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor | None, b: Tensor, b_scale: Tensor, b_zero: Tensor | None
) -> Tensor:
    """The product of two quantized matrices, in f32. Both scales broadcast against it, as numpy's would."""
    scale = multiply(_by_column(widened(a_scale)), _by_column(widened(b_scale)))
    return multiply(cast(_integer_matmul(a, a_zero, b, b_zero), np.float32), scale)


def _by_row(parameter: Tensor) -> Tensor:
    return along(parameter, 0, 2) if parameter.rank <= 1 else parameter


def _by_column(parameter: Tensor) -> Tensor:
    return along(parameter, 1, 2) if parameter.rank <= 1 else parameter


def _centred(codes: Tensor, zero: Tensor | None) -> Tensor:
    if is_floating(codes.dtype):
        raise CompileError(f"operands of type {codes.dtype.name} are not supported")
    if zero and zero.array is not None and zero.size and (zero.array == zero.array.flat[0]).all():
        zero = constant(zero.array.flat[0]) if zero.array.any() else None
    return subtract(cast(codes, np.int32), zero and cast(zero, np.int32))


def _integer_matmul(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    return matmul(_centred(a, a_zero and _by_row(a_zero)), _centred(b, b_zero and _by_column(b_zero)))


def _integer_conv(node: Node, x: Tensor, x_zero: Tensor | None, w: Tensor, w_zero: Tensor | None) -> Tensor:
    return convolve(
        node, _centred(x, x_zero and reshape(x_zero, ())), _centred(w, w_zero and along(w_zero, 0, w.rank))
    )


def _requantize(sums: Tensor, factor: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """Multiplies once, by the ratio of the scales, as ONNX Runtime does."""
    product = multiply(cast(sums, np.float32), factor)
    return with_stated_scale(quantize(product, constant(1, np.float32), zero, zero.dtype), scale, zero)


def _qlinear_matmul(node: Node) -> Tensor:
    scale = multiply(_by_row(widened(node[1])), _by_column(widened(node[4])))
    factor = divide(scale, reshape(widened(node[6]), ()))
    return _requantize(_integer_matmul(node[0], node[2], node[3], node[5]), factor, node[6], node[7])


def _qlinear_conv(node: Node) -> Tensor:
    channels = -1 if node.get("channels_last") else 1
    x, bias = move_axis(node[0], channels, 1), node.optional(8)
    sums = add(_integer_conv(node, x, node[2], node[3], node[5]), bias and along(bias, 1, x.rank))
    factor = divide(multiply(reshape(node[1], ()), along(node[4], 1, sums.rank)), reshape(node[6], ()))
    return move_axis(_requantize(sums, factor, node[6], node[7]), 1, channels)


def _qgemm(node: Node) -> Tensor:
    a, b = gemm_operands(node, node[0], node[3])
    sums = add(_integer_matmul(a, node.optional(2), b, node.optional(5)), node.optional(6))
    factor = multiply(arithmetic.scaled(_by_row(node[1]), node.get("alpha", 1)), _by_column(node[4]))
    if output_scale := node.optional(7):
        factor = divide(factor, reshape(output_scale, ()))
    if node.optional(8):
        return _requantize(sums, factor, output_scale or constant(1, np.float32), node[8])
    return multiply(cast(sums, np.float32), factor)


def _add_bias(product: Tensor, bias: Tensor | None, *scales: Tensor) -> Tensor:
    varying = [scale for scale in scales if scale.size > 1]
    if bias and (len(varying) > 1 or any(scale.rank > 1 and scale.shape[-2] > 1 for scale in varying)):
        raise CompileError(
            "a bias is not supported beside scales that are not one per column: ONNX Runtime scales it too"
        )
    return add(product, bias)


def _dynamic_quantize_matmul(node: Node) -> Tensor:
    product = scaled_matmul(*dynamic_quantize(node[0]), node[1], node[2], node.optional(3))
    return _add_bias(product, node.optional(4), node[2])


def _matmul_integer_to_float(node: Node) -> Tensor:
    product = scaled_matmul(node[0], node[2], node.optional(4), node[1], node[3], node.optional(5))
    return _add_bias(cast(product, node[2].dtype), node.optional(6), node[2], node[3])


def _floats(node: Node, position: int) -> Tensor:
    """The operand whose codes, scale and zero point start at this position."""
    return dequantize(node[position], node[position + 1], node.optional(position + 2))


def _through_floats(compute: Callable[..., Tensor], *operands: int) -> Lowering:
    """Lowers a QLinear op as dequantize, `compute`, quantize.

    `operands` has the position of each input's codes. The result's scale and zero point follow the last's.
    """

    def lower(node: Node) -> Tensor:
        floats = [_floats(node, position) for position in operands]
        if node.get("channels_last"):
            result = move_axis(compute(node, move_axis(floats[0], -1, 1)), 1, -1)
        else:
            result = compute(node, *floats)
        scale, zero = node[operands[-1] + 3], node.optional(operands[-1] + 4)
        return quantize(result, scale, zero, node[operands[0]].dtype)

    return lower


def _qlinear_concat(node: Node) -> Tensor:
    parts = [_floats(node, position) for position in range(2, max(len(node.inputs), 3), 3)]
    return concat([quantize(part, node[0], node[1], node[1].dtype) for part in parts], node.require("axis"))


def _qembed_layer_norm(node: Node) -> tuple[Value, ...]:
    tables = [node.optional(2 + number) for number in range(5)]
    floats = [
        codes and dequantize(codes, node[8 + number], node[13 + number])
        for number, codes in enumerate(tables)
    ]
    return embed_layer_norm(node, floats, None)


LOWERINGS: dict[str, Lowering] = {
    "ConvInteger": lambda node: _integer_conv(node, node[0], node.optional(2), node[1], node.optional(3)),
    "MatMulInteger": lambda node: _integer_matmul(node[0], node.optional(2), node[1], node.optional(3)),
    "QLinearConv": _qlinear_conv,
    "QLinearMatMul": _qlinear_matmul,
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_quantize_matmul,
    "com.microsoft.MatMulInteger16": lambda node: _integer_matmul(node[0], None, node[1], None),
    "com.microsoft.MatMulIntegerToFloat": _matmul_integer_to_float,
    "com.microsoft.QEmbedLayerNormalization": _qembed_layer_norm,
    "com.microsoft.QGemm": _qgemm,
    "com.microsoft.QLinearAdd": _through_floats(lambda _, a, b: add(a, b), 0, 3),
    "com.microsoft.QLinearAveragePool": _through_floats(average_pool, 0),
    "com.microsoft.QLinearConcat": _qlinear_concat,
    "com.microsoft.QLinearConv": _qlinear_conv,
    "com.microsoft.QLinearGlobalAveragePool": _through_floats(lambda _, x: global_average_pool(x), 0),
    "com.microsoft.QLinearLeakyRelu": _through_floats(
        lambda node, x: activate("LeakyRelu", x, node.get("alpha")), 0
    ),
    "com.microsoft.QLinearMul": _through_floats(lambda _, a, b: multiply(a, b), 0, 3),
    "com.microsoft.QLinearReduceMean": _through_floats(
        lambda node, x: reduce_node(node, x, node.get("axes"), reductions.mean), 0
    ),
    "com.microsoft.QLinearSigmoid": _through_floats(lambda _, x: activate("Sigmoid", x), 0),
    "com.microsoft.QLinearSoftmax": _through_floats(
        lambda node, x: along_softmax_axis(softmax, node, x, node.require("opset")), 0
    ),
    "com.microsoft.QLinearWhere": _through_floats(lambda node, a, b: arithmetic.where(node[0], a, b), 1, 4),
}
