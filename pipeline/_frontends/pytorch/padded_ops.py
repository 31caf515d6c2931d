"""The ops of the torch dialect that may be given padded tensors, since no place affects another."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node, map_arg

from pipeline._frontends.mlir.torch_ops import quantized
from pipeline._frontends.pytorch.nodes import op_name
from pipeline._frontends.pytorch.symbols import Symbols
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.relayout import with_extents
from pipeline._tensor_ops.tensor import Shape, Tensor
from pipeline_ir.sizes import Axis, RangeError, Size, describe, is_ranged, padded_shape

# The last two only get here where no row has a range.
_PLACEWISE = (*quantized.LOWERINGS, "_softmax", "native_layer_norm")


def padded_arguments(
    node: Node, first: Tensor, value_of: Callable[[Node], Any], node_of: Callable[[Tensor], Node]
) -> tuple[Any, Any]:
    """The node's arguments and keywords, with a stand-in for each that has a range."""

    def padded(argument: Node) -> Any:
        value = value_of(argument)
        if isinstance(value, Node | int):
            return value
        ranged = value if isinstance(value, Size) else next(x for x in value.shape if is_ranged([x]))
        refusal = RangeError(f"it cannot take a range of sizes, and {describe(ranged)}")
        if op_name(node) not in _PLACEWISE:
            raise refusal
        if isinstance(value, Size) and value in first.shape:
            # The size of a block that shares a scale.
            return first.padded_shape[first.shape.index(value)]
        if value is first:
            return node_of(first)
        if isinstance(value, Tensor) and value.size * first.shape[-1] == first.size:
            # A scale for each token.
            return node_of(with_extents(reshape(value, first.shape[:-1]), first.extents[:-1]))
        raise refusal

    return map_arg(node.args, padded), map_arg(node.kwargs, padded)


def extents_like(shape: Shape, model: Tensor) -> list[Axis]:
    return [model.extents[axis] if is_ranged([size]) else size for axis, size in enumerate(shape)]


def padded_like(traced: Any, model: Tensor, symbols: Symbols) -> Any:
    if isinstance(traced, list | tuple):
        return tuple(padded_like(each, model, symbols) for each in traced)
    shape = padded_shape(extents_like(symbols.shape(traced), model))
    with traced.fake_mode:
        return torch.empty(shape, dtype=traced.dtype)
