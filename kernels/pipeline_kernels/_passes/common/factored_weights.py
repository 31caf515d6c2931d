"""Reads a contraction's weights as `level * scale + offset`, where a group of them shares the last two.

A *level* is what is left of a weight's formula without those: most often its code, as a float.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from torch_mlir import ir

from pipeline_ir import build, tensors
from pipeline_ir.attributes import STORED
from pipeline_ir.dtypes import bit_width
from pipeline_ir.traversal import producer
from pipeline_ir.values import shape_of
from pipeline_ir.weight_format import stored_code
from pipeline_kernels._analysis.contraction import Contraction, Factors
from pipeline_kernels._analysis.index import ZERO, Index, Point, variables
from pipeline_kernels._analysis.masks import mask_of
from pipeline_kernels._analysis.terms import Term, materialize, power_of_two_run
from pipeline_kernels._passes.common.editing import copy

_MULTIPLY, _ADD, _SUBTRACT = "arith.mulf", "arith.addf", "arith.subf"
_SIGNED, _UNSIGNED = ("arith.sitofp", "arith.extsi"), ("arith.uitofp", "arith.extui")
# Scaling the sum of a shorter run would cost as much as it saves.
_LEAST_RUN = 8


class _Step(NamedTuple):
    """One op on the way from a level to its weight, and that op's other operand."""

    name: str
    operand: Term


