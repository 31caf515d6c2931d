"""A chain of f16 ops is computed in f32 and rounded where it ends, as ONNX Runtime's CPU provider does.

Models rely on it: the squares inside a layer norm, or attention's unscaled scores, overflow f16.
"""

from dataclasses import replace

import numpy as np
import onnx

from pipeline._frontends.onnx.node import Lowering, Node, Value
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.tensor import Tensor, constant

# Ops that only move elements. They stay in f16, unless all their f16 operands were rounded from f32.
_MOVES = (
    *("Concat", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "GatherElements", "GatherND"),
    *("Identity", "Pad", "Reshape", "ReverseSequence", "ScatterElements", "ScatterND", "Slice"),
    *("SpaceToDepth", "Split", "Squeeze", "TensorScatter", "Tile", "Transpose", "Trilu", "Unsqueeze"),
)
# These end a chain. They keep weights and caches narrow, read f16's own bits, or only pass tensors on.
_ENDS = (
    *("DequantizeLinear", "GatherBlockQuantized", "MatMulBnb4", "MatMulNBits", "QMoE", "QuantizeLinear"),
    *("BitCast", "EyeLike", "GroupQueryAttention", "OneHot", "Range", "Shape", "Size"),
    *("If", "Loop", "Optional", "OptionalGetElement", "OptionalHasElement", "Scan"),
    *("SequenceConstruct", "SequenceInsert", "SplitToSequence"),
)
_CASTS = ("Cast", "CastLike")


class Rounded(Tensor):
    """An f16 tensor that remembers the f32 one which it was rounded from."""

    def __init__(self, wide: Tensor, *, by_cast: bool) -> None:
        """`by_cast`: the model itself asked for the rounding, with a `Cast`."""
        narrow = cast(wide, np.float16) if wide.array is None else constant(wide.array, np.float16)
        super().__init__(narrow.padded if narrow.array is None else narrow.array, np.float16, narrow.extents)
        self.wide, self.by_cast = wide, by_cast


def lower_in_f32(node: Node, lowering: Lowering, *, folds: bool = False) -> tuple[Value, ...]:
    halves = [value for value in node.inputs if isinstance(value, Tensor) and value.dtype == np.float16]
    if node.op_type in _CASTS:
        x = node[0].wide if isinstance(node[0], Rounded) and not node[0].by_cast else node[0]
        if node.dtype == np.float16 and x.dtype == np.float32:
            return (Rounded(x, by_cast=x is node[0]),)
        return _as_tuple(lowering(replace(node, inputs=[x, *node.inputs[1:]])))
    if not halves or node.op_type in _ENDS or (node.op_type in _MOVES and not _are_chained(halves)):
        return _as_tuple(lowering(node))
    results = _as_tuple(lowering(replace(node, inputs=[_unrounded(value, folds) for value in node.inputs])))
    return tuple(
        Rounded(result, by_cast=False)
        if isinstance(result, Tensor) and result.dtype == np.float32 and _is_half(node, name)
        else result
        for name, result in zip(node.output_names, results, strict=False)
    )


def _are_chained(halves: list[Tensor]) -> bool:
    computed = [half for half in halves if half.array is None] or halves
    return all(isinstance(half, Rounded) and not half.by_cast for half in computed)


def _unrounded(value: Value, folds: bool) -> Value:
    """A constant may be weights, which stay narrow in memory, unless the op is about to be folded."""
    if isinstance(value, Rounded):
        return value.wide
    if not isinstance(value, Tensor) or value.dtype != np.float16:
        return value
    return constant(value.array, np.float32) if folds and value.array is not None else cast(value, np.float32)


def _is_half(node: Node, output: str) -> bool:
    if output in node.inferred:
        return node.inferred[output].tensor_type.elem_type == onnx.TensorProto.FLOAT16
    return node.op_type != "SimplifiedLayerNormalization" or node[1].dtype == np.float16


def _as_tuple(results: Value | tuple[Value, ...]) -> tuple[Value, ...]:
    return results if isinstance(results, tuple) else (results,)
