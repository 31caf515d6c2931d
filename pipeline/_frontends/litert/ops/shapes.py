"""Ops that read a shape, make a tensor from one, or rearrange a tensor as a whole."""

import numpy as np

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.operands import alike, ensure, integers, listed, of_rank, scalar
from pipeline._frontends.litert.tensors import MOST_AXES
from pipeline._tensor_ops import movement
from pipeline._tensor_ops.arithmetic import add, compare, multiply, where
from pipeline._tensor_ops.computed import axis_name, elements_of, known_size, size_from
from pipeline._tensor_ops.computed_reshape import computed_reshape
from pipeline._tensor_ops.computed_slices import as_offset, step_count
from pipeline._tensor_ops.conditions import are_alike, require_at_most, require_zero
from pipeline._tensor_ops.filters import evaluated
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import along, broadcast, pad, reshape, transpose
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.scalar import Scalar, is_floating
from pipeline._tensor_ops.tensor import Shape, Tensor, broadcast_shapes, check_size, constant, full
from pipeline_errors import ModelError
from pipeline_ir.sizes import RangeError, describe, least, minimum, most


def shape_in(node: Node, position: int) -> Shape:
    """The sizes that an operand holds."""
    if (rank := integers(node, position).size) > MOST_AXES:
        raise ModelError(f"a tensor cannot have {rank} axes")
    shape = tuple(node.sizes(position))
    require_at_most(0, minimum(0, *shape), f"the sizes {list(shape)} cannot be negative")
    check_size(shape)
    return shape


def _reshape(node: Node) -> Tensor:
    """Old files have the shape as an option, where [0] stands for a scalar."""
    sizes = node.optional(1)
    if sizes is None or sizes.rank != 1 or sizes.dtype != np.int32:
        sizes = constant([] if listed(node, "newShape") == [0] else listed(node, "newShape"), np.int32)
    if sizes.array is not None and sizes.array[sizes.array < 0].sum() < -1:
        raise ModelError(f"a tensor cannot be reshaped to {sizes.array.tolist()}")
    return computed_reshape(node[0], elements_of(sizes), node.name, node.input_name(len(node.inputs) - 1))


def _squeeze(node: Node) -> Tensor:
    x = node[0]
    if not (axes := {x.axis(axis) for axis in listed(node, "squeezeDims")}):
        if doubtful := [size for size in x.shape if size != 1 and least(size) <= 1 <= most(size)]:
            raise RangeError(f"its rank would depend on the call, since {describe(doubtful[0])}")
        axes = {axis for axis, size in enumerate(x.shape) if size == 1}
    for axis in sorted(axes):
        require_zero(x.shape[axis] - 1, f"a tensor of shape {x.shape} cannot lose its axis {axis}")
        x = movement.narrowed(x, axis, 0, 1)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def new_axis(x: Tensor, axis: int) -> int:
    """The place of an axis that is to be added, counted from the front."""
    if not -x.rank - 1 <= axis <= x.rank:
        raise ModelError(f"a tensor of rank {x.rank} cannot get an axis {axis}")
    return axis % (x.rank + 1)


def with_axis(x: Tensor, axis: int) -> Tensor:
    axis = new_axis(x, axis)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _transpose(node: Node) -> Tensor:
    return transpose(node[0], [node[0].axis(axis) for axis in node.known(1).ravel().tolist()])


def _broadcast_to(node: Node) -> Tensor:
    x, counts = node[0], elements_of(integers(node, 1))
    own = ((1,) * len(counts) + x.shape)[x.rank :]
    # A size that the tensor already has needs only a check.
    for count, size in zip(counts, own, strict=True):
        if size != 1 and known_size(count) is None:
            ensure(
                _is_equal, count, constant(size, count.dtype), message=f"a size of {size} does not broadcast"
            )
    shape = tuple(
        size
        if size != 1 and known_size(count) is None
        else size_from(count, axis_name(node.name, axis, len(own)))
        for axis, (count, size) in enumerate(zip(counts, own, strict=True))
    )
    kept = [axis for axis, size in enumerate(own) if size != 1]
    if x.rank > len(shape) or not are_alike([own[axis] for axis in kept], [shape[axis] for axis in kept]):
        raise ModelError(f"a tensor of shape {x.shape} does not broadcast to {shape}")
    check_size(shape)
    return broadcast(x, shape)


def _is_equal(a: Scalar, b: Scalar) -> Scalar:
    return a.compare("eq", b)