@dataclass(frozen=True)
class FactoredWeights:
    # The batch, the column and the step that the terms are in.
    point: Point
    level: Term
    steps: tuple[_Step, ...]
    # How many weights in a row share their scale and offset.
    run: int
    # The type of the codes, in a declared format.
    code: str

    @staticmethod
    def of(contraction: Contraction) -> FactoredWeights | None:
        """None for anything but a plain linear in f32."""
        batches, _, columns, groups, depth = contraction.sizes
        is_plain = groups == 1 and columns > 1 and contraction.scale is None
        if not is_plain or contraction.product_type != "f32" or mask_of(contraction.right)[1]:
            return None
        batch, column, step = point = variables("weight", (batches, columns, depth))
        weight = Term(contraction.right, (batch, column, ZERO, step))
        code = stored_code(producer(weight.element.value)) if weight.element else ""
        level, steps = _peel(weight, step)
        run = min((_run_of(operand, step) for _, operand in steps), default=depth)
        return FactoredWeights(point, level, steps, run, code)

    @property
    def varies_along_k(self) -> bool:
        return any(operand.depends_on(self.point[2]) for _, operand in self.steps)

    @property
    def may_cancel(self) -> bool:
        """Whether floats have an offset, as in `x - mean`. Summed apart, the two could lose most digits."""
        return len(self._conversions) == 1 and any(name != _MULTIPLY for name, _ in self.steps)

    @property
    def has_integer_levels(self) -> bool:
        """Whether each level is an integer of up to 8 bits."""
        return len(self._conversions) > 1 and bit_width(self._integer.type) <= 8

    def operands(self, run: int, *, in_bytes: bool, lifted: bool) -> tuple[ir.Value, Factors]:
        """A contraction's right operand and its factors, in groups of `run`. The levels are f32, or i8.

        If `lifted`, a short signed level moves to the top of its byte, and the scale makes up for that.
        One mask then unpacks four levels, with no sign to extend.
        """
        sizes = [index.high + 1 for index in self.point]
        shape = (*sizes[:2], sizes[2] // run, run)
        space = (*self.point[:2], *variables("group", shape[2:]))

        def tensor(
            terms: Sequence[Term], rank: int, element: str, formula: Callable[..., ir.Value]
        ) -> ir.Value:
            step = {self.point[2]: space[2] * run + (space[3] if rank == 4 else ZERO)}
            value = materialize(
                [x.substitute(step) for x in terms], space[:rank], shape[:rank], element, formula
            )
            if self.code:
                STORED.set(value.owner.operation, self.code)
            return value

        # Flipping the top bit makes an unsigned byte a signed one that is 128 less.
        shift = 128 if in_bytes and self._is_unsigned and self._integer.type == "i8" else 0
        if lift := self._spare_bits if lifted else 0:
            element = "i8" if in_bytes else "f32"
            levels = tensor([self._integer], 4, element, partial(_lifted, lift, element))
        elif in_bytes:
            levels = tensor([self._integer], 4, "i8", partial(_as_byte, shift, not self._is_unsigned))
        else:
            levels = tensor([self.level], 4, "f32", lambda level: level)
        scales = [operand for name, operand in self.steps if name == _MULTIPLY]
        factors = Factors(tensor(scales, 3, "f32", partial(_product, 2.0**-lift)))
        if shift or len(scales) < len(self.steps):
            offset = partial(_offset, shift, [name for name, _ in self.steps])
            factors = factors._replace(offset=tensor([x for _, x in self.steps], 3, "f32", offset))
        return levels, factors

    @functools.cached_property
    def _conversions(self) -> list[Term]:
        """From the level back to the narrowest integer that it is converted from."""
        chain = [self.level]
        while chain[-1].name in (*_SIGNED, *_UNSIGNED):
            # A sign that is extended and then read as unsigned is part of the number.
            if len(chain) > 1 and chain[-2].name in _UNSIGNED and chain[-1].name in _SIGNED:
                break
            chain.append(chain[-1].operands[0])
        return chain

    @property
    def _integer(self) -> Term:
        return self._conversions[-1]

    @property
    def _is_unsigned(self) -> bool:
        return self._conversions[-2].name in _UNSIGNED

    @property
    def _spare_bits(self) -> int:
        """How many bits of a signed level's byte only repeat its sign."""
        if not self.has_integer_levels or self._is_unsigned or self._integer.type == "i1":
            return 0
        shifts = (word.match("arith.shrsi") for word in self._integer.match("arith.trunci"))
        distance = max(
            (operands[1].constant or 0 for operands in shifts if operands and operands[0].type == "i32"),
            default=0,
        )
        return max(int(distance) - 24, 8 - bit_width(self._integer.type))


def in_groups(inputs: ir.Value, run: int) -> ir.Value:
    """A contraction's left operand, as another one's with groups of `run`."""
    batches, rows, *steps = shape_of(inputs)
    return copy(tensors.reshape(inputs, (batches, rows, math.prod(steps) // run, run)))


def _peel(weight: Term, step: Index) -> tuple[Term, tuple[_Step, ...]]:
    """The level, and the steps after it whose other operands are the same for a run of weights."""
    if weight.type == "f32" and _run_of(weight, step) < _LEAST_RUN:
        for inner, steps in _readings(weight):
            if all(_run_of(operand, step) >= _LEAST_RUN for _, operand in steps):
                level, earlier = _peel(inner, step)
                return level, (*earlier, *steps)
    return weight, ()


def _readings(term: Term) -> Iterator[tuple[Term, list[_Step]]]:
    if operands := term.match(_SUBTRACT):
        yield operands[0], [_Step(_SUBTRACT, operands[1])]
    elif operands := term.match(_MULTIPLY, _ADD, "math.fma"):
        name, addends = _MULTIPLY if term.name == "math.fma" else term.name, operands[2:]
        for inner, other in (operands[:2], operands[1::-1]):
            yield inner, [_Step(name, other), *(_Step(_ADD, addend) for addend in addends)]


def _run_of(term: Term, step: Index) -> int:
    return power_of_two_run(term, step) if term.depends_on(step) else step.high + 1


def _as_byte(shift: int, signed: bool, level: ir.Value) -> ir.Value:
    byte = build.convert(level, "i8", signed=signed)
    return build.apply("arith.xori", byte, build.scalar(shift, "i8")) if shift else byte


def _lifted(lift: int, element: str, level: ir.Value) -> ir.Value:
    byte = build.apply("arith.shli", build.convert(level, "i8"), build.scalar(lift, "i8"))
    return build.convert(byte, element)


def _product(unit: float, *scales: ir.Value) -> ir.Value:
    factors = scales if scales and unit == 1 else (*scales, build.scalar(unit, "f32"))
    return functools.reduce(partial(build.apply, _MULTIPLY), factors)


def _offset(shift: int, names: Sequence[str], *operands: ir.Value) -> ir.Value:
    """The weight whose level is `shift`."""
    weight = build.scalar(shift, "f32") if shift else None
    for name, operand in zip(names, operands, strict=True):
        if weight is not None:
            weight = build.apply(name, weight, operand)
        elif name != _MULTIPLY:
            weight = operand if name == _ADD else build.apply("arith.negf", operand)
    assert weight is not None
    return weight
