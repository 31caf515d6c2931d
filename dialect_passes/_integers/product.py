"""Reads a matmul, a convolution or a plain sum of dequantized operands, and plans it in integers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np
from torch_mlir import ir

from dialect_passes._integers.operand import QuantizedOperand, holds, read_operand
from dialect_passes._rewriting.pattern import Declined
from pipeline_ir.dtypes import Array, bit_width, is_float
from pipeline_ir.sizes import Dim
from pipeline_ir.sizes.dynamic import sizes_of
from pipeline_ir.structured import Structured
from pipeline_ir.values import is_plain_tensor, type_of

LARGEST_SUM = (1 << 31) - 1
# A sum over a `?` asserts that it is short enough, provided that it may be this long.
_LEAST_DEPTH = 1 << 14
# The convolutions of which upstream has a twin that takes zero points, with `_q` after the name.
_WITH_ZERO_POINTS = frozenset(
    f"linalg.{name}"
    for name in (
        *("conv_2d_nchw_fchw", "conv_2d_ngchw_gfchw", "conv_2d_nhwc_fhwc", "conv_2d_nhwc_hwcf"),
        *("conv_2d_nhwgc_gfhwc", "conv_3d_ndhwc_dhwcf"),
        *("depthwise_conv_2d_nhwc_hwc", "depthwise_conv_2d_nhwc_hwcm"),
    )
)


class Zero(Enum):
    """Where a factor's zero point is taken off."""

    # From each code, before the product.
    BEFORE = auto()
    # By the named op, which takes it as an operand.
    INSIDE = auto()
    # From the sum: sum((a - z) * w) is sum(a * w) - z * sum(w), and sum(w) is a constant.
    AFTER = auto()


@dataclass(frozen=True, eq=False)
class Factor:
    operand: QuantizedOperand
    # Its position among the op's operands, and the loop that indexes each of its dimensions alone.
    number: int
    loops: list[int | None]

    @property
    def step_type(self) -> str:
        """The narrowest type that holds `codes - zero`."""
        return next(element for element in ("i8", "i16", "i32") if holds(element, self.operand.step_span))


