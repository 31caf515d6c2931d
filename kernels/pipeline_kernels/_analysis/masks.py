"""Masks: the selects that keep the padding of a tensor out of a result, where sizes have ranges.

    %valid = arith.cmpi ult, %i, %n : index          %i is a loop's index, and %n a size of the call
    %masked = arith.select %valid, %x, %zero : f32

The back end finds these, since whatever a mask hides need not be computed.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence

from torch_mlir import ir

from pipeline_ir import build, sizes
from pipeline_ir.attributes.records import Box
from pipeline_ir.dtypes import is_float
from pipeline_ir.predicates import predicate_name
from pipeline_ir.ranges import OPS_BY_NAME, are_below, sizes_position, symbols_in
from pipeline_ir.sizes import Dim, Extent, Size
from pipeline_ir.structured import neutral_number
from pipeline_ir.traversal import producer
from pipeline_ir.values import shape_of, type_of
from pipeline_kernels._analysis.extents import limited, whole_box
from pipeline_kernels._analysis.index import Index, Point, unflatten, variables
from pipeline_kernels._analysis.ops import Generic, apply_index, index_function
from pipeline_kernels._analysis.terms import Term

# `(index, size)` stands for `index < size`.
Limit = tuple[Index, Dim]


def as_size(term: Term) -> Dim | None:
    """The size that a term computes from the call's tensor of sizes, if it is one."""
    if is_float(term.type):
        return None
    if term.constant is not None:
        return int(term.constant)
    if (element := term.element) and isinstance(element.value, ir.BlockArgument):
        function = element.value.owner.owner.operation
        if sizes_position(function) == element.value.arg_number and not element.point[0].terms:
            return symbols_in(function)[element.point[0].constant].size
    if term.name != "arith.index_cast" and term.name not in OPS_BY_NAME:
        return None
    operands = [as_size(operand) for operand in term.operands]
    if any(size is None for size in operands):
        return None
    return sizes.OPS[OPS_BY_NAME[term.name]](*operands) if term.name in OPS_BY_NAME else operands[0]


def as_index(term: Term, other: Callable[[Term], Index | None] = lambda _: None) -> Index | None:
    """The term as a symbolic index, if it is arithmetic on loop indices. `other` is asked about other ops."""
    if term.name == "linalg.index":
        return term._loop_index
    if term.type == "index" and term.constant is not None:
        return Index(int(term.constant))
    if term.name not in ("affine.apply", "arith.addi", "arith.muli", "arith.divui", "arith.remui"):
        return other(term)
    operands = [found for operand in term.operands if (found := as_index(operand, other)) is not None]
    if len(operands) < len(term.operands) or term.op is None:
        return None
    if term.name == "affine.apply":
        mapping = term.op.attributes["map"].value
        return index_function(mapping.results[0], mapping.n_dims)(tuple(operands))
    left, right = operands
    if term.name == "arith.addi":
        return left + right
    if right.terms or right.constant <= 0 or left.low < 0:
        return None
    by_constant = {"arith.muli": operator.mul, "arith.divui": operator.floordiv, "arith.remui": operator.mod}
    return by_constant[term.name](left, right.constant)


def bound_in(condition: Term) -> tuple[Term, Dim] | None:
    """`(x, size)`, for a condition `x < size`."""
    if condition.name != "arith.cmpi" or condition.op is None or predicate_name(condition.op) != "ult":
        return None
    bounded, limit = condition.operands
    size = as_size(limit) if limit.type == "index" else None
    return None if size is None else (bounded, size)


def limits_in(condition: Term) -> list[Limit]:
    """The limits of a mask's condition. Empty unless it is nothing but such comparisons, joined by `and`."""
    if pair := condition.match("arith.andi"):
        left, right = map(limits_in, pair)
        return left + right if left and right else []
    found = bound_in(condition)
    index = as_index(found[0]) if found and isinstance(found[1], Size) else None
    return [] if found is None or index is None else [(index, found[1])]


def unmasked(term: Term, is_neutral: Callable[[float], bool]) -> tuple[Term, list[Limit]]:
    """Strips the masks whose filler `is_neutral`. Gives what is under them, and their limits."""
    choice = term.match("arith.select")
    limits = (
        limits_in(choice[0])
        if choice and choice[2].constant is not None and is_neutral(choice[2].constant)
        else []
    )
    if not limits:
        return term, []
    inner, more = unmasked(choice[1], is_neutral)
    return inner, list(dict.fromkeys(limits + more))


def neutral_for(combiner: str, element: str) -> Callable[[float], bool]:
    neutral = neutral_number(combiner, element)
    return lambda number: bool(number) == bool(neutral) if element == "i1" else number == neutral


def box_within(loops: Point, limits: Sequence[Limit]) -> Box:
    """The values of `loops` at which the limits hold. Only a limit on `loop // a % b` narrows the box."""
    box = list(whole_box([loop.high + 1 for loop in loops]))
    for n, loop in enumerate(loops):
        found = (
            limited(loop.high + 1, index, loop, size) for index, size in limits if index.depends_on(loop)
        )
        box[n] = functools.reduce(operator.and_, filter(None, found), box[n])
    return tuple(box)


def is_masked(op: ir.Operation) -> bool:
    """Whether an op fills the padding of its result, and so computes some elements without its operands."""
    generic = Generic.of(op)
    if generic is None or not any(inner.name == "linalg.index" for inner in generic.body_ops):
        return False
    loops = variables("loop", generic.loop_sizes)
    kept = [loop for n, loop in enumerate(loops) if n not in generic.reduced]
    conditions = (
        Term(inner.operands[0], loops) for inner in generic.body_ops if inner.name == "arith.select"
    )
    return any(index.depends_on(*kept) for condition in conditions for index, _ in limits_in(condition))


def mask_of(value: ir.Value) -> tuple[ir.Value, list[Limit]]:
    """For a masked copy of a tensor: that tensor, and the limits on `variables("mask", shape)`."""
    generic = Generic.producing(value)
    select = producer(generic.yields[0], "arith.select") if generic and generic.is_plain else None
    if generic and select and generic.input_of(select.operands[1]) == 0 and generic.is_aligned(0):
        loops = generic.loops_for(0, variables("mask", shape_of(value)))
        if limits := limits_in(Term(select.operands[0], loops)):
            return generic.operands[0], limits
    return value, []


def masked(value: ir.Value, extents: Mapping[int, Extent], filler: float | ir.Value) -> ir.Value:
    """With `filler` outside the extent of each of these axes."""
    loops, limits = variables("mask", shape_of(value)), list[Limit]()
    for axis, extent in extents.items():
        subaxes = zip(unflatten(loops[axis], extent.padded_shape), extent.subaxes, strict=True)
        limits += [(index, valid) for index, (padded, valid) in subaxes if valid != padded]
    return masked_by(value, limits, filler)


def masked_by(value: ir.Value, limits: Sequence[Limit], filler: float | ir.Value) -> ir.Value:
    """The inverse of `mask_of`."""
    loops = variables("mask", shape_of(value))

    def body(element: ir.Value) -> ir.Value:
        indices = [
            build.loop_index(loops.index(x)) if x in loops else apply_index(x, loops) for x, _ in limits
        ]
        is_valid = are_below([(index, size) for index, (_, size) in zip(indices, limits, strict=True)])
        other = filler if isinstance(filler, ir.Value) else build.scalar(filler, element.type)
        return build.apply("arith.select", is_valid, element, other)

    return build.elementwise([value], type_of(value), body) if limits else value
