"""Ops that take a part of an axis, or add to its ends."""

import itertools

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops import arithmetic, movement
from pipeline._tensor_ops.arithmetic import compare, logical_or, where
from pipeline._tensor_ops.checks import require
from pipeline._tensor_ops.computed import axis_name, elements_of, known_size, size_from
from pipeline._tensor_ops.computed_pads import padded_by
from pipeline._tensor_ops.computed_slices import as_offset, computed_slice
from pipeline._tensor_ops.movement import reshape
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import ModelError
from pipeline_ir.sizes import Dim, is_ranged, maximum, minimum, most

# ONNX Runtime slices up to these as far as the axis goes, even backwards.
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


def _slice(node: Node) -> Tensor:
    if any(operand and operand.known is None for operand in map(node.optional, (1, 2, 4))):
        return _computed_slice(node)
    starts, ends = node.require("starts", operand=1), node.require("ends", operand=2)
    axes = node.get("axes", range(len(starts)), operand=3)
    steps = node.get("steps", [1] * len(starts), operand=4)
    slices = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0:
            # From before the front, Python takes nothing and ONNX takes the first element.
            start = maximum(start, -maximum(node[0].shape[axis], 1))
            end = None if end in _OPEN_ENDS else end
        slices[axis] = slice(start, end, step)
    return movement.sliced(node[0], slices)


def _computed_slice(node: Node) -> Tensor:
    x, count = node[0], node[1].size
    axes = [x.axis(axis) for axis in node.get("axes", range(count), operand=3)]
    operands = node[1], node[2], node.optional(4) or constant([1] * count)
    if any(operand.size != len(axes) for operand in operands):
        raise ModelError(f"it needs a start, an end and a step for each of {len(axes)} axes")
    for axis, *ends in zip(axes, *map(elements_of, operands), strict=True):
        start, end, step = map(as_offset, ends)
        if (pace := known_size(step)) is None or is_ranged([pace]) or pace < 0:
            forwards, size = compare("gt", step, 0), x.shape[axis]
            is_open = logical_or(*(compare("eq", end, open_end) for open_end in _OPEN_ENDS))
            start = where(forwards, start, arithmetic.maximum(start, -maximum(size, 1)))
            end = where(is_open, where(forwards, end, -most(size) - 1), end)
        x = computed_slice(x, axis, start, end, step, axis_name(node.name, axis, count))
    return x


def _split(node: Node) -> tuple[Tensor, ...]:
    axis, count = node[0].axis(node.get("axis", 0)), len(node.output_names)
    if node.get("num_outputs", count) != count:
        raise ModelError(f"its 'num_outputs' is {node.get('num_outputs')}, but it has {count} outputs")
    size = node[0].shape[axis]
    if node.optional(1) and node[1].known is None:
        return tuple(movement.split(node[0], _computed_parts(node, size), axis))
    ends = [minimum(n * -(-size // count), size) for n in range(count + 1)]
    even = [end - start for start, end in itertools.pairwise(ends)]
    return tuple(movement.split(node[0], node.get("split", even, operand=1), axis))


def _computed_parts(node: Node, size: Dim) -> list[Dim]:
    """The last is what the others leave."""
    *counts, last = elements_of(node[1])
    parts = [size_from(count, f"{node.name}.{n}", most=most(size)) for n, count in enumerate(counts)]
    message = f"the sizes in '{node.input_names[1]}' do not add up to {size}"
    require(compare("eq", last, size - sum(parts)), message)
    return [*parts, maximum(size - sum(parts), 0)]


def _pad(node: Node) -> Tensor:
    x, mode = node[0], node.get("mode", "constant")
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ModelError(f"'{mode}' is not a mode")
    axes = [x.axis(axis) for axis in node.get("axes", range(x.rank), operand=3)]
    amounts = elements_of(node.optional(1) or constant(node.require("pads"), np.int64))
    if len(amounts) != 2 * len(axes):
        raise ModelError(f"it needs two amounts for each of {len(axes)} axes")
    value = node.optional(2) or constant(node.get("value", 0), x.dtype)
    value = reshape(value, ()) if value.size else constant(0, x.dtype)
    ends = dict(zip(axes, zip(amounts[: len(axes)], amounts[len(axes) :], strict=True), strict=True))
    return padded_by(x, ends, value if mode == "constant" else mode, node.name)


LOWERINGS: dict[str, Lowering] = {"Pad": _pad, "Slice": _slice, "Split": _split}
