"""Moving the live elements of a tensor with ranges, and setting its dead ones."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from torch_mlir import ir

from pipeline._tensor_ops.extents import Extent, confine, is_valid, join, padded_size, regrouped, split
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir import build, tensors
from pipeline_ir.dtypes import element_type
from pipeline_ir.sizes import is_ranged


def masked(x: Tensor, filler: float, axes: Iterable[int] | None = None) -> Tensor:
    """With `filler` wherever it is dead along one of the axes, by default along any."""
    loops = {axis: x.extents[axis] for axis in (range(x.rank) if axes is None else axes)}
    if not is_ranged(*loops.values()):
        return x

    def body(element: ir.Value) -> ir.Value:
        return build.apply("arith.select", is_valid(loops), element, build.scalar(filler, element.type))

    return x.alike(build.elementwise([x.padded], element_type(x.dtype), body))


def overlaid(x: Tensor, base: ir.Value) -> ir.Value:
    """The live elements of `x` at the start of each axis of `base`, which keeps the rest along any range."""
    x = compact(x)
    elements = fitted(x.padded, base.type.shape)
    if not x.is_ranged:
        return elements

    def body(new: ir.Value, old: ir.Value) -> ir.Value:
        return build.apply("arith.select", is_valid(dict(enumerate(x.extents))), new, old)

    return build.elementwise([elements, base], element_type(x.dtype), body)


def compact(x: Tensor, axes: Iterable[int] | None = None) -> Tensor:
    """With the live elements of these axes first, by default of each."""
    wanted = set(range(x.rank) if axes is None else axes)
    return laid_out(x, [(x.shape[axis],) if axis in wanted else each for axis, each in enumerate(x.extents)])


def laid_out(x: Tensor, axes: Sequence[Extent]) -> Tensor:
    """The same shape in other digits. Each size must be known, or required, to be what it was."""
    if list(x.extents) == list(axes):
        return x
    if x.is_splat or x.size == 0:
        return _known_as(x, axes)
    if all(old == new or len(old) == len(new) == 1 for old, new in zip(x.extents, axes, strict=True)):
        return Tensor(fitted(x.padded, list(map(padded_size, axes))), x.dtype, axes)
    return _gathered(x, axes, lambda at: at)


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """The numbers of elements must be known, or required, to be equal."""
    if x.is_splat or 0 in (*x.shape, *shape):
        return _known_as(x, [(size,) for size in shape])
    if (axes := regrouped(x.extents, shape)) is not None:
        return Tensor(tensors.reshape(x.padded, list(map(padded_size, axes))), x.dtype, axes)
    if 1 in x.shape or 1 in shape:
        plain, wanted = ([size for size in each if size != 1] or [1] for each in (x.shape, shape))
        if (plain, wanted) != (list(x.shape), list(shape)):
            return reshaped(reshaped(reshaped(x, plain), wanted), shape)
    # Axes that both shapes start or end with stay out of the divisions.
    shorter = min(x.rank, len(shape)) - 1
    head = next((n for n in range(shorter) if x.shape[n] != shape[n]), shorter)
    tail = next((n for n in range(shorter - head) if x.shape[-1 - n] != shape[-1 - n]), shorter - head)
    old, new = x.shape[head : x.rank - tail], shape[head : len(shape) - tail]
    axes = [*x.extents[:head], *((size,) for size in new), *x.extents[x.rank - tail :]]
    if len(old) == len(new) == 1:
        return laid_out(x, axes)
    end = head + len(new)
    return _gathered(x, axes, lambda at: [*at[:head], *split(join(at[head:end], new), old), *at[end:]])


def fitted(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    """Cut or grown at the end of each axis."""
    cut = tensors.take(value, [range(min(each)) for each in zip(value.type.shape, shape, strict=True)])
    return tensors.pad_to(cut, shape, 0)


def unpacked(value: ir.Value, dtype: np.typing.DTypeLike, shape: Sequence[int]) -> Tensor:
    """An input, whose live elements lie without gaps from its start."""
    if not is_ranged(shape):
        return Tensor(value, dtype)
    lines = _as_lines(shape)
    flat = tensors.reshape(value, [math.prod(value.type.shape) // math.prod(lines[1:]), *lines[1:]])
    extents = [(size,) for size in lines]
    return reshaped(Tensor(fitted(flat, list(map(padded_size, extents))), dtype, extents), shape)


def packed(x: Tensor) -> ir.Value:
    """A result, whose live elements must lie likewise."""
    if not x.is_ranged or x.size == 0:
        return x.padded
    lines = _as_lines(x.shape)
    return fitted(
        compact(reshaped(x, lines)).padded, [padded_size(x.shape) // math.prod(lines[1:]), *lines[1:]]
    )


def _as_lines(shape: Sequence[int]) -> list[int]:
    """With one axis for all up to the last that has a range."""
    end = max(axis for axis, size in enumerate(shape) if is_ranged([size])) + 1
    return [math.prod(shape[:end]), *shape[end:]]


def _known_as(x: Tensor, axes: Sequence[Extent]) -> Tensor:
    element = np.asarray(x.known).flat[:1].reshape(()) if x.is_splat else np.zeros((), x.dtype)
    return Tensor(np.broadcast_to(element, tuple(map(padded_size, axes))), x.dtype, axes)


def _gathered(
    x: Tensor, axes: Sequence[Extent], source: Callable[[list[ir.Value]], list[ir.Value]]
) -> Tensor:
    value = build.generate(
        list(map(padded_size, axes)), element_type(x.dtype), lambda at: x.near(*map(Scalar, source(at))).value
    )
    confine(value.owner.operation, axes)
    return Tensor(value, x.dtype, axes)
