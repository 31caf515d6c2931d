"""Scatters. `indices` is [N, len(dimensions)], and `updates` is [N, the destination's other dimensions]."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import arith, cf

from pipeline._tensor_ops.lines import Combine, Point, permute, read_at, search, sorted_order, with_length
from pipeline_ir.build import (
    Indexing,
    astype,
    broadcast_indexing,
    create,
    elementwise,
    extract,
    for_loop,
    generate,
    generic,
    index,
    loop_index,
    scalar,
    to_index,
)
from pipeline_ir.predicates import compare
from pipeline_ir.tensors import insert_slice, reshape, take, transpose
from pipeline_ir.values import shape_of

# Up to this many updates on a line, each of its elements looks at them all. More are sorted first.
_FEW_UPDATES = 64
# lavapipe ends a loop after 65,535 steps, and one invocation may compute several elements.
_MOST_STEPS, _UNROLL = 4096, 32


def overwrite(
    destination: ir.Value, indices: ir.Value, updates: ir.Value, dimensions: Sequence[int]
) -> ir.Value:
    window = [1 if each in dimensions else size for each, size in enumerate(shape_of(destination))]
    source = reshape(updates, [shape_of(updates)[0], *window])
    attributes = {"scatter_dims": ir.DenseI64ArrayAttr.get(list(dimensions)), "unique": ir.UnitAttr.get()}
    return create("tensor.scatter", destination.type, [source, destination, indices], attributes)


def accumulate(
    destination: ir.Value, indices: ir.Value, updates: ir.Value, dimensions: Sequence[int], combine: Combine
) -> ir.Value:
    """Each element takes `combine(update, element)` of the updates that name it, in their order."""
    shape, (count, *rest) = shape_of(destination), shape_of(updates)

    def row(at: Point) -> ir.Value:
        number = scalar(0, np.int32)
        for column, size in enumerate(shape[each] for each in dimensions):
            coordinate = _checked(extract(indices, [at[0], index(column)]), size)
            number = arith.addi(arith.muli(number, scalar(size, np.int32)), coordinate)
        return number

    axes = [*dimensions, *(each for each in range(len(shape)) if each not in dimensions)]
    moved = destination if axes == sorted(axes) else transpose(destination, axes)
    rows = reshape(moved, [math.prod(shape[each] for each in dimensions), *rest])
    keys = generate([count, *[1] * len(rest)], np.int32, row)
    result = reshape(_accumulate_lines(rows, keys, updates, 0, combine), shape_of(moved))
    return result if axes == sorted(axes) else transpose(result, np.argsort(axes).tolist())


def accumulate_along(
    destination: ir.Value, indices: ir.Value, source: ir.Value, axis: int, combine: Combine
) -> ir.Value:
    """`accumulate`, where each element of `indices` gives the place on its own line of one from `source`."""
    if 0 in shape_of(indices):
        return destination
    length = shape_of(destination)[axis]
    sizes = with_length(indices, axis, length)
    keys = elementwise([indices], np.int32, lambda each: _checked(each, length))
    lines, updates = (
        take(destination, list(map(range, sizes))),
        take(source, list(map(range, shape_of(keys)))),
    )
    result = _accumulate_lines(lines, keys, updates, axis, combine)
    return result if lines == destination else insert_slice(result, destination, [0] * len(sizes), sizes)


def _checked(coordinate: ir.Value, size: int) -> ir.Value:
    wide = astype(coordinate, np.int64)
    cf.assert_(compare("ult", wide, scalar(size, np.int64)), "a scatter's index is out of range")
    return astype(wide, np.int32)


def _accumulate_lines(
    destination: ir.Value, keys: ir.Value, updates: ir.Value, axis: int, combine: Combine
) -> ir.Value:
    """`keys` broadcasts against `updates`, and says where on its line each goes."""
    shape, count = shape_of(destination), shape_of(keys)[axis]
    if 0 in shape or not count:
        return destination
    if count <= _FEW_UPDATES:
        return _compare_all(destination, keys, updates, axis, combine)
    order = sorted_order([keys], axis, partial(compare, "sle"))
    ascending = permute(keys, order, axis)

    def first_update(at: Point) -> ir.Value:
        def is_before(position: ir.Value) -> ir.Value:
            key = read_at(ascending, at, axis, arith.minui(position, index(count - 1)))
            return compare("ult", to_index(key), at[axis])

        return astype(search(index(0), index(count), count, is_before), np.int32)

    starts = generate(with_length(keys, axis, shape[axis] + 1), np.int32, first_update)

    def element(totals: ir.Value, share: range, at: Point) -> ir.Value:
        def apply(position: ir.Value, total: ir.Value) -> ir.Value:
            return combine(read_at(updates, at, axis, to_index(read_at(order, at, axis, position))), total)

        bounds = (to_index(read_at(starts, at, axis, arith.addi(at[axis], index(n)))) for n in (0, 1))
        start, stop = (arith.minui(arith.maxui(x, index(share.start)), index(share.stop)) for x in bounds)
        return _fold(start, stop, extract(totals, at), apply, _UNROLL if count > _MOST_STEPS else 1)

    # All the updates may name one element, so each op takes only as many as one invocation could.
    for first in range(0, count, _MOST_STEPS * _UNROLL):
        share = range(first, first + _MOST_STEPS * _UNROLL)
        destination = generate(shape, destination.type.element_type, partial(element, destination, share))
    return destination


def _fold(start: ir.Value, stop: ir.Value, total: ir.Value, apply: Combine, unroll: int) -> ir.Value:
    """`apply(position, total)` for each position in turn."""

    def run(step: ir.Value, total: ir.Value) -> list[ir.Value]:
        first = arith.addi(start, arith.muli(step, index(unroll)))
        for offset in range(unroll):
            total = apply(arith.addi(first, index(offset)), total)
        return [total]

    runs = arith.divui(arith.subi(stop, start), index(unroll))
    (total,) = for_loop(index(0), runs, [total], run)
    if unroll == 1:
        return total
    return _fold(arith.addi(start, arith.muli(runs, index(unroll))), stop, total, apply, 1)


def _compare_all(
    destination: ir.Value, keys: ir.Value, updates: ir.Value, axis: int, combine: Combine
) -> ir.Value:
    def body(key: ir.Value, update: ir.Value, total: ir.Value) -> ir.Value:
        return arith.select(compare("eq", to_index(key), loop_index(axis)), combine(update, total), total)

    rank = len(shape_of(destination))
    line = [rank if each == axis else each for each in range(rank)]
    maps: list[Indexing] = [broadcast_indexing(shape_of(keys), shape_of(updates), line), line, range(rank)]
    return generic([keys, updates], [destination], maps, body, ["parallel"] * rank + ["reduction"])[0]
