"""Writing at indices, in the forms that frameworks give them. `combine` is "none" to overwrite."""

import math
from collections.abc import Mapping

import numpy as np

from pipeline._tensor_ops.arithmetic import binary, where
from pipeline._tensor_ops.indexing import tabulate
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import broadcast, from_front, reshape, sliced, stack, transpose
from pipeline._tensor_ops.tensor import Tensor, broadcast_shapes, constant
from pipeline._tensor_ops.updates import accumulated_along, scattered
from pipeline_errors import CompileError


def put_slices(x: Tensor, indices: Mapping[int, Tensor], slices: Tensor, combine: str = "none") -> Tensor:
    """`indices` are by axis, and broadcast to the leading axes of `slices`. None counts from the back."""
    batch_rank = slices.rank - (x.rank - len(indices))
    batch, rest = slices.shape[:batch_rank], slices.shape[batch_rank:]
    coordinates = stack([broadcast(column, batch) for column in indices.values()], -1)
    count = math.prod(batch)
    return scattered(
        x,
        reshape(coordinates, (count, len(indices))),
        reshape(slices, (count, *rest)),
        list(indices),
        combine,
    )


def put(x: Tensor, indices: Mapping[int, Tensor], values: Tensor, combine: str = "none") -> Tensor:
    """numpy's `x[indices] = values`, with integer indices by axis."""
    batch, axes = broadcast_shapes(*(column.shape for column in indices.values())), list(indices)
    if x.size == 0 or 0 in batch:
        return x
    rest = [size for axis, size in enumerate(x.shape) if axis not in indices]
    start = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    shape, end = (*rest[:start], *batch, *rest[start:]), start + len(batch)
    values = broadcast(reshape(values, values.shape[-len(shape) :] if shape else ()), shape)
    columns = {
        axis: elementwise(
            lambda at, axis=axis: from_front(at.to(np.int64), x.shape[axis]),
            column,
            dtype=np.int64,
            shape=batch,
        )
        for axis, column in indices.items()
    }
    return put_slices(
        x, columns, transpose(values, [*range(start, end), *range(start), *range(end, len(shape))]), combine
    )


def put_under_mask(x: Tensor, axis: int, mask: Tensor, values: Tensor, combine: str = "none") -> Tensor:
    """numpy's `x[:, mask] = values`, where the mask's first axis is `axis` of `x`."""
    trailing = x.rank - axis - mask.rank
    own = values.shape[max(values.rank - trailing, 0) :]
    if math.prod(own) != values.size:
        raise CompileError("under a boolean mask, every selected place must get the same value")
    mask, new = reshape(mask, (*mask.shape, *[1] * trailing)), reshape(values, own)
    return where(mask, new if combine == "none" else binary(combine)(x, new), x)


def put_along(x: Tensor, indices: Tensor, source: Tensor, axis: int, combine: str = "none") -> Tensor:
    """`x[i, indices[i, j]] = source[i, j]` for an `axis` of 1, at any rank. `source` may be larger."""
    if indices.size == 0:
        return x
    if combine != "none":
        return accumulated_along(x, indices, source, axis, combine)

    def coordinate(along: int) -> Tensor:
        if indices.array is not None:
            return constant(np.indices(indices.shape)[along], indices.dtype)
        return tabulate(indices.shape, indices.dtype, lambda *at: at[along].to(indices.dtype))

    columns = {along: indices if along == axis else coordinate(along) for along in range(x.rank)}
    return put_slices(x, columns, sliced(source, dict(enumerate(map(slice, indices.shape)))))
