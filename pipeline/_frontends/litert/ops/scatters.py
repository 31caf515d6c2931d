"""Writing at indices, and reducing the rows that share one."""

import math

import numpy as np
from ai_edge_litert.schema_py_generated import CombinerType

from pipeline._frontends.litert.node import Lowering, Node
from pipeline._frontends.litert.ops.elementwise import floats
from pipeline._frontends.litert.ops.gathers import indices_in
from pipeline._frontends.litert.ops.operands import alike, ensure, integers, of_rank, of_shape, scalar
from pipeline._frontends.litert.ops.reductions import of_nothing
from pipeline._frontends.litert.ops.shapes import shape_in
from pipeline._tensor_ops.arithmetic import add, multiply
from pipeline._tensor_ops.computed import size_from
from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.gather import indexed
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import broadcast, narrowed, pad, reshape
from pipeline._tensor_ops.reductions import reduce
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scatter import scatter
from pipeline._tensor_ops.tensor import Tensor, check_size, constant, full
from pipeline_errors import ModelError
from pipeline_ir.sizes import Dim, is_ranged, most

_SEGMENT_COMBINERS = {
    f"UNSORTED_SEGMENT_{suffix}": name
    for suffix, name in {"MAX": "max", "MIN": "min", "PROD": "mul", "SUM": "add"}.items()
}


def _scatter_nd(node: Node) -> Tensor:
    """Updates are added to zeros."""
    shape, batch, depth = shape_in(node, 2), node[0].shape[:-1], node[0].shape[node[0].axis(-1)]
    if not 0 < depth <= len(shape):
        raise ModelError(f"{depth} coordinates do not fit a tensor of shape {shape}")
    count, updates = math.prod(batch), of_shape(node, 1, (*batch, *shape[depth:]))
    indices, zeros = (
        reshape(indices_in(node, 0, shape[:depth]), (count, depth)),
        full(shape, 0, updates.dtype),
    )
    combine = "max" if updates.dtype == np.bool_ else "add"
    return scatter(zeros, indices, reshape(updates, (count, *shape[depth:])), range(depth), combine)


def _sparse_to_dense(node: Node) -> Tensor:
    shape, indices = shape_in(node, 1), of_rank(node, 0, 0, 1, 2)
    count = math.prod(indices.shape[:1])
    if math.prod(indices.shape[1:]) != len(shape):
        raise ModelError(f"indices of shape {indices.shape} do not fit a tensor of shape {shape}")
    values, default = alike(of_shape(node, 2, (count,)) if node[2].rank else node[2], scalar(node, 3))
    rows, values, dense = (
        reshape(indices_in(node, 0, shape), (count, len(shape))),
        broadcast(values, (count,)),
        broadcast(default, shape),
    )
    if count == 0:
        return dense
    return scatter(dense, rows, values, range(len(shape)), "none" if is_ranged([count], shape) else _the_last)


def _the_last(update: Scalar, _: Scalar) -> Scalar:
    """Of several values for one element."""
    return update


def _segment_sum(node: Node) -> Tensor:
    rows = node[0]
    length = rows.shape[rows.axis(0)]
    of_shape(node, 1, (length,))
    ids = integers(node, 1)
    if ids.array is not None:
        count = constant(ids.array.max(initial=-1) + 1)
    else:
        count = add(reduce(ids, [0], "max", -1), 1)
    ensure(
        lambda own, before: (
            (own - before).compare("eq", 1) | own.compare("eq", before) & own.compare("ge", 0)
        ),
        ids,
        pad(ids, [1], [-1], -1),
        message="the ids of segments must start at 0, and rise by at most 1",
    )
    return _segments(rows, ids, size_from(count, node.name, most=most(length)), "add")


def _unsorted_segments(node: Node) -> Tensor:
    """A row with a negative id is dropped."""
    x, ids, count = node[0], integers(node, 1), node.size(2)
    of_shape(node, 1, x.shape[: ids.rank])
    require_at_most(0, count, f"there cannot be {count} segments")
    is_a_shape = x.known is not None and x.array is None and x.rank == 1 and not x.is_ranged
    if is_a_shape and ids.array is not None and node.op.endswith("PROD") and (ids.array < count).all():
        # An einsum's shapes are converted so.
        return constant([math.prod(node.known(0)[ids.array == own]) for own in range(count)], x.dtype)
    ensure(lambda own: own.compare("lt", count), ids, message=f"an id is out of range for {count} segments")
    places = elementwise(lambda own: own.where(own.compare("ge", 0) & own.compare("lt", count), count), ids)
    rows = reshape(x, (ids.size, *x.shape[ids.rank :]))
    return narrowed(_segments(rows, places, count + 1, _SEGMENT_COMBINERS[node.op]), 0, 0, count)


def _embedding_lookup_sparse(node: Node) -> Tensor:
    """Weighted sums of a table's rows. Each is for the ids that share all their coordinates but the last."""
    table, ids, bags = floats(node[4]), indices_in(node, 0, node[4].shape[0]), shape_in(node, 2)[:-1]
    coordinates = narrowed(of_shape(node, 1, (of_rank(node, 0, 1).size, len(bags) + 1)), 1, 0, len(bags))
    weights = reshape(floats(of_shape(node, 3, ids.shape)), (ids.size, *[1] * (table.rank - 1)))

    def summed(terms: Tensor) -> Tensor:
        if not bags:
            return reduce(terms, [0], "add", 0)
        return scatter(
            full((*bags, *terms.shape[1:]), 0, terms.dtype), coordinates, terms, range(len(bags)), "add"
        )

    sums = summed(multiply(indexed(table, {0: ids}, from_back=False), weights))
    if (combiner := node.option("combiner")) == CombinerType.SUM:
        return sums

    def normalized(total: Scalar, weight: Scalar, count: Scalar) -> Scalar:
        divisor = weight if combiner == CombinerType.MEAN else weight.apply("math.sqrt")
        return (total / divisor).where(count.compare("gt", 0), 0)

    divisors = summed(weights if combiner == CombinerType.MEAN else multiply(weights, weights))
    return elementwise(normalized, sums, divisors, summed(full(weights.shape, 1, np.int32)))


def _segments(rows: Tensor, ids: Tensor, count: Dim, combine: str) -> Tensor:
    shape, empty = (count, *rows.shape[1:]), of_nothing(combine, rows.dtype)
    check_size(shape)
    return scatter(full(shape, empty, rows.dtype), reshape(ids, (ids.size, 1)), rows, [0], combine)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_SEGMENT_COMBINERS, _unsorted_segments),
    "EMBEDDING_LOOKUP_SPARSE": _embedding_lookup_sparse,
    "SEGMENT_SUM": _segment_sum,
}
MOVES: dict[str, Lowering] = {"SCATTER_ND": _scatter_nd, "SPARSE_TO_DENSE": _sparse_to_dense}
