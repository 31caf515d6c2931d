"""Reads floats as `clamp(sum(integers * factor) + offset)`, where all but the integers are constants.

The integers are sums, codes, or the products of two tensors of codes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from torch_mlir import ir

from dialect_passes._integers.grid import Grid
from dialect_passes._moves import Move, read_move
from dialect_passes._moves.origins import constant_array, origins
from dialect_passes._moves.views import read_load
from dialect_passes._rewriting.pattern import Declined
from pipeline_ir.build import apply, convert, elementwise
from pipeline_ir.casts import Dequantize, codes_in
from pipeline_ir.clamps import read_clamps
from pipeline_ir.dequantized import Number
from pipeline_ir.dtypes import Array, bit_width, is_float
from pipeline_ir.elements import Aligned, definition, number_of, table_of, tensor_of
from pipeline_ir.scalar_ops import as_number, storage_of
from pipeline_ir.sizes.dynamic import DYNAMIC
from pipeline_ir.structured import Structured
from pipeline_ir.traversal import producer
from pipeline_ir.values import type_of

# How many ops one reading may look through.
_MOST_STEPS = 64
_ARITHMETIC = ("arith.addf", "arith.subf", "arith.mulf", "arith.divf")


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor of integers times a factor. `reach` bounds the size of the integers."""

    build: Callable[[], ir.Value]
    signed: bool
    reach: int
    factor: Array
    # Whether they are a product's sums, and not codes.
    is_sum: bool = False

    def moved(self, move: Move, factor: Array) -> Term:
        return replace(self, build=lambda: move.replay(self.build(), None), factor=factor)

    def times(self, other: Term) -> Term:
        def body(x: ir.Value, y: ir.Value) -> ir.Value:
            return apply(
                "arith.muli", convert(x, "i32", signed=self.signed), convert(y, "i32", signed=other.signed)
            )

        def build() -> ir.Value:
            return elementwise([self.build(), other.build()], "i32", body)

        return Term(build, True, self.reach * other.reach, np.asarray(self.factor * other.factor))


@dataclass(frozen=True, eq=False)
class Linear:
    """Each array broadcasts to the shape of the floats."""

    terms: tuple[Term, ...] = ()
    offset: Array = field(default_factory=lambda: np.zeros(()))
    low: float = -math.inf
    high: float = math.inf

    @property
    def is_clamped(self) -> bool:
        return (self.low, self.high) != (-math.inf, math.inf)

    def map(self, change: Callable[[Array], Array]) -> Linear:
        terms = tuple(replace(term, factor=np.asarray(change(term.factor))) for term in self.terms)
        return replace(self, terms=terms, offset=np.asarray(change(self.offset)))


def read_linear(term: ir.Value) -> Linear | Declined:
    with np.errstate(all="ignore"):
        return _Reader().read(term)


def per_element(array: Array, over: ir.Value) -> Array:
    """A grid of blocks over a tensor, as an array that broadcasts to it."""
    spread = Grid.of_array(array, over).per_element.array
    assert spread is not None
    return spread


