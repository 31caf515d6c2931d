"""A tensor that is `(codes - zero) * scales`, perhaps by way of views and zero padding."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from torch_mlir import ir

from dialect_passes._integers.grid import Grid
from dialect_passes._moves import Move, read_move
from dialect_passes._moves.origins import HORIZON, constant_array, origins
from dialect_passes._moves.pad import Pad
from dialect_passes._moves.views import Load, read_load
from dialect_passes._rewriting.pattern import Declined
from pipeline_ir import build
from pipeline_ir.casts import Dequantize, codes_in
from pipeline_ir.clamps import read_clamps
from pipeline_ir.constants import make_constant
from pipeline_ir.dequantized import Dequantized, Number, readings
from pipeline_ir.dtypes import Array, bit_width, dtype_of, is_float
from pipeline_ir.elements import Aligned, definition, tensor_of
from pipeline_ir.evaluator import Evaluator
from pipeline_ir.quantization import EXPRESSED_TYPES, Quantization, storage_limits
from pipeline_ir.scalar_ops import as_number
from pipeline_ir.traversal import has_one_user, producer
from pipeline_ir.values import is_plain_tensor, type_of

Span = tuple[int, int]


@dataclass(frozen=True, eq=False)
class QuantizedOperand:
    """The codes behind a tensor. Only `of`, `parameters` and `codes` are public."""

    value: ir.Value
    # The codes before any move, or the quant tensor that holds them.
    source: ir.Value
    storage: str
    signed: bool
    zero: Grid
    # The least and the greatest zero point that there can be.
    zero_span: Span
    scales: tuple[Grid, ...] = ()
    # Each move, with the zero points of its result.
    moves: tuple[tuple[Move, Grid], ...] = ()

    @staticmethod
    def of(value: ir.Value) -> QuantizedOperand | None:
        """Reads a dequantize or its arithmetic, and the views and zero padding after it."""
        found = read_operand(value)
        return found if isinstance(found, QuantizedOperand) else None

    @cached_property
    def parameters(self) -> Quantization | None:
        """Those of `codes()`. None where the model computes them, or no quant type holds them."""
        grids, expressed = [self.zero, *self.scales], type_of(self.value)
        blocks = {dim: math.gcd(*(y.blocks.get(dim, 0) for y in grids)) for x in grids for dim in x.blocks}
        refined = (grid.refined({dim: blocks[dim] for dim in grid.blocks}).array for grid in grids)
        arrays = [array for array in refined if array is not None]
        if len(arrays) < len(grids) or expressed not in EXPRESSED_TYPES:
            return None
        scales = math.prod(arrays[1:], start=np.ones(()))
        q = Quantization.make(self.storage, scales, arrays[0], signed=self.signed, expressed=expressed)
        return q if q.fits_a_type else None

    def codes(self) -> ir.Value:
        """Builds the codes in the operand's shape. Padding holds the zero point."""
        return self._replay(0)

    @property
    def shift(self) -> int:
        """How much less each code is as a signed number, once its top bit is flipped."""
        return 0 if self.signed else 1 << bit_width(self.storage) - 1

    @cached_property
    def constant_codes(self) -> Array | None:
        if (array := constant_array(self.source)) is None:
            return None
        array = as_number(array, self.storage, signed=self.signed)
        for move, _ in self.moves:
            moved = (
                None if isinstance(move, Pad | Load) else Evaluator({move.source: array}).get(move.op.result)
            )
            if moved is None:
                return None
            array = moved
        return array

    @cached_property
    def constant_steps(self) -> Array | None:
        """`codes - zero`, where both are constants."""
        if (codes := self.constant_codes) is None or (zero := self.zero.per_element.array) is None:
            return None
        return np.asarray(codes.astype(np.int32) - zero)

    @cached_property
    def step_span(self) -> Span:
        """The least and the greatest `code - zero`."""
        if (steps := self.constant_steps) is not None:
            return int(steps.min()), int(steps.max())
        low, high = storage_limits(self.storage, self.signed)
        return low - self.zero_span[1], high - self.zero_span[0]

    def signed_codes(self) -> ir.Value:
        """Builds `codes - shift`."""
        if (codes := self.constant_codes) is not None and self._is_sole_use:
            return _constant(codes.astype(np.int32) - self.shift, self.storage)
        return self._replay(self.shift)

    def steps(self, element: str) -> ir.Value:
        """Builds `codes - zero`, in a type that holds it."""
        if self.constant_steps is not None and self._is_sole_use:
            return _constant(self.constant_steps, element)
        if element == self.storage and self.zero_span == (self.shift, self.shift):
            return self.signed_codes()
        codes, zero = self.codes(), self.zero.per_element
        is_number = self.zero_span[0] == self.zero_span[1]

        def body(code: ir.Value, point: ir.Value, *_: ir.Value) -> ir.Value:
            point = build.scalar(self.zero_span[0], element) if is_number else point
            step = build.convert(code, element, signed=self.signed)
            if self.zero_span == (0, 0):
                return step
            return build.apply("arith.subi", step, build.convert(point, element, signed=zero.signed))

        loops = range(codes.type.rank)
        inputs, maps = ([], []) if is_number else ([zero.tensor()], [list(zero.blocks)])
        return build.generic(
            [codes, *inputs], [build.empty_like(codes, element)], [loops, *maps, loops], body
        )[0]

    @property
    def _is_sole_use(self) -> bool:
        """Constant codes are written out in the operand's shape, unless that would be a second copy."""
        cast = producer(self.source, "quant.scast")
        chain = [*(cast.operands if cast else []), self.source, *(move.source for move, _ in self.moves)]
        return all(map(has_one_user, [*chain, self.value]))

    def _replay(self, shift: int) -> ir.Value:
        codes = codes_in(self.source)
        if shift:
            codes = build.elementwise([codes], self.storage, partial(self._shifted, shift))
        for move, zero in self.moves:
            if isinstance(move, Pad):
                # IREE cannot tile a `tensor.pad` whose filler depends on the position.
                pad = move.inserted if zero.blocks else move.replay
                codes = pad(codes, self._filler(zero.per_element, shift))
            else:
                codes = move.replay(codes, None)
        return codes

    def _shifted(self, shift: int, code: ir.Value) -> ir.Value:
        return build.apply("arith.xori", code, build.scalar(shift, self.storage)) if shift else code

    def _filler(self, zero: Grid, shift: int) -> ir.Value | Callable[[list[ir.Value]], ir.Value]:
        if self.zero_span[0] == self.zero_span[1]:
            return build.scalar(self.zero_span[0] - shift, self.storage)
        table = zero.tensor()

        def at(position: list[ir.Value]) -> ir.Value:
            point = build.extract(table, [position[dim] for dim in zero.blocks])
            return self._shifted(shift, build.convert(point, self.storage, signed=zero.signed))

        return at if zero.blocks else at([])

    def _through(self, move: Move) -> QuantizedOperand | Declined:
        low, high = storage_limits(self.storage, self.signed)
        if move.filler is not None and not (isinstance(move, Pad) and move.filler == 0):
            return Declined(f"the {move.kind} on the way fills with {move.filler:g}")
        if isinstance(move, Pad) and not low <= self.zero_span[0] <= self.zero_span[1] <= high:
            return Declined("it is padded, and its zero point may be no code")
        grids = []
        for grid in (self.zero, *self.scales):
            if isinstance(moved := grid.through(move), Declined):
                return moved
            grids.append(moved)
        zero, *scales = grids
        moves = (*self.moves, (move, zero))
        return replace(self, value=move.op.result, zero=zero, scales=tuple(scales), moves=moves)


