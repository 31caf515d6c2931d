"""Works back from an entry point's valid results to the elements that each op has to compute.

Only a mask narrows what an op asks of its operands. So skipping the rest changes no result, whatever the
front end meant.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from torch_mlir import ir

from pipeline_ir import build, ranges, signature, sizes
from pipeline_ir.attributes import EXTENTS, REDUCED_EXTENT, SIZES, VALID_UPDATES
from pipeline_ir.attributes.records import Box
from pipeline_ir.editing import before, replace_op
from pipeline_ir.remembering import unchanging
from pipeline_ir.sizes import Extent, Symbols
from pipeline_ir.structured import read_values
from pipeline_ir.traversal import (
    arguments_of,
    captured_values,
    functions_by_name,
    integers,
    is_used,
    nested_ops,
    producer,
    returned_values,
    top_level_ops,
)
from pipeline_ir.values import is_tensor, shape_of, size_of, type_of
from pipeline_kernels._analysis.checks import check_message
from pipeline_kernels._analysis.contraction import Contraction
from pipeline_kernels._analysis.extents import Space, flattened, is_whole, union, whole_box
from pipeline_kernels._analysis.index import Index, Point, unflatten, variables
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
from pipeline_kernels._analysis.specializations import ranged_bodies
from pipeline_kernels._analysis.terms import Term
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.common.calls import Callees, callees
from pipeline_kernels._passes.common.definition import module_pass
from pipeline_kernels._passes.common.identical import copy_attributes, identity

_Demand = dict[ir.Value, Box]
_Reads = Iterator[tuple[ir.Value, Box]]


@module_pass(
    needs="Dispatches",
    leaves="Where sizes have ranges, each op of a dispatch has its extents, and the dispatch takes the sizes",
)
def skip_padding(module: ir.Module, options: KernelOptions) -> None:
    """Find the elements that a call really needs, so that kernels skip the padding of ranged tensors."""
    callee_of = callees(functions_by_name(module))
    with unchanging():
        for entry, symbols in ranged_bodies(module):
            _note_demand(entry, callee_of, symbols)


def _note_demand(entry: ir.Operation, callee_of: Callees, symbols: Symbols) -> None:
    """Marks the ops of each dispatch, and hands the sizes to those that need them."""
    demand: _Demand = {}
    for value, attributes in zip(returned_values(entry), signature.result_attributes(entry), strict=True):
        space, count = Space(), math.prod(ranges.valid_shape(value.type, attributes, symbols))
        point = unflatten(space.index(Extent.of([(size_of(value), count)])), shape_of(value))
        _add(demand, [(value, space.box_of(point, shape_of(value)))])
    tensor = ranges.sizes_argument(entry)
    assert tensor is not None
    marked: dict[object, tuple[ir.Operation, list[Box]]] = {}
    for op in reversed(top_level_ops(entry)):
        boxes = [demand.get(result) or whole_box(shape_of(result)) for result in op.results]
        if op.name != "func.call":
            _add(demand, _reads(op, boxes, symbols))
            continue
        function = callee_of(op)
        # Layers repeat, and so does what is asked of them.
        key = (identity(function), tuple(boxes), tuple(operand == tensor for operand in op.operands))
        if key in marked:
            _mark_like(marked[key][0], function, symbols)
        else:
            marked[key] = function, _through_dispatch(op, function, boxes, tensor, symbols)
        _add(demand, zip(op.operands, marked[key][1], strict=False))
        if len(op.operands) < len(arguments_of(function)):
            with before(op):
                replace_op(op, *build.call(function, [*op.operands, tensor]))


def _through_dispatch(
    call: ir.Operation, function: ir.Operation, results: list[Box], tensor: ir.Value, symbols: Symbols
) -> list[Box]:
    if tensor in (operands := list(call.operands)):
        marked = SIZES.entry(symbols)
        signature.set_argument_attributes(function, [marked if x == tensor else {} for x in operands])
    demand: _Demand = {}
    _add(demand, zip(returned_values(function), results, strict=True))
    for op in reversed(top_level_ops(function)):
        wanted = [demand[result] for result in op.results if result in demand]
        boxes = [demand.get(result) or _like(wanted, result) for result in op.results]
        if not all(map(is_whole, boxes)):
            EXTENTS.set(op, boxes)
        _add(demand, _reads(op, boxes, symbols))
    if tensor not in operands and not all(x.is_whole for box in demand.values() for x in box):
        ranges.add_sizes(function, symbols)
    arguments = [demand.get(argument) or whole_box(shape_of(argument)) for argument in arguments_of(function)]
    if not all(map(is_whole, arguments)):
        pairs = zip(signature.argument_attributes(function), arguments, strict=True)
        signature.set_argument_attributes(
            function, [port if is_whole(box) else port | EXTENTS.entry(box) for port, box in pairs]
        )
    return arguments


def _mark_like(marked: ir.Operation, function: ir.Operation, symbols: Symbols) -> None:
    if len(arguments_of(function)) < len(arguments_of(marked)):
        ranges.add_sizes(function, symbols)
    copy_attributes(marked, function)
    for source, op in zip(top_level_ops(marked), top_level_ops(function), strict=True):
        copy_attributes(source, op)


def _like(others: list[Box], unused: ir.Value) -> Box:
    """A result that nothing reads asks for no more than another of its op."""
    same = (box for box in others if tuple(extent.padded for extent in box) == shape_of(unused))
    return next(same, whole_box(shape_of(unused)))


def _add(demand: _Demand, reads: Iterable[tuple[ir.Value, Box]]) -> None:
    for value, box in reads:
        demand[value] = union(demand[value], box) if value in demand else box


def _reads(op: ir.Operation, boxes: list[Box], symbols: Symbols) -> _Reads:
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
