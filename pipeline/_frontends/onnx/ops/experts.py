"""ONNX Runtime's mixtures of experts, with float weights or packed ones."""

import math

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.ops.activations import activate
from pipeline._frontends.onnx.ops.packed_weights import read_codes
from pipeline._frontends.onnx.ops.quantize import as_bytes, dequantize
from pipeline._tensor_ops.arithmetic import add, cast, divide, widened
from pipeline._tensor_ops.experts import blend, route, through_experts
from pipeline._tensor_ops.gather import gather_elements, take
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape, sliced
from pipeline._tensor_ops.reductions import reduction
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import sigmoid, silu, tanh_gelu
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_errors import CompileError, ModelError


def _mixture(node: Node) -> Tensor:
    node.refuse("use_sparse_mixer", "swiglu_limit_after_activation")
    node.refuse(fc3_experts_weights=8 if node.op_type == "QMoE" else 6)
    x = reshape(widened(node[0]), (-1, node[0].shape[-1]))
    (tokens, experts), count = node[1].shape, node.count("k", 1)
    if tokens != x.shape[0] or experts != node[2].shape[0] or count > experts:
        raise ModelError(
            f"a router of shape {node[1].shape} does not fit its tokens, its experts and k={count}"
        )
    if tokens == 0:
        return node[0]
    chosen, shares = _route(node, count)
    results = _linear(node, 1, _activation(node, _linear(node, 0, x, chosen)), chosen)
    return cast(reshape(blend(results, shares), node[0].shape), node[0].dtype)


def _route(node: Node, count: int) -> tuple[Tensor, Tensor]:
    """QMoE may be given the experts' shares. Where it is not, it always normalizes them."""
    normalizes = node.get("normalize_routing_weights")
    chosen, shares = route(widened(node[1]), count, normalizes=normalizes or node.op_type == "QMoE")
    if given := node.optional(14):
        shares = gather_elements(widened(given), chosen, 1)
        shares = divide(shares, reduction("add", shares, [1])) if normalizes else shares
    return chosen, shares


def _linear(node: Node, layer: int, x: Tensor, chosen: Tensor) -> Tensor:
    if node.op_type == "MoE":
        weights, bias = node[2 + 2 * layer], node.optional(3 + 2 * layer)
    else:
        codes, scales, zeros = _packed(node, layer)
        weights = dequantize(codes, scales, zeros, 2, codes.shape[2] // scales.shape[2])
        bias = node.optional(4 + 3 * layer)
    if weights.rank != 3 or weights.shape[::2] != (node[1].shape[1], x.shape[-1]):
        raise ModelError(
            f"experts of shape {weights.shape} do not fit their router and inputs of {x.shape[-1]}"
        )
    product = through_experts(x, chosen, weights.shape[1], lambda *at: weights.unchecked_at(*at).to(x.dtype))
    return add(product, bias and take(reshape(widened(bias), weights.shape[:2]), chosen, 0))


def _packed(node: Node, layer: int) -> tuple[Tensor, Tensor, Tensor]:
    """The codes, scales and zero points, each by expert, row and place in the row."""
    node.choice("quant_type", "int")
    if node.get("weights_prepacked") == 1:
        raise CompileError("'weights_prepacked' is not supported")
    bits, scales = node.get("expert_weight_bits", 4), node[3 + 3 * layer]
    codes = as_bytes(read_codes(node, 2 + 3 * layer, bits))
    zeros = full((), 1 << bits - 1, codes.dtype)
    grid = (*codes.shape[:2], math.prod(scales.shape[2:]))
    if not scales.size or codes.shape[2] % grid[2]:
        raise ModelError(f"scales of shape {scales.shape} do not fit weights of shape {codes.shape}")
    if grid[2] > 1 and node.get("block_size", 0) not in (0, codes.shape[2] // grid[2]):
        raise CompileError(
            f"its 'block_size' must divide rows of {codes.shape[2]} into {grid[2]} whole blocks"
        )
    if node.optional(11 + layer):
        zeros = reshape(as_bytes(read_codes(node, 11 + layer, bits, scales.shape[-1])), grid)
    return codes, reshape(scales, grid), zeros


def _activation(node: Node, x: Tensor) -> Tensor:
    name = node.choice("activation_type", "relu", "gelu", "silu", "swiglu", "identity")
    if name == "swiglu":
        return _swiglu(node, x)
    if name in ("silu", "gelu"):
        return elementwise(silu if name == "silu" else tanh_gelu, x)
    return activate(name, x) if name == "relu" else x


def _swiglu(node: Node, x: Tensor) -> Tensor:
    if node.get("swiglu_fusion") != 1:
        raise CompileError("only a 'swiglu_fusion' of 1, which interleaves the two halves, is supported")
    limit = node.get("swiglu_limit", np.inf)

    def body(gate: Scalar, linear: Scalar) -> Scalar:
        gate = gate.binary("min", limit)
        shifted = linear.clamp(-limit, limit) + node.get("activation_beta", 0)
        return gate * sigmoid(gate * node.get("activation_alpha", 1)) * shifted

    return elementwise(body, *(sliced(x, {-1: slice(first, None, 2)}) for first in (0, 1)))


LOWERINGS: dict[str, Lowering] = {"com.microsoft.MoE": _mixture, "com.microsoft.QMoE": _mixture}
