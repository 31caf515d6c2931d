"""Ops whose result has as many elements as the data says: those under a mask, and repeated ones.

Reading under a mask measures its count, once for each mask. Writing under one measures nothing.
"""

import math

import numpy as np

from pipeline._tensor_ops.arithmetic import binary, cast, compare, logical_or, where
from pipeline._tensor_ops.checks import checked, require
from pipeline._tensor_ops.computed import size_from
from pipeline._tensor_ops.conditions import are_alike
from pipeline._tensor_ops.gather import indexed, take_known
from pipeline._tensor_ops.lines import Point, as_position, first_above, per_point
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.masks import unflatten
from pipeline._tensor_ops.movement import broadcast, replace_axis, reshape, stack
from pipeline._tensor_ops.ranks import Ranks
from pipeline._tensor_ops.reductions import reduce
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scan import scan
from pipeline._tensor_ops.tensor import Shape, Tensor, broadcast_shapes, check_size, constant, full
from pipeline_errors import ModelError
from pipeline_ir.sizes import Dim, Size, is_ranged, most


def true_positions(mask: Tensor, name: str) -> Tensor:
    """In row-major order, as int32."""
    if mask.array is not None:
        return constant(np.flatnonzero(mask.array), np.int32)
    if most(mask.size) == 0:
        return full([0], 0, np.int32)
    ranks = Ranks.of(reshape(mask, [mask.size]))
    return ranks.positions(size_from(ranks.counts, name, most=most(mask.size)))


def coordinates_of(positions: Tensor, shape: Shape) -> list[Tensor]:
    """numpy's `unravel_index`, as int32."""
    if positions.array is not None and not is_ranged(shape):
        return [constant(column, np.int32) for column in np.unravel_index(positions.array, shape)]

    def column(axis: int) -> Tensor:
        return elementwise(
            lambda at: Scalar(unflatten(at.to_index().value, shape)[axis]).to(np.int32), positions
        )

    return list(map(column, range(len(shape))))


def nonzero(x: Tensor, name: str) -> Tensor:
    """The coordinates of each element that is not zero, as int64 of the shape [count, rank]."""
    mask = constant(x.array != 0) if x.array is not None else cast(x, np.bool_)
    positions = true_positions(mask, name)
    if not x.rank or positions.size == 0:
        return full((positions.size, x.rank), 0, np.int64)
    return stack([cast(column, np.int64) for column in coordinates_of(positions, x.shape)], 1)


def under_mask(x: Tensor, axis: int, mask: Tensor, name: str) -> Tensor:
    """numpy's `x[:, mask]`, where the mask's first axis is `axis` of `x`."""
    merged, positions = _merged_under(x, axis, mask), true_positions(mask, name)
    if positions.array is not None:
        return take_known(merged, positions.array, axis)
    return indexed(merged, {axis: positions}, from_back=False)


def put_under_mask(x: Tensor, axis: int, mask: Tensor, values: Tensor, combine: str = "none") -> Tensor:
    """numpy's `x[:, mask] = values`, where the mask's first axis is `axis` of `x`."""
    rank = _merged_under(x, axis, mask).rank
    values = reshape(values, ((1,) * rank + values.shape)[values.rank :])
    if (given := values.shape[axis]) != 1:
        ranks = Ranks.of(reshape(mask, [mask.size]))
        fits = logical_or(compare("eq", ranks.counts, given), compare("eq", constant(given), 1))
        require(fits, f"the places under a mask are not as many as their {given} values")
        values = _dealt(values, axis, ranks, mask.size)
    places = mask.shape if given != 1 else (1,) * mask.rank
    new = reshape(values, replace_axis(values.shape, axis, *places))
    mask = reshape(mask, (*mask.shape, *[1] * (rank - axis - 1)))
    return where(mask, new if combine == "none" else binary(combine)(x, new), x)


def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The places under the mask take the elements of `source` in turn. It may have more."""
    mask = broadcast(mask, broadcast_shapes(x.shape, mask.shape))
    ranks = Ranks.of(reshape(mask, [mask.size]))
    message = f"a mask has more places than its source has elements, which is {source.size}"
    require(compare("le", ranks.counts, source.size), message)
    return where(mask, reshape(_dealt(reshape(source, [source.size]), 0, ranks, mask.size), mask.shape), x)


def repeated_positions(counts: Tensor, name: str, total: Dim | None = None) -> Tensor:
    """Each position of a vector, as often as it says there, as int32. `total` may give their sum."""
    negative, mismatch = "a count of repeats is negative", f"the counts of repeats do not add up to {total}"
    if counts.array is not None and not isinstance(total, Size):
        if counts.array.min(initial=0) < 0 or total not in (None, counts.array.sum()):
            raise ModelError(negative if counts.array.min(initial=0) < 0 else mismatch)
        check_size([int(counts.array.sum())])
        return constant(np.arange(counts.size).repeat(counts.array), np.int32)
    counts = cast(counts, np.int64)
    counts = checked(counts, compare("ge", counts, 0), negative)
    if total is None:
        total = size_from(reduce(counts, [0], "add", 0), name)
    else:
        require(compare("eq", reduce(counts, [0], "add", 0), total), mismatch)
    if counts.size == 0:
        return full([total], 0, np.int32)
    ends = scan(cast(counts, np.uint32), 0, "add")
    return per_point([total], np.int32, lambda at: first_above(ends, [], at[0].to(np.uint32)).to(np.int32))


def _merged_under(x: Tensor, axis: int, mask: Tensor) -> Tensor:
    """With one axis for those of the mask."""
    own = x.shape[axis : axis + mask.rank]
    if not are_alike(own, mask.shape):
        raise ModelError(
            f"a mask of shape {mask.shape} does not fit a tensor of shape {x.shape} at axis {axis}"
        )
    return reshape(x, (*x.shape[:axis], math.prod(own), *x.shape[axis + mask.rank :]))


def _dealt(values: Tensor, axis: int, ranks: Ranks, length: Dim) -> Tensor:
    """Along the axis, the next of the values at each true element of a vector, and any of them elsewhere."""
    shape = replace_axis(values.shape, axis, length)
    if values.size == 0:
        return full(shape, 0, values.dtype)

    def element(at: Point) -> Scalar:
        rank = as_position(ranks.before([], at[axis])).binary("min", values.shape[axis] - 1)
        return values.unchecked_at(*at[:axis], rank, *at[axis + 1 :])

    return per_point(shape, values.dtype, element)
