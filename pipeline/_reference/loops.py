"""The loops of `linalg.generic`: how long they run, and which is innermost."""

import math

from torch_mlir import ir

from pipeline_ir.traversal import nested_ops


def count_iterations(function: ir.Operation) -> int:
    """How often the bodies of a function's generics run."""
    total = 0
    for op in nested_ops(function):
        if op.name == "linalg.generic":
            sizes = {
                expression.position: size
                for operand, indexing in zip(op.operands, op.attributes["indexing_maps"], strict=True)
                for expression, size in zip(
                    indexing.value.results, getattr(operand.type, "shape", ()), strict=True
                )
                if isinstance(expression, ir.AffineDimExpr)
            }
            total += math.prod(sizes.values())
    return total


def order_loops(function: ir.Operation) -> None:
    """Lets LLVM vectorise a contraction across its results, which leaves each sum in its own order."""
    for op in nested_ops(function):
        if op.name == "linalg.generic":
            maps = [attribute.value for attribute in op.attributes["indexing_maps"]]
            loop = _contiguous_loop(maps)
            if loop is not None and "parallel" in str(op.attributes["iterator_types"][loop]):
                _make_innermost(op, maps, loop)


def _contiguous_loop(maps: list[ir.AffineMap]) -> int | None:
    """The loop along the result's rows, unless it steps across the rows of an operand."""
    if not maps or not len(maps[-1].results) or not isinstance(row := maps[-1].results[-1], ir.AffineDimExpr):
        return None
    strided = any(expression == row for indexing in maps for expression in list(indexing.results)[:-1])
    return None if strided else row.position


def _make_innermost(op: ir.Operation, maps: list[ir.AffineMap], loop: int) -> None:
    count = maps[0].n_dims
    order = [*range(loop), *range(loop + 1, count), loop]
    renumber = ir.AffineMap.get_permutation([order.index(old) for old in range(count)])
    op.attributes["indexing_maps"] = ir.ArrayAttr.get(
        [
            ir.AffineMapAttr.get(
                ir.AffineMap.get(count, 0, [part.compose(renumber) for part in indexing.results])
            )
            for indexing in maps
        ]
    )
    iterators = op.attributes["iterator_types"]
    op.attributes["iterator_types"] = ir.ArrayAttr.get([iterators[old] for old in order])
    for nested in nested_ops(op):
        if nested.name == "linalg.index":
            dimension = nested.attributes["dim"]
            nested.attributes["dim"] = ir.IntegerAttr.get(dimension.type, order.index(dimension.value))
