"""Slices. One that runs forwards from a fixed position is a view, and any other is a copy."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pipeline._tensor_ops.conditions import require_at_most, require_zero
from pipeline._tensor_ops.loops import tabulate
from pipeline._tensor_ops.movement.reshapes import replace_axis
from pipeline._tensor_ops.relayout import compact, resized
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, full
from pipeline_ir import tensors
from pipeline_ir.sizes import Axis, is_ranged, least, maximum, minimum, most, padded_shape, span, symbols_of

# Reads a tensor at the point at hand, except for another position along one axis. Any position is safe.
ReadAlong = Callable[[Tensor, Scalar], Scalar]


class Stride(NamedTuple):
    """The positions `start`, `start + step`, and so on. Each of the three may be a range."""

    start: int
    length: int
    step: int = 1

    @staticmethod
    def of(part: slice, size: int) -> "Stride":
        """What a slice takes of an axis of that size, by Python's rules."""
        step = 1 if part.step is None else part.step if is_ranged([part.step]) else int(part.step)
        sign = 1 if most(step) > 0 else -1
        message = f"a slice takes its step {step} to be {'positive' if sign > 0 else 'negative'}"
        require_at_most(1, sign * step, message if is_ranged([step]) else "a slice's step cannot be zero")
        # Exporters write the largest integer for a step, too.
        step = sign * minimum(maximum(sign * step, 1), most(size) + 1)

        def clamped(given: int | None, default: int, low: int, high: int) -> int:
            if given is None:
                return default
            # Exporters write the largest integer for "to the end".
            given = given if is_ranged([given]) else max(-most(size) - 1, min(int(given), most(size)))
            is_measured = any(symbol.is_measured for symbol in symbols_of(given))
            if least(given) < 0 <= most(given) and (is_measured or most(given) == 0):
                # Which end it counts from depends on the call.
                either = minimum(maximum(given + size * minimum(maximum(-given, 0), 1), low), high)
                from_start = minimum(maximum(given, low), high)
                return from_start if span(either - from_start) == (0, 0) else either
            if least(given) < 0 < most(given):
                require_at_most(0, given, f"a slice takes {given} to count from the start")
                return minimum(given, high)
            return maximum(given + size, low) if given < 0 else minimum(given, high)

        if step > 0:
            # A start past the end leaves a length of 0, and may then stay where it is.
            start = clamped(part.start, 0, 0, most(size))
            distance = clamped(part.stop, size, 0, size) - start
        else:
            start = clamped(part.start, size - 1, -1, size - 1)
            distance = start - clamped(part.stop, -1, -1, size - 1)
        length = maximum((distance + abs(step) - 1) // abs(step), 0)
        return Stride(start, length, 1 if length == 1 else step)


def sliced(x: Tensor, slices: Mapping[int, slice]) -> Tensor:
    """Python's slices, by axis."""
    return strided(x, {x.axis(axis): Stride.of(part, x.shape[axis]) for axis, part in slices.items()})


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    return sliced(x, dict.fromkeys(axes, slice(None, None, -1)))


def narrowed(x: Tensor, axis: int, start: int, length: int) -> Tensor:
    """So many elements from `start` on, which must all be there."""
    return strided(x, {x.axis(axis): Stride(start, length)})


def selected(x: Tensor, axis: int, index: int) -> Tensor:
    """One element along the axis, which stays with a size of 1."""
    return narrowed(x, axis, start_of(index, x.shape[axis]), 1)


def start_of(index: int, size: int) -> int:
    """An index that may count from the back, counted from the front."""
    start = index + size if index < 0 else index
    message = f"the index {index} is out of range for a size of {size}"
    require_at_most(maximum(start + 1, size - start), size, message)
    return start


def split(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    axis, message = x.axis(axis), f"an axis of size {x.shape[axis]} cannot be split into {list(sizes)}"
    require_zero(sum(sizes) - x.shape[axis], message)
    require_at_most(0, minimum(0, *sizes), message)
    starts = itertools.accumulate(sizes, initial=0)
    return [narrowed(x, axis, start, size) for size, start in zip(sizes, starts, strict=False)]


def strided(x: Tensor, strides: Mapping[int, Stride]) -> Tensor:
    """The slice that takes these positions, by axis. They must all be there."""
    if not (strides := {axis: stride for axis, stride in strides.items() if stride != (0, x.shape[axis], 1)}):
        return x
    every = [strides.get(axis, Stride(0, size)) for axis, size in enumerate(x.shape)]
    if any(most(stride.length) == 0 for stride in every):
        return full([stride.length if most(stride.length) else 0 for stride in every], 0, x.dtype)
    if x.known is not None and not is_ranged(x.shape, *every):
        rest = x.known[tuple(slice(stride.start, None, stride.step) for stride in every)]
        return x.folded(rest[tuple(slice(stride.length) for stride in every)])
    # Copies come first. Of a view with a range, they would have to check that index too.
    views = {}
    for axis, stride in strides.items():
        if is_ranged([stride.start, stride.step]) or stride.step < 0:
            x = _copy(x, axis, stride)
        else:
            views[axis] = stride
    return _view(x, views) if views else x


def tabulate_along(
    like: Tensor, axis: int, length: int, element: Callable[[Scalar, ReadAlong], Scalar]
) -> Tensor:
    """A tensor like another, but of this length along the axis, which holds `element(position, read)`."""

    def at_point(*at: Scalar) -> Scalar:
        def read(x: Tensor, position: Scalar) -> Scalar:
            if not is_ranged([x.shape[axis]]):
                position = position.apply("arith.minui", x.shape[axis] - 1)
            return x.unchecked_at(*at[:axis], position, *at[axis + 1 :])

        return element(at[axis], read)

    return tabulate(replace_axis(like.shape, axis, length), like.dtype, at_point)


def _view(x: Tensor, strides: Mapping[int, Stride]) -> Tensor:
    x = compact(x, strides)
    axes, positions = list[Axis](x.extents), list(map(range, x.padded_shape))
    for axis, (start, length, step) in strides.items():
        axes[axis], positions[axis] = length, positions[axis][start::step][: most(length)]
    if x.array is not None and tuple(map(len, positions)) == padded_shape(axes):
        part = x.array[tuple(slice(r.start, r.stop, r.step) for r in positions)]
        return Tensor(part, x.dtype, axes).named(x.name)
    return Tensor(resized(tensors.take_ranges(x.padded, positions), padded_shape(axes)), x.dtype, axes)


def _copy(x: Tensor, axis: int, stride: Stride) -> Tensor:
    return tabulate_along(x, axis, stride.length, lambda at, read: read(x, at * stride.step + stride.start))
