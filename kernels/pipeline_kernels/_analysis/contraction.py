"""The one form that every matmul and convolution takes before it reaches a kernel."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.attributes import ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.dtypes import bit_width, is_float
from pipeline_ir.halves import Halves
from pipeline_ir.layout import VECTOR_BYTES, power_of_two
from pipeline_ir.tensors import RESHAPES
from pipeline_ir.traversal import producer, top_level_ops
from pipeline_ir.values import shape_of, size_of, type_of
from pipeline_ir.weight_format import stored_code
from pipeline_kernels._analysis.gathers import Gather
from pipeline_kernels._analysis.index import variables
from pipeline_kernels._analysis.ops import Generic
from pipeline_kernels._analysis.terms import Term
from pipeline_kernels._analysis.window import Window

# How many outputs a channel may have, for its convolution to count as depthwise.
MOST_MULTIPLIER = 4

_Change = Callable[[ir.Value], ir.Value]


class ContractionSizes(NamedTuple):
    batch: int
    rows: int
    columns: int
    groups: int
    depth: int


class Factors(NamedTuple):
    """What the elements of a group share, in f32. The first is there if any is."""

    # `[b, n, g]`
    scale: ir.Value | None = None
    offset: ir.Value | None = None
    # `[b, m, g]`
    input_scale: ir.Value | None = None

    @property
    def of_weights(self) -> list[ir.Value]:
        return [factor for factor in (self.scale, self.offset) if factor is not None]


_NO_FACTORS = Factors()


@dataclass(frozen=True)
class Contraction:
    """`result[b, m, n]` sums `left[b, m, g, j] * right[b, n, g, j]` over `g` and `j`.

    The groups are a convolution's taps, or the runs of weights that share their `Factors`. With those, it
    sums `left * input_scale * (right * scale + offset)` in f32. Operands are f32 or integers.
    """

    op: ir.Operation

    @staticmethod
    def of(op: ir.Operation | None) -> Contraction | None:
        return Contraction(op) if op is not None and ROLE.get(op) == Role.CONTRACTION else None

    @staticmethod
    def all_in(function: ir.Operation) -> list[Contraction]:
        return [found for op in top_level_ops(function) if (found := Contraction.of(op))]

    @staticmethod
    def create(
        left: ir.Value,
        right: ir.Value,
        factors: Factors = _NO_FACTORS,
        *,
        halves: Halves = Halves.MAY_OVERFLOW,
    ) -> Contraction:
        is_integer, (b, m, n, g, j) = type_of(left) != "f32", range(5)
        element = "i32" if is_integer and factors.scale is None else "f32"
        maps = ([b, m, g, j], [b, n, g, j], [b, n, g], [b, n, g], [b, m, g])
        operands = [pair for pair in zip((left, right, *factors), maps, strict=True) if pair[0] is not None]

        def step(x: ir.Value, w: ir.Value, *rest: ir.Value) -> ir.Value:
            given = iter(rest)
            scale, offset, input_scale = (factor and next(given) for factor in factors)
            if is_integer:
                product = build.apply("arith.muli", build.convert(x, "i32"), build.convert(w, "i32"))
            else:
                product = build.apply("arith.mulf", x, w)
            if scale:
                product = build.apply("arith.mulf", build.convert(product, "f32"), scale)
            if offset:
                shift = build.apply("arith.mulf", build.convert(x, "f32"), offset)
                product = build.apply("arith.addf", product, shift)
            if input_scale:
                product = build.apply("arith.mulf", product, input_scale)
            return build.apply("arith.addi" if element == "i32" else "arith.addf", rest[-1], product)

        zeros = build.fill((*shape_of(left)[:2], shape_of(right)[1]), build.scalar(0, element))
        inputs, indexings = zip(*operands, strict=True)
        iterators = ["parallel"] * 3 + ["reduction"] * 2
        (result,) = build.generic(inputs, [zeros], [*indexings, [b, m, n]], step, iterators)
        for operand in inputs:
            ROLE.set(operand.owner.operation, Role.OPERAND)
        ROLE.set(result.owner.operation, Role.CONTRACTION)
        halves.mark(result.owner.operation)
        return Contraction(result.owner.operation)

    def rebuilt(self, of_inputs: _Change, of_weights: _Change) -> Contraction:
        """Another like it, with a change made to each operand that has rows, and to each that has columns."""
        left, right = of_inputs(self.left), of_weights(self.right)
        pairs = zip((of_weights, of_weights, of_inputs), self.factors, strict=True)
        factors = Factors(*(factor and change(factor) for change, factor in pairs))
        return Contraction.create(left, right, factors, halves=self.halves)

    @property
    def left(self) -> ir.Value:
        return self.op.operands[0]

    @property
    def right(self) -> ir.Value:
        return self.op.operands[1]

    @property
    def factors(self) -> Factors:
        given = list(self.op.operands)[2:-1]
        if len(given) < 2:
            return Factors(*given)
        has_rows = Generic(self.op).loop_numbers[len(given) + 1][1] == 1
        return Factors(*given[:-1][:2])._replace(input_scale=given[-1]) if has_rows else Factors(*given[:2])

    @property
    def scale(self) -> ir.Value | None:
        return self.op.operands[2] if len(self.op.operands) > 3 else None

    @property
    def input(self) -> Hashable:
        """The same for contractions that read the same rows, however each cuts them into groups."""
        source = self.left
        while (op := producer(source)) and (op.name in RESHAPES or _is_copy(op)):
            source = op.operands[0]
        return source, shape_of(self.left)[:2]

    @property
    def result(self) -> ir.Value:
        return self.op.result

    @property
    def sizes(self) -> ContractionSizes:
        return ContractionSizes(*shape_of(self.result), *shape_of(self.left)[2:])

    @property
    def is_depthwise(self) -> bool:
        """With so few columns, a tile of the linear would have little to share along its rows."""
        batch, _, columns, *_ = self.sizes
        return batch > 1 and (columns == 1 or (columns <= MOST_MULTIPLIER and self.window is not None))

    @property
    def window(self) -> Window | None:
        """Where each batch is one channel of an image, and the products are summed as they are."""
        return Window.of(self.left) if self.scale is None else None

    @property
    def product_type(self) -> str:
        """What one group is summed in."""
        return "f32" if type_of(self.left) == "f32" else "i32"

    @property
    def is_int8(self) -> bool:
        return type_of(self.left) == type_of(self.right) == "i8"

    @property
    def halves(self) -> Halves:
        return Halves.of(self.op)

    @property
    def may_round(self) -> bool:
        """Whether it is a plain sum of floats, which a precision of f16 lets a kernel round."""
        return self.product_type == "f32" and self.scale is None and self.halves != Halves.UNFIT

    def is_like(self, other: Contraction) -> bool:
        """Whether one kernel can compute both: the same input, by weights of the same kind."""
        kinds = [
            (x.input, type_of(x.right), type_of(x.result), x.halves == Halves.UNFIT) for x in (self, other)
        ]
        return kinds[0] == kinds[1] and not (self.is_depthwise or other.is_depthwise)

    def may_partner(self, other: Contraction) -> bool:
        """Whether one tile can hold the sums of both."""
        is_scaled_alike = (self.scale is None) == (other.scale is None)
        return self.is_like(other) and self.sizes == other.sizes and is_scaled_alike


def _is_copy(op: ir.Operation) -> bool:
    generic = Generic.of(op)
    return bool(generic and generic.first_output == 1 and not generic.body_ops and generic.is_aligned(0))


def stored_type(operand: ir.Value) -> str:
    """The type of its format's codes, or else of the largest tensor that an operand is computed from."""
    largest = _largest_source(operand)
    return stored_code(producer(largest)) or type_of(largest)


def is_in_blocks(operand: ir.Value) -> bool:
    """Whether its weights are integer codes of a declared format, read from several planes or tables."""
    code = stored_code(producer(_largest_source(operand)))
    return bool(code) and not is_float(code)


def steps_per_load(operand: ir.Value) -> int:
    """How many of an operand's elements one load of 16 bytes gives. With planes, the widest plane decides."""
    return VECTOR_BYTES * 8 // power_of_two(bit_width(stored_type(operand)))


def _largest_source(operand: ir.Value) -> ir.Value:
    return max(_sources(operand), key=lambda x: (size_of(x), -bit_width(type_of(x))), default=operand)


def _sources(tensor: ir.Value) -> Iterator[ir.Value]:
    """The stored tensors that it is computed from. It looks through pads and gathers, which never are."""
    for term in Term(tensor, variables("p", shape_of(tensor))).walk(into=lambda _: True):
        if term.element and stored_code(producer(term.element.value)):
            yield term.element.value
            return
        if term.op and term.name == "tensor.pad":
            yield from _sources(term.op.operands[0])
        elif term.element and (found := Gather.of(term.element.value)):
            yield from _sources(found.table)
        elif term.is_leaf and term.element:
            yield term.element.value
