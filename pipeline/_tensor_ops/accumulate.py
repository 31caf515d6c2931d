"""Scatters that combine their updates, on tensors of fixed sizes.

They use no atomics: each element of the result looks for its own updates, and takes them in their order.
So every run rounds alike. `combine` takes the update first, and then the element so far.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch_mlir.dialects import cf

from pipeline._tensor_ops.lines import (
    Combine,
    CombineAll,
    Point,
    as_position,
    binary_search,
    on_line,
    per_point,
)
from pipeline._tensor_ops.loops import Access, fold, for_loop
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

    keys = per_point(updates.shape[:1], np.int32, row)
    return accumulate_rows([x], keys, [updates], axes, _alone(combine))[0]


def accumulate_rows(
    xs: Sequence[Tensor], keys: Tensor, updates: Sequence[Tensor], axes: Sequence[int], combine: CombineAll
) -> list[Tensor]:
    """For several tensors at once. A key is a position on the merged axes, or else their size, to skip."""
    shape, (count, *rest) = xs[0].shape, updates[0].shape
    order = [*axes, *(axis for axis in range(len(shape)) if axis not in axes)]
    rows = [reshape(transpose(x, order), [math.prod(shape[axis] for axis in axes), *rest]) for x in xs]
    results = _along(rows, reshape(keys, [count, *[1] * len(rest)]), updates, 0, combine)
    return [
        transpose(reshape(x, [shape[axis] for axis in order]), np.argsort(order).tolist()) for x in results
    ]


def checked_index(index: Scalar, size: int) -> Scalar:
    """As an i32."""
    wide = Scalar(index.to(np.int64).value, unsigned=True)
    cf.assert_(wide.compare("lt", size).value, "a scatter's index is out of range")
    return wide.to(np.int32)


def accumulate_along(x: Tensor, keys: Tensor, updates: Tensor, axis: int, combine: Combine) -> Tensor:
    """`keys` are checked indices, which broadcast against `updates` and say where on its line each goes."""
    return _along([x], keys, [updates], axis, _alone(combine))[0]


def _alone(combine: Combine) -> CombineAll:
    return lambda updates, totals: [combine(*updates, *totals)]


def _along(
    xs: Sequence[Tensor], keys: Tensor, updates: Sequence[Tensor], axis: int, combine: CombineAll
) -> Sequence[Tensor]:
    shape, count = xs[0].shape, keys.shape[axis]
    if 0 in shape or not count:
        return xs
    if count <= _FEW_UPDATES:
        return _compare_all(xs, keys, updates, axis, combine)
    ascending, order = sort(keys, axis, descending=False)

    def first_update(at: Point) -> Scalar:
        def is_before(position: Scalar) -> Scalar:
            key = on_line(ascending, at, axis, position.binary("min", count - 1))
            return as_position(key).compare("lt", at[axis])

        return binary_search(as_position(0), as_position(count), count, is_before).to(np.int32)

    starts = per_point(replace_axis(keys.shape, axis, shape[axis] + 1), np.int32, first_update)

    def element(so_far: Sequence[Tensor], share: range, result: int, at: Point) -> Scalar:
        def apply(position: Scalar, totals: Sequence[Scalar]) -> Sequence[Scalar]:
            source = as_position(on_line(order, at, axis, position))
            return combine([on_line(update, at, axis, source) for update in updates], totals)

        bounds = (as_position(on_line(starts, at, axis, at[axis] + offset)) for offset in (0, 1))
        start, stop = (bound.clamp(share.start, share.stop) for bound in bounds)
        totals = [x.unchecked_at(*at) for x in so_far]
        return _unrolled_loop(start, stop, totals, apply, _UNROLL if count > _MOST_STEPS else 1)[result]

    # All the updates may name one element, so each op takes only as many as one invocation could.
    for first in range(0, count, _MOST_STEPS * _UNROLL):
        share = range(first, first + _MOST_STEPS * _UNROLL)
        xs = [per_point(shape, x.dtype, partial(element, xs, share, result)) for result, x in enumerate(xs)]
    return xs


def _unrolled_loop(
    start: Scalar,
    stop: Scalar,
    totals: Sequence[Scalar],
    apply: Callable[[Scalar, Sequence[Scalar]], Sequence[Scalar]],
    unroll: int,
) -> Sequence[Scalar]:
    """`apply(position, totals)` for each position in turn."""

    def run(step: Scalar, *carried: Scalar) -> Sequence[Scalar]:
        first = start + step * unroll
        for offset in range(unroll):
            carried = tuple(apply(first + offset, carried))
        return carried

    runs = (stop - start) / unroll
    totals = for_loop(as_position(0), runs, totals, run)
    return totals if unroll == 1 else _unrolled_loop(start + runs * unroll, stop, totals, apply, 1)


def _compare_all(
    xs: Sequence[Tensor], keys: Tensor, updates: Sequence[Tensor], axis: int, combine: CombineAll
) -> list[Tensor]:
    def body(key: Scalar, *elements: Scalar) -> list[Scalar]:
        is_here, totals = key.to_index().compare("eq", Scalar.loop_index(axis)), elements[len(xs) :]
        combined = combine(elements[: len(xs)], totals)
        return [new.where(is_here, total) for new, total in zip(combined, totals, strict=True)]

    rank = xs[0].rank
    line = replace_axis(tuple(range(rank)), axis, rank)
    key_loops = build.broadcast_indexing(keys.shape, updates[0].shape, line)
    inputs: list[Access] = [(keys, key_loops), *((update, line) for update in updates)]
    return fold(body, inputs, [*xs[0].shape, keys.shape[axis]], [rank], xs)
