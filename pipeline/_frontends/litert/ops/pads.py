"""Pads, and the ops that trade blocks of pixels for channels or for images."""

import math
import operator
from collections.abc import Sequence

from ai_edge_litert.schema_py_generated import MirrorPadMode

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.joins import check_same_scales, scale_and_zero
from pipeline._frontends.litert.ops.operands import (
    alike,
    ensure,
    integers,
    of_rank,
    of_shape,
    positive,
    scalar,
)
from pipeline._tensor_ops.computed import elements_of
from pipeline._tensor_ops.computed_pads import padded_by, padded_with
from pipeline._tensor_ops.conditions import require_zero
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import reshape, transpose
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, check_size, constant
from pipeline_errors import ModelError
from pipeline_ir.sizes import maximum


def _amounts(node: Node, position: int, axes: range) -> dict[int, tuple[Tensor, Tensor]]:
    """What goes before and after each of the axes."""
    table = of_shape(node, position, (len(axes), 2))
    message = f"the amounts in '{node.input_name(position)}' cannot be negative"
    ensure(lambda amount: amount.compare("ge", 0), integers(node, position), message=message)
    ends = elements_of(table)
    return {axis: (ends[2 * row], ends[2 * row + 1]) for row, axis in enumerate(axes)}


def _zero(node: Node) -> Tensor:
    """The result's code for zero."""
    return constant(scale_and_zero(node.outputs[0])[1] if node.is_quantized else 0, node[0].dtype)


def _pad(node: Node) -> Tensor:
    x, filler = alike(node[0], scalar(node, 2) if node.optional(2) else _zero(node))
    if node.optional(2):
        check_same_scales(node, 2)
    return padded_by(x, _amounts(node, 1, range(x.rank)), filler, node.name)


def _mirror_pad(node: Node) -> Tensor:
    x, reflects = node[0], node.option("mode") == MirrorPadMode.REFLECT
    amounts = _amounts(node, 1, range(x.rank))
    for axis, ends in amounts.items():
        ensure(
            lambda before, after, most: before.binary("max", after).compare("le", most),
            *ends,
            constant(maximum(x.shape[axis] - reflects, 0), ends[0].dtype),
            message=f"a size of {x.shape[axis]} is too small for its mirrored padding",
        )
    return padded_by(x, amounts, "reflect" if reflects else "symmetric", node.name)


def spread(
    x: Tensor, filler: Tensor, before: Sequence[int], after: Sequence[int], steps: Sequence[int]
) -> Tensor:
    """With its elements so many steps apart, and then padded."""
    if {len(before), len(after), len(steps)} != {x.rank} or min(steps, default=1) < 1:
        raise ModelError(f"it needs a positive dilation and two amounts for each of {x.rank} axes")
    check_size(
        [
            low + size * step + high
            for low, size, step, high in zip(before, x.shape, steps, after, strict=True)
        ]
    )
    return padded_with(x, before, after, filler, steps)


def _dilate(node: Node) -> Tensor:
    (x, filler), none = alike(node[0], scalar(node, 2)), [0] * node[0].rank
    return spread(x, filler, none, none, node.known(1).ravel().tolist())


def _quotient(size: int, block: int) -> int:
    require_zero(size % block, f"a size of {size} cannot be cut into blocks of {block}")
    return size // block


def _depth_to_space(node: Node) -> Tensor:
    (batch, height, width, depth), block = of_rank(node, 0, 4).shape, positive(node, "blockSize")
    channels = _quotient(depth, block * block)
    moved = transpose(reshape(node[0], (batch, height, width, block, block, channels)), (0, 1, 3, 2, 4, 5))
    return reshape(moved, (batch, height * block, width * block, channels))


def _space_to_depth(node: Node) -> Tensor:
    (batch, height, width, depth), block = of_rank(node, 0, 4).shape, positive(node, "blockSize")
    rows, columns = _quotient(height, block), _quotient(width, block)
    moved = transpose(reshape(node[0], (batch, rows, block, columns, block, depth)), (0, 1, 3, 2, 4, 5))
    return reshape(moved, (batch, rows, columns, block * block * depth))


def _blocks(node: Node) -> list[int]:
    """The block's size along each spatial axis."""
    of_shape(node, 1, (of_rank(node, 0, 3, 4).rank - 2,))
    if min(blocks := list(node.known(1).tolist())) < 1:
        raise ModelError(f"its blocks cannot have the shape {blocks}")
    return blocks


def _space_to_batch(node: Node) -> Tensor:
    blocks = _blocks(node)
    x = padded_by(node[0], _amounts(node, 2, range(1, len(blocks) + 1)), _zero(node), node.name)
    batch, *sizes, depth = x.shape
    counts = list(map(_quotient, sizes, blocks))
    cut = reshape(x, (batch, *(size for pair in zip(counts, blocks, strict=True) for size in pair), depth))
    last = cut.rank - 1
    moved = transpose(cut, [*range(2, last, 2), 0, *range(1, last, 2), last])
    return reshape(moved, (math.prod(blocks) * batch, *counts, depth))


def _batch_to_space(node: Node) -> Tensor:
    blocks, (images, *counts, depth) = _blocks(node), node[0].shape
    rank, batch = len(blocks), _quotient(images, math.prod(blocks))
    cut = reshape(node[0], (*blocks, batch, *counts, depth))
    moved = transpose(cut, [rank, *(axis for n in range(rank) for axis in (rank + 1 + n, n)), cut.rank - 1])
    whole = reshape(moved, (batch, *map(operator.mul, counts, blocks), depth))
    crops = {
        axis: (_negated(before), _negated(after))
        for axis, (before, after) in _amounts(node, 2, range(1, rank + 1)).items()
    }
    return padded_by(whole, crops, _zero(node), node.name)


def _negated(amount: Tensor) -> Tensor:
    return (
        elementwise(Scalar.__neg__, amount) if amount.known is None else constant(-amount.known, amount.dtype)
    )


MOVES: dict[str, Lowering] = {
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "DEPTH_TO_SPACE": _depth_to_space,
    "DILATE": _dilate,
    "MIRROR_PAD": _mirror_pad,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": _space_to_depth,
}
