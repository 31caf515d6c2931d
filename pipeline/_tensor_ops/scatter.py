"""Writing at indices. One that is out of range is an error after the run, and updates in padding are dropped.

`combine` is "none" to overwrite, or else "add", "mul", "max" or "min".
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pipeline._tensor_ops.accumulate import accumulate, accumulate_along, checked_index
from pipeline._tensor_ops.arithmetic import cast
from pipeline._tensor_ops.gather import from_front, indexed_shape
from pipeline._tensor_ops.lines import Combine, combiner
from pipeline._tensor_ops.loops import elementwise, tabulate
from pipeline._tensor_ops.movement import (
    Stride,
    broadcast,
    move_axis,
    replace_axis,
    reshape,
    sliced,
    stack,
    strided,
    transpose,
)
from pipeline._tensor_ops.positions import counting
from pipeline._tensor_ops.reductions import identity_of
from pipeline._tensor_ops.relayout import compact, filled, masked, with_extents
from pipeline._tensor_ops.scalar import Scalar, is_floating
from pipeline._tensor_ops.tensor import Tensor, constant
from pipeline_errors import CompileError
from pipeline_ir import tensors
from pipeline_ir.attributes import MAY_SKIP
from pipeline_ir.ranges import SKIPPED
from pipeline_ir.sizes import is_ranged, minimum


def scatter(
    x: Tensor, indices: Tensor, updates: Tensor, axes: Sequence[int], combine: str | Combine = "none"
) -> Tensor:
    """The general form. `indices` is [N, len(axes)], and `updates` is [N, the other axes of `x`]."""
    x = compact(x, axes)
    indices = _within(indices, [x.shape[axis] for axis in axes])
    rest = (extent for axis, extent in enumerate(x.extents) if axis not in axes)
    updates = with_extents(updates, [indices.extents[0], *rest])
    if combine != "none":
        operands = filled(x, 0), filled(indices, 0), filled(updates, _neutral(combine, x))
        return x.alike(accumulate(*operands, axes, combiner(combine)).padded)
    if indices.is_ranged:
        indices = masked(indices if indices.dtype == np.int32 else cast(indices, np.int64), SKIPPED)
    result = tensors.scatter(x.padded, indices.padded, updates.padded, axes)
    if indices.is_ranged:
        MAY_SKIP.set(result.owner, True)
    return x.alike(result)


def insert_slice(x: Tensor, source: Tensor, axis: int, stride: Stride) -> Tensor:
    """`x[:, start::step] = source` for an `axis` of 1. The step must be positive."""
    x, source = compact(x, [axis]), reshape(source, replace_axis(x.shape, axis, stride.length))
    if stride == (0, x.shape[axis], 1) or source.size == 0:
        return x if source.size == 0 else source
    if is_ranged(stride):
        places = reshape(counting(*stride, np.int32), (stride.length, 1))
        return scatter(x, places, move_axis(source, axis, 0), [axis])
    source = with_extents(source, [*x.extents[:axis], stride.length, *x.extents[axis + 1 :]])
    offsets = replace_axis((0,) * x.rank, axis, stride.start)
    steps = replace_axis((1,) * x.rank, axis, stride.step)
    return x.alike(tensors.insert_slice(source.padded, x.padded, offsets, source.padded_shape, steps))


def put_slices(x: Tensor, indices: Mapping[int, Tensor], slices: Tensor, combine: str = "none") -> Tensor:
    """`indices` are by axis, and broadcast to the leading axes of `slices`. None counts from the back."""
    batch_rank = slices.rank - (x.rank - len(indices))
    batch, rest = slices.shape[:batch_rank], slices.shape[batch_rank:]
    coordinates = stack([broadcast(column, batch) for column in indices.values()], -1)
    rows = reshape(coordinates, (math.prod(batch), len(indices)))
    return scatter(x, rows, reshape(slices, (math.prod(batch), *rest)), list(indices), combine)


def put(x: Tensor, indices: Mapping[int, Tensor], values: Tensor, combine: str = "none") -> Tensor:
    """numpy's `x[indices] = values`, with integer indices by axis."""
    shape, loops = indexed_shape(x, indices)
    batch = shape[loops.start : loops.stop]
    if x.size == 0 or 0 in batch:
        return x
    values = broadcast(reshape(values, values.shape[-len(shape) :] if shape else ()), shape)

    def counted(column: Tensor, size: int) -> Tensor:
        return elementwise(lambda at: from_front(at.to(np.int64), size), column, dtype=np.int64, shape=batch)

    columns = {axis: counted(column, x.shape[axis]) for axis, column in indices.items()}
    slices = transpose(values, [*loops, *range(loops.start), *range(loops.stop, len(shape))])
    return put_slices(x, columns, slices, combine)


def put_along(x: Tensor, indices: Tensor, source: Tensor, axis: int, combine: str = "none") -> Tensor:
    """`x[i, indices[i, j]] = source[i, j]` for an `axis` of 1, at any rank. `source` may be larger."""
    if indices.size == 0:
        return x
    if combine != "none":
        return _combine_along(x, indices, source, axis, combine)

    def coordinate(along: int) -> Tensor:
        if indices.array is not None:
            return constant(np.indices(indices.shape)[along], indices.dtype)
        return tabulate(indices.shape, indices.dtype, lambda *at: at[along].to(indices.dtype))

    columns = {along: indices if along == axis else coordinate(along) for along in range(x.rank)}
    return put_slices(x, columns, sliced(source, dict(enumerate(map(slice, indices.shape)))))


def _combine_along(x: Tensor, indices: Tensor, source: Tensor, axis: int, combine: str) -> Tensor:
    x = compact(x)
    length = x.padded_shape[axis]
    # Across the axis, no call has more indices than `x` has lines, whatever their own ranges allow.
    sizes = replace_axis(tuple(map(minimum, indices.shape, x.padded_shape)), axis, indices.shape[axis])
    indices = _corner(indices, sizes)
    source = filled(with_extents(compact(_corner(source, sizes)), sizes), _neutral(combine, x))
    indices = filled(compact(_within(indices, [x.shape[axis]])), 0)
    keys = elementwise(lambda index: checked_index(index, length), indices, dtype=np.int32)
    whole = filled(x, 0)
    lines = _corner(whole, replace_axis(keys.shape, axis, length))
    result = accumulate_along(lines, keys, source, axis, combiner(combine)).padded
    if lines.shape != whole.shape:
        result = tensors.insert_slice(result, whole.padded, [0] * x.rank, lines.shape)
    return x.alike(result)


def _corner(x: Tensor, shape: Sequence[int]) -> Tensor:
    return strided(x, {axis: Stride(0, size) for axis, size in enumerate(shape)})


def _within(indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """An index into padding becomes -1, which fails the check against the padded size."""

    def body(index: Scalar, size: Scalar) -> Scalar:
        return index.to(np.int64).where(index.to(np.int64).compare("lt", size), -1)

    return elementwise(body, indices, constant(sizes), dtype=np.int64) if is_ranged(sizes) else indices


def _neutral(combine: str | Combine, x: Tensor) -> float:
    """The update that changes nothing. A function comes only with fixed sizes, which need none."""
    if not isinstance(combine, str):
        return 0
    if combine not in ("add", "mul", "max", "min"):
        raise CompileError(f"the reduction '{combine}' is not supported")
    return -0.0 if combine == "add" and is_floating(x.dtype) else identity_of(combine, x.dtype)
