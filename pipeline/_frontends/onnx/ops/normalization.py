"""Softmax and the norms. Floats narrower than f32 are computed in f32."""

from collections.abc import Sequence

import numpy as np
import onnx

from pipeline._frontends.onnx.model import dtype_from_onnx
from pipeline._frontends.onnx.node import Lowering, Node, Value
from pipeline._frontends.onnx.ops.elementwise import function
from pipeline._frontends.onnx.ops.reduction import softmax_view
from pipeline._frontends.onnx.stock import stock
from pipeline._tensor_ops import rows
from pipeline._tensor_ops.arithmetic import (
    add,
    cast,
    compare,
    divide,
    mean,
    multiply,
    reduction,
    subtract,
    widened,
)
from pipeline._tensor_ops.formulas import absolute
from pipeline._tensor_ops.indexing import positions
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import along, broadcast, reshape, take
from pipeline._tensor_ops.rows import inverse_rms, inverse_root, standardize
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline._tensor_ops.windows import Window, window_reduce
from pipeline_errors import CompileError, ModelError
from pipeline_ir.sizes import is_ranged


def softmax(x: Tensor, axis: int) -> Tensor:
    if is_ranged([x.shape[axis]]):
        return cast(rows.softmax(widened(x), axis), x.dtype)
    return cast(stock("Softmax", [widened(x)], x.shape, axis=x.axis(axis)), x.dtype)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The greatest element's term stays out of the sum, so that a probability near one keeps its digits."""
    shifted = subtract(wide := widened(x), reduction("max", wide, [axis]))
    ties = reduction("add", cast(compare("eq", shifted, 0), wide.dtype), [axis])
    rest = reduction(
        "add", elementwise(lambda a: a.apply("math.exp").where(a.compare("ne", 0), 0), shifted), [axis]
    )
    return cast(
        subtract(shifted, elementwise(lambda n, r: (n - 1 + r).apply("math.log1p"), ties, rest)), x.dtype
    )


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor | None, axis: int, epsilon: float) -> Tensor:
    wide, row = widened(x), x.shape[axis:]
    if is_ranged(row) or gain.rank > len(row) or (bias and bias.rank > len(row)):
        return _affine(standardize(wide, range(x.axis(axis), x.rank), epsilon), gain, bias, x)
    parameters = [broadcast(cast(each, wide.dtype), row) for each in (gain, bias or full(row, 0, wide.dtype))]
    options = {"axis": x.axis(axis), "stash_type": onnx.helper.np_dtype_to_tensor_dtype(wide.dtype)}
    return cast(
        stock("LayerNormalization", [wide, *parameters], x.shape, epsilon=epsilon, **options), x.dtype
    )


def _affine(normal: Tensor, gain: Tensor, bias: Tensor | None, original: Tensor) -> Tensor:
    result = add(multiply(normal, cast(gain, normal.dtype)), bias and cast(bias, normal.dtype))
    return cast(result, original.dtype)


def _rms_norm(x: Tensor, gain: Tensor, axis: int, epsilon: float) -> Tensor:
    wide = widened(x)
    normal = multiply(wide, inverse_rms(wide, range(x.axis(axis), x.rank), epsilon))
    return _affine(normal, gain, None, gain)


def _softmax(node: Node) -> Tensor:
    compute = softmax if node.op_type == "Softmax" else _log_softmax
    return reshape(compute(*softmax_view(node, node[0], node.opset)), node[0].shape)


def _layer_norm(node: Node) -> tuple[Tensor, ...]:
    x, axis, epsilon = node[0], node[0].axis(node.get("axis", -1)), node.get("epsilon", 1e-5)
    result = layer_norm(x, node[1], node.optional(2), axis, epsilon)
    if not node.wants(1) and not node.wants(2):
        return (result,)
    wide, axes = widened(x), range(axis, x.rank)
    centre, stash = mean(wide, axes), dtype_from_onnx(node.get("stash_type", onnx.TensorProto.FLOAT))
    return result, cast(centre, stash), cast(inverse_rms(subtract(wide, centre), axes, epsilon), stash)


