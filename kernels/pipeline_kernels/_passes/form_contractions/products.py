"""Finds sums of products, and sorts their loops into batch, rows, columns and depth.

A matmul, a convolution of any rank, stride or grouping, and a multiply followed by a sum all look alike here.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch_mlir import ir

from pipeline_ir.dequantized import Dequantized
from pipeline_ir.remembering import lazy
from pipeline_ir.sizes import Extent
from pipeline_ir.values import is_tensor, shape_of, size_of, type_of
from pipeline_kernels._analysis.extents import flattened
from pipeline_kernels._analysis.index import ZERO, Atom, Index, Point, flatten, unflatten, variable, variables
from pipeline_kernels._analysis.masks import box_within, unmasked
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._analysis.terms import Term
from pipeline_kernels._passes.common.costs import has_control_flow
from pipeline_kernels._passes.form_contractions.declared_weights import DeclaredWeights
from pipeline_kernels._passes.form_contractions.dequantized import match_dequantized

_MULTIPLY = {"arith.addf": "arith.mulf", "arith.addi": "arith.muli"}
# The tiled kernels sum in one register of 32 bits.
_UNTILED_TYPES = ("i1", "i8", "i16", "i64", "index", "f64")
# A convolution with fewer channels than this takes a whole row of its window as one run.
_SHORT_RUN = 8


@dataclass(frozen=True)
class Factor:
    whole: Term
    quantized: Dequantized[Term] | None
    is_constant: bool

    @staticmethod
    def of(term: Term, constants: set[ir.Value]) -> Factor:
        def is_constant(leaf: Term) -> bool:
            if leaf.element:
                return leaf.element.value in constants
            tables = (x for x in leaf.op.operands if is_tensor(x)) if leaf.op else ()
            return leaf.op is not None and all(x in constants for x in tables)

        quantized = None if DeclaredWeights.of(term) else match_dequantized(term)
        return Factor(term, quantized, all(map(is_constant, term.walk(into=lambda _: False))))

    @property
    def terms(self) -> list[Term]:
        return self.quantized.terms if self.quantized else [self.whole]

    @lazy
    def variables(self) -> frozenset[Atom]:
        return frozenset().union(*(_varying_part(term).variables for term in self.terms))

    def substitute(self, values: dict[Index, Index]) -> Factor:
        return Factor(
            self.whole.substitute(values),
            self.quantized and self.quantized.map(lambda term: term.substitute(values)),
            self.is_constant,
        )


def _varying_part(term: Term) -> Term:
    """Looks under steps such as a constant factor, which may follow a broadcast and so hide it."""
    while len(varying := [operand for operand in term.operands if operand.variables]) == 1:
        (term,) = varying
    return term


@dataclass(frozen=True)
class Axis:
    """Several of an op's loops, flattened into one."""

    name: str
    loops: Point

    @property
    def shape(self) -> list[int]:
        return [loop.high + 1 for loop in self.loops]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def index(self) -> Index:
        return variable(self.name, self.size)

    def loops_at(self, index: Index) -> dict[Index, Index]:
        return dict(zip(self.loops, unflatten(index, self.shape), strict=True))


