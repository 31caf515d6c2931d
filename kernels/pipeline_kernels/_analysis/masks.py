"""Guards: the selects by which an index under a size keeps dead elements from counting."""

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

# An index, and the size that it is under.
Limit = tuple[Index, Dim]


def as_size(term: Term) -> Dim | None:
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
    operands = [as_size(each) for each in term.operands]
    if any(each is None for each in operands):
        return None
    return sizes.OPS[OPS_BY_NAME[term.name]](*operands) if term.name in OPS_BY_NAME else operands[0]


def as_index(term: Term, other: Callable[[Term], Index | None] = lambda _: None) -> Index | None:
    """A formula of the loops. `other` is asked about any step that is not such arithmetic."""
    if term.name == "linalg.index":
        return term._loop_index
    if term.type == "index" and term.constant is not None:
        return Index(int(term.constant))
    if term.name not in ("affine.apply", "arith.addi", "arith.muli", "arith.divui", "arith.remui"):
        return other(term)
    operands = [found for each in term.operands if (found := as_index(each, other)) is not None]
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
    """What a comparison holds under a size, and that size."""
    if condition.name != "arith.cmpi" or condition.op is None or predicate_name(condition.op) != "ult":
        return None
    bounded, limit = condition.operands
    size = as_size(limit) if limit.type == "index" else None
    return None if size is None else (bounded, size)


def limits_in(condition: Term) -> list[Limit]:
    """Empty unless the condition is a guard, and nothing else."""
    if pair := condition.match("arith.andi"):
        left, right = map(limits_in, pair)
        return left + right if left and right else []
    found = bound_in(condition)
    index = as_index(found[0]) if found and isinstance(found[1], Size) else None
    return [] if found is None or index is None else [(index, found[1])]


def unmasked(term: Term, is_neutral: Callable[[float], bool]) -> tuple[Term, list[Limit]]:
    """The number where the limits hold. Elsewhere it is one that `is_neutral`."""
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
    """`loops` are plain variables. A limit on anything but one of their digits does not narrow the box."""
    box = list(whole_box([loop.high + 1 for loop in loops]))
    for n, loop in enumerate(loops):
        found = (
            limited(loop.high + 1, index, loop, size) for index, size in limits if index.depends_on(loop)
        )
        box[n] = functools.reduce(operator.and_, filter(None, found), box[n])
    return tuple(box)


def is_masked(op: ir.Operation) -> bool:
    """Whether an op sets its dead elements, and so computes some without its operands."""
    generic = Generic.of(op)
    if generic is None or not any(each.name == "linalg.index" for each in generic.body_ops):
        return False
    loops = variables("loop", generic.loop_sizes)
    kept = [loop for n, loop in enumerate(loops) if n not in generic.reduced]
    conditions = (Term(each.operands[0], loops) for each in generic.body_ops if each.name == "arith.select")
    return any(index.depends_on(*kept) for each in conditions for index, _ in limits_in(each))


def mask_of(value: ir.Value) -> tuple[ir.Value, list[Limit]]:
    """The tensor that a value is, but for its dead elements, and the limits on `variables("mask", shape)`."""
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
        digits = zip(
            unflatten(loops[axis], [radix for radix, _ in extent.subaxes]), extent.subaxes, strict=True
        )
        limits += [(index, valid) for index, (radix, valid) in digits if valid != radix]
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
