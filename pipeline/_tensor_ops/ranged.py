"""Slices, concats and pads with ranges. What starts at a fixed place is a view, and the rest a gather."""

import functools
from collections.abc import Callable, Sequence

from pipeline._tensor_ops.conditions import agree, require_at_most
from pipeline._tensor_ops.loops import generic
from pipeline._tensor_ops.relayout import compact, masked, resized, with_extents
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_ir import build, tensors
from pipeline_ir.dtypes import element_type
from pipeline_ir.ranges import are_below
from pipeline_ir.sizes import Extent, is_ranged, least, maximum, minimum, most, padded_shape


def positions_in(part: slice, size: int) -> tuple[int, int, int]:
    """The start, the length and the step of a slice, by Python's rules."""
    step = int(part.step or 1)

    def clamped(given: int | None, default: int, low: int, high: int) -> int:
        if given is None:
            return default
        # Exporters write the largest integer for "to the end".
        given = given if is_ranged([given]) else max(-most(size) - 1, min(given, most(size)))
        if least(given) < 0 < most(given):
            require_at_most(0, given, f"a slice takes {given} to count from the start")
            return minimum(given, high)
        return maximum(given + size, low) if given < 0 else minimum(given, high)

    if step > 0:
        # A start past the end leaves a length of 0, and may then stay where it is.
        start = clamped(part.start, 0, 0, most(size))
        return start, maximum((clamped(part.stop, size, 0, size) - start + step - 1) // step, 0), step
    start = clamped(part.start, size - 1, -1, size - 1)
    return start, maximum((start - clamped(part.stop, -1, -1, size - 1) - step - 1) // -step, 0), step


def stretch(x: Tensor, axis: int, start: int, length: int, step: int) -> Tensor:
    shape = [length if each == axis else size for each, size in enumerate(x.shape)]
    if (start, length, step) == (0, x.shape[axis], 1):
        return x
    if 0 in map(most, shape):
        return full([size if most(size) else 0 for size in shape], 0, x.dtype)
    if not isinstance(start, int) or step < 0:
        return _along(shape, axis, x, lambda position, read: read(x, position * step + start))
    x = compact(x, [axis])
    positions = [range(size) for size in x.padded_shape]
    positions[axis] = positions[axis][start::step][: most(length)]
    extents = [length if each == axis else old for each, old in enumerate(x.extents)]
    if x.array is not None and x.array.shape[axis] >= start + (most(length) - 1) * step + 1:
        part = x.array[tuple(slice(each.start, each.stop, each.step) for each in positions)]
        return Tensor(part, x.dtype, extents)
    return Tensor(resized(tensors.take(x.padded, positions), padded_shape(extents)), x.dtype, extents)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    axes = enumerate(zip(*(part.shape for part in parts), strict=True))
    shape = [sum(sizes) if each == axis else functools.reduce(agree, sizes) for each, sizes in axes]
    if len(parts) == 1:
        return parts[0]
    if not is_ranged(part.shape[axis] for part in parts[:-1]):
        shared = [old if size == shape[n] else shape[n] for n, (old, size) in enumerate(_axes_of(parts[-1]))]
        parts = [with_extents(x, [*shared[:axis], x.shape[axis], *shared[axis + 1 :]]) for x in parts]
        shared[axis] = shape[axis]
        whole = tensors.concat([part.padded for part in parts], axis)
        return Tensor(resized(whole, padded_shape(shared)), parts[0].dtype, shared)

    def element(position: Scalar, read: _Read) -> Scalar:
        result, start = read(parts[0], position), parts[0].shape[axis]
        for part in parts[1:]:
            result = read(part, position - start).where(position.compare("ge", start), result)
            start += part.shape[axis]
        return result

    return _along(shape, axis, parts[0], element)


def pad(x: Tensor, before: Sequence[int], shape: Sequence[int], value: float) -> Tensor:
    """To `shape`, with so many elements in front along each axis."""
    for axis in (axis for axis, low in enumerate(before) if least(low) < 0 or is_ranged([low])):
        x = _shifted(x, axis, before[axis], shape[axis], value)
    before = [low if isinstance(low, int) and low > 0 else 0 for low in before]
    changed = [axis for axis, size in enumerate(x.shape) if before[axis] or shape[axis] != size]
    grown = [axis for axis in changed if most(shape[axis] - before[axis] - x.shape[axis]) > 0]
    x = masked(compact(x, changed), value, grown)
    extents = [shape[axis] if axis in changed else old for axis, old in enumerate(x.extents)]
    after = [
        max(total - low - size, 0)
        for total, low, size in zip(padded_shape(extents), before, x.padded_shape, strict=True)
    ]
    filler = build.scalar(value, element_type(x.dtype))
    whole = tensors.pad(x.padded, before, after, filler) if any(before + after) else x.padded
    return Tensor(resized(whole, padded_shape(extents)), x.dtype, extents)


# Reads a tensor at the point at hand, but for this position along one axis. Any position is safe.
_Read = Callable[[Tensor, Scalar], Scalar]


def _shifted(x: Tensor, axis: int, by: int, length: int, value: float) -> Tensor:
    def element(position: Scalar, read: _Read) -> Scalar:
        is_inside = Scalar(are_below([((position - by).value, x.shape[axis])]))
        return read(x, position - by).where(is_inside, value)

    shape = [length if each == axis else size for each, size in enumerate(x.shape)]
    return _along(shape, axis, x, element) if x.size != 0 else full(shape, value, x.dtype)


def _along(
    shape: Sequence[int], axis: int, like: Tensor, element: Callable[[Scalar, _Read], Scalar]
) -> Tensor:
    def read(x: Tensor, position: Scalar) -> Scalar:
        if not is_ranged([x.shape[axis]]):
            position = position.apply("arith.minui", x.shape[axis] - 1)
        return x.unchecked_at(
            *(position if each == axis else Scalar.loop_index(each) for each in range(x.rank))
        )

    return generic(lambda: element(Scalar.loop_index(axis), read), [], shape, like.dtype)


def _axes_of(x: Tensor) -> list[tuple[Extent, int]]:
    return list(zip(x.extents, x.shape, strict=True))
