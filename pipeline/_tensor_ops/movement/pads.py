"""Padding with a constant, as a model asks for it. `relayout` has the padding that ranges bring."""

from collections.abc import Sequence

import numpy as np

from pipeline._tensor_ops.conditions import require_at_most
from pipeline._tensor_ops.movement.reshapes import replace_axis, reshape
from pipeline._tensor_ops.movement.slices import ReadAlong, narrowed, sliced, tabulate_along
from pipeline._tensor_ops.relayout import compact, masked, resized
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_ir import build, tensors
from pipeline_ir.dtypes import element_type
from pipeline_ir.ranges import are_below
from pipeline_ir.sizes import is_ranged, maximum, minimum, most, padded_shape


def pad(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    """Pads the last axes. A negative amount crops."""
    before, after = ([0] * (x.rank - len(amounts)) + list(amounts) for amounts in (before, after))
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    require_at_most(0, minimum(0, *shape), f"a tensor of shape {x.shape} cannot be cropped to {shape}")
    crops = {}
    for axis, (low, size, high) in enumerate(zip(before, x.shape, after, strict=True)):
        if not is_ranged([low, size, high]):
            crops[axis], before[axis] = slice(max(-low, 0), max(size + min(high, 0), 0)), max(low, 0)
        elif is_ranged([low]) or low < 0:
            x, before[axis] = _shifted(x, axis, low, shape[axis], value), 0
    x = sliced(x, crops)
    if x.size == 0:
        return full(shape, value, x.dtype)
    if x.array is not None and not is_ranged(shape) and shape != x.shape:
        array = np.full(shape, value, x.dtype)
        array[tuple(slice(low, low + size) for low, size in zip(before, x.shape, strict=True))] = x.array
        return constant(array)
    if not (changed := [axis for axis, size in enumerate(x.shape) if before[axis] or shape[axis] != size]):
        return x
    # What follows the last valid element may be padding of its own, which has to hold the value too.
    grown = [axis for axis in changed if most(shape[axis] - before[axis] - x.shape[axis]) > 0]
    x = masked(compact(x, changed), value, grown)
    axes = [shape[axis] if axis in changed else extent for axis, extent in enumerate(x.extents)]
    sizes = zip(padded_shape(axes), before, x.padded_shape, strict=True)
    after, whole = [max(total - low - size, 0) for total, low, size in sizes], x.padded
    if any(before + after):
        whole = tensors.pad(whole, before, after, build.scalar(value, element_type(x.dtype)))
    return Tensor(resized(whole, padded_shape(axes)), x.dtype, axes)


def dilated(x: Tensor, steps: Sequence[int], value: float = 0) -> Tensor:
    """With the elements of each axis so many places apart, and the value between them."""
    for axis, (size, step) in enumerate(zip(x.shape, steps, strict=True)):
        if step != 1:
            apart = reshape(x, replace_axis(x.shape, axis, size, 1))
            gaps = [step - 1, *[0] * (x.rank - axis - 1)]
            x = reshape(pad(apart, [], gaps, value), replace_axis(x.shape, axis, size * step))
            x = narrowed(x, axis, 0, maximum((size - 1) * step + 1, 0))
    return x


def _shifted(x: Tensor, axis: int, by: int, length: int, value: float) -> Tensor:
    def element(position: Scalar, read: ReadAlong) -> Scalar:
        is_inside = Scalar(are_below([((position - by).value, x.shape[axis])]))
        return read(x, position - by).where(is_inside, value)

    if x.size == 0:
        return full(replace_axis(x.shape, axis, length), value, x.dtype)
    return tabulate_along(x, axis, length, element)