def _broadcast_args(node: Node) -> Tensor:
    shapes = alike(of_rank(node, 0, 1), of_rank(node, 1, 1))
    rank = max(shape.size for shape in shapes)
    first, second = (pad(shape, [rank - shape.size], [0], 1) for shape in shapes)
    if first.known is not None and second.known is not None:
        return constant(
            broadcast_shapes(tuple(first.known.tolist()), tuple(second.known.tolist())), first.dtype
        )
    ensure(
        lambda a, b: a.compare("eq", b) | a.compare("eq", 1) | b.compare("eq", 1),
        first,
        second,
        message="two shapes do not broadcast",
    )
    return elementwise(lambda a, b: a.where(a.compare("ne", 1), b), first, second)


def _tile(node: Node) -> Tensor:
    counts = shape_in(node, 1)
    if len(counts) != node[0].rank:
        raise ModelError(f"it needs a count for each of {node[0].rank} axes")
    check_size([*counts, node[0].size])
    return movement.tile(node[0], counts)


def _range(node: Node) -> Tensor:
    start, _, delta = ends = alike(*(scalar(node, position) for position in range(3)))

    def arrives(start: Scalar, limit: Scalar, delta: Scalar) -> Scalar:
        forwards = delta.compare("gt", 0) & start.compare("le", limit)
        return forwards | delta.compare("lt", 0) & start.compare("ge", limit)

    def float_steps(start: Scalar, limit: Scalar, delta: Scalar) -> Scalar:
        return ((limit - start) / delta).apply("math.ceil").clamp(0, 2**31).to(np.int64)

    ensure(arrives, *ends, message="a range's steps do not lead from its start to its limit")
    if is_floating(start.dtype):
        steps = elementwise(float_steps, *ends, dtype=np.int64)
    else:
        steps = elementwise(step_count, *map(as_offset, ends))
    count = size_from(evaluated(steps) if all(x.array is not None for x in ends) else steps, node.name)
    check_size([count])
    return reshape(add(multiply(positions(count, 0, 1, start.dtype), delta), start), [count])


def _diagonal(node: Node) -> Tensor:
    """MATRIX_DIAG is MATRIX_SET_DIAG on zeros."""
    values = node[len(node.inputs) - 1]
    length = values.shape[values.axis(-1)]
    x = node[0] if node.op == "MATRIX_SET_DIAG" else full((*values.shape, length), 0, values.dtype)
    if x.rank < 2 or not are_alike(values.shape, (*x.shape[:-2], minimum(*x.shape[-2:]))):
        raise ModelError(f"a diagonal of shape {values.shape} does not fit a tensor of shape {x.shape}")
    column = with_axis(pad(values, [0], [x.shape[-2] - length]), -1)
    rows, columns = (positions(x.shape[axis], axis, x.rank, np.int32) for axis in (x.rank - 2, x.rank - 1))
    return where(compare("eq", rows, columns), column, x)


def _select(node: Node) -> Tensor:
    """In the first version, a vector of conditions chooses along the first axis."""
    condition, chosen, otherwise = node[0], node[1], node[2]
    if condition.dtype != np.bool_:
        raise ModelError(f"its condition must hold booleans, not {condition.dtype.name}")
    if node.op == "SELECT" and condition.rank == 1 < chosen.rank:
        condition = along(condition, 0, chosen.rank)
    result, declared = where(condition, chosen, otherwise), node.outputs[0].shape
    # Scalars may mix with tensors of one element. Only then does the file decide the rank.
    return reshape(result, [1] * len(declared)) if result.size == 1 and set(declared) <= {1} else result


LOWERINGS: dict[str, Lowering] = {"BROADCAST_ARGS": _broadcast_args, "RANGE": _range}
MOVES: dict[str, Lowering] = {
    **dict.fromkeys(("MATRIX_DIAG", "MATRIX_SET_DIAG"), _diagonal),
    **dict.fromkeys(("SELECT", "SELECT_V2"), _select),
    "BROADCAST_TO": _broadcast_to,
    "EXPAND_DIMS": lambda node: with_axis(node[0], node.number(1)),
    "FILL": lambda node: broadcast(scalar(node, 1), shape_in(node, 0)),
    "RANK": lambda node: constant(node[0].rank, np.int32),
    "RESHAPE": _reshape,
    "REVERSE_V2": lambda node: movement.flip(node[0], node.known(1).ravel().tolist()),
    "SHAPE": lambda node: constant(node[0].shape, node.dtype),
    "SQUEEZE": _squeeze,
    "TILE": _tile,
    "TRANSPOSE": _transpose,
    "ZEROS_LIKE": lambda node: full(node[0].shape, 0, node[0].dtype),
}
