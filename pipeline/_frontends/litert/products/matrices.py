"""FULLY_CONNECTED and BATCH_MATMUL."""

from dataclasses import replace

import numpy as np
from ai_edge_litert.schema_py_generated import FullyConnectedOptionsWeightsFormat

from pipeline._frontends.litert.node import Lowering, Node, Port
from pipeline._frontends.litert.products.doubles import as_in_f64
from pipeline._frontends.litert.products.hybrid import blockwise, hybrid
from pipeline._frontends.litert.products.integers import (
    requantized,
    with_32_bit_sums,
    with_64_bit_sums,
)
from pipeline._frontends.litert.products.layer import Layer, Operand
from pipeline._frontends.litert.tensors import listed
from pipeline._tensor_ops.arithmetic import add, cast
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.movement import reshape, transpose
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError, ModelError


def linear_layer(
    x: Operand, weights: Operand, bias: Tensor | None, result: Port, activation: int = 0
) -> Layer:
    """`weights` is [outputs, depth]. The input is cut into rows of that depth, whatever its shape."""

    def product(x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        return add(matmul(x, transpose(weights, (1, 0))), bias)

    rows = replace(x, tensor=reshape(x.tensor, (-1, weights.tensor.shape[1])))
    return Layer(rows, weights, bias and reshape(bias, [-1]), result, product, 0, [1], activation)


def of_float_rows(node: Node, layer: Layer) -> Tensor:
    """A `linear_layer`, with weights of any type."""
    if layer.is_float:
        return layer.in_floats()
    if layer.weights.scales.block:
        return blockwise(layer)
    return hybrid(layer, 1, is_asymmetric=node.option("asymmetricQuantizeInputs"))


def _fully_connected(node: Node) -> Tensor:
    if node.option("weightsFormat") != FullyConnectedOptionsWeightsFormat.DEFAULT:
        raise CompileError("shuffled weights are not supported: convert the model again")
    if listed(getattr(node.options, "quantSpec", None)):
        raise CompileError("a 'quant_spec' of its own is not supported: quantize it in a standard scheme")
    x, weights = Operand.of(node, 0), Operand.of(node, 1, 2)
    if node.option("keepNumDims") and not are_alike(node[0].shape[-1:], node[1].shape[1:]):
        raise ModelError(f"weights of shape {node[1].shape} do not fit an input of shape {node[0].shape}")
    layer = linear_layer(
        x, weights, node.optional(2), node.outputs[0], node.option("fusedActivationFunction")
    )
    result = (of_float_rows if is_floating(node[0].dtype) else _of_codes)(node, layer)
    return reshape(result, (*node[0].shape[:-1], layer.channels)) if node.option("keepNumDims") else result


def _of_codes(node: Node, layer: Layer) -> Tensor:
    if layer.weight_scales.size > 1:
        layer = replace(layer, weights=layer.weights.symmetric())
    if (port := node.inputs[1]) and port.is_sparse:
        return requantized(layer, with_32_bit_sums, by_version=True)
    if node[1].dtype == np.int16:
        return requantized(layer, with_64_bit_sums, by_version=True)
    return requantized(layer, as_in_f64)


def _batch_matmul(node: Node) -> Tensor:
    x, weights = Operand.of(node, 0), Operand.of(node, 1)
    if min(x.tensor.rank, rank := weights.tensor.rank) < 2:
        raise ModelError("its operands must have rank 2 or more")
    x = x.transposed(1, 0) if node.option("adjX") else x
    weights = weights.transposed(1, 0) if node.option("adjY") else weights
    if node.dtype == np.int32:
        # This kernel reads no zero points.
        return matmul(cast(x.tensor, np.int32), cast(weights.tensor, np.int32))
    layer = Layer(x, weights, None, node.outputs[0], lambda a, b, _: matmul(a, b), rank - 1, [rank - 2])
    if layer.is_float:
        return layer.in_floats()
    if layer.is_hybrid:
        return hybrid(layer, x.tensor.rank - 1, is_asymmetric=node.option("asymmetricQuantizeInputs"))
    return requantized(
        layer, with_64_bit_sums if x.tensor.dtype == np.int16 else with_32_bit_sums, by_version=True
    )


LOWERINGS: dict[str, Lowering] = {"BATCH_MATMUL": _batch_matmul, "FULLY_CONNECTED": _fully_connected}
