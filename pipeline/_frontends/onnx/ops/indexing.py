"""Gathers and scatters, and masks made from positions."""

import numpy as np

from pipeline._frontends.onnx.node import Lowering, Node
from pipeline._tensor_ops import arithmetic
from pipeline._tensor_ops.conditions import are_alike, require_at_most
from pipeline._tensor_ops.gather import from_front, gather, gather_elements, known_indices, take, unstack
from pipeline._tensor_ops.kv_cache import with_rows
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import along, reshape
from pipeline._tensor_ops.positions import one_hot, positions
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scatter import put_along, scatter
from pipeline._tensor_ops.sequences import reverse_sequences
from pipeline._tensor_ops.tensor import Shape, Tensor, constant
from pipeline_errors import ModelError
from pipeline_ir.sizes import is_ranged


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    """ScatterND: each row of `indices` names a slice of `x`, by its leading coordinates."""
    depth = indices.shape[-1]
    if updates.size == 0:
        return x
    updates = reshape(updates, (-1, *x.shape[depth:]))
    indices = _coordinates(reshape(indices, (updates.shape[0], depth)), x.shape[:depth])
    return scatter(x, indices, updates, range(depth), reduction)


def _coordinates(indices: Tensor, sizes: Shape) -> Tensor:
    if indices.array is not None and not is_ranged(sizes):
        return constant(known_indices(indices.array, sizes))
    return elementwise(from_front, indices, constant(sizes, indices.dtype))


def _gather_nd(node: Node) -> Tensor:
    x, indices, batch = node[0], node[1], node.get("batch_dims", 0)
    outer, sizes = indices.rank - 1, x.shape[batch : batch + indices.shape[-1]]

    columns = [(column, range(outer)) for column in unstack(_coordinates(indices, sizes), -1)]
    return gather(x, node.shape, [*range(batch), *columns, *range(outer, len(node.shape))], from_back=False)


def _scatter_elements(node: Node) -> Tensor:
    x, indices, axis = node[0], node[1], node[0].axis(node.get("axis", 0))
    if indices.rank != x.rank or not are_alike(node[2].shape, indices.shape):
        raise ModelError(f"indices of shape {indices.shape} do not fit updates of shape {node[2].shape}")
    for other in (other for other in range(x.rank) if other != axis):
        message = f"indices of shape {indices.shape} do not fit a tensor of shape {x.shape}"
        require_at_most(indices.shape[other], x.shape[other], message)
    places = _coordinates(indices, x.shape[axis : axis + 1])
    return put_along(x, places, node[2], axis, node.get("reduction", "none"))


def _tensor_scatter(node: Node) -> Tensor:
    cache, update, axis = node[0], node[1], node[0].axis(node.get("axis", -2))
    if axis == 0:
        raise ModelError("its 'axis' cannot be that of the batch")
    starts = node.optional(2)
    rows = arithmetic.add(positions(update.shape[axis], 1, 2), starts and along(starts, 0, 2))
    if node.choice("mode", "linear", "circular") == "circular":
        rows = arithmetic.binary("rem")(rows, cache.shape[axis])
    if update.size == 0:
        return cache
    return with_rows(cache, update, [0, axis], [positions(update.shape[0], 0, 2), rows])


def _one_hot(node: Node) -> Tensor:
    depth, axis = node.size(1, least=1), node.get("axis", -1) % (node[0].rank + 1)
    depth = depth if is_ranged([depth]) else int(depth)
    indices = reshape(arithmetic.cast(node[0], np.int64), (*node[0].shape[:axis], 1, *node[0].shape[axis:]))
    indices = elementwise(lambda index: from_front(index, depth), indices)
    off, on = unstack(node[2], -1)
    return arithmetic.where(one_hot(indices, depth, axis), on, off)


def _trilu(node: Node) -> Tensor:
    x = node[0]

    def body(element: Scalar, diagonal: Scalar) -> Scalar:
        offset = Scalar.loop_index(x.rank - 1) - Scalar.loop_index(x.rank - 2)
        return element.where(offset.compare("ge" if node.get("upper", 1) else "le", diagonal.to_index()), 0)

    return elementwise(body, x, reshape(node.optional(1) or constant(0), ()))


def _reverse_sequence(node: Node) -> Tensor:
    return reverse_sequences(node[0], node[1], node.get("time_axis", 0), node.get("batch_axis", 1))


LOWERINGS: dict[str, Lowering] = {
    "Gather": lambda node: take(node[0], node[1], node[0].axis(node.get("axis", 0))),
    "GatherElements": lambda node: gather_elements(node[0], node[1], node[0].axis(node.get("axis", 0))),
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": lambda node: scatter_nd(node[0], node[1], node[2], node.get("reduction", "none")),
    "TensorScatter": _tensor_scatter,
    "Trilu": _trilu,
}
