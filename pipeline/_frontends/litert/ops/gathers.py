"""Reading at indices. None counts from the back."""

import numpy as np

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.operands import alike, integers, of_rank, of_shape, scalar
from pipeline._frontends.litert.ops.shapes import with_axis
from pipeline._tensor_ops.arithmetic import cast, compare, where
from pipeline._tensor_ops.conditions import are_alike, require_at_most
from pipeline._tensor_ops.gather import gather, indexed, take_known, unstack
from pipeline._tensor_ops.lines import first_above
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import along, broadcast, replace_axis
from pipeline._tensor_ops.positions import one_hot
from pipeline._tensor_ops.scalar import Scalar, bits_of
from pipeline._tensor_ops.sequences import reverse_sequences
from pipeline._tensor_ops.sort import permuted
from pipeline._tensor_ops.tensor import Shape, Tensor, check_size, full
from pipeline_errors import ModelError
from pipeline_ir.sizes import most


def indices_in(node: Node, position: int, sizes: int | Shape) -> Tensor:
    """Those that are known are checked now, and the others where they are used."""
    indices = integers(node, position)
    if indices.array is not None:
        limits = np.vectorize(most, otypes=[np.int64])(sizes)
        if (wrong := (indices.array < 0) | (indices.array >= limits)).any():
            raise ModelError(
                f"the index {indices.array[wrong].flat[0]} is out of range for a size of {sizes}"
            )
    return indices


def _gather(node: Node) -> Tensor:
    x, axis, batch = node[0], node[0].axis(node.option("axis")), node.option("batchDims")
    indices = indices_in(node, 1, x.shape[axis])
    batch += indices.rank if batch < 0 else 0
    if not 0 <= batch <= min(axis, indices.rank) or not are_alike(x.shape[:batch], indices.shape[:batch]):
        raise ModelError(
            f"the shapes {x.shape} and {indices.shape} do not share {batch} axes before axis {axis}"
        )
    # Codes of 4 bits may come out as bytes.
    dtype = node.dtype if bits_of(x.dtype) == 4 else x.dtype
    if indices.array is not None and not batch:
        return cast(take_known(x, indices.array, axis), dtype)
    shape, end = replace_axis(x.shape, axis, *indices.shape[batch:]), axis + indices.rank - batch
    access = indices, [*range(batch), *range(axis, end)]
    return cast(gather(x, shape, [*range(axis), access, *range(end, len(shape))], from_back=False), dtype)


def _gather_nd(node: Node) -> Tensor:
    x, depth = node[0], node[1].shape[node[1].axis(-1)]
    if depth > x.rank:
        raise ModelError(f"{depth} coordinates do not fit a tensor of rank {x.rank}")
    if depth == 0:
        return broadcast(x, (*node[1].shape[:-1], *x.shape))
    return indexed(x, dict(enumerate(unstack(indices_in(node, 1, x.shape[:depth]), -1))), from_back=False)


def _hashtable_lookup(node: Node) -> tuple[Tensor, Tensor]:
    """The row of each key that is among the sorted ones, or else zeros, and whether it was."""
    wanted, keys, rows = *alike(of_rank(node, 0, 1), of_rank(node, 1, 1)), node[2]
    of_shape(node, 1, rows.shape[:1])
    if keys.size == 0:
        return full((wanted.size, *rows.shape[1:]), 0, rows.dtype), full(wanted.shape, 0, np.uint8)

    def place(key: Scalar) -> Scalar:
        above = first_above(keys, [], key)
        is_last = keys.unchecked_at(above).compare("le", key)
        return above.where(is_last, above.binary("max", 1) - 1).to(np.int32)

    places = elementwise(place, wanted, dtype=np.int32)
    is_found = compare("eq", permuted(keys, places, 0), wanted)
    found = indexed(rows, {0: places}, from_back=False)
    return where(along(is_found, 0, rows.rank), found, 0), cast(is_found, np.uint8)


def _one_hot(node: Node) -> Tensor:
    indices, depth = with_axis(integers(node, 0), node.option("axis")), node.size(1)
    require_at_most(0, depth, f"its depth cannot be {depth}")
    check_size([indices.size, depth])
    return where(one_hot(indices, depth, indices.axis(node.option("axis"))), scalar(node, 2), scalar(node, 3))


def _reverse_sequence(node: Node) -> Tensor:
    x, time, batch = node[0], node.option("seqDim"), node.option("batchDim")
    if time == batch or not 0 <= min(time, batch) <= max(time, batch) < x.rank:
        raise ModelError(f"{time} and {batch} are not two axes of a tensor of rank {x.rank}")
    of_shape(node, 1, (x.shape[batch],))
    return reverse_sequences(x, integers(node, 1), time, batch)


LOWERINGS: dict[str, Lowering] = {"ONE_HOT": _one_hot}
MOVES: dict[str, Lowering] = {
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "HASHTABLE_LOOKUP": _hashtable_lookup,
    "REVERSE_SEQUENCE": _reverse_sequence,
}
