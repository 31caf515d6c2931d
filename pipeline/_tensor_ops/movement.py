"""Ops that only move elements. On a constant they fold, so weights keep their own type."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from pipeline._tensor_ops import ranged
from pipeline._tensor_ops.conditions import require_at_most, require_equal_products, require_zero
from pipeline._tensor_ops.loops import elementwise, generic
from pipeline._tensor_ops.relayout import reshaped
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Shape, Tensor, constant, full
from pipeline_errors import ModelError
from pipeline_ir import build, tensors
from pipeline_ir.dtypes import Array, element_type
from pipeline_ir.sizes import is_ranged, maximum, minimum


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """One size may be -1."""
    known = math.prod(size for size in shape if size != -1)
    target = tuple(x.size // (1 if known == 0 else known) if size == -1 else size for size in shape)
    if math.prod(target) != x.size:
        message = f"a tensor of shape {x.shape} cannot be reshaped to {tuple(shape)}"
        require_equal_products(x.shape, target, message)
    if target == x.shape:
        return x
    if is_ranged(x.shape, target):
        return reshaped(x, target)
    if x.known is not None:
        return constant(x.known.reshape(target), x.dtype)
    return Tensor(tensors.reshape(x.value, target), x.dtype)


def replace_axis(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector or a scalar, shaped to broadcast along one axis of a tensor of that rank."""
    return reshape(vector, () if vector.size == 1 else (vector.size, *[1] * (rank - axis - 1)))


def transpose(x: Tensor, permutation: Sequence[int]) -> Tensor:
    if sorted(permutation) != list(range(x.rank)):
        raise ModelError(f"{list(permutation)} does not permute the axes of a tensor of rank {x.rank}")
    if list(permutation) == sorted(permutation):
        return x
    if x.known is not None and not x.is_ranged:
        return constant(x.known.transpose(permutation), x.dtype)
    return Tensor(
        tensors.transpose(x.padded, permutation), x.dtype, [x.extents[each] for each in permutation]
    )


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != x.axis(source)]
    order.insert(x.axis(destination), x.axis(source))
    return transpose(x, order)


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    if x.shape == shape:
        return x
    if x.known is not None and x.size == 1:
        return full(shape, x.known.reshape(()), x.dtype)
    return elementwise(lambda element: element, x, shape=shape)


