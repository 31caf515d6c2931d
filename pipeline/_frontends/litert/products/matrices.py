"""FULLY_CONNECTED and BATCH_MATMUL."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.products.doubles import as_in_f64
from pipeline._frontends.litert.products.hybrid import blockwise, hybrid
from pipeline._frontends.litert.products.integers import requantized, with_32_bit_sums, with_64_bit_sums
from pipeline._frontends.litert.products.layer import Layer, Operand, options_of
from pipeline._tensor_ops.arithmetic import add, cast
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.movement import reshape, transpose
from pipeline._tensor_ops.products import matmul
from pipeline._tensor_ops.tensor import Tensor
from pipeline_errors import CompileError, ModelError


def linear(x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    return add(matmul(x, transpose(weights, (1, 0))), bias)


def _fully_connected(node: Node) -> Tensor:
    """The input is cut into rows as long as the weights', whatever its shape."""
    options, x, weights = (
        options_of(node, schema.FullyConnectedOptionsT),
        Operand.of(node, 0),
        Operand.of(node, 1, 2),
    )
    if options.weightsFormat != schema.FullyConnectedOptionsWeightsFormat.DEFAULT:
        raise CompileError("shuffled weights are not supported: convert the model again")
    (outputs, depth), shape, bias = weights.tensor.shape, x.tensor.shape, node.optional(2)
    if options.keepNumDims and not are_alike(shape[-1:], [depth]):
        raise ModelError(f"weights of shape {weights.tensor.shape} do not fit an input of shape {shape}")
    rows = replace(x, tensor=reshape(x.tensor, (-1, depth)))
    layer = Layer(
        rows,
        weights,
        bias and reshape(bias, [-1]),
        node.outputs[0],
        linear,
        0,
        [1],
        options.fusedActivationFunction,
    )
    result = _by_rows(layer, is_asymmetric=options.asymmetricQuantizeInputs)
    return reshape(result, (*shape[:-1], outputs)) if options.keepNumDims else result


def _by_rows(layer: Layer, *, is_asymmetric: bool) -> Tensor:
    if layer.is_float:
        return layer.in_floats()
    if layer.is_hybrid:
        return (
            blockwise(layer) if layer.weights.scales.block else hybrid(layer, 1, is_asymmetric=is_asymmetric)
        )
    if layer.weight_scales.size > 1:
        layer = replace(layer, weights=layer.weights.symmetric())
    return requantized(layer, with_64_bit_sums if layer.weights.tensor.dtype == np.int16 else as_in_f64)


def _batch_matmul(node: Node) -> Tensor:
    options, x, weights = (
        options_of(node, schema.BatchMatMulOptionsT),
        Operand.of(node, 0),
        Operand.of(node, 1),
    )
    if min(x.tensor.rank, rank := weights.tensor.rank) < 2:
        raise ModelError("its operands must have rank 2 or more")
    x, weights = (
        x.transposed(1, 0) if options.adjX else x,
        weights.transposed(1, 0) if options.adjY else weights,
    )
    if node.dtype == np.int32:
        # This kernel reads no zero points.
        return matmul(cast(x.tensor, np.int32), cast(weights.tensor, np.int32))
    layer = Layer(x, weights, None, node.outputs[0], lambda a, b, _: matmul(a, b), rank - 1, [rank - 2])
    if layer.is_float:
        return layer.in_floats()
    if layer.is_hybrid:
        return hybrid(layer, x.tensor.rank - 1, is_asymmetric=options.asymmetricQuantizeInputs)
    return requantized(layer, with_64_bit_sums if x.tensor.dtype == np.int16 else with_32_bit_sums)


LOWERINGS: dict[str, Lowering] = {"BATCH_MATMUL": _batch_matmul, "FULLY_CONNECTED": _fully_connected}
