"""What an op reads of its operands, to compute some elements of its results."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterator

from torch_mlir import ir

from pipeline_ir import sizes
from pipeline_ir.attributes import REDUCED_EXTENT, VALID_UPDATES
from pipeline_ir.attributes.records import Box
from pipeline_ir.sizes import Extent, Symbols
from pipeline_ir.structured import read_values
from pipeline_ir.traversal import (
    arguments_of,
    captured_values,
    integers,
    is_used,
    nested_ops,
    producer,
)
from pipeline_ir.values import is_tensor, shape_of, size_of, type_of
from pipeline_kernels._analysis.checks import check_message
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.extents import Space, flattened, union, whole_box
from pipeline_kernels._analysis.index import Index, Point, variables
from pipeline_kernels._analysis.masks import (
    Limit,
    as_index,
    bound_in,
    box_within,
    limits_in,
    mask_of,
    neutral_for,
    unmasked,
)
from pipeline_kernels._analysis.ops import (
    UPDATES,
    VIEWS,
    Generic,
    concat_parts,
    pad_source,
    part_point,
    reshape_point,
    view_source,
)
from pipeline_kernels._analysis.terms import Term

_Reads = Iterator[tuple[ir.Value, Box]]


def reads(op: ir.Operation, boxes: list[Box], symbols: Symbols) -> _Reads:
    if generic := Generic.of(op):
        yield from _generic_reads(generic, boxes)
        return
    space, others = Space(), captured_values(op)
    if op.name in UPDATES:
        yield op.operands[0], _source_box(op, boxes[0], symbols)
        yield op.operands[1], boxes[0]
        others += list(op.operands)[2:]
    elif op.name in (*VIEWS, "tensor.pad") and size_of(op.result):
        point, source = space.point(boxes[0]), op.operands[0]
        at = pad_source(op, point)[1] if op.name == "tensor.pad" else view_source(op, point)
        yield source, space.box_of(at, shape_of(source))
    elif op.name == "tensor.concat":
        point, (axis, parts) = space.point(boxes[0]), concat_parts(op)
        yield from ((x, space.box_of(part_point(point, axis, x, start), shape_of(x))) for x, start in parts)
    else:
        others = read_values(op)
    yield from ((value, whole_box(shape_of(value))) for value in others)


def _source_box(update: ir.Operation, result: Box, symbols: Symbols) -> Box:
    if update.name == "tensor.scatter":
        batch = VALID_UPDATES.get(update, symbols) or whole_box(shape_of(update.operands[2])[:-1])
        axes = integers(update, "scatter_dims")
        box = (*batch, *(Extent.whole(1) if axis in axes else x for axis, x in enumerate(result)))
    else:
        sizes = integers(update, "static_sizes")
        box = tuple(
            x if x.padded == size else Extent.whole(size) for x, size in zip(result, sizes, strict=True)
        )
    space, shape = Space(), shape_of(update.operands[0])
    return space.box_of(reshape_point(space.point(box), tuple(x.padded for x in box), shape), shape)


def _generic_reads(generic: Generic, results: list[Box]) -> _Reads:
    """What feeds a check is needed at every valid step: a kernel may compute more than it is asked for."""
    found: dict[int, list[Extent]] = defaultdict(list)
    for numbers, box in zip(generic.loop_numbers[generic.first_output :], results, strict=True):
        for loop, extent in zip(numbers, box, strict=True):
            found[-1 if loop is None else loop].append(extent)
    whole = whole_box(generic.loop_sizes)
    wanted = tuple(functools.reduce(Extent.__or__, found[n] or [x]) for n, x in enumerate(whole))
    if not math.prod(generic.loop_sizes):
        yield from ((value, whole_box(shape_of(value))) for value in read_values(generic.op))
        return
    loops, inner = variables("loop", generic.loop_sizes), nested_ops(generic.op)[:-1]
    checks = [op for op in inner if check_message(op)]
    arguments = arguments_of(generic.op)
    for box, roots in ((wanted, generic.yields), (whole, [x for op in checks for x in op.operands])):
        for value, limits in _needed(inner, roots, loops).items():
            if value in arguments and (n := arguments.index(value)) < generic.first_output:
                space, shape = Space(), shape_of(generic.operands[n])
                point = space.point(_narrowed(box, loops, limits))
                yield generic.operands[n], space.box_of(generic.point_of(n, point), shape)
    for n in (n for n in generic.read_operands if n >= generic.first_output):
        yield generic.operands[n], results[n - generic.first_output]
    for gather in (op for op in inner if op.name == "tensor.extract"):
        table, *indices = gather.operands
        yield (
            table,
            tuple(_reach(Term(x, loops), size) for x, size in zip(indices, shape_of(table), strict=True)),
        )
    yield from ((value, ()) for value in captured_values(generic.op) if not is_tensor(value))
    if generic.reduced_size > 1 and not (steps := _steps(generic, loops)).is_whole:
        REDUCED_EXTENT.set(generic.op, (steps,))


def _narrowed(box: Box, loops: Point, limits: frozenset[Limit]) -> Box:
    if not limits:
        return box
    ordered = sorted(limits, key=lambda limit: (limit[0].key, str(limit[1])))
    return tuple(x.under(y) for x, y in zip(box, box_within(loops, ordered), strict=True))


def _needed(ops: list[ir.Operation], roots: list[ir.Value], loops: Point) -> dict[ir.Value, frozenset[Limit]]:
    """The values that the roots follow from, each with the limits outside which it cannot matter."""
    needed = dict.fromkeys(roots, frozenset[Limit]())
    for op in reversed(ops) if roots else ():
        wanted = [needed[result] for result in op.results if result in needed]
        if not wanted and op.name != "scf.yield":
            continue
        outer = frozenset.intersection(*wanted) if wanted else frozenset()
        mask = limits_in(Term(op.operands[0], loops)) if op.name == "arith.select" else []
        for n, value in enumerate(op.operands):
            limits = outer.union(mask) if n == 1 else outer
            needed[value] = needed.get(value, limits) & limits
    return needed


def _reach(index: Term, size: int) -> Extent:
    """What a gather may read along one axis. A mask redirects padding to element 0, whatever that holds."""
    space = Space()

    def through_select(term: Term) -> Index | None:
        if not (choice := term.match("arith.select")) or choice[2].constant != 0:
            return None
        if (found := bound_in(choice[0])) and found[0].same_as(choice[1]):
            return space.variable(sizes.most(found[1]), sizes.maximum(found[1], 1))
        return as_index(choice[1], through_select)

    found = as_index(index, through_select)
    is_inside = found is not None and found.low >= 0 and found.high < size
    return space.extent_of(found, size) if found is not None and is_inside else Extent.whole(size)


def _steps(generic: Generic, loops: Point) -> Extent:
    if contraction := Contraction.of(generic.op):
        shape = shape_of(contraction.left)
        return flattened(box_within(variables("mask", shape), mask_of(contraction.left)[1])[2:])
    boxes = []
    for n in (n for n, result in enumerate(generic.op.results) if is_used(result)):
        limits: list[Limit] = []
        if combiner := generic.combiner(n):
            limits = unmasked(Term(combiner[1], loops), neutral_for(combiner[0].name, type_of(combiner[1])))[
                1
            ]
        elif (choice := producer(generic.yields[n], "arith.select")) and len(generic.op.results) == 1:
            is_kept = choice.operands[2] == arguments_of(generic.op)[-1]
            limits = limits_in(Term(choice.operands[0], loops)) if is_kept else []
        boxes.append(box_within(tuple(loops[loop] for loop in generic.reduced), limits))
    return flattened(functools.reduce(union, boxes)) if boxes else Extent.whole(generic.reduced_size)
