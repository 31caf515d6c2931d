"""Constants, and the ops that only move elements. A `dynamic_` form has its sizes as operands."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo

from pipeline._frontends.mlir import pending
from pipeline._frontends.mlir.stablehlo.node import Lowering, Node, part_type
from pipeline._tensor_ops import movement
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.clamped import window_at, with_window
from pipeline._tensor_ops.complex_numbers import Complex, Value
from pipeline._tensor_ops.computed import elements_of
from pipeline._tensor_ops.computed_pads import padded_with
from pipeline._tensor_ops.computed_slices import computed_slice, every
from pipeline._tensor_ops.conditions import agree
from pipeline._tensor_ops.dimension_numbers import DimensionNumbers, gather_windows
from pipeline._tensor_ops.loops import generic
from pipeline._tensor_ops.positions import counting
from pipeline._tensor_ops.tensor import Shape, Tensor, check_size, constant, full
from pipeline_ir import build
from pipeline_ir.constants import read_attribute
from pipeline_ir.opaque import element_types
from pipeline_ir.sizes import is_ranged

# A tensor of at most so many elements may hold sizes.
_SMALL = 64


def constant_of(op: ir.Operation) -> Tensor:
    return constant(read_attribute(op.attributes["value"]).view(part_type(element_types(op)[1][0])))


def _partwise(lowering: Callable[[Node], Tensor]) -> Lowering:
    def lower(node: Node) -> Value:
        def part(name: str) -> Tensor:
            operands = [getattr(x, name) if isinstance(x, Complex) else x for x in node.operands]
            return lowering(replace(node, operands=operands))

        return Complex(part("real"), part("imag")) if len(node.dtypes) == 2 else lowering(node)

    return lower


def _broadcast(x: Tensor, axes: Sequence[int], shape: Shape) -> Tensor:
    """A range never broadcasts, even in a call that makes it 1."""
    check_size(shape)
    for size, axis in zip(x.shape, axes, strict=True):
        if size != 1:
            shape = movement.replace_axis(shape, axis, agree(size, shape[axis]))
    if x.known is not None and x.is_splat:
        return full(shape, x.known.flat[0], x.dtype)
    pairs = list(zip(x.shape, axes, strict=True))
    if [size for size, _ in sorted(pairs, key=lambda pair: pair[1]) if size != 1] == [
        n for n in shape if n != 1
    ]:
        return movement.reshape(movement.transpose(x, np.argsort(axes).tolist()), shape)
    loops = [axis if size == shape[axis] else ir.AffineConstantExpr.get(0) for size, axis in pairs]
    return generic(lambda element: element, [(x, loops)], shape, x.dtype)


def _broadcast_in_dim(node: Node) -> Tensor:
    return _broadcast(node[0], node.integers("broadcast_dimensions"), node.shape(1))


def _iota(node: Node) -> list[Tensor]:
    shape, axis = node.shape(0), node.get("iota_dimension")
    if is_ranged([shape[axis]]) or shape[axis] > _SMALL:
        numbers = cast(counting(0, shape[axis], 1, np.int32), node.dtype)
    else:
        numbers = cast(constant(np.arange(shape[axis])), node.dtype)
    return [_broadcast(numbers, [axis], shape), full(shape, 0, node.dtype)][: len(node.dtypes)]


def _pad(node: Node) -> Tensor:
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    low, high, gaps = map(node.integers, names) if node.name == "pad" else map(node.sizes, (2, 3, 4))
    return padded_with(node[0], low, high, node[1], [gap + 1 for gap in gaps])


def _slice(node: Node) -> Tensor:
    bounds = map(node.integers, ("start_indices", "limit_indices", "strides"))
    axes = enumerate(zip(*bounds, strict=True))
    strides = {
        axis: movement.Stride(start, -((start - stop) // step), step) for axis, (start, stop, step) in axes
    }
    return movement.strided(node[0], strides)


def _real_dynamic_slice(node: Node) -> Tensor:
    """The result's type may give a length that its bounds do not show."""
    x, bounds = node[0], zip(*map(elements_of, node.tensors(1)), strict=True)
    for axis, ((start, stop, step), length) in enumerate(zip(bounds, node.op.result.type.shape, strict=True)):
        if length != build.DYNAMIC and (start.known is None or stop.known is None):
            x = every(x, axis, start, step, length)
        else:
            x = computed_slice(x, axis, start, stop, step, pending.size_name(node.op))
    return x


def _gather(node: Node) -> Tensor:
    given = _stablehlo.GatherDimensionNumbers(node.op.attributes["dimension_numbers"])
    numbers = DimensionNumbers(
        given.offset_dims,
        given.collapsed_slice_dims,
        given.start_index_map,
        given.index_vector_dim,
        given.operand_batching_dims,
        given.start_indices_batching_dims,
    )
    lengths = node.integers("slice_sizes") if node.name == "gather" else node.sizes(2)
    return gather_windows(node[0], node[1], numbers, tuple(lengths))


def _dynamic_slice(node: Node) -> Tensor:
    return window_at(node[0], dict(enumerate(node.tensors(1))), node.integers("slice_sizes"))


MOVES: dict[str, Callable[[Node], Tensor]] = {
    "broadcast": lambda node: movement.broadcast(
        node[0], (*node.integers("broadcast_sizes"), *node[0].shape)
    ),
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda node: movement.concat(node.tensors(), node.get("dimension")),
    "dynamic_broadcast_in_dim": _broadcast_in_dim,
    "dynamic_gather": _gather,
    "dynamic_pad": _pad,
    "dynamic_reshape": lambda node: movement.reshape(node[0], node.shape(1)),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": lambda node: with_window(node[0], dict(enumerate(node.tensors(2))), node[1]),
    "gather": _gather,
    "pad": _pad,
    "real_dynamic_slice": _real_dynamic_slice,
    "reshape": lambda node: movement.reshape(node[0], node.shape()),
    "reverse": lambda node: movement.flip(node[0], node.integers("dimensions")),
    "slice": _slice,
    "transpose": lambda node: movement.transpose(node[0], node.integers("permutation")),
}
LOWERINGS: dict[str, Lowering] = {
    **{name: _partwise(lowering) for name, lowering in MOVES.items()},
    "constant": lambda node: constant_of(node.op),
    "dynamic_iota": _iota,
    "get_dimension_size": lambda node: constant(node.operands[0].shape[node.get("dimension")], np.int32),
    "iota": _iota,
}
