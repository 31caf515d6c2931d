"""Ops that draw random numbers."""

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops import random
from pipeline._tensor_ops.arithmetic import cast, where, widened
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.norms import softmax
from pipeline._tensor_ops.scalar import is_floating
from pipeline._tensor_ops.tensor import Shape, Tensor, constant, full
from pipeline_errors import ModelError
from pipeline_ir.dtypes import DType


def _stream(node: Node) -> random.Stream:
    """ONNX Runtime keeps 32 bits of the seed's whole part."""
    seed = node.get("seed")
    return None if seed is None else int(np.array(seed).astype(np.int64).astype(np.int32))


def _result_type(node: Node) -> tuple[Shape, DType]:
    shape = node[0].shape if node.inputs else tuple(node.require("shape"))
    if not is_floating(node.dtype):
        raise ModelError(f"it draws floats, not {node.dtype.name}")
    return shape, node.dtype


def _uniform(node: Node) -> Tensor:
    return random.uniform(*_result_type(node), node.get("low", 0), node.get("high", 1), _stream(node))


def _normal(node: Node) -> Tensor:
    return random.normal(*_result_type(node), node.get("mean", 0), node.get("scale", 1), _stream(node))


def _multinomial(node: Node) -> Tensor:
    if node[0].rank != 2:
        raise ModelError(f"its input must have rank 2, not {node[0].rank}")
    weights = softmax(widened(node[0]), 1)
    return cast(random.categorical(weights, node.count("sample_size", 1), _stream(node)), node.dtype)


def _dropout(node: Node) -> tuple[Tensor, Tensor]:
    x, ratio, training = node[0], node.optional(1) or constant(0.5, np.float32), node.optional(2)
    if training is None or any(flag.array is not None and not flag.array.any() for flag in (training, ratio)):
        return x, full(x.shape, True, np.bool_ if node.opset >= 10 else x.dtype)
    return random.dropout(x, where(reshape(training, ()), widened(reshape(ratio, ())), 0), _stream(node))


LOWERINGS: dict[str, Lowering] = {
    "Bernoulli": lambda node: cast(random.bernoulli(node[0], node[0].shape, _stream(node)), node.dtype),
    "Dropout": _dropout,
    "Multinomial": _multinomial,
    "RandomNormal": _normal,
    "RandomNormalLike": _normal,
    "RandomUniform": _uniform,
    "RandomUniformLike": _uniform,
}
