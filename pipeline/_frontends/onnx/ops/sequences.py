"""Sequences and optionals."""

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._frontends.onnx.sequences import (
    Part,
    Ragged,
    Stacked,
    as_one_run,
    as_run,
    length_of,
    tensors_of,
)
from pipeline._tensor_ops.conditions import agree
from pipeline._tensor_ops.gather import take
from pipeline._tensor_ops.movement import concat, move_axis, replace_axis, reshape, split
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import ModelError


def _position(node: Node, operand: int, default: int, length: int, places: int) -> int:
    position: int = node.number(operand, default)
    if not -length <= position < places:
        raise ModelError(f"a sequence of {length} tensors has no position {position}")
    return position


def _at(node: Node) -> Tensor:
    parts = node.sequence(0)
    if node[1].array is not None:
        position = node.number(1)
        passed = parts[: position + 1] if position >= 0 else parts[position:]
        if all(isinstance(part, Tensor) for part in passed):
            return tensors_of([parts[_position(node, 1, 0, len(parts), len(parts))]])[0]
    if not parts:
        raise ModelError("its sequence is empty")
    if len(parts) == 1 and isinstance(parts[0], Ragged):
        return parts[0].at(reshape(node[1], ()), node.name)
    if node[1].array is not None and len(parts) > 1 and isinstance(length := length_of(parts), int):
        return tensors_of(parts)[_position(node, 1, 0, length, length)]
    run = as_one_run(parts)
    return take(run.whole, reshape(node[1], ()), run.axis)


def _insert(node: Node) -> list[Part]:
    parts = node.sequence(0)
    if not node.optional(2) or node.number(2) == length_of(parts):
        return [*parts, node[1]]
    tensors = tensors_of(parts)
    position = _position(node, 2, 0, len(tensors), len(tensors) + 1)
    return [*tensors[:position], node[1], *tensors[position:]]


def _erase(node: Node) -> list[Part]:
    tensors: list[Part] = [*tensors_of(node.sequence(0))]
    del tensors[_position(node, 1, -1, len(tensors), len(tensors))]
    return tensors


def _split(node: Node) -> list[Part]:
    x, axis, given = node[0], node[0].axis(node.get("axis", 0)), node.optional(1)
    if given and given.is_ranged and given.is_splat and np.asarray(given.known).flat[0] == 1:
        # As PyTorch exports `repeat_interleave` along a range.
        agree(given.size, x.shape[axis])
        return [Stacked(reshape(x, replace_axis(x.shape, axis, x.shape[axis], 1)), axis)]
    sizes = node.get("split", 1, operand=1)
    if sizes == 1:
        # ONNX Runtime drops the axis even if it is given this size, and PyTorch's `unbind` relies on that.
        kept = [1] if node.get("keepdims", 1) else []
        return [Stacked(reshape(x, replace_axis(x.shape, axis, x.shape[axis], *kept)), axis)]
    if not isinstance(sizes, list):
        sizes = np.diff([*range(0, x.shape[axis], sizes or 1), x.shape[axis]]).tolist()
    return [*split(x, sizes, axis)]


def _concat(node: Node) -> Tensor:
    if length_of(parts := node.sequence(0)) == 0:
        raise ModelError("its sequence is empty")
    axis = node.require("axis")

    def joined(part: Part) -> Tensor:
        if isinstance(part, Tensor) and not node.get("new_axis"):
            return part
        if (
            isinstance(part, Ragged)
            and not node.get("new_axis")
            and axis in (part.along, part.along + 1 - part.whole.rank)
        ):
            return part.joined(node.name)
        run = as_run(part)
        if node.get("new_axis"):
            return move_axis(run.whole, run.axis, axis)
        if not -(rank := len(run.item_shape)) <= axis < rank:
            raise ModelError(f"a tensor of rank {rank} has no axis {axis}")
        length = run.whole.shape[run.axis] * run.item_shape[axis]
        return reshape(
            move_axis(run.whole, run.axis, axis % rank), replace_axis(run.item_shape, axis % rank, length)
        )

    return concat(list(map(joined, parts)), axis)


LOWERINGS: dict[str, Lowering] = {
    "ConcatFromSequence": _concat,
    "Optional": lambda node: next(iter(node.inputs), None),
    "OptionalGetElement": lambda node: node.inputs[0],
    "OptionalHasElement": lambda node: constant(any(value is not None for value in node.inputs)),
    "SequenceAt": _at,
    "SequenceConstruct": lambda node: [*node.tensors()],
    "SequenceEmpty": lambda node: [],
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda node: constant(length_of(node.sequence(0)), np.int64),
    "SplitToSequence": _split,
}
