"""Setting the padding of a tensor, and moving its valid elements to other extents.

In the pictures, `x` is a valid element and `.` is padding. Tensors of fixed sizes pass through unchanged.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops.masks import flatten, is_valid, mask_body, unflatten
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir import build, tensors
from pipeline_ir.dtypes import element_type
from pipeline_ir.sizes import Axis, extents_of, is_ranged, padded_shape
from pipeline_ir.sizes.extent import reshaped_extents


def masked(x: Tensor, filler: float, axes: Iterable[int] | None = None) -> Tensor:
    """With `filler` in the padding of these axes, by default of all."""
    axes = range(x.rank) if axes is None else axes
    if not (loops := {axis: x.extents[axis] for axis in axes if is_ranged([x.shape[axis]])}):
        return x

    def body(element: ir.Value) -> ir.Value:
        return build.apply("arith.select", is_valid(loops), element, build.scalar(filler, element.type))

    return x.alike(build.elementwise([x.padded], element_type(x.dtype), body))


def filled(x: Tensor, filler: float) -> Tensor:
    """`masked`, as a tensor of the padded shape, for code that takes only fixed sizes."""
    return Tensor(masked(x, filler).padded, x.dtype) if x.is_ranged else x


def overlaid(x: Tensor, base: ir.Value) -> ir.Value:
    """`base`, with the valid elements of `x` written over the start of each axis."""
    x = compact(x)
    elements = resized(x.padded, base.type.shape)
    if not x.is_ranged:
        return elements

    def body(new: ir.Value, old: ir.Value) -> ir.Value:
        return build.apply("arith.select", is_valid(dict(enumerate(x.extents))), new, old)

    return build.elementwise([elements, base], element_type(x.dtype), body)


def compact(x: Tensor, axes: Iterable[int] | None = None) -> Tensor:
    """With the padding of these axes at their end, by default of all: `xx.xx.` becomes `xxxx..`."""
    if not x.is_ranged:
        return x
    chosen = set(range(x.rank) if axes is None else axes)
    return with_extents(x, [old.valid if axis in chosen else old for axis, old in enumerate(x.extents)])


def with_extents(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """The same elements in other extents. Each size must be known, or required, to be what it was."""
    if (extents := extents_of(axes)) == x.extents:
        return x
    if x.is_splat or x.size == 0:
        return _splat_as(x, extents)
    if all(
        old == new or (old.is_prefix and new.is_prefix) for old, new in zip(x.extents, extents, strict=True)
    ):
        return Tensor(resized(x.padded, padded_shape(extents)), x.dtype, extents)
    return _copied(x, extents, lambda at: at)


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """`reshape` with ranges. It is a view if the padding can stay in place, and otherwise a copy."""
    if x.is_splat or 0 in (*x.shape, *shape):
        return _splat_as(x, shape)
    if (extents := reshaped_extents(x.extents, shape)) is not None:
        return Tensor(tensors.reshape(x.padded, padded_shape(extents)), x.dtype, extents)
    if 1 in x.shape or 1 in shape:
        source, target = ([size for size in sizes if size != 1] or [1] for sizes in (x.shape, shape))
        if (source, target) != (list(x.shape), list(shape)):
            return reshaped(reshaped(reshaped(x, source), target), shape)
    # Axes that both shapes start or end with stay out of the copy's divisions.
    shorter = min(x.rank, len(shape)) - 1
    head = next((n for n in range(shorter) if x.shape[n] != shape[n]), shorter)
    tail = next((n for n in range(shorter - head) if x.shape[-1 - n] != shape[-1 - n]), shorter - head)
    old, new = x.shape[head : x.rank - tail], shape[head : len(shape) - tail]
    axes: list[Axis] = [*x.extents[:head], *new, *x.extents[x.rank - tail :]]
    if len(old) == len(new) == 1:
        return with_extents(x, axes)
    end = head + len(new)
    return _copied(x, axes, lambda at: [*at[:head], *unflatten(flatten(at[head:end], new), old), *at[end:]])


def resized(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    """Cut, or grown with zeros, at the end of each axis."""
    cut = tensors.take_ranges(
        value, [range(min(sizes)) for sizes in zip(value.type.shape, shape, strict=True)]
    )
    return tensors.pad_to(cut, shape, 0)


def resized_flat(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    """`resized` for a packed input or result, whose valid elements are contiguous from its start."""
    if list(value.type.shape) == list(shape):
        return value
    if 0 in (*value.type.shape, *shape):
        return build.fill(shape, build.scalar(0, value.type.element_type))
    flat = tensors.reshape(value, [math.prod(value.type.shape)])
    return tensors.reshape(resized(flat, [math.prod(shape)]), shape)


def unpacked(value: ir.Value, dtype: np.typing.DTypeLike, shape: Sequence[int]) -> Tensor:
    """An entry point's input, as a tensor. The caller has *packed* it: all its padding is at the very end."""
    if not is_ranged(shape):
        return Tensor(value, dtype)
    _, *fixed = merged = _merge_ranged_axes(shape)
    rows = tensors.reshape(value, [math.prod(value.type.shape) // math.prod(fixed), *fixed])
    return reshaped(Tensor(resized(rows, padded_shape(merged)), dtype, merged), shape)


def packed(x: Tensor) -> ir.Value:
    """An entry point's result, packed in the same way."""
    if not x.is_ranged or x.size == 0:
        return x.padded
    _, *fixed = merged = _merge_ranged_axes(x.shape)
    rows = compact(reshaped(x, merged))
    return resized(rows.padded, [math.prod(padded_shape(x.shape)) // math.prod(fixed), *fixed])


def _merge_ranged_axes(shape: Sequence[int]) -> list[int]:
    """With one axis for all up to the last that has a range: `[b, 2, n, 8]` gives `[2 * b * n, 8]`."""
    end = max(axis for axis, size in enumerate(shape) if is_ranged([size])) + 1
    return [math.prod(shape[:end]), *shape[end:]]


def _splat_as(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """For a tensor whose elements are all one known number, or that has none."""
    element = np.asarray(x.known).flat[:1].reshape(()) if x.is_splat else np.zeros((), x.dtype)
    return Tensor(np.broadcast_to(element, padded_shape(axes)), x.dtype, axes)


def _copied(x: Tensor, axes: Sequence[Axis], source: Callable[[list[ir.Value]], list[ir.Value]]) -> Tensor:
    """`source` maps the index of a valid element in the result to its index in `x`."""
    value = build.generate(
        padded_shape(axes), element_type(x.dtype), lambda at: x.unchecked_at(*map(Scalar, source(at))).value
    )
    mask_body(value.owner.operation, axes)
    return Tensor(value, x.dtype, axes)
