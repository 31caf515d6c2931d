"""A contraction's constant side, in as few bits as hold it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import ml_dtypes
import numpy as np
from torch_mlir import ir

from pipeline_ir import build
from pipeline_ir.attributes import NO_SUBNORMALS, STORED
from pipeline_ir.constants import make_constant, read_constant
from pipeline_ir.dequantized import Dequantized, Number
from pipeline_ir.dtypes import Array, is_float, type_name
from pipeline_ir.evaluator import Evaluator, without_broadcast
from pipeline_ir.scalar_ops import as_number
from pipeline_ir.values import size_of
from pipeline_ir.weight_format import Field, PackedWeights, WeightFormat, planes_for
from pipeline_kernels._analysis.index import ZERO, Index, Point, flatten, variable
from pipeline_kernels._analysis.ops import apply_index
from pipeline_kernels._analysis.terms import Term, materialize, power_of_two_run
from pipeline_kernels._passes.common.constants import Constants

_INTEGERS = {2: ml_dtypes.int2, 4: ml_dtypes.int4, 8: np.int8, 16: np.int16, 32: np.int32}
# Codes of these widths are cut into planes, and so do not take a byte.
_IN_PLANES = (5, 6)


@dataclass(frozen=True)
class Table:
    """`values[b, n, k // run]`. An axis along which nothing changes has size one."""

    values: Array
    run: int

    @staticmethod
    def of(values: Array, run: int, depth: int) -> Table:
        """Finds the longest runs along `k`, however the model spelled them."""
        values = without_broadcast(values)
        changes = np.flatnonzero((values[..., 1:] != values[..., :-1]).any(axis=(0, 1))) + 1
        step = int(np.gcd.reduce(changes)) if changes.size else values.shape[-1]
        values = values[..., ::step]
        return Table(
            values[:1, :1] if (values == values[:1, :1]).all() else values,
            step * run if changes.size else depth,
        )

    @property
    def varies_along_k(self) -> bool:
        return self.values.shape[-1] > 1

    def narrowed(self) -> Table:
        """Floats that go with runs of weights take 16 bits, if that changes none."""
        if not self.varies_along_k or self.values.dtype != np.float32:
            return self
        with np.errstate(over="ignore"):
            narrow = (self.values.astype(dtype) for dtype in (np.float16, ml_dtypes.bfloat16))
            return replace(self, values=next((x for x in narrow if (x == self.values).all()), self.values))

    def spread(self, depth: int) -> Array:
        return self.values.repeat(self.run, axis=-1)[..., :depth] if self.varies_along_k else self.values

    def columns(self, part: slice) -> Table:
        return replace(self, values=self.values[:, part]) if self.values.shape[1] > 1 else self

    def term(self, b: Index, n: Index, k: Index = ZERO) -> Term:
        indices = zip((b, n, k // self.run), self.values.shape, strict=True)
        return Term(make_constant(self.values), tuple(index if size > 1 else ZERO for index, size in indices))


@dataclass(frozen=True)
class AffineWeights:
    """A constant `Dequantized`, evaluated: `(codes[b, n, k] - zero) * scale`, rounded to `rounding`."""

    codes: Array
    zero: Table | None = None
    scale: Table | None = None
    rounding: str = "f32"
    planes: tuple[int, ...] = ()

    @staticmethod
    def evaluate(
        whole: Term,
        found: Dequantized[Term] | None,
        space: Point,
        shape: tuple[int, ...],
        *,
        may_repack: bool,
    ) -> AffineWeights | None:
        """Reads terms over `space`, which is `(b, n, k)`.

        None where they have to be computed on the device.
        """
        if found is None:
            values = _evaluate(whole, space, shape, may_expand=False)
            return None if values is None else AffineWeights(values)
        widths = sorted([*_INTEGERS, *(_IN_PLANES if may_repack and may_take_planes(shape) else ())])
        codes = _evaluate(found.codes.term, space, shape)
        numbers = [*filter(None, [found.zero]), *map(Number, found.scales)]
        tables = [table for number in numbers if (table := _evaluate_table(number, space, shape))]
        if codes is None or len(tables) < len(numbers):
            return None
        zero, scale = tables.pop(0) if found.zero else None, _product(tables, shape[2])
        scale = scale and scale.narrowed()
        if is_float(found.codes.term.type):
            return AffineWeights(codes, zero, scale, found.rounding)
        codes = as_number(codes, found.codes.term.type, signed=found.codes.signed)
        codes, zero, bits = _narrow(codes, zero, widths)
        return AffineWeights(
            codes, zero, scale, found.rounding, planes_for(bits) if bits in _IN_PLANES else ()
        )

    @property
    def element(self) -> str:
        return type_name(self.codes.dtype)

    @property
    def is_integer(self) -> bool:
        return not is_float(self.element) and (
            self.zero is None or not is_float(type_name(self.zero.values.dtype))
        )

    def integers(self) -> Array:
        """The codes less their zero points."""
        codes = as_number(self.codes, self.element)
        return codes - self.zero.spread(codes.shape[2]).astype(np.int32) if self.zero else codes

    def packed(self, element: str, *, scaled: bool) -> PackedWeights:
        """In a format that decodes to `element`. Unless `scaled`, the scale is left to the caller."""
        exact, steps = (
            "f32" if is_float(element) else "i32",
            [("sub", self.zero), ("mul", self.scale if scaled else None)],
        )
        tables = {name: table for name, table in steps if table}

        def decode(code: ir.Value, *others: ir.Value) -> ir.Value:
            if not others:
                return build.convert(code, element)
            value = build.convert(code, exact)
            for name, other in zip(tables, others, strict=True):
                value = build.apply(f"arith.{name}{exact[0]}", value, build.convert(other, exact))
            return build.convert(build.convert(value, self.rounding) if scaled else value, element)

        fields = tuple(Field(type_name(table.values.dtype), table.run) for table in tables.values())
        code = f"i{sum(self.planes)}" if self.planes else self.element
        form = WeightFormat(code, fields, decode, self.planes)
        return PackedWeights(form, form.pack(self.codes, *(table.values for table in tables.values())))


def decoded(weights: PackedWeights, space: Point, shape: tuple[int, ...], element: str) -> ir.Value:
    """The operand of a contraction, over its `(b, n, g, j)`."""
    b, n, g, j = space
    form, k = weights.format, g * shape[3] + j
    terms = [Table(x, field.run).term(b, n, k) for x, field in zip(weights.arrays, form.fields, strict=True)]
    value = materialize(terms, space, shape, element, partial(form.weight, partial(apply_index, k, space)))
    if form.planes:
        STORED.set(value.owner.operation, form.code)
    if form.code == "f16" and not _has_subnormals(weights.arrays[0]):
        NO_SUBNORMALS.set(value.owner.operation, True)
    return value


def _has_subnormals(halves: Array) -> bool:
    """Less one, their magnitudes are the lowest codes, and zero wraps around."""
    return bool(((halves.view(np.uint16) & 0x7FFF) - np.uint16(1) < 0x3FF).any())


def may_take_planes(shape: tuple[int, ...]) -> bool:
    """Whether each column of `(b, n, k)` fills whole words of any plane."""
    return shape[1] > 1 and shape[2] % 32 == 0


def _evaluate(term: Term, space: Point, shape: tuple[int, ...], *, may_expand: bool = True) -> Array | None:
    element = term.element
    if element and term.name == "arith.constant" and size_of(element.value) == math.prod(shape):
        # Most weights are read in the order that they lie in, which takes no gather.
        array = read_constant(element.value)
        if array is not None and flatten(element.point, array.shape) == flatten(space, shape):
            return array.reshape(shape)
    return (Evaluator() if may_expand else Constants()).get(materialize([term], space, shape, term.type))


def evaluate_runs(term: Term, space: Point, shape: tuple[int, ...]) -> Table | None:
    """Reads one element of each run that the indexing shows, so that a scale is never repeated per weight."""
    (b, n, k), depth = space, shape[2]
    run = power_of_two_run(term, k)
    start = variable("start", depth // run)
    values = _evaluate(term.substitute({k: start * run}), (b, n, start), (*shape[:2], depth // run))
    return None if values is None else Table.of(values, run, depth)


def _evaluate_table(number: Number[Term], space: Point, shape: tuple[int, ...]) -> Table | None:
    table, element = evaluate_runs(number.term, space, shape), number.term.type
    if table is None or is_float(element):
        return table
    return replace(table, values=as_number(table.values, element, signed=number.signed))


def _product(scales: list[Table], depth: int) -> Table | None:
    if len(scales) <= 1:
        return next(iter(scales), None)
    run = int(np.gcd.reduce([scale.run for scale in scales]))
    factors = (
        replace(scale, run=scale.run // run).spread(-(-depth // run)).astype(np.float32) for scale in scales
    )
    return Table.of(np.prod(np.broadcast_arrays(*factors), axis=0), run, depth)


def _width(low: int, high: int, widths: Iterable[int]) -> int:
    return next(bits for bits in widths if -(1 << bits - 1) <= low and high < 1 << bits - 1)


def _narrow(codes: Array, zero: Table | None, widths: list[int]) -> tuple[Array, Table | None, int]:
    """Signed codes of the least width, with the zero points folded into them where that costs no bits."""
    low, high = int(codes.min()), int(codes.max())
    half = (high - low + 1) // 2
    bits = _width(-half, high - low - half, widths)
    dtype = _INTEGERS.get(bits, np.int8)
    zero = zero or Table(np.zeros((1, 1, 1)), codes.shape[2])
    points = zero.values.astype(np.float64)
    is_whole = bool((points % 1 == 0).all() and np.abs(points).max() < 1 << 24)
    if is_whole:
        centred = codes - zero.spread(codes.shape[2]).astype(np.int32) if points.any() else codes
        if _width(int(centred.min()), int(centred.max()), widths) == bits:
            return centred.astype(dtype), None, bits
    offset = low + (1 << bits - 1)
    points -= offset
    stored = (
        points.astype(np.int32).astype(_INTEGERS[_width(int(points.min()), int(points.max()), _INTEGERS)])
        if is_whole
        else points.astype("f4")
    )
    return (codes.astype(np.int32) - offset).astype(dtype), Table(stored, zero.run).narrowed(), bits