@dataclass(frozen=True, eq=False)
class Product:
    """`blocks` has the summed loops along which scales vary, and for how many steps they stay the same."""

    loops: Structured
    factors: list[Factor]
    blocks: Mapping[int, int]

    @cached_property
    def sizes(self) -> dict[int, Dim]:
        """Each loop's, from an operand whose type states it if there is one."""
        sizes: dict[int, Dim] = {}
        for operand, loops in zip(self.loops.operands[::-1], self.loops.loop_numbers[::-1], strict=True):
            for loop, size in zip(loops, sizes_of(operand), strict=True):
                if loop is not None and (loop not in sizes or isinstance(size, int)):
                    sizes[loop] = size
        return sizes

    @property
    def depth(self) -> Dim:
        """How many terms one sum of integers has."""
        return math.prod(self.blocks.get(loop, self.sizes[loop]) for loop in self.loops.reduced)

    @cached_property
    def is_matmul(self) -> bool:
        """Whether transposes and reshapes of its operands can make it one."""
        if len(self.factors) != 2 or not all(map(self.has_whole_sum, self.factors)):
            return False
        return {*self.factors[0].loops, *self.factors[1].loops} == self.sizes.keys()

    def has_whole_sum(self, factor: Factor) -> bool:
        """Whether each dimension has a loop of its own, and each summed loop a dimension. A filter does."""
        loops = set(factor.loops) - {None}
        return len(loops) == len(factor.loops) and loops.issuperset(self.loops.reduced)

    @cached_property
    def zeros(self) -> list[Zero]:
        return [self._zero_of(factor) for factor in self.factors]

    def _zero_of(self, factor: Factor) -> Zero:
        operand, others = factor.operand, [other for other in self.factors if other is not factor]
        if operand.storage not in ("i8", "i16") or holds(operand.storage, operand.step_span) or not others:
            return Zero.BEFORE
        if not operand.zero.blocks and (self.is_matmul or self.loops.op.name in _WITH_ZERO_POINTS):
            return Zero.INSIDE
        along = {factor.loops[dim] for dim in operand.zero.blocks}
        has_weights = others[0].operand.constant_steps is not None and self.has_whole_sum(others[0])
        is_outside = along.isdisjoint([None, *self.loops.reduced])
        return Zero.AFTER if has_weights and is_outside and operand.constant_steps is None else Zero.BEFORE

    def sums_of(self, factor: Factor, array: Array) -> Array:
        """Sums an array of a factor's shape. A summed loop leaves an axis only if it has `blocks`."""
        shape: list[int] = []
        summed = []
        for loop, size in zip(factor.loops, array.shape, strict=True):
            if loop is not None and loop in self.blocks:
                shape += [size // self.blocks[loop], self.blocks[loop]]
            else:
                shape.append(size)
            summed += [len(shape) - 1] if loop in self.loops.reduced else []
        return np.asarray(array.reshape(shape).sum(tuple(summed), np.int64))

    @cached_property
    def _reaches(self) -> list[tuple[int, int]]:
        """For each factor, bounds on `|code - zero|` and on what multiplying out its zero point can add."""
        reaches = []
        for factor, zero in zip(self.factors, self.zeros, strict=True):
            operand = factor.operand
            point = max(abs(end - operand.shift) for end in operand.zero_span)
            reaches.append((max(map(abs, operand.step_span)), 0 if zero is Zero.BEFORE else point))
        return reaches

    @property
    def largest_term(self) -> int:
        return max(1, math.prod(step + point for step, point in self._reaches))

    @property
    def overflow(self) -> str | None:
        """Why a sum may not fit an i32, in whatever order a device takes its terms."""
        if not isinstance(depth := self.depth, int):
            most = LARGEST_SUM // self.largest_term
            return None if most >= _LEAST_DEPTH else f"a sum over a `?` may pass 32 bits after {most} terms"
        largest = self.largest_term * depth
        for factor, (step, point) in zip(self.factors, self._reaches, strict=True):
            steps = factor.operand.constant_steps
            if largest > LARGEST_SUM and steps is not None and self.has_whole_sum(factor):
                total = int(self.sums_of(factor, np.abs(steps)).max()) + point * depth
                largest = min(largest, self.largest_term // (step + point) * total)
        return None if largest <= LARGEST_SUM else f"a sum of {depth} terms may pass 32 bits"


def read_product(op: ir.Operation, count: int) -> Product | Declined | None:
    """An op that sums the product of `count` inputs."""
    loops = Structured.of(op)
    if loops is None or not loops.reduced:
        return None
    if len(loops.factors) != count or not _is_plain(loops):
        multiplies = len(op.operands) > 2 and any(step.name == "arith.mulf" for step in loops.body_ops)
        return Declined("it is more than a sum of its inputs' products") if multiplies else None
    factors = []
    for side, number in zip(("left", "right"), loops.factors, strict=False):
        operand = read_operand(loops.operands[number])
        if isinstance(operand, QuantizedOperand) and bit_width(operand.storage) > 16:
            operand = Declined(f"its codes are {operand.storage}")
        if isinstance(operand, Declined):
            return Declined(f"the {side} operand cannot stay in integers: {operand.reason}")
        if operand is None:
            return (
                Declined(f"the {side} operand is not dequantized") if is_float(type_of(op.result)) else None
            )
        factors.append(Factor(operand, number, loops.loop_numbers[number]))
    return _planned(loops, factors)


def _is_plain(loops: Structured) -> bool:
    """Of floats, or of integers that were widened to i32 beforehand."""
    operands, result = loops.operands, loops.loop_numbers[-1]
    if not all(map(is_plain_tensor, operands)) or 0 in loops.loop_sizes or not loops.is_pure:
        return False
    if len(set(result) - {None}) < len(result) or len(set(loops.factors)) < len(loops.factors):
        return False
    return is_float(type_of(operands[-1])) or all(type_of(operand) == "i32" for operand in operands)


def _planned(loops: Structured, factors: list[Factor]) -> Product | Declined | None:
    blocks: dict[int, int] = {}
    for factor in factors:
        for dim, block in (item for scale in factor.operand.scales for item in scale.blocks.items()):
            if (loop := factor.loops[dim]) is None:
                return Declined("scales vary along an axis that the window slides over")
            if loop in loops.reduced:
                blocks[loop] = math.gcd(block, blocks.get(loop, 0))
    product = Product(loops, factors, blocks)
    if blocks and (not product.is_matmul or product.depth == 1):
        return Declined("scales vary along the sum")
    if all(factor.step_type == "i32" for factor in factors) and len(factors) > 1:
        return Declined("neither operand fits 16 bits once its zero point is taken off")
    return Declined(reason) if (reason := product.overflow) else product