def _skip_norm(node: Node) -> tuple[Value, ...]:
    simplified, epsilon = "Simplified" in node.op_type, node.get("epsilon", 1e-12)
    x = add(add(node[0], node[1]), node.optional(3 if simplified else 4))
    result = (
        _rms_norm(x, node[2], -1, epsilon)
        if simplified
        else layer_norm(x, node[2], node.optional(3), -1, epsilon)
    )
    return result, None, None, x


def embed_layer_norm(
    node: Node, parameters: Sequence[Tensor | None], position_ids: Tensor | None
) -> tuple[Value, ...]:
    """`parameters` are the tables of words, positions and segments, then the norm's gain and bias."""
    ids, segments, mask = node[0], node.optional(1), node.optional(7)
    indices = (ids, position_ids or positions(ids.shape[-1], 0, 1), segments)
    found = [take(table, each, 0) for table, each in zip(parameters, indices, strict=False) if table and each]
    if len(found) < (3 if segments else 2):
        raise ModelError("it lacks a table of embeddings")
    total = add(add(found[0], found[1]), found[2] if segments else None)
    lengths = (
        reshape(reduction("add", cast(compare("eq", mask, 1), np.int32), [1]), [-1])
        if mask
        else full(ids.shape[:1], 0, np.int32)
    )
    gain, bias = parameters[3] or node[5], parameters[4]
    return layer_norm(total, gain, bias, -1, node.get("epsilon", 1e-12)), lengths, total


def _channels(node: Node, *positions: int) -> list[Tensor]:
    return [along(cast(node[position], widened(node[0]).dtype), 1, node[0].rank) for position in positions]


def _batch_norm(node: Node) -> Tensor:
    node.refuse("training_mode")
    if not node.get("spatial", 1):
        raise CompileError("a 'spatial' of 0 is not supported")
    gain, bias, centre, variance = _channels(node, 1, 2, 3, 4)
    factor = multiply(gain, inverse_root(variance, node.get("epsilon", 1e-5)))
    return _affine(subtract(widened(node[0]), centre), factor, bias, node[0])


def _group_norm(node: Node) -> Tensor:
    x = node[0]
    groups = reshape(widened(x), (x.shape[0], node.get("num_groups", x.shape[1]), -1))
    normal = reshape(standardize(groups, [2], node.get("epsilon", 1e-5)), (x.shape[0], node[1].size, -1))
    return reshape(_affine(normal, along(node[1], 1, 3), along(node[2], 1, 3), x), x.shape)


def _lp_norm(node: Node) -> Tensor:
    x, axes = widened(node[0]), [node.get("axis", -1)]
    if node.get("p", 2) not in (1, 2):
        raise ModelError("its 'p' must be 1 or 2")
    if node.get("p", 2) == 1:
        norm = reduction("add", elementwise(absolute, x), axes)
    else:
        norm = function("Sqrt", reduction("add", multiply(x, x), axes))
    return cast(elementwise(lambda a, n: (a / n).where(n.compare("ne", 0), 0), x, norm), node[0].dtype)


def _local_response_norm(node: Node) -> Tensor:
    x, size = widened(node[0]), node.require("size")
    channels = Window(x.shape[1], size, 1, 1, (size - 1) // 2, size // 2, x.shape[1])
    others = [Window(each, 1, 1, 1, 0, 0, each) for each in x.shape[2:]]
    squares = window_reduce("add", multiply(x, x), [channels, *others])
    bias, weight, power = node.get("bias", 1.0), node.get("alpha", 1e-4) / size, node.get("beta", 0.75)
    return cast(
        divide(x, elementwise(lambda s: (s * weight + bias).apply("math.powf", power), squares)),
        node[0].dtype,
    )


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(
        ("RMSNormalization", "SimplifiedLayerNormalization"),
        lambda node: _rms_norm(node[0], node[1], node.get("axis", -1), node.get("epsilon", 1e-5)),
    ),
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _softmax,
    "LpNormalization": _lp_norm,
    "LRN": _local_response_norm,
    "Softmax": _softmax,
    "com.microsoft.EmbedLayerNormalization": lambda node: embed_layer_norm(
        node, [node.optional(position) for position in range(2, 7)], node.optional(8)
    ),
    "com.microsoft.SkipLayerNormalization": _skip_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_norm,
}
