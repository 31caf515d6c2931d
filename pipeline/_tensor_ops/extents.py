"""Where the live elements of an axis lie.

An axis that merges `[b, n]` keeps room for the largest `n` in each of its `b` runs. So it is a number in a
mixed radix, each of whose *digits* counts up to a size. An axis of one digit has all its live elements first.
"""

import math
from collections.abc import Iterable, Sequence

from torch_mlir import ir

from pipeline_ir import build, sizes
from pipeline_ir.constants import read_constant
from pipeline_ir.editing import before
from pipeline_ir.sizes import Dim, Size, is_ranged, most
from pipeline_ir.sizes.ranges import are_below, size_value
from pipeline_ir.structured import Structured, neutral_number
from pipeline_ir.traversal import nested_ops, producer, terminator

# The outermost comes first.
Extent = tuple[Dim, ...]

_DIVISIONS = tuple(
    f"arith.{x}" for x in ("divsi", "remsi", "floordivsi", "ceildivsi", "divui", "remui", "ceildivui")
)


def joined(extents: Iterable[Dim]) -> Extent:
    """A fixed size leaves no gaps, so it joins the digit before it."""
    result: list[Dim] = []
    for digit in extents:
        if result and not isinstance(digit, Size):
            result[-1] *= digit
        else:
            result += [digit]
    return tuple(each for each in result if each != 1) or (1,)


def padded_size(extents: Extent) -> int:
    return math.prod(map(most, extents))


def regrouped(axes: Sequence[Extent], shape: Sequence[Dim]) -> list[Extent] | None:
    """The same digits as the axes of another shape, if no element has to move."""
    pending, result = list(joined(digit for axis in axes for digit in axis)), []
    for size in shape:
        taken: list[Dim] = []
        while size != 1 and pending:
            if isinstance(inner := sizes.exact_quotient(pending[0], size), int):
                taken, pending[:1], size = [*taken, size], [inner] if inner != 1 else [], 1
            elif (rest := sizes.exact_quotient(size, pending[0])) is not None:
                taken, size = [*taken, pending.pop(0)], rest
            else:
                return None
        result.append(joined(taken))
    is_whole = [math.prod(each) for each in result] == list(shape) and pending in ([], [1])
    return (
        result
        if is_whole and math.prod(map(padded_size, result)) == math.prod(map(padded_size, axes))
        else None
    )


def split(number: ir.Value, radices: Sequence[Dim]) -> list[ir.Value]:
    """A number's digits. The first takes all that is left."""
    extents = []
    for radix in reversed(radices[1:]):
        divisor = size_value(sizes.maximum(radix, 1))
        extents.append(build.apply("arith.remui", number, divisor))
        number = build.apply("arith.divui", number, divisor)
    return [number, *reversed(extents)]


def join(extents: Sequence[ir.Value], radices: Sequence[Dim]) -> ir.Value:
    number, *others = extents
    for digit, radix in zip(others, radices[1:], strict=True):
        number = build.apply("arith.addi", build.apply("arith.muli", number, size_value(radix)), digit)
    return number


def place_of(position: ir.Value, extents: Extent) -> ir.Value:
    """The index that holds a position among the live elements. Any other position gives a live one too."""

    def bounded(value: ir.Value, size: Dim) -> ir.Value:
        return build.apply("arith.select", are_below([(value, size)]), value, build.index(0))

    return join(list(map(bounded, split(position, extents), extents)), list(map(most, extents)))


def is_valid(loops: dict[int, Extent]) -> ir.Value:
    """Inside a linalg op, of whose loops at least one has a range."""
    limits = [
        (value, size)
        for loop, extents in loops.items()
        if is_ranged(extents)
        for value, size in zip(split(build.loop_index(loop), list(map(most, extents))), extents, strict=True)
        if isinstance(size, Size)
    ]
    return are_below(limits)


def confine(op: ir.Operation, loops: Sequence[Extent]) -> None:
    """Makes a linalg op's body, which was written for the live steps alone, harmless at the dead ones."""
    if not is_ranged(*loops):
        return
    structured, inner = Structured(op), nested_ops(op)[:-1]
    for each in inner:
        if each.name == "linalg.index" and len(extents := loops[each.attributes["dim"].value]) > 1:
            with before(each):
                place = build.loop_index(each.attributes["dim"].value)
                each.result.replace_all_uses_with(join(split(place, list(map(most, extents))), extents))
    if found := [(each, n, safe) for each in inner for n, safe in risks(each) if _may_be_padding(each, n)]:
        with ir.InsertionPoint.at_block_begin(structured.body), op.location:
            valid = is_valid(dict(enumerate(loops)))
        for each, operand, safe in found:
            select_operand(each, operand, valid, safe)
    if is_ranged(*(reduced := {loop: loops[loop] for loop in structured.reduced}).values()):
        _skip_padding(Structured(op), reduced)


def risks(op: ir.Operation) -> list[tuple[int, float]]:
    """The operands of an op in a body that could cause a fault, each with a value that cannot."""
    if op.name == "tensor.extract":
        indices = enumerate(list(op.operands)[1:], 1)
        return [(n, 0) for n, index in indices if not producer(index, "arith.constant")]
    if op.name == "cf.assert":
        return [(0, 1)]
    if op.name == "scf.for":
        return [(0, 0), (1, 0), (2, 1)]
    return [(1, 1)] if op.name in _DIVISIONS and not read_constant(op.operands[1]) else []


def _may_be_padding(op: ir.Operation, operand: int) -> bool:
    """A loop's own index is always in range, and a divisor from outside the body is the same at each step."""
    source = producer(op.operands[operand])
    if source is not None and op.name == "tensor.extract":
        return source.name != "linalg.index"
    return source is None or op.name not in _DIVISIONS or source.parent.name != "func.func"


def _skip_padding(op: Structured, reduced: dict[int, Extent]) -> None:
    """A dead step is selected away. Multiplying by zero would let a NaN through."""
    combiners = [op.combiner(n) for n in range(len(op.op.results))]
    with ir.InsertionPoint.at_block_begin(op.body), op.op.location:
        valid = is_valid(reduced)
    for n, found in enumerate(combiners):
        if found:
            combiner, step = found
            select_operand(
                combiner,
                list(combiner.operands).index(step),
                valid,
                neutral_number(combiner.name, str(step.type)),
            )
        else:
            select_operand(terminator(op.body), n, valid, op.body.arguments[op.first_output + n])


def select_operand(op: ir.Operation, operand: int, valid: ir.Value, otherwise: float | ir.Value) -> None:
    with before(op):
        value = op.operands[operand]
        otherwise = otherwise if isinstance(otherwise, ir.Value) else build.scalar(otherwise, value.type)
        op.operands[operand] = build.apply("arith.select", valid, value, otherwise)
