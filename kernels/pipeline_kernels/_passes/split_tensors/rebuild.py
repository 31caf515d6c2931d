"""Builds the ops that compute slices of a dispatch's results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from torch_mlir import ir

from pipeline_ir import build, tensors
from pipeline_ir.attributes import EXTENTS
from pipeline_ir.attributes.records import Box
from pipeline_ir.editing import before, clone_ops
from pipeline_ir.traversal import arguments_of, integers, is_used, nested_ops, producer
from pipeline_ir.values import is_tensor, shape_of, size_of, type_of
from pipeline_kernels._analysis.extents import box_of, is_whole
from pipeline_kernels._analysis.index import Point
from pipeline_kernels._analysis.ops import VIEWS, Generic, affine_expr, view_source
from pipeline_kernels._passes.common.editing import copy
from pipeline_kernels._passes.split_tensors.demand import Body, Demand, Wanted, operand_slices, result_slice
from pipeline_kernels._passes.split_tensors.slices import (
    Slice,
    counters,
    extents_in,
    halves,
    hull,
    lengths,
    moved,
    point_in,
    volume,
    whole,
    within,
)

# A value, a slice of it, and the new value that holds this slice.
Given = tuple[ir.Value, Slice, ir.Value]


def rebuilt(body: Body, wanted: Wanted, demand: Demand, given: Sequence[Given]) -> list[ir.Value]:
    """The wanted slices, at the insertion point. `given` holds all that they read of the inputs."""
    built = defaultdict[ir.Value, dict[Slice, ir.Value]](dict)

    def sliced(value: ir.Value, part: Slice) -> ir.Value:
        if part not in (known := built[value]):
            known[part] = _from_slices(known, part)
        return known[part]

    for value, part, new in given:
        built[value][part] = new
    for op, parts in demand.work.items():
        for part in parts:
            operands = [(read, sliced(value, read)) for value, read in operand_slices(op, part)]
            captured = {
                value: _in_place(sliced(value, read), read, shape_of(value))
                for value, read in body.captured_slices(op, part).items()
            }
            with op.location:
                results = _rebuilt(op, part, operands, captured)
            own = [result_slice(result, part) for result in op.results]
            if not any(results[0] == operand for _, operand in operands):
                note_extents(results[0], list(map(extents_in, map(box_of, op.results), own)))
            for result, result_part, new in zip(op.results, own, results, strict=True):
                built[result][result_part] = new
    outputs: list[ir.Value] = []
    for value, part in wanted.items():
        output = built[value].get(part)
        # Each result needs an op of its own.
        if output is None or not producer(output) or output in outputs:
            output = copy(sliced(value, part))
            note_extents(output, [extents_in(box_of(value), part)])
        outputs.append(output)
    return outputs


def _from_slices(known: Mapping[Slice, ir.Value], part: Slice) -> ir.Value:
    """Out of one that holds it, or else out of several that cover it."""
    if (outer := next((x for x in known if hull(x, part) == x), None)) is not None:
        return tensors.take_ranges(known[outer], within(part, outer))
    corner = max((x for x in known if all(y.start in z for y, z in zip(part, x, strict=True))), key=volume)
    axis = next(axis for axis in range(len(part)) if corner[axis].stop < part[axis].stop)
    sides = halves(part, axis, corner[axis].stop - part[axis].start)
    return tensors.concat([_from_slices(known, side) for side in sides], axis)


def note_extents(result: ir.Value, boxes: Sequence[Box]) -> None:
    """Those of all the results of its op."""
    EXTENTS.remove(op := result.owner.operation)
    if not all(map(is_whole, boxes)):
        EXTENTS.set(op, boxes)


def padded_back(value: ir.Value, part: Slice, shape: Sequence[int]) -> ir.Value:
    """A slice of a tensor of that shape, with zeros in the place of the rest."""
    low, high = [x.start for x in part], [size - x.stop for x, size in zip(part, shape, strict=True)]
    return tensors.pad(value, low, high, build.scalar(0, type_of(value)))


def _in_place(value: ir.Value, part: Slice, shape: Sequence[int]) -> ir.Value:
    """A gather keeps its indices, and so its checks."""
    return value if part == whole(shape) else padded_back(value, part, shape)


def _rebuilt(
    op: ir.Operation, part: Slice, operands: list[tuple[Slice, ir.Value]], captured: dict[ir.Value, ir.Value]
) -> list[ir.Value]:
    if generic := Generic.of(op):
        return _generic(generic, part, operands, captured)
    if op.name == "tensor.empty":
        return [build.empty(lengths(part), type_of(op.result))]
    if volume(part) and op.name == "tensor.concat":
        values = [value for _, value in operands]
        return [tensors.concat(values, op.attributes["dim"].value)] if len(values) > 1 else values
    if volume(part) and op.name in VIEWS:
        return [_view(op, part, *operands[0])]
    if volume(part) and op.name == "tensor.pad":
        return [_pad(op, part, *operands[0], captured)]
    values = [
        _in_place(new, read, shape_of(old)) for (read, new), old in zip(operands, op.operands, strict=True)
    ]
    (clone,) = clone_ops([op], captured | dict(zip(op.operands, values, strict=True)))
    return [tensors.take_ranges(clone.result, part) if is_tensor(op.result) else clone.result]


def _generic(
    generic: Generic, part: Slice, operands: list[tuple[Slice, ir.Value]], captured: dict[ir.Value, ir.Value]
) -> list[ir.Value]:
    (clone,) = clone_ops([generic.op], dict(captured))
    maps = []
    for n, (read, value) in enumerate(operands):
        clone.operands[n] = value
        computed = _indexing(generic.point_of(n, point_in(part)), read, part)
        pairs = zip(generic.loop_numbers[n], computed, strict=True)
        maps.append(build.indexing_map(len(part), [expr if loop is None else loop for loop, expr in pairs]))
    clone.attributes["indexing_maps"] = ir.ArrayAttr.get(list(map(ir.AffineMapAttr.get, maps)))
    for result, (_, output) in zip(clone.results, operands[generic.first_output :], strict=True):
        result.set_type(output.type)
    for index in (inner for inner in nested_ops(clone) if inner.name == "linalg.index"):
        if start := part[loop := index.attributes["dim"].value].start:
            with before(index):
                index.result.replace_all_uses_with(_plus(build.loop_index(loop), start))
            index.erase()
    return list(clone.results)


def _view(op: ir.Operation, part: Slice, read: Slice, source: ir.Value) -> ir.Value:
    if op.name == "tensor.extract_slice":
        steps = zip(lengths(read), integers(op, "static_strides"), strict=True)
        source = tensors.take_ranges(source, [range(0, length, step) for length, step in steps])
    if size_of(source) == volume(part):
        return tensors.reshape(source, lengths(part))
    # It begins or ends within a row of its source.
    maps: list[build.Indexing] = [_indexing(view_source(op, point_in(part)), read, part), range(len(part))]
    return build.generic([source], [build.empty(lengths(part), type_of(source))], maps, lambda x, _: x)[0]


def _pad(
    op: ir.Operation, part: Slice, read: Slice, source: ir.Value, captured: dict[ir.Value, ir.Value]
) -> ir.Value:
    inner = moved(read, integers(op, "static_low"))
    outer = hull(part, inner)
    if outer == inner:
        return tensors.take_ranges(source, within(part, outer))

    def filler(at: list[ir.Value]) -> ir.Value:
        places = zip(arguments_of(op), at, outer, strict=True)
        values = captured | {old: _plus(new, x.start) for old, new, x in places if is_used(old)}
        *steps, end = (view.operation for view in op.regions[0].blocks[0].operations)
        clone_ops(steps, values)
        return values[end.operands[0]]

    low = [x.start - y.start for x, y in zip(inner, outer, strict=True)]
    high = [y.stop - x.stop for x, y in zip(inner, outer, strict=True)]
    return tensors.take_ranges(tensors.pad(source, low, high, filler), within(part, outer))


def _indexing(point: Point, read: Slice, part: Slice) -> list[ir.AffineExpr]:
    """A point of an operand, as it lies in the slice that is read, by the loops over `part`."""
    return [affine_expr(index - x.start, counters(part)) for index, x in zip(point, read, strict=True)]


def _plus(index: ir.Value, offset: int) -> ir.Value:
    return build.apply_affine(ir.AffineDimExpr.get(0) + offset, index)
