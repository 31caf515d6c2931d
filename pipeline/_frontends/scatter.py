"""Scatters. `indices` is [N, len(dimensions)], and `updates` is [N, the destination's other dimensions]."""

from collections.abc import Callable, Sequence
from functools import reduce

from torch_mlir import ir
from torch_mlir.dialects import arith, cf

from pipeline_ir.build import create, generic, loop_index, scalar, to_index
from pipeline_ir.predicates import compare
from pipeline_ir.tensors import extract_slice, reshape
from pipeline_ir.values import shape_of


def overwrite(
    destination: ir.Value, indices: ir.Value, updates: ir.Value, dimensions: Sequence[int]
) -> ir.Value:
    window = [1 if each in dimensions else size for each, size in enumerate(shape_of(destination))]
    source = reshape(updates, [shape_of(updates)[0], *window])
    attributes = {"scatter_dims": ir.DenseI64ArrayAttr.get(list(dimensions)), "unique": ir.UnitAttr.get()}
    return create("tensor.scatter", destination.type, [source, destination, indices], attributes)


def accumulate(
    destination: ir.Value,
    indices: ir.Value,
    updates: ir.Value,
    dimensions: Sequence[int],
    combine: Callable[[ir.Value, ir.Value], ir.Value],
) -> ir.Value:
    """Each element takes `combine(update, element)` of the updates that name it, in their order."""
    shape, count = shape_of(destination), shape_of(indices)[0]
    rank = len(shape)
    columns = [
        extract_slice(indices, [0, each], [count, 1], shape=[count]) for each in range(len(dimensions))
    ]

    def body(update: ir.Value, *rest: ir.Value) -> ir.Value:
        *coordinates, element = rest
        hits = [names_this(*each, shape) for each in zip(coordinates, dimensions, strict=True)]
        return arith.select(reduce(arith.andi, hits), combine(update, element), element)

    others = [each for each in range(rank) if each not in dimensions]
    maps = [[rank, *others], *[[rank]] * len(columns), list(range(rank))]
    return generic([updates, *columns], [destination], maps, body, ["parallel"] * rank + ["reduction"])[0]


def names_this(coordinate: ir.Value, dimension: int, shape: Sequence[int]) -> ir.Value:
    """Whether an update's coordinate is that of the element being computed."""
    is_valid = compare("ult", coordinate, scalar(shape[dimension], coordinate.type))
    cf.assert_(is_valid, "a scatter's index is out of range")
    return compare("eq", to_index(coordinate), loop_index(dimension))
