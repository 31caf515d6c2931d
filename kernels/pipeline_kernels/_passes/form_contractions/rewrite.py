"""Rewrites each sum of products as a `Contraction` on packed weights, with what is left as its epilogue.

Where both sides are quantized, `sum((a - z) * s * w * t)` becomes `(sum(a * w) - z * sum(w)) * s * t`: the
sum runs in integers, and `sum(w)` is known at compile time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from torch_mlir import ir

from pipeline_ir import build, tensors
from pipeline_ir.attributes import INT8, ROLE
from pipeline_ir.attributes.records import Role
from pipeline_ir.dequantized import Dequantized, Number
from pipeline_ir.dtypes import Array, is_float
from pipeline_ir.halves import Halves
from pipeline_ir.values import shape_of, type_of
from pipeline_ir.weight_format import PackedWeights
from pipeline_kernels._analysis.contraction import MOST_MULTIPLIER, Contraction, Factors
from pipeline_kernels._analysis.index import Point, flatten, variable, variables
from pipeline_kernels._analysis.masks import masked
from pipeline_kernels._analysis.terms import Term, materialize
from pipeline_kernels._options import KernelOptions
from pipeline_kernels._passes.form_contractions.declared_weights import DeclaredWeights
from pipeline_kernels._passes.form_contractions.inferred_weights import (
    has_scaled_scales,
    infer_format,
    is_shared,
)
from pipeline_kernels._passes.form_contractions.products import Axis, Factor, Product
from pipeline_kernels._passes.form_contractions.weights import AffineWeights, Table, decoded

_I32_LIMIT = 1 << 31


def as_contraction(product: Product, options: KernelOptions) -> ir.Value:
    """What stands for the product's result. Weights that would nearly fill a binding are split by columns."""
    return _Rewrite(product, options).result()


@dataclass
class _Epilogue:
    """`(total - (zero + shift) * sums) * scales`, in terms of the original op's loops."""

    total: ir.Value
    scales: list[Term] = field(default_factory=list)
    sums: Term | None = None
    zero: Number[Term] | None = None
    shift: int = 0


