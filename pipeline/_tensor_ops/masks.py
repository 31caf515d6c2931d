"""What a linalg op's body needs in order to run over padded tensors.

Padding may hold anything, NaN included. So wherever it could reach a valid result or cause a fault, a *mask*
selects a harmless value in its place. A sum along an axis of size `n` becomes:

    %is_valid = arith.cmpi ult, %index, %n
    %term = arith.select %is_valid, %element, %zero
    %sum = arith.addf %term, %total
"""

from collections.abc import Mapping, Sequence

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.constants import read_constant
from pipeline_ir.editing import before
from pipeline_ir.ranges import are_below, outside_bodies, size_value
from pipeline_ir.sizes import Axis, Dim, Extent, Size, extents_of, maximum
from pipeline_ir.structured import Structured, neutral_number
from pipeline_ir.traversal import nested_ops, producer, terminator

_DIVISIONS = tuple(
    f"arith.{name}" for name in ("divsi", "remsi", "floordivsi", "ceildivsi", "divui", "remui", "ceildivui")
)


def unflatten(position: ir.Value, shape: Sequence[Dim]) -> list[ir.Value]:
    """The coordinates of a row-major position. The first is not reduced to its size."""
    coordinates = []
    for size in reversed(shape[1:]):
        divisor = size_value(maximum(size, 1))
        coordinates.append(build.apply("arith.remui", position, divisor))
        position = build.apply("arith.divui", position, divisor)
    return [position, *reversed(coordinates)]


def flatten(coordinates: Sequence[ir.Value], shape: Sequence[Dim]) -> ir.Value:
    position, *others = coordinates
    for coordinate, size in zip(others, shape[1:], strict=True):
        position = build.apply(
            "arith.addi", build.apply("arith.muli", position, size_value(size)), coordinate
        )
    return position


def padded_index(index: ir.Value, extent: Extent) -> ir.Value:
    """Where the valid element of that index is on the padded axis. Any other index gives a valid one too."""

    def bounded(coordinate: ir.Value, size: Dim) -> ir.Value:
        return build.apply("arith.select", are_below([(coordinate, size)]), coordinate, build.index(0))

    return flatten(list(map(bounded, unflatten(index, extent.shape), extent.shape)), extent.padded_shape)


def is_valid(loops: Mapping[int, Extent]) -> ir.Value:
    """Whether a linalg op is at a valid step of these loops, of which at least one has a range."""
    limits = [
        (coordinate, size)
        for loop, extent in loops.items()
        if not extent.is_whole
        for coordinate, size in zip(
            unflatten(build.loop_index(loop), extent.padded_shape), extent.shape, strict=True
        )
        if isinstance(size, Size)
    ]
    return are_below(limits)


def mask_body(op: ir.Operation, axes: Sequence[Axis]) -> None:
    """Adapts a linalg op, whose body was written for the true sizes, to its padded loops.

    `linalg.index` skips the padding between subaxes, nothing faults on padding, and reductions ignore it.
    """
    loops = extents_of(axes)
    if all(extent.is_whole for extent in loops):
        return
    structured, body_ops = Structured(op), nested_ops(op)[:-1]
    for index in (inner for inner in body_ops if inner.name == "linalg.index"):
        loop = index.attributes["dim"].value
        if not (extent := loops[loop]).is_prefix:
            with before(index):
                coordinates = unflatten(build.loop_index(loop), extent.padded_shape)
                index.result.replace_all_uses_with(flatten(coordinates, extent.shape))
    unsafe = [
        (inner, operand, safe)
        for inner in body_ops
        for operand, safe in faulting_operands(inner)
        if _may_be_padding(inner, operand)
    ]
    if unsafe:
        with ir.InsertionPoint.at_block_begin(structured.body), op.location:
            valid = is_valid(dict(enumerate(loops)))
        for inner, operand, safe in unsafe:
            mask_operand(inner, operand, valid, safe)
    if reduced := {loop: loops[loop] for loop in structured.reduced if not loops[loop].is_whole}:
        _mask_reduction(Structured(op), reduced)


def faulting_operands(op: ir.Operation) -> list[tuple[int, float]]:
    """The operands of an op in a body that could cause a fault, each with a value that cannot."""
    if op.name == "tensor.extract":
        indices = enumerate(list(op.operands)[1:], 1)
        return [(operand, 0) for operand, index in indices if not producer(index, "arith.constant")]
    if op.name == "cf.assert":
        return [(0, 1)]
    if op.name == "scf.for":
        return [(0, 0), (1, 0), (2, 1)]
    return [(1, 1)] if op.name in _DIVISIONS and not read_constant(op.operands[1]) else []


def mask_operand(op: ir.Operation, operand: int, holds: ir.Value, otherwise: float | ir.Value) -> None:
    with before(op):
        value = op.operands[operand]
        otherwise = otherwise if isinstance(otherwise, ir.Value) else build.scalar(otherwise, value.type)
        op.operands[operand] = build.apply("arith.select", holds, value, otherwise)


def _may_be_padding(op: ir.Operation, operand: int) -> bool:
    """A loop's own index is always in range, and a divisor from outside the body is the same at each step."""
    source = producer(op.operands[operand])
    if source is not None and op.name == "tensor.extract":
        return source.name != "linalg.index"
    return source is None or op.name not in _DIVISIONS or source.block != outside_bodies().block


def _mask_reduction(op: Structured, reduced: Mapping[int, Extent]) -> None:
    """On padding, a known combiner gets its neutral value, and any other body yields the total so far."""
    combiners = [op.combiner(result) for result in range(len(op.op.results))]
    with ir.InsertionPoint.at_block_begin(op.body), op.op.location:
        valid = is_valid(reduced)
    for result, found in enumerate(combiners):
        if found:
            combiner, term = found
            neutral = neutral_number(combiner.name, str(term.type))
            mask_operand(combiner, list(combiner.operands).index(term), valid, neutral)
        else:
            mask_operand(terminator(op.body), result, valid, op.body.arguments[op.first_output + result])
