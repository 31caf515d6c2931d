"""Softmax and the norms. Floats narrower than f32 are computed in f32."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from pipeline._frontends.onnx.model import dtype_from_onnx
from pipeline._frontends.onnx.node import Lowering, Node, Value
from pipeline._frontends.onnx.ops.reduction import REDUCERS
from pipeline._tensor_ops import norms
from pipeline._tensor_ops.arithmetic import add, cast, compare, divide, multiply, widened
from pipeline._tensor_ops.gather import take
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.pools import window_reduce
from pipeline._tensor_ops.positions import one_hot, positions
from pipeline._tensor_ops.reductions import position_of, reduction
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline._tensor_ops.windows import Window
from pipeline_errors import CompileError, ModelError


def _rms_norm(node: Node) -> Tensor:
    """The result has the gain's type."""
    normal = norms.rms_norm(widened(node[0]), node[1], node.get("axis", -1), node.get("epsilon", 1e-5))
    return cast(normal, node[1].dtype)


def along_softmax_axis(compute: Callable[[Tensor, int], Tensor], node: Node, x: Tensor, opset: int) -> Tensor:
    """Before opset 13, the softmax family ran over all the axes from `axis` on."""
    axis = x.axis(node.get("axis", -1 if opset >= 13 else 1))
    return reshape(compute(x if opset >= 13 else reshape(x, (*x.shape[:axis], -1)), axis), x.shape)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return cast(one_hot(position_of("max", x, axis), x.shape[axis], axis), x.dtype)


def _layer_norm(node: Node) -> tuple[Tensor, ...]:
    axis, epsilon = node.get("axis", -1), node.get("epsilon", 1e-5)
    result, *statistics = norms.layer_norm(node[0], node[1], node.optional(2), axis, epsilon)
    stash = dtype_from_onnx(node.get("stash_type", onnx.TensorProto.FLOAT))
    return result, *(cast(statistic, stash) for statistic in statistics)


def _skip_norm(node: Node) -> tuple[Value, ...]:
    simplified, epsilon = "Simplified" in node.op_type, node.get("epsilon", 1e-12)
    x = add(add(node[0], node[1]), node.optional(3 if simplified else 4))
    if simplified:
        return cast(norms.rms_norm(widened(x), node[2], -1, epsilon), node[2].dtype), None, None, x
    return norms.layer_norm(x, node[2], node.optional(3), -1, epsilon).result, None, None, x


def embed_layer_norm(
    node: Node, parameters: Sequence[Tensor | None], position_ids: Tensor | None
) -> tuple[Value, ...]:
    """`parameters` are the tables of words, positions and segments, then the norm's gain and bias."""
    ids, segments, mask = node[0], node.optional(1), node.optional(7)
    indices = (ids, position_ids or positions(ids.shape[-1], 0, 1), segments)
    found = [take(table, rows, 0) for table, rows in zip(parameters, indices, strict=False) if table and rows]
    if len(found) < (3 if segments else 2):
        raise ModelError("it lacks a table of embeddings")
    total, lengths = functools.reduce(add, found), full(ids.shape[:1], 0, np.int32)
    if mask:
        lengths = reshape(reduction("add", cast(compare("eq", mask, 1), np.int32), [1]), [-1])
    gain, bias = parameters[3] or node[5], parameters[4]
    return norms.layer_norm(total, gain, bias, -1, node.get("epsilon", 1e-12)).result, lengths, total


def _batch_norm(node: Node) -> Tensor:
    node.refuse("training_mode")
    if not node.get("spatial", 1):
        raise CompileError("a 'spatial' of 0 is not supported")
    return norms.batch_norm(node[0], node[1], node[2], node[3], node[4], node.get("epsilon", 1e-5))


def _group_norm(node: Node) -> Tensor:
    groups = node.get("num_groups", node[0].shape[1])
    return norms.group_norm(node[0], groups, node[1], node[2], node.get("epsilon", 1e-5))


def _lp_norm(node: Node) -> Tensor:
    x, power = widened(node[0]), node.get("p", 2)
    if power not in (1, 2):
        raise ModelError("its 'p' must be 1 or 2")
    norm = REDUCERS[f"ReduceL{power}"](x, [node.get("axis", -1)])
    return cast(elementwise(lambda a, n: (a / n).where(n.compare("ne", 0), 0), x, norm), node[0].dtype)


def _local_response_norm(node: Node) -> Tensor:
    x, size = widened(node[0]), node.require("size")
    channels = Window(x.shape[1], size, 1, 1, (size - 1) // 2, size // 2, x.shape[1])
    others = [Window(length, 1, 1, 1, 0, 0, length) for length in x.shape[2:]]
    squares = window_reduce("add", multiply(x, x), [channels, *others])
    bias, weight, power = node.get("bias", 1.0), node.get("alpha", 1e-4) / size, node.get("beta", 0.75)
    divisor = elementwise(lambda total: (total * weight + bias).apply("math.powf", power), squares)
    return cast(divide(x, divisor), node[0].dtype)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("RMSNormalization", "SimplifiedLayerNormalization"), _rms_norm),
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "Hardmax": lambda node: along_softmax_axis(_hardmax, node, node[0], node.opset),
    "InstanceNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": lambda node: along_softmax_axis(norms.log_softmax, node, node[0], node.opset),
    "LpNormalization": _lp_norm,
    "LRN": _local_response_norm,
    "Softmax": lambda node: along_softmax_axis(norms.softmax, node, node[0], node.opset),
    "com.microsoft.EmbedLayerNormalization": lambda node: embed_layer_norm(
        node, [node.optional(position) for position in range(2, 7)], node.optional(8)
    ),
    "com.microsoft.SkipLayerNormalization": _skip_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_norm,
}