@dataclass(frozen=True)
class Product:
    """`result[point] = start + sum(left * right)`. A constant side is on the right."""

    result: ir.Value
    point: Point
    start: Term
    left: Factor
    right: Factor
    batch: Axis
    rows: Axis
    columns: Axis
    depth: Axis
    # How many consecutive steps of `depth` are contiguous in the left operand: a convolution's channels.
    run: int
    # The steps of `depth` that count. Only some do where it has a range.
    depth_extent: Extent

    @staticmethod
    def match(op: ir.Operation, constants: set[ir.Value], split: Sequence[int] = ()) -> Product | None:
        """`split` is a finer shape of the result, along which to loop."""
        generic = Generic.of(op)
        if (
            generic is None
            or len(op.results) != 1
            or not generic.reduced
            or not math.prod(generic.loop_sizes)
        ):
            return None
        result, point = op.result, variables("out", split or shape_of(op.result))
        at = unflatten(flatten(point, split), shape_of(result)) if split else point
        reduction = Term(result, at).reduction("in")
        if reduction is None or reduction.combiner not in _MULTIPLY or result in constants:
            return None
        step, limits = unmasked(reduction.step, lambda filler: filler == 0)
        terms = step.match(_MULTIPLY[reduction.combiner])
        if not terms or type_of(result) in _UNTILED_TYPES or has_control_flow(generic):
            return None
        left, right = sorted(
            (Factor.of(term, constants) for term in terms), key=lambda factor: factor.is_constant
        )
        moving = [index for index in point if index.atom]
        batch = [x for x in moving if x.atom in left.variables and x.atom in right.variables]
        if right.is_constant and not split and (finer := _split_batch(point, batch, right)):
            return Product.match(op, constants, finer)
        columns = [x for x in moving if x.atom in right.variables and x not in batch]
        rows = [x for x in moving if x not in batch and x not in columns]
        is_written_so = step.op in generic.body_ops
        has_reuse = (rows and columns) or (is_written_so and (rows or columns))
        if not (has_reuse or (right.is_constant and right.quantized and size_of(result))):
            return None
        # A conversion after a broadcast still names the loops that the codes under it do not depend on.
        left, right = (
            x.substitute({loop: ZERO for loop in moving if loop.atom not in x.variables})
            for x in (left, right)
        )
        depth, run = _order_depth([x for x in reduction.variables if x.atom], left, rows)
        if (stored := _stored_order(depth, right)) != depth:
            depth, run = stored, stored[-1].high + 1
            run = run if run >= _SHORT_RUN else math.prod(loop.high + 1 for loop in depth)
        axes = (
            Axis(name, tuple(loops))
            for name, loops in zip("bmnk", (batch, rows, columns, depth), strict=True)
        )
        depth_extent = flattened(box_within(tuple(depth), limits))
        if any(box_within(tuple(depth), [limit]) == box_within(tuple(depth), []) for limit in limits):
            return None
        if limits:
            # Packed weights are never masked, so these are read like any other tensor.
            right, run = replace(right, is_constant=False), depth_extent.padded
        return Product(result, point, reduction.start, left, right, *axes, run=run, depth_extent=depth_extent)  # type: ignore[arg-type, misc]


def _split_batch(point: Point, batch: Sequence[Index], weights: Factor) -> list[int]:
    """The result's shape, with a batch cut in two where quantized weights repeat along it. Else empty.

    `x[B, H, m, k] @ w[H, k, n]` has a batch of `B * H`. With `B` among the rows, `w` is stored only once.
    """
    codes = weights.quantized and weights.quantized.codes.term.element
    atoms = [atom for index in (codes.point if codes else ()) for atom, _ in index.terms]
    for atom in atoms:
        if atom.of in batch and sum(atom.of == other.of for other in atoms) == 1:
            sizes, axis = [loop.high + 1 for loop in point], point.index(atom.of)
            if sizes[axis] % atom.divisor == 0:
                return [*sizes[:axis], sizes[axis] // atom.divisor, atom.divisor, *sizes[axis + 1 :]]
    return []


def _stored_order(loops: list[Index], weights: Factor) -> list[Index]:
    """Where groups of weights are numbered along several loops, any other order would break them up."""
    found = weights.quantized
    if not (found and weights.is_constant and (codes := found.codes.term.element)):
        return loops
    tables = [element for scale in found.scales if (element := _varying_part(scale).element)]
    indices = [index for table in tables for index in table.point]
    if not any(sum(map(index.depends_on, loops)) > 1 for index in indices):
        return loops
    strides = dict(flatten(codes.point, shape_of(codes.value)).terms)
    is_plain = all(loop.atom in strides for loop in loops)
    return sorted(loops, key=lambda loop: -strides[loop.terms[0][0]]) if is_plain else loops


def _order_depth(loops: Sequence[Index], left: Factor, outer: Sequence[Index]) -> tuple[list[Index], int]:
    """The loops that slide a window come first, so that each tap's channels are one run."""
    element = left.terms[0].element
    sliding = [index for index in (element.point if element else ()) if index.depends_on(*outer)]
    taps = [loop for loop in loops if loop.depends_on(*sliding)]
    channels = [loop for loop in loops if loop not in taps]
    run = math.prod(loop.high + 1 for loop in channels)
    if taps and run < _SHORT_RUN:
        run *= math.prod(loop.high + 1 for loop in taps[1:])
    return taps + channels, run if run >= _SHORT_RUN else math.prod(loop.high + 1 for loop in loops)