def repeat(x: Tensor, axis: int, times: int) -> Tensor:
    """Each element along the axis, so many times in a row."""
    if times == 1:
        return x
    size = x.shape[axis]
    spread = broadcast(
        reshape(x, replace_axis(x.shape, axis, size, 1)), replace_axis(x.shape, axis, size, times)
    )
    return reshape(spread, replace_axis(x.shape, axis, size * times))


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    axis = parts[0].axis(axis)
    parts = [part for part in parts if part.size != 0] or parts
    if any(part.is_ranged for part in parts) and len({(part.rank, part.dtype) for part in parts}) == 1:
        return ranged.concat(parts, axis)
    if len({(replace_axis(part.shape, axis), part.dtype) for part in parts}) > 1:
        raise ModelError(f"the shapes {[part.shape for part in parts]} cannot be joined along axis {axis}")
    if len(parts) == 1:
        return parts[0]
    arrays = [part.known for part in parts if part.known is not None]
    if len(arrays) == len(parts):
        return constant(np.concatenate(arrays, axis), parts[0].dtype)
    return Tensor(tensors.concat([part.value for part in parts], axis), parts[0].dtype)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    axis %= parts[0].rank + 1
    return concat([reshape(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts], axis)


def sliced(x: Tensor, slices: dict[int, slice]) -> Tensor:
    """Python's slices, by axis."""
    by_axis = {x.axis(axis): each for axis, each in slices.items()}
    if x.is_ranged or is_ranged(*((each.start, each.stop) for each in slices.values())):
        for axis, part in by_axis.items():
            x = ranged.stretch(x, axis, *ranged.positions_in(part, x.shape[axis]))
        return x
    if x.known is not None:
        return constant(x.known[tuple(by_axis.get(axis, slice(None)) for axis in range(x.rank))], x.dtype)
    ranges = [range(size)[by_axis.get(axis, slice(None))] for axis, size in enumerate(x.shape)]
    shape = tuple(map(len, ranges))
    if 0 in shape:
        return full(shape, 0, x.dtype)
    if shape != x.shape:
        offsets = [min(each[0], each[-1]) for each in ranges]
        strides = [abs(each.step) if len(each) > 1 else 1 for each in ranges]
        x = Tensor(tensors.extract_slice(x.value, offsets, shape, strides), x.dtype)
    for axis, each in enumerate(ranges):
        if each.step < 0:
            x = take_known(x, np.arange(len(each))[::-1], axis)
    return x


def split(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    axis, message = x.axis(axis), f"an axis of size {x.shape[axis]} cannot be split into {list(sizes)}"
    require_zero(sum(sizes) - x.shape[axis], message)
    require_at_most(0, minimum(0, *sizes), message)
    starts = itertools.accumulate(sizes, initial=0)
    return [narrowed(x, axis, start, size) for size, start in zip(sizes, starts, strict=False)]


def narrowed(x: Tensor, axis: int, start: int, length: int) -> Tensor:
    """So many elements from `start` on, which must all be there."""
    if x.is_ranged or is_ranged([start, length]):
        return ranged.stretch(x, axis, start, length, 1)
    return sliced(x, {axis: slice(start, start + length)})


def selected(x: Tensor, axis: int, index: int) -> Tensor:
    """One element along the axis, which stays with a size of 1."""
    return narrowed(x, axis, start_of(index, x.shape[axis]), 1)


def start_of(index: int, size: int) -> int:
    """An index that may count from the back, counted from the front."""
    start = index + size if index < 0 else index
    message = f"the index {index} is out of range for a size of {size}"
    require_at_most(maximum(start + 1, size - start), size, message)
    return start


def pad(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    """Pads the last axes. A negative amount crops."""
    before, after = ([0] * (x.rank - len(amounts)) + list(amounts) for amounts in (before, after))
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    require_at_most(0, minimum(0, *shape), f"a tensor of shape {x.shape} cannot be cropped to {shape}")
    if is_ranged(x.shape, before, after):
        return ranged.pad(x, before, shape, value)
    crops = zip(before, after, x.shape, strict=True)
    x = sliced(
        x,
        {
            axis: slice(max(-low, 0), max(size + min(high, 0), 0))
            for axis, (low, high, size) in enumerate(crops)
        },
    )
    before, after = ([max(amount, 0) for amount in amounts] for amounts in (before, after))
    if x.size == 0:
        return full(shape, value, x.dtype)
    if shape == x.shape:
        return x
    if x.array is not None:
        padded = np.full(shape, value, x.dtype)
        padded[tuple(slice(low, low + size) for low, size in zip(before, x.shape, strict=True))] = x.array
        return constant(padded)
    return Tensor(tensors.pad(x.value, before, after, build.scalar(value, element_type(x.dtype))), x.dtype)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """numpy's `take`."""
    if indices.array is not None:
        return take_known(x, indices.array, axis)
    return _gather(x, indices, axis, may_be_negative=True)


def take_known(x: Tensor, indices: Array, axis: int) -> Tensor:
    """`take` with known indices, as a slice or a broadcast where they form one."""
    size, shape = x.shape[axis], replace_axis(x.shape, axis, *indices.shape)
    if indices.size == 0:
        return full(shape, 0, x.dtype)
    if is_ranged([size]):
        if indices.size == 1:
            return reshape(selected(x, axis, indices.item()), shape)
        return _gather(x, constant(indices), axis, may_be_negative=True)
    indices = known_indices(indices, size)
    if x.known is not None and not x.is_ranged:
        return constant(np.take(x.known, indices, axis), x.dtype)
    flat, first = indices.ravel(), int(indices.flat[0])
    if np.array_equal(flat, np.arange(first, first + flat.size)):
        return reshape(sliced(x, {axis: slice(first, first + flat.size)}), shape)
    if np.array_equal(flat, np.arange(size).repeat(flat.size // size)):
        return reshape(repeat(x, axis, flat.size // size), shape)
    return _gather(x, constant(indices), axis, may_be_negative=False)


def known_indices(indices: Array, sizes: int | Shape) -> Array:
    """Checked, counted from the front, and narrow."""
    wrong = (indices < -np.asarray(sizes)) | (indices >= sizes)
    if wrong.any():
        raise ModelError(f"the index {indices[wrong].flat[0]} is out of range for a size of {sizes}")
    return np.asarray(indices % sizes, np.int32)


def from_front(index: Scalar, size: int | Scalar) -> Scalar:
    """A run-time index that may count from the back."""
    return (index + size).where(index.compare("lt", 0), index)


def _gather(x: Tensor, indices: Tensor, axis: int, may_be_negative: bool) -> Tensor:
    shape = replace_axis(x.shape, axis, *indices.shape)
    if x.size == 0 and 0 not in shape:
        raise ModelError("it gathers from an empty tensor")

    def body(index: Scalar) -> Scalar:
        position = from_front(index, x.shape[axis]) if may_be_negative else index
        inner = range(axis + indices.rank, len(shape))
        return x.at(*map(Scalar.loop_index, range(axis)), position.to_index(), *map(Scalar.loop_index, inner))

    return generic(body, [(indices, range(axis, axis + indices.rank))], shape, x.dtype)
