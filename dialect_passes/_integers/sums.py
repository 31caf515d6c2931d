"""Builds a planned product: a named op on integers, and a generic that scales its sums."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from torch_mlir import ir

from dialect_passes._integers.grid import Grid
from dialect_passes._integers.product import LARGEST_SUM, Factor, Product, Zero
from pipeline_ir import build, tensors
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import dtype_of, is_float
from pipeline_ir.elements import number_of
from pipeline_ir.predicates import compare
from pipeline_ir.sizes import Dim
from pipeline_ir.sizes.dynamic import build_size, collapsed, type_shape
from pipeline_ir.values import type_of

_WINDOWED = ("linalg.conv_", "linalg.depthwise_conv_", "linalg.pooling_")


class _Indexed(NamedTuple):
    """A tensor, and the loop that indexes each dimension."""

    value: ir.Value
    loops: Sequence[int]


def build_product(product: Product) -> ir.Value:
    return _Builder(product).result()


class _Builder:
    """A summed loop that has blocks now counts them, and `~loop` runs inside one."""

    def __init__(self, product: Product) -> None:
        self.product, self.op = product, product.loops.op
        self.sizes: dict[int, Dim] = dict(product.sizes)
        for loop, block in product.blocks.items():
            self.sizes[loop], self.sizes[~loop] = (
                self.sizes[loop] // block if block > 1 else self.sizes[loop],
                block,
            )
        self.kept = [loop for loop in product.loops.loop_numbers[-1] if loop is not None]

    def result(self) -> ir.Value:
        if not isinstance(depth := self.product.depth, int):
            _assert_at_most(depth, LARGEST_SUM // self.product.largest_term)
        operands = [
            factor.operand.steps(factor.step_type) if zero is Zero.BEFORE else factor.operand.signed_codes()
            for factor, zero in zip(self.product.factors, self.product.zeros, strict=True)
        ]
        sums = self._matmul(operands) if self.product.is_matmul else self._same_op(operands)
        return tensors.cast(self._rescaled(sums), self.op.result.type.shape)

    def _matmul(self, operands: list[ir.Value]) -> _Indexed:
        left, right = map(self._in_blocks, self.product.factors, operands)
        loops = [*self.product.blocks, *self.kept]
        batch = [loop for loop in loops if loop in left.loops and loop in right.loops]
        rows, columns = ([loop for loop in loops if loop not in other.loops] for other in (right, left))
        depth = [loop for loop in left.loops if loop not in loops]
        outer, order = [batch] if batch else [], [*batch, *rows, *columns]
        inputs = [self._grouped(left, [*outer, rows, depth]), self._grouped(right, [*outer, depth, columns])]
        groups = [*outer, rows, columns]
        start = self._start(order)
        output = self._grouped(start, groups) if start else _zeros(self._group_sizes(groups))
        points = self._zero_points()
        name = f"linalg.{'quantized_' if points else ''}{'batch_' if batch else ''}matmul"
        sums = build.structured(name, [*inputs, *points], [output], self._body([0, 1], points)).result
        return _Indexed(tensors.reshape(sums, self._shape(order), self._group_sizes(groups)), order)

    def _same_op(self, operands: list[ir.Value]) -> _Indexed:
        loops, points = self.product.loops, self._zero_points()
        given = dict(zip(loops.factors, operands, strict=True))
        # A pooling op has an operand that only gives the shape of its window.
        inputs = [given.get(n) or build.empty_like(x, "i32") for n, x in enumerate(loops.operands[:-1])]
        start = self._start(self.kept)
        output = start.value if start else _zeros(self._shape(self.kept))
        body = self._body(loops.factors, points)
        if not self.op.name.startswith(_WINDOWED):
            kinds = ["reduction" if loop in loops.reduced else "parallel" for loop in sorted(self.sizes)]
            return _Indexed(build.generic(inputs, [output], loops.maps, body, kinds)[0], self.kept)
        steps = {
            name: self.op.attributes[name] for name in ("strides", "dilations") if name in self.op.attributes
        }
        name = f"{self.op.name}_q" if points else self.op.name
        return _Indexed(build.structured(name, [*inputs, *points], [output], body, steps).result, self.kept)

    @staticmethod
    def _body(factors: Sequence[int], points: Sequence[ir.Value]) -> build.Body:
        def body(*scalars: ir.Value) -> ir.Value:
            terms = [build.convert(scalars[number], "i32") for number in factors]
            if points:
                terms = [build.apply("arith.subi", *pair) for pair in zip(terms, scalars[2:4], strict=True)]
            return build.apply("arith.addi", scalars[-1], reduce(_multiply, terms))

        return body

    def _zero_points(self) -> list[ir.Value]:
        """The operands of a named op that takes zero points, if one is needed."""

        def point(factor: Factor, zero: Zero) -> ir.Value:
            (low, high), grid = factor.operand.zero_span, factor.operand.zero
            if zero is not Zero.INSIDE or low == high:
                return build.scalar(low - factor.operand.shift if zero is Zero.INSIDE else 0, "i32")
            return _signed_zero(factor, build.extract(grid.tensor(), []))

        zeros = self.product.zeros
        return list(map(point, self.product.factors, zeros)) if Zero.INSIDE in zeros else []

    def _start(self, loops: list[int]) -> _Indexed | None:
        """`-zero * sum(weights)`, from which the sums start."""
        product = self.product
        if Zero.AFTER not in product.zeros:
            return None
        factor, weights = product.factors[:: 1 if product.zeros[0] is Zero.AFTER else -1]
        assert weights.operand.constant_steps is not None
        totals = -product.sums_of(weights, weights.operand.constant_steps).astype(np.int32)
        along = [loop for loop in weights.loops if loop in loops]
        low, high = factor.operand.zero_span
        if low == high:
            table = _Indexed(make_constant(np.asarray(totals * (low - factor.operand.shift))), along)
            return self._map(loops, [table], "i32", lambda x: x)
        inputs = [
            self._table(factor, factor.operand.zero),
            _Indexed(make_constant(np.asarray(totals)), along),
        ]
        return self._map(loops, inputs, "i32", lambda zero, x: _multiply(_signed_zero(factor, zero), x))

    def _rescaled(self, sums: _Indexed) -> ir.Value:
        """Each block's sums times their scales, added up with what the op started from."""
        element, start = type_of(self.op.result), self.op.operands[-1]
        wide = element if element in ("i32", "f64") else "f32"
        number, scales = self._scales(wide)
        starts = [] if number_of(start) == 0 else [_Indexed(start, self.kept)]

        def scaled(total: ir.Value, *factors: ir.Value) -> ir.Value:
            rest = [] if number == 1 else [build.scalar(number, wide)]
            return reduce(_multiply, (build.convert(x, wide) for x in (total, *rest, *factors)))

        def finished(total: ir.Value, *rest: ir.Value) -> ir.Value:
            total = total if self.product.blocks else scaled(total, *rest[: len(scales)])
            return build.convert(_add(total, build.convert(rest[-1], wide)) if starts else total, element)

        if self.product.blocks:
            sums, scales = self._added_up(self._map(sums.loops, [sums, *scales], wide, scaled)), []
        if not starts and type_of(sums.value) == element and sums.loops == self.kept:
            return sums.value
        return self._map(self.kept, [sums, *scales, *starts], element, finished).value

    def _scales(self, wide: str) -> tuple[float, list[_Indexed]]:
        """One constant for all sums, and the tables. The first table of constants takes that one in."""
        grids = [(factor, grid) for factor in self.product.factors for grid in factor.operand.scales]
        number = math.prod(x.array.item() for _, x in grids if x.array is not None and not x.blocks)
        tables = []
        for factor, grid in grids:
            if grid.array is None:
                tables.append(self._table(factor, grid))
            elif grid.blocks:
                scaled = Grid.of_array((grid.array * number).astype(dtype_of(wide)), grid.over)
                number, tables = 1, [self._table(factor, scaled), *tables]
        return number, tables

    def _table(self, factor: Factor, grid: Grid) -> _Indexed:
        loops = {dim: loop for dim in grid.blocks if (loop := factor.loops[dim]) is not None}
        refined = grid.refined({dim: self.product.blocks.get(loop, 1) for dim, loop in loops.items()})
        return _Indexed(refined.tensor(), list(loops.values()))

    def _in_blocks(self, factor: Factor, value: ir.Value) -> _Indexed:
        whole = [loop for loop in factor.loops if loop is not None]
        loops = [
            part for loop in whole for part in ((loop, ~loop) if loop in self.product.blocks else (loop,))
        ]
        sizes = [self.product.sizes[loop] for loop in whole]
        return _Indexed(
            tensors.reshape(tensors.cast(value, type_shape(sizes)), self._shape(loops), sizes), loops
        )

    def _grouped(self, x: _Indexed, groups: list[list[int]]) -> ir.Value:
        """With one dimension for each group of loops."""
        loops = [loop for group in groups for loop in group]
        order = [x.loops.index(loop) for loop in loops]
        value = x.value if order == sorted(order) else tensors.transpose(x.value, order)
        return tensors.reshape(value, self._group_sizes(groups), self._shape(loops))

    def _group_sizes(self, groups: list[list[int]]) -> list[Dim]:
        return [collapsed(self._shape(group), [range(len(group))])[0] for group in groups]

    def _shape(self, loops: Sequence[int]) -> list[Dim]:
        return [self.sizes[loop] for loop in loops]

    def _map(
        self, loops: Sequence[int], inputs: list[_Indexed], element: str, body: Callable[..., ir.Value]
    ) -> _Indexed:
        maps = [*([loops.index(loop) for loop in x.loops] for x in inputs), range(len(loops))]
        values, output = [x.value for x in inputs], build.empty(self._shape(loops), element)
        return _Indexed(build.generic(values, [output], maps, lambda *x: body(*x[:-1]))[0], loops)

    def _added_up(self, x: _Indexed) -> _Indexed:
        start = build.fill(self._shape(self.kept), build.scalar(0, type_of(x.value)))
        maps = [range(len(x.loops)), [x.loops.index(loop) for loop in self.kept]]
        kinds = ["parallel" if loop in self.kept else "reduction" for loop in x.loops]
        return _Indexed(build.generic([x.value], [start], maps, _add, kinds)[0], self.kept)


def _signed_zero(factor: Factor, zero: ir.Value) -> ir.Value:
    """The zero point of a factor's `signed_codes`, as an i32."""
    zero, shift = build.convert(zero, "i32", signed=factor.operand.zero.signed), factor.operand.shift
    return _add(zero, build.scalar(-shift, "i32")) if shift else zero


def _zeros(shape: Sequence[Dim]) -> ir.Value:
    return build.fill(shape, build.scalar(0, "i32"))


def _add(left: ir.Value, right: ir.Value) -> ir.Value:
    return build.apply("arith.addf" if is_float(type_of(left)) else "arith.addi", left, right)


def _multiply(left: ir.Value, right: ir.Value) -> ir.Value:
    return build.apply("arith.mulf" if is_float(type_of(left)) else "arith.muli", left, right)


def _assert_at_most(depth: Dim, most: int) -> None:
    message = ir.StringAttr.get(f"a sum of more than {most} products may not fit 32 bits")
    ir.Operation.create(
        "cf.assert", [], [compare("sle", build_size(depth), build.index(most))], {"msg": message}
    )
