"""Reading at indices. One that is out of range is an error: at once if it is known, else after the run.

With `from_back`, a negative index counts from the end of its axis.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from pipeline._tensor_ops.loops import Access, generic
from pipeline._tensor_ops.movement import narrowed, repeat, replace_axis, reshape, selected
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Shape, Tensor, broadcast_shapes, constant, full
from pipeline_errors import ModelError
from pipeline_ir.build import broadcast_indexing
from pipeline_ir.dtypes import Array
from pipeline_ir.sizes import is_ranged


def gather(x: Tensor, shape: Sequence[int], coordinates: Sequence[int | Access], from_back: bool) -> Tensor:
    """The general form. Each axis of `x` is indexed by an axis of the result, or by a tensor of indices.

    `result[i, j] = x[ids[i], j]` has the coordinates `[(ids, [0]), 1]`.
    """
    if x.size == 0 and 0 not in shape:
        raise ModelError("it gathers from an empty tensor")

    def element(*indices: Scalar) -> Scalar:
        remaining = iter(indices)

        def position(coordinate: int | Access, size: int) -> Scalar:
            if isinstance(coordinate, int):
                return Scalar.loop_index(coordinate)
            return (from_front(next(remaining), size) if from_back else next(remaining)).to_index()

        return x.at(*map(position, coordinates, x.shape))

    return generic(element, [access for access in coordinates if not isinstance(access, int)], shape, x.dtype)


def indexed(x: Tensor, indices: Mapping[int, Tensor], from_back: bool = True) -> Tensor:
    """numpy's `x[indices]`, with integer indices by axis."""
    shape, batch = indexed_shape(x, indices)
    others = (loop for loop in range(len(shape)) if loop not in batch)
    coordinates: list[int | Access] = [
        (indices[axis], broadcast_indexing(indices[axis].shape, shape[batch.start : batch.stop], batch))
        if axis in indices
        else next(others)
        for axis in range(x.rank)
    ]
    return gather(x, shape, coordinates, from_back)


def indexed_shape(x: Tensor, indices: Mapping[int, Tensor]) -> tuple[Shape, range]:
    """The shape of `x[indices]`, and which of its axes are those of the indices.

    As in numpy, these take the place of the indexed axes if those are adjacent, and otherwise come first.
    """
    batch = broadcast_shapes(*(index.shape for index in indices.values()))
    rest = [size for axis, size in enumerate(x.shape) if axis not in indices]
    start = min(indices) if max(indices) - min(indices) == len(indices) - 1 else 0
    return (*rest[:start], *batch, *rest[start:]), range(start, start + len(batch))


def gather_elements(x: Tensor, indices: Tensor, axis: int, from_back: bool = True) -> Tensor:
    """`result[i, j] = x[i, indices[i, j]]` for an `axis` of 1, at any rank."""
    access = indices, range(indices.rank)
    return gather(x, indices.shape, [access if n == axis else n for n in range(x.rank)], from_back)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """numpy's `take`."""
    return indexed(x, {axis: indices}) if indices.array is None else take_known(x, indices.array, axis)


def take_known(x: Tensor, indices: Array | int, axis: int) -> Tensor:
    """`take` with known indices, as a slice or a broadcast where they form one."""
    indices = np.asarray(indices)
    size, shape = x.shape[axis], replace_axis(x.shape, axis, *indices.shape)
    if indices.size == 0:
        return full(shape, 0, x.dtype)
    if is_ranged([size]):
        if indices.size == 1:
            return reshape(selected(x, axis, indices.item()), shape)
        return indexed(x, {axis: constant(indices)})
    indices = known_indices(indices, size)
    if x.known is not None and not x.is_ranged:
        return x.folded(np.take(x.known, indices, axis))
    flat, first = indices.ravel(), int(indices.flat[0])
    if np.array_equal(flat, np.arange(first, first + flat.size)):
        return reshape(narrowed(x, axis, first, flat.size), shape)
    if np.array_equal(flat, np.arange(size).repeat(flat.size // size)):
        return reshape(repeat(x, axis, flat.size // size), shape)
    return indexed(x, {axis: constant(indices)}, from_back=False)


def unstack(x: Tensor, axis: int) -> list[Tensor]:
    """numpy's `unstack`: the slices along an axis, each without that axis."""
    return [take_known(x, position, x.axis(axis)) for position in range(x.shape[axis])]


def known_indices(indices: Array, sizes: int | Shape) -> Array:
    """Checked, counted from the front, and in 32 bits."""
    wrong = (indices < -np.asarray(sizes)) | (indices >= sizes)
    if wrong.any():
        raise ModelError(f"the index {indices[wrong].flat[0]} is out of range for a size of {sizes}")
    return np.asarray(indices % sizes, np.int32)


def from_front(index: Scalar, size: int | Scalar) -> Scalar:
    """A run-time index that may count from the back, counted from the front."""
    return (index + size).where(index.compare("lt", 0), index)