class _Rewrite:
    def __init__(self, product: Product, options: KernelOptions) -> None:
        limit = options.target.max_buffer_bytes
        self.product, self.target, self.max_bytes = product, options.target, limit - limit // 8
        axes = (product.batch, product.columns, product.depth)
        right = product.right.substitute({k: v for x in axes for k, v in x.loops_at(x.index).items()})
        self.declared = DeclaredWeights.of(right.whole)
        self.weights, self.inferred = (
            _read_weights(right, axes) if right.is_constant and not self.declared else (None, None)
        )
        in_int8 = options.precision == "int8" or INT8.is_on(product.result.owner.operation)
        if self.weights and (in_int8 or self.weights.rounding == options.precision):
            # At this precision a kernel may round its operands so, and need not.
            self.weights = replace(self.weights, rounding="f32")
        self.in_integers = not is_float(type_of(product.result)) or self._fits_integers()
        run = self._group_run()
        self.is_grouped, self.run = bool(run), run or product.run
        self.groups = product.depth.size // self.run

    def result(self) -> ir.Value:
        product, element = self.product, type_of(self.product.result)
        epilogue = self._integer_product() if self.in_integers else self._float_product()
        loops = (*product.batch.loops, *product.rows.loops, *product.columns.loops)
        total = Term(
            tensors.reshape(epilogue.total, [loop.high + 1 for loop in loops]), loops, is_pinned=True
        )
        starts = [] if product.start.constant == 0 else [product.start]
        corrections = (
            [epilogue.sums, *([epilogue.zero.term] if epilogue.zero else [])] if epilogue.sums else []
        )

        def formula(value: ir.Value, *rest: ir.Value) -> ir.Value:
            if corrections:
                kind, (sums, *zeros) = type_of(value), rest[: len(corrections)]
                zero = build.scalar(epilogue.shift, kind)
                if epilogue.zero:
                    zero = _arithmetic("add", epilogue.zero.convert(zeros[0], kind), zero)
                value = _arithmetic("sub", value, _arithmetic("mul", zero, sums))
            value = build.convert(value, "f32" if is_float(element) else element)
            for name, other in zip(
                ["mul"] * len(epilogue.scales) + ["add"] * len(starts), rest[len(corrections) :], strict=True
            ):
                value = _arithmetic(name, value, build.convert(other, value.type))
            return build.convert(value, element)

        terms = [total, *corrections, *epilogue.scales, *starts]
        shape = tuple(loop.high + 1 for loop in product.point)
        result = materialize(terms, product.point, shape, element, formula)
        return tensors.reshape(result, shape_of(product.result))

    def _group_run(self) -> int | None:
        """The length of a group, if a sum in integers has to be scaled for each."""
        scale = self.weights.scale if self.weights and self.in_integers else None
        return scale.run if scale and scale.varies_along_k else None

    def _fits_integers(self) -> bool:
        """Whether the scales come out of the sum, and no input can then overflow it."""
        left, right, depth = self.product.left.quantized, self.product.right.quantized, self.product.depth
        if not (left and right and left.is_integer) or any(
            scale.depends_on(*depth.loops) for scale in left.scales
        ):
            return False
        if self.weights is None:
            is_plain = right.is_integer and not any(scale.depends_on(*depth.loops) for scale in right.scales)
            return is_plain and _reach(left) * _reach(right) * depth.size < _I32_LIMIT
        run = self.weights.scale.run if self.weights.scale else depth.size
        if not self.weights.is_integer or depth.size % run or (run < depth.size and run % 4):
            return False
        values = self.weights.integers()
        sums = (np.abs(part.astype(np.int32)).reshape(-1, run).sum(1) for part in _in_slices(values))
        return _reach(left) * max(int(run_sums.max()) for run_sums in sums) < _I32_LIMIT

    def _space(self, side: Axis) -> tuple[Point, tuple[int, ...]]:
        shape = (self.product.batch.size, side.size, self.groups, self.run)
        return (
            self.product.batch.index,
            side.index,
            variable("g", self.groups),
            variable("j", self.run),
        ), shape

    def _operand(
        self, terms: Sequence[Term], side: Axis, element: str, formula: Callable[..., ir.Value]
    ) -> ir.Value:
        (b, index, g, j), shape = self._space(side)
        values = (
            self.product.batch.loops_at(b)
            | side.loops_at(index)
            | self.product.depth.loops_at(g * self.run + j)
        )
        operand = materialize(
            [term.substitute(values) for term in terms], (b, index, g, j), shape, element, formula
        )
        if self.product.depth_extent.is_whole:
            return operand
        ROLE.set(operand.owner.operation, Role.OPERAND)
        return masked(operand, {3: self.product.depth_extent}, 0)

    def _as_is(self, factor: Factor, side: Axis, element: str) -> ir.Value:
        return self._operand([factor.whole], side, element, lambda x: build.convert(x, element))

    def _centred(self, factor: Factor, side: Axis) -> ir.Value:
        """The codes less their zero point."""
        if (found := factor.quantized) is None:
            return self._as_is(factor, side, "i32")
        codes, zero = found.codes, found.zero
        if zero is None or zero.term.constant == 0:
            element = "i8" if codes.bits + (not codes.signed) <= 8 else "i32"
            return self._operand([codes.term], side, element, lambda x: codes.convert(x, element))

        def formula(code: ir.Value, point: ir.Value) -> ir.Value:
            return _arithmetic("sub", codes.convert(code, "i32"), zero.convert(point, "i32"))

        return self._operand([codes.term, zero.term], side, "i32", formula)

    def _float_product(self) -> _Epilogue:
        product, weights = self.product, self.weights
        left = self._as_is(product.left, product.rows, "f32")
        if self.inferred:
            return _Epilogue(self._contract_packed(left, self.inferred, "f32"))
        if weights:
            scaled = weights.scale is not None and (weights.scale.varies_along_k or weights.rounding != "f32")
            total = self._contract(left, weights, "f32", scaled=scaled)
            return _Epilogue(total, [self._per_column(weights.scale)] if weights.scale and not scaled else [])
        if self.declared:
            right = self.declared.operand(product.depth.index, *self._space(product.columns))
        else:
            right = self._as_is(product.right, product.columns, "f32")
        return _Epilogue(self._create(left, right, Halves.of(product.result.owner.operation)))

    def _create(
        self,
        left: ir.Value,
        right: ir.Value,
        halves: Halves = Halves.MAY_OVERFLOW,
        scale: ir.Value | None = None,
    ) -> ir.Value:
        contraction = Contraction.create(left, right, Factors(scale), halves=halves)
        if INT8.is_on(self.product.result.owner.operation):
            INT8.set(contraction.op, True)
        return contraction.result

    def _integer_product(self) -> _Epilogue:
        product, weights, found = self.product, self.weights, self.product.left.quantized
        scales = list(found.scales) if found else []
        if weights is None:
            operands = (
                self._centred(product.left, product.rows),
                self._centred(product.right, product.columns),
            )
            scales += product.right.quantized.scales if product.right.quantized else ()
            return _Epilogue(Contraction.create(*operands).result, scales)
        values = weights.integers()
        element = "i8" if values.min() >= -128 and values.max() < 128 else "i32"
        scales += [self._per_column(weights.scale)] if weights.scale and not self.is_grouped else []
        zero = found.zero if found and found.zero and found.zero.term.constant != 0 else None
        if (
            not found
            or found.codes.bits != 8
            or (zero.term.depends_on(*product.depth.loops) if zero else found.codes.signed)
        ):
            return _Epilogue(
                self._contract_integers(self._centred(product.left, product.rows), weights, element), scales
            )
        # Flipping the top bit makes an unsigned code a signed one that is 128 less.
        shift = 0 if found.codes.signed else -128
        left = self._operand(
            [found.codes.term],
            product.rows,
            "i8",
            lambda x: build.apply("arith.xori", x, build.scalar(shift, "i8")),
        )
        sums = values.reshape(*values.shape[:2], -1, self.run if self.is_grouped else values.shape[2]).sum(
            -1, np.int32
        )
        if weights.scale and self.is_grouped:
            sums = (sums * weights.scale.values.astype(np.float64)).sum(-1, keepdims=True).astype(np.float32)
        return _Epilogue(
            self._contract_integers(left, weights, element),
            scales,
            self._per_column(Table(sums, 1)),
            zero,
            shift,
        )

    def _contract_integers(self, left: ir.Value, weights: AffineWeights, element: str) -> ir.Value:
        """Cooperative matrices take only bytes, so `sum(a * (w - z))` becomes `sum(a * w) - z * sum(a)`."""
        zero, target = weights.zero, self.target
        has_matrices = any(matrix.operand == "i8" for matrix in target.matrices) and not target.simd_lanes
        is_wide = element != "i8" and type_of(left) == weights.element == "i8"
        if (
            not (has_matrices and is_wide and zero)
            or zero.varies_along_k
            or self.is_grouped
            or self.product.rows.size <= target.vector_rows
            or self.product.columns.size <= MOST_MULTIPLIER
        ):
            return self._contract(left, weights, element)
        total = self._contract(left, replace(weights, zero=None), "i8")
        b, m, n = point = variables("p", shape_of(total))
        (sums,) = build.generic(
            [left],
            [build.fill(shape_of(left)[:2], build.scalar(0, "i32"))],
            [range(4), range(2)],
            lambda x, y: _arithmetic("add", y, build.convert(x, "i32")),
            ["parallel"] * 2 + ["reduction"] * 2,
        )

        def formula(value: ir.Value, row: ir.Value, point: ir.Value) -> ir.Value:
            return _arithmetic("sub", value, _arithmetic("mul", row, build.convert(point, "i32")))

        terms = [Term(total, point, is_pinned=True), Term(sums, (b, m)), zero.term(b, n)]
        return materialize(terms, point, shape_of(total), "i32", formula)

    def _contract(
        self, left: ir.Value, weights: AffineWeights, element: str, *, scaled: bool = False
    ) -> ir.Value:
        scale = weights.scale if self.is_grouped else None
        return self._contract_packed(left, weights.packed(element, scaled=scaled), element, scale)

    def _contract_packed(
        self, left: ir.Value, packed: PackedWeights, element: str, scales: Table | None = None
    ) -> ir.Value:
        width = columns = self.product.columns.size
        if packed.nbytes > self.max_bytes:
            width = max(1, columns * self.max_bytes // packed.nbytes // 64 * 64)
        results = []
        for start in range(0, columns, width):
            part = packed.part(slice(start, start + width))
            space, shape = self._space(Axis("n", (variable("n", part.columns),)))
            scale = None
            if scales:
                table = scales.columns(slice(start, start + width))
                term = table.term(space[0], space[1], space[2] * self.run)
                scale = materialize([term], space[:3], shape[:3], "f32", lambda x: build.convert(x, "f32"))
            results.append(self._create(left, decoded(part, space, shape, element), scale=scale))
        return tensors.concat(results, 2) if len(results) > 1 else results[0]

    def _per_column(self, table: Table) -> Term:
        return table.term(
            *(flatten(axis.loops, axis.shape) for axis in (self.product.batch, self.product.columns))
        )


def _read_weights(right: Factor, axes: Sequence[Axis]) -> tuple[AffineWeights | None, PackedWeights | None]:
    """As `(codes - zero) * scale` where that loses nothing, and else by their own formula."""
    space, shape = tuple(x.index for x in axes), tuple(x.size for x in axes)
    # Evaluating adds readers, so this comes first.
    may_repack = not is_shared(right.whole)
    weights = AffineWeights.evaluate(right.whole, right.quantized, space, shape, may_repack=may_repack)
    is_wanted = weights is None or (right.quantized and has_scaled_scales(right.quantized, space[2]))
    return weights, infer_format(right.whole, space, shape) if may_repack and is_wanted else None


def _arithmetic(name: str, left: ir.Value, right: ir.Value) -> ir.Value:
    return build.apply(f"arith.{name}{'f' if is_float(type_of(left)) else 'i'}", left, right)


def _reach(found: Dequantized[Term]) -> int:
    """An upper bound on `|code - zero|`."""
    zero = found.zero.term.constant if found.zero else 0
    return (1 << found.codes.bits) + (
        0 if zero is None else max(0, abs(int(zero)) - (1 << found.codes.bits - 1))
    )


def _in_slices(values: Array) -> list[Array]:
    """Whole columns, few enough at a time that widening them takes little memory."""
    return np.array_split(values, min(values.shape[1], values.size >> 22) or 1, axis=1)
