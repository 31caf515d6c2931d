"""Following one element forward: given where an op's operands are, where its results are."""

import math
from collections.abc import Mapping

from torch_mlir import ir

from pipeline_ir.structured import read_values
from pipeline_ir.tensors import RESHAPES
from pipeline_ir.traversal import captured_values, top_level_ops
from pipeline_ir.values import shape_of
from pipeline_kernels._analysis.blocks import ends_in_block, in_blocks, reduces_blocks
from pipeline_kernels._analysis.index import ZERO, Index, Point, unflatten
from pipeline_kernels._analysis.ops import Generic, reshape_point

Points = dict[ir.Value, Point]


def propagate(op: ir.Operation, known: Mapping[ir.Value, Point], column: Index = ZERO) -> Points | None:
    """The point of each result that needs just the known points of its operands. None where there is none.

    A kernel that walks along rows passes its `column`. An op may then also spread a row's value over the
    columns, or reduce them, all at once or block by block.
    """
    if op.name in RESHAPES:
        source = op.operands[0]
        return {op.result: reshape_point(known[source], shape_of(source), shape_of(op.result))}
    generic = Generic.of(op)
    if generic is None or any(value in known for value in captured_values(op)):
        return None
    members = [n for n in generic.read_operands if generic.operands[n] in known]
    solved: dict[int, Index] = {}
    for n in members:
        for loop, index in zip(generic.loop_numbers[n], known[generic.operands[n]], strict=True):
            if loop is not None:
                solved.setdefault(loop, index)
    spread = [loop for loop, size in enumerate(generic.loop_sizes) if size != 1 and loop not in solved]
    if spread:
        shape = [generic.loop_sizes[loop] for loop in spread]
        if math.prod(shape) != column.high + 1 or any(index.depends_on(column) for index in solved.values()):
            return None
        solved.update(zip(spread, unflatten(column, shape), strict=True))
    loops = tuple(solved.get(loop, ZERO) for loop in range(len(generic.loop_sizes)))
    if any(generic.point_of(n, loops) != known[generic.operands[n]] for n in members):
        return None
    # The loops must run through every point once: a diagonal, say, would leave some out.
    used = frozenset().union(*(index.variables for index in in_blocks(loops, column)))
    if math.prod(atom.high + 1 for atom in used) != math.prod(generic.loop_sizes):
        return None
    if generic.reduced_size != 1 and not (reduces_blocks(generic) and ends_in_block(loops, column)):
        moves = [
            index.depends_on(column) == (loop in generic.reduced)
            for loop, index in enumerate(loops)
            if index.terms
        ]
        if generic.reduced_size != column.high + 1 or not all(moves):
            return None
    return result_points(generic, loops)


def result_points(generic: Generic, loops: Point) -> Points:
    results = enumerate(generic.op.results, generic.first_output)
    return {result: generic.point_of(n, loops) for n, result in results}


def row_loops(reduction: Generic, row: Index, column: Index) -> Point:
    """A reduction's loop indices, with its result flattened into rows and its reduced loops into columns."""
    point = unflatten(row, shape_of(reduction.op.results[0]))
    return reduction.loops_for(0, point, unflatten(column, reduction.reduced_shape))


def trace(function: ir.Operation, seeds: Points, column: Index = ZERO) -> Points:
    """The point of everything in a dispatch that follows from the seeds.

    Fusion has made sure that there is one.
    """
    points = dict(seeds)
    for op in top_level_ops(function):
        if op.results[0] not in points and any(value in points for value in read_values(op)):
            found = propagate(op, points, column)
            assert found is not None
            points.update(found)
    return points