class _Reader:
    def __init__(self) -> None:
        self._budget = _MOST_STEPS

    def read(self, term: ir.Value) -> Linear | Declined:
        self._budget -= 1
        if self._budget < 0:
            return Declined(f"more than {_MOST_STEPS} ops lead to it")
        if (table := table_of(term)) is not None:
            return Linear(offset=table.astype(np.float64))
        if clamps := read_clamps(term):
            return self._clamped(clamps[-1].inner, clamps[-1].low, clamps[-1].high)
        if op := definition(term, *_ARITHMETIC):
            return self._combined(op)
        # A rounding to f32 is far finer than a code.
        if op := definition(term, "arith.extf", *(["arith.truncf"] if type_of(term) == "f32" else [])):
            return self.read(op.operands[0])
        number, tensor = Number.behind(Aligned(term)), tensor_of(term)
        if number.through and 1 < number.bits <= 32 and (integers := tensor_of(number.term.value)):
            return _integers(integers, number.signed)
        if tensor and (cast := Dequantize.of(producer(tensor))):
            return _dequantized(cast)
        move = read_move(producer(tensor)) if tensor else read_load(term)
        if move and move.filler is None:
            return self._moved(self.read(move.source), move)
        if number.through and 1 < number.bits <= 32 and (load := read_load(number.term.value)):
            return self._moved(_integers(load.source, number.signed), load)
        if tensor and (array := constant_array(tensor)) is not None:
            return Linear(offset=array.astype(np.float64))
        return Declined(f"{_origin(tensor or term)} is not linear in any codes")

    def _clamped(self, inner: ir.Value, low: float, high: float) -> Linear | Declined:
        if isinstance(found := self.read(inner), Declined):
            return found
        if not found.terms:
            return Linear(offset=np.clip(found.offset, low, high))
        low, high = (min(max(bound, low), high) for bound in (found.low, found.high))
        return replace(found, low=low, high=high)

    def _combined(self, op: ir.Operation) -> Linear | Declined:
        if isinstance(left := self.read(op.operands[0]), Declined):
            return left
        if isinstance(right := self.read(op.operands[1]), Declined):
            return right
        if left.is_clamped or right.is_clamped:
            return Declined("arithmetic follows a clamp")
        if op.name in ("arith.addf", "arith.subf"):
            right = right if op.name == "arith.addf" else right.map(np.negative)
            return Linear(left.terms + right.terms, np.asarray(left.offset + right.offset))
        if not right.terms:
            return left.map(lambda x: x * right.offset if op.name == "arith.mulf" else x / right.offset)
        if op.name == "arith.divf":
            return Declined("it divides by what is not a constant")
        pairs = [x.times(y) for x in left.terms for y in right.terms]
        if len(pairs) > 1 or any(pair.reach >= 1 << 31 for pair in pairs):
            return Declined("it multiplies sums")
        both = left.map(lambda x: x * right.offset), right.map(lambda x: x * left.offset)
        crossed = (term for side in both for term in side.terms if not pairs or term.factor.any())
        return Linear((*pairs, *crossed), both[0].offset)

    def _moved(self, found: Linear | Declined, move: Move) -> Linear | Declined:
        if isinstance(found, Declined):
            return found
        arrays = []
        for array in (found.offset, *(term.factor for term in found.terms)):
            grid = Grid.of_array(array, move.source).through(move)
            if isinstance(grid, Declined) or (moved := grid.per_element.array) is None:
                return Declined(f"the {move.kind} mixes an axis along which the constants vary")
            arrays.append(moved)
        terms = (term.moved(move, factor) for term, factor in zip(found.terms, arrays[1:], strict=True))
        return replace(found, terms=tuple(terms), offset=arrays[0])


def _integers(source: ir.Value, signed: bool) -> Linear:
    if (array := constant_array(source)) is not None:
        return Linear(offset=as_number(array, storage_of(source), signed=signed).astype(np.float64))
    cast, bits = producer(source, "quant.scast"), bit_width(storage_of(source))
    is_sum = bits == 32 and signed
    reach = (
        max(map(_largest_sum, origins(cast.operands[0] if cast else source)))
        if is_sum
        else 1 << bits - signed
    )
    return Linear((Term(lambda: codes_in(source), signed, reach, np.ones(()), is_sum),))


def _dequantized(cast: Dequantize) -> Linear | Declined:
    q, source = cast.parameters, cast.op.operands[0]
    if is_float(q.storage):
        return Declined(f"{q.storage} codes are no integers")
    codes, scales = _integers(source, q.signed), per_element(q.scales, source)
    return replace(codes, offset=codes.offset - per_element(q.zeros, source)).map(lambda x: x * scales)


def _largest_sum(sums: ir.Value) -> int:
    """By the types of the op that gives them. A zero point that is a code at most doubles a factor."""
    loops, anything = Structured.of(producer(sums)), 1 << 31
    if loops is None or DYNAMIC in loops.reduced_shape:
        return anything
    inputs, start = loops.operands[:-1], table_of(loops.operands[-1])
    if loops.op.name.startswith("linalg.quantized_") or loops.op.name.endswith("_q"):
        factors, points = inputs[:2], [number_of(point) for point in inputs[2:]]
    else:
        factors, points = [inputs[number] for number in loops.factors], [0] * len(loops.factors)
    if not factors or start is None or None in points:
        return anything
    reaches = (
        (1 << bit_width(type_of(x)) - 1) + abs(int(z or 0)) for x, z in zip(factors, points, strict=True)
    )
    return min(anything, math.prod(reaches) * loops.reduced_size + int(np.abs(start.astype(np.int64)).max()))


def _origin(value: ir.Value) -> str:
    op = producer(value)
    if (loops := Structured.of(op)) and loops.op.name in ("linalg.generic", "linalg.map"):
        op = producer(loops.yielded) or op
    return "an argument" if op is None else op.name
