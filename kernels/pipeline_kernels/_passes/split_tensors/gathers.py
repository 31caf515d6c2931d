"""A gather from a large table at positions that depend on the data, as one pass for each part of the table.

picked = table[i]    ->    picked0 = part0[i]
                           picked  = part1[i] if i is in part1 else picked0
"""

import functools
import math
from collections.abc import Iterator, Sequence

from torch_mlir import ir

from pipeline_ir import build, tensors
from pipeline_ir.editing import before, clone_ops, replacing
from pipeline_ir.ranges import are_below
from pipeline_ir.structured import read_values
from pipeline_ir.traversal import arguments_of
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_kernels._analysis.extents import box_of, whole_box
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._passes.split_tensors.demand import Body, Demand
from pipeline_kernels._passes.split_tensors.reach import index_of
from pipeline_kernels._passes.split_tensors.rebuild import note_extents, padded_back
from pipeline_kernels._passes.split_tensors.slices import Slice, point_in


def wandering_gathers(body: Body, demand: Demand) -> Iterator[ir.Operation]:
    """Those that may read anywhere along an axis of a large table, and are not in a loop or a branch."""
    for op, (work, *_) in demand.work.items():
        for gather in (gather for gather in body.large_gathers(op) if gather.parent == op):
            table, *positions = gather.operands
            axes = zip(positions, shape_of(table), strict=True)
            if any(size > 1 and _wanders(position, work, size) for position, size in axes):
                yield gather


def _wanders(position: ir.Value, work: Slice, size: int) -> bool:
    """Whether even a single step of the loops may read most of the axis."""
    index = index_of(position, point_in(tuple(loop[:1] for loop in work)))
    return index is None or index.high - index.low >= size // 2


def share_read(gather: ir.Operation) -> float:
    return math.prod(Generic(gather.parent).loop_sizes) / size_of(gather.operands[0])


def gather_by_parts(gather: ir.Operation, parts: Sequence[Slice]) -> list[ir.Value]:
    """Has the gather read the result of the last pass. Returns that of each, which must all be stored."""
    generic, table, passes = Generic(gather.parent), gather.operands[0], list[ir.Value]()
    inputs, loops = generic.operands[: generic.first_output], range(len(generic.loop_sizes))
    steps = _leading_to(gather, generic.body_ops)
    needed = dict(zip(generic.loop_numbers[generic.first_output], box_of(generic.op.results[0]), strict=True))
    box = tuple(needed.get(loop, extent) for loop, extent in enumerate(whole_box(generic.loop_sizes)))

    def element(part: Slice, source: ir.Value, *scalars: ir.Value) -> ir.Value:
        values = {table: source, **dict(zip(arguments_of(generic.op)[: len(inputs)], scalars, strict=False))}
        *_, read = clone_ops(steps, values)
        if not passes:
            return read.result
        pairs = zip(list(read.operands)[1:], part, strict=True)
        is_inside = are_below(
            [(build.apply("arith.subi", at, build.index(x.start)), len(x)) for at, x in pairs]
        )
        return build.apply("arith.select", is_inside, read.result, scalars[-2])

    with before(generic.op):
        for part in parts:
            source = padded_back(tensors.take_ranges(table, part), part, shape_of(table))
            maps: list[build.Indexing] = [*generic.maps[: len(inputs)], *[loops] * (1 + bool(passes))]
            output = build.empty(generic.loop_sizes, type_of(table))
            passes += build.generic(
                [*inputs, *passes[-1:]], [output], maps, functools.partial(element, part, source)
            )
            note_extents(passes[-1], [box])
    with replacing(gather) as replace:
        replace(build.extract(passes[-1], list(map(build.loop_index, loops))))
    return passes


def _leading_to(last: ir.Operation, ops: Sequence[ir.Operation]) -> list[ir.Operation]:
    needed, steps = set[ir.Value](last.results), list[ir.Operation]()
    for op in reversed(ops):
        if needed.intersection(op.results):
            needed.update(read_values(op))
            steps.append(op)
    return steps[::-1]
