"""Pads whose amounts and filler are tensors, and pads that repeat the tensor's own elements."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from pipeline._tensor_ops.arithmetic import add, cast, compare, logical_and, subtract, where
from pipeline._tensor_ops.computed import axis_name, known_size, size_from
from pipeline._tensor_ops.gather import take, take_known
from pipeline._tensor_ops.loops import elementwise
from pipeline._tensor_ops.movement import along, dilated, pad, replace_axis
from pipeline._tensor_ops.positions import positions
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.scalar_functions import floored_remainder
from pipeline._tensor_ops.tensor import Tensor, constant, full
from pipeline_errors import ModelError
from pipeline_ir.sizes import Dim, is_ranged

# As in numpy's `pad`.
Mode = Literal["edge", "reflect", "symmetric", "wrap"]


def padded_by(
    x: Tensor, amounts: Mapping[int, tuple[Tensor, Tensor]], filler: Tensor | Mode, name: str
) -> Tensor:
    """`amounts` has what goes before and after, by axis. A negative one crops, before anything is padded."""
    before, after = [0] * x.rank, [0] * x.rank
    for axis, ends in amounts.items():
        low, high = map(known_size, ends)
        if (
            low is not None
            and high is not None
            and (isinstance(filler, Tensor) or not is_ranged([low, high]))
        ):
            before[axis], after[axis] = low, high
            continue
        length = size_from(add(add(*ends), x.shape[axis]), axis_name(name, axis, len(amounts)))
        if isinstance(filler, Tensor):
            x = _shifted(x, axis, ends[0], length, filler)
        else:
            x = _padded_from_itself(x, axis, *ends, length, filler)
    if isinstance(filler, Tensor):
        return padded_with(x, before, after, filler)
    x = pad(x, np.minimum(before, 0).tolist(), np.minimum(after, 0).tolist())
    for axis in amounts:
        size, low, high = x.shape[axis], max(before[axis], 0), max(after[axis], 0)
        if size == 0:
            raise ModelError("it pads from an empty axis")
        if not is_ranged([size]):
            x = take_known(x, np.pad(np.arange(size), (low, high), filler), axis)
        elif low or high:
            x = _padded_from_itself(x, axis, constant(low), constant(0), low + size + high, filler)
    return x


def padded_with(
    x: Tensor, before: Sequence[Dim], after: Sequence[Dim], filler: Tensor, steps: Sequence[int] = ()
) -> Tensor:
    """`pad`, with a filler of rank 0 that may depend on the data. `steps` first move the elements apart."""
    if filler.array is not None:
        value = filler.array.item()
        return pad(dilated(x, steps, value) if steps else x, before, after, value)
    if all(amount == 0 for amount in (*before, *after)) and set(steps) <= {1}:
        return x
    is_inside = padded_with(full(x.shape, True, np.bool_), before, after, constant(False), steps)
    return where(is_inside, padded_with(x, before, after, constant(0, x.dtype), steps), filler)


def _shifted(x: Tensor, axis: int, by: Tensor, length: Dim, filler: Tensor) -> Tensor:
    """The axis at a new length, with its elements moved on by so many places, and `filler` around them."""
    if x.size == 0:
        return elementwise(lambda value: value, filler, shape=replace_axis(x.shape, axis, length))
    sources = subtract(positions(length, 0, 1, np.int32), cast(by, np.int32))
    is_inside = logical_and(compare("ge", sources, 0), compare("lt", sources, x.shape[axis]))

    def element(source: Scalar, inside: Scalar, otherwise: Scalar) -> Scalar:
        at = [Scalar.loop_index(loop) for loop in range(x.rank)]
        at[axis] = source.where(inside, 0).to_index()
        return x.unchecked_at(*at).where(inside, otherwise)

    operands = (along(vector, axis, x.rank) for vector in (sources, is_inside))
    return elementwise(element, *operands, filler, dtype=x.dtype, shape=replace_axis(x.shape, axis, length))


def _padded_from_itself(
    x: Tensor, axis: int, before: Tensor, after: Tensor, length: Dim, mode: Mode
) -> Tensor:
    def source(*amounts: Scalar) -> Scalar:
        low, high, place = (number.to(np.int32) for number in (*amounts, Scalar.loop_index(0)))
        start = (-low).binary("max", 0)
        size, at = high.binary("min", 0) + x.shape[axis] - start, place - low - start
        if mode == "edge":
            return start + at.clamp(0, size - 1)
        if mode == "wrap":
            return start + floored_remainder(at, size.binary("max", 1))
        repeats_edges = int(mode == "symmetric")
        period = ((size + (repeats_edges - 1)) * 2).binary("max", 1)
        at = floored_remainder(at, period)
        return start + at.binary("min", period - at - repeats_edges)

    return take(x, elementwise(source, before, after, dtype=np.int32, shape=(length,)), axis)
