"""Scatters that combine their updates, on tensors of fixed sizes.

They use no atomics: each element of the result looks for its own updates, and takes them in their order.
So every run rounds alike. `combine` takes the update first, and then the element so far.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from torch_mlir.dialects import cf

from pipeline._tensor_ops.lines import Combine, Point, as_position, binary_search, on_line, per_point
from pipeline._tensor_ops.loops import Access, for_loop, generic
from pipeline._tensor_ops.movement import replace_axis, reshape, transpose
from pipeline._tensor_ops.scalar import Scalar
from pipeline._tensor_ops.sort import sort
from pipeline._tensor_ops.tensor import Tensor
from pipeline_ir import build

# Up to this many updates on a line, each of its elements looks at them all. More are sorted first.
_FEW_UPDATES = 64
# lavapipe ends a loop after 65,535 steps, and one invocation may compute several elements.
_MOST_STEPS, _UNROLL = 4096, 32


def accumulate(x: Tensor, indices: Tensor, updates: Tensor, axes: Sequence[int], combine: Combine) -> Tensor:
    """The operands are those of `scatter`. The indexed axes are merged into one, to accumulate along it."""

    def row(at: Point) -> Scalar:
        number = Scalar(build.scalar(0, np.int32))
        for column, axis in enumerate(axes):
            coordinate = checked_index(indices.unchecked_at(at[0], as_position(column)), x.shape[axis])
            number = number * x.shape[axis] + coordinate
        return number

    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    moved, (count, *rest) = transpose(x, order), updates.shape
    rows = reshape(moved, [math.prod(x.shape[axis] for axis in axes), *rest])
    keys = per_point([count, *[1] * len(rest)], np.int32, row)
    result = reshape(accumulate_along(rows, keys, updates, 0, combine), moved.shape)
    return transpose(result, np.argsort(order).tolist())


def checked_index(index: Scalar, size: int) -> Scalar:
    """As an i32."""
    wide = Scalar(index.to(np.int64).value, unsigned=True)
    cf.assert_(wide.compare("lt", size).value, "a scatter's index is out of range")
    return wide.to(np.int32)


def accumulate_along(x: Tensor, keys: Tensor, updates: Tensor, axis: int, combine: Combine) -> Tensor:
    """`keys` are checked indices, which broadcast against `updates` and say where on its line each goes."""
    count = keys.shape[axis]
    if x.size == 0 or not count:
        return x
    if count <= _FEW_UPDATES:
        return _compare_all(x, keys, updates, axis, combine)
    ascending, order = sort(keys, axis, descending=False)

    def first_update(at: Point) -> Scalar:
        def is_before(position: Scalar) -> Scalar:
            key = on_line(ascending, at, axis, position.binary("min", count - 1))
            return as_position(key).compare("lt", at[axis])

        return binary_search(as_position(0), as_position(count), count, is_before).to(np.int32)

    starts = per_point(replace_axis(keys.shape, axis, x.shape[axis] + 1), np.int32, first_update)

    def element(totals: Tensor, share: range, at: Point) -> Scalar:
        def apply(position: Scalar, total: Scalar) -> Scalar:
            return combine(on_line(updates, at, axis, as_position(on_line(order, at, axis, position))), total)

        bounds = (as_position(on_line(starts, at, axis, at[axis] + offset)) for offset in (0, 1))
        start, stop = (bound.clamp(share.start, share.stop) for bound in bounds)
        return _unrolled_loop(
            start, stop, totals.unchecked_at(*at), apply, _UNROLL if count > _MOST_STEPS else 1
        )

    # All the updates may name one element, so each op takes only as many as one invocation could.
    for first in range(0, count, _MOST_STEPS * _UNROLL):
        x = per_point(x.shape, x.dtype, partial(element, x, range(first, first + _MOST_STEPS * _UNROLL)))
    return x


def _unrolled_loop(start: Scalar, stop: Scalar, total: Scalar, apply: Combine, unroll: int) -> Scalar:
    """`apply(position, total)` for each position in turn."""

    def run(step: Scalar, total: Scalar) -> list[Scalar]:
        first = start + step * unroll
        for offset in range(unroll):
            total = apply(first + offset, total)
        return [total]

    runs = (stop - start) / unroll
    (total,) = for_loop(as_position(0), runs, [total], run)
    return total if unroll == 1 else _unrolled_loop(start + runs * unroll, stop, total, apply, 1)


def _compare_all(x: Tensor, keys: Tensor, updates: Tensor, axis: int, combine: Combine) -> Tensor:
    def body(key: Scalar, update: Scalar, total: Scalar) -> Scalar:
        is_here = key.to_index().compare("eq", Scalar.loop_index(axis))
        return combine(update, total).where(is_here, total)

    line = replace_axis(tuple(range(x.rank)), axis, x.rank)
    key_loops = build.broadcast_indexing(keys.shape, updates.shape, line)
    inputs: list[Access] = [(keys, key_loops), (updates, line)]
    return generic(body, inputs, [*x.shape, keys.shape[axis]], x.dtype, [x.rank], x)