def read_operand(value: ir.Value, budget: int = HORIZON) -> QuantizedOperand | Declined | None:
    """None for a tensor that does not come from codes."""
    if not budget or not is_plain_tensor(value):
        return None
    if cast := Dequantize.of(producer(value)):
        q = cast.parameters
        if is_float(q.storage):
            return Declined(f"its codes are {q.storage}")
        zero, scale = Grid.of_array(q.zeros.astype(np.int32), value), Grid.of_array(q.scales, value)
        span = int(q.zeros.min()), int(q.zeros.max())
        if max(map(abs, span)) >= 1 << 24:
            return Declined("its zero points are far from its codes")
        return QuantizedOperand(value, cast.op.operands[0], q.storage, q.signed, zero, span, (scale,))
    if move := read_move(producer(value)):
        found = read_operand(move.source, budget - 1)
        return found._through(move) if isinstance(found, QuantizedOperand) else found
    attempts = [_from_arithmetic(value, reading, budget) for reading in readings(Aligned(value))]
    return next((x for x in attempts if isinstance(x, QuantizedOperand)), next(filter(None, attempts), None))


def _from_arithmetic(
    value: ir.Value, reading: Dequantized[Aligned], budget: int
) -> QuantizedOperand | Declined | None:
    term = reading.codes.term
    load = None if tensor_of(term.value) else read_load(term.value)
    codes = load.source if load else tensor_of(term.value)
    if codes is None or codes == value or not is_plain_tensor(codes):
        return None
    found: QuantizedOperand | Declined | None = None
    if not is_float(term.type) and reading.has_narrow_codes:
        found = _with_zero(value, codes, reading)
        if load and isinstance(found, QuantizedOperand):
            found = replace(found, moves=((load, found.zero),))
    elif is_float(term.type) and reading.zero is None:
        # Further factors, such as attention's 1 / sqrt(d). Halving the budget keeps the search short.
        found = read_operand(codes, budget // 2)
        if load and isinstance(found, QuantizedOperand):
            found = found._through(load)
    if not isinstance(found, QuantizedOperand):
        return found
    scales = [grid for scale in reading.scales if (grid := Grid.of_term(scale.value, value))]
    if len(scales) < len(reading.scales):
        return Declined("its scale is computed element by element")
    return replace(found, value=value, scales=(*found.scales, *scales))


def _with_zero(
    value: ir.Value, codes: ir.Value, reading: Dequantized[Aligned]
) -> QuantizedOperand | Declined:
    storage, signed, number = type_of(codes), reading.codes.signed, reading.zero
    if number is None or reading.difference is None:
        return QuantizedOperand(
            value, codes, storage, signed, Grid(value, {}, np.zeros((), np.int32)), (0, 0)
        )
    zero = Grid.of_term(number.term.value, value, signed=number.signed)
    if zero is None:
        return Declined("its zero point is computed element by element")
    if (array := zero.array) is not None and (array % 1 == 0).all():
        span = int(array.min()), int(array.max())
    elif is_float(number.term.type):
        return Declined("its zero points are not integers")
    else:
        span = _span_of(number)
    if max(map(abs, span)) >= 1 << 24:
        return Declined("its zero points may be far from its codes")
    zero = zero if array is None else replace(zero, table=array.squeeze().astype(np.int32), signed=True)
    (low, high), wide = storage_limits(storage, signed), reading.difference.term.type
    if not is_float(wide) and not holds(wide, (low - span[1], high - span[0])):
        return Declined(f"its subtraction may wrap around in {wide}")
    return QuantizedOperand(value, codes, storage, signed, zero, span)


def _span_of(zero: Number[Aligned], depth: int = 2) -> Span:
    """A zero point that a model computes is a widened code, or a float clamped to the range of the codes."""
    load = read_load(zero.term.value)
    low, high = storage_limits(zero.term.type, zero.signed)
    ends: list[float] = []
    for origin in origins(load.source) if load else [zero.term.value]:
        term = narrowing.operands[0] if (narrowing := definition(origin, "arith.trunci")) else origin
        if depth and (inner := Number.behind(Aligned(origin))).through:
            ends += _span_of(inner, depth - 1)
        elif (cast := definition(term, "arith.fptosi")) and (clamps := read_clamps(cast.operands[0])):
            ends += clamps[-1].low, clamps[-1].high
        else:
            return low, high
    return (int(min(ends)), int(max(ends))) if low <= min(ends) and max(ends) <= high else (low, high)


def _constant(array: Array, element: str) -> ir.Value:
    return make_constant(np.asarray(array).astype(dtype_of(element)))


def holds(element: str, span: Span) -> bool:
    low, high = storage_limits(element, signed=True)
    return low <= span[0] and span[1] <= high
