"""Quantize and dequantize as exact arithmetic, built into one `linalg.generic`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from torch_mlir import ir

from pipeline_ir.build import apply, convert, empty_like, generic, scalar
from pipeline_ir.casts import Rounding
from pipeline_ir.constants import make_constant
from pipeline_ir.dtypes import Array, bit_width, dtype_of, is_float, type_name
from pipeline_ir.quantization import Quantization, storage_limits
from pipeline_ir.sizes import Dim, Size
from pipeline_ir.sizes.dynamic import sizes_of
from pipeline_ir.tensors import reshape

# The `doc` attribute of a generic that goes from integers to codes.
REQUANTIZE = "requantize"


@dataclass(frozen=True)
class ElementFunction:
    """A function of an element of each of `arity` tensors, and of their parameters.

    A *grid* is an array of parameters, such as the scales. It has one cell for each block of the tensor.
    """

    emit: Callable[..., ir.Value]
    grids: Sequence[Array]
    result: str
    arity: int = 1

    def then(self, other: "ElementFunction") -> "ElementFunction":
        count = self.arity + len(self.grids)

        def emit(*scalars: ir.Value) -> ir.Value:
            return other.emit(self.emit(*scalars[:count]), *scalars[count:])

        return ElementFunction(emit, [*self.grids, *other.grids], other.result, self.arity)


def quantize_formula(q: Quantization, *, rounding: Rounding) -> ElementFunction:
    """Scales, rounds, adds the zero point and saturates. A NaN becomes the lowest integer."""
    wide = _at_least_f32(q.expressed)
    factors = scale_factors(q, rounding=rounding)
    in_floats = is_float(q.storage) or holds_codes(wide, q)

    def emit(x: ir.Value, factor: ir.Value, zero: ir.Value | None = None) -> ir.Value:
        x = apply(
            "arith.mulf" if rounding is Rounding.RECIPROCAL else "arith.divf", convert(x, factor.type), factor
        )
        if rounding is Rounding.ZERO_FIRST and zero is not None:
            x, zero = apply("arith.addf", x, convert(zero, x.type)), None
        x = convert(x, wide)
        if not is_float(q.storage):
            x = apply(rounding.op, x)
        if not in_floats:
            bound = 2.0**40  # Past any code, and within an i64.
            x = convert(_clamp(x, -bound, bound, "numf"), "i64")
        if zero is not None:
            x = apply("arith.addf" if in_floats else "arith.addi", x, zero)
        kind = "imumf" if is_float(q.storage) else "numf" if in_floats else "si"
        return convert(_clamp(x, q.low, q.high, kind), q.storage, signed=q.signed)

    return ElementFunction(emit, [factors, *_zero_grid(q, wide if in_floats else "i64")], q.storage)


def dequantize_formula(q: Quantization) -> ElementFunction:
    """The difference from the zero point is exact, so the product is the only rounding of narrow codes."""
    wide = difference_type(q)
    in_floats = is_float(q.storage) or holds_codes(wide, q)

    def emit(code: ir.Value, scale: ir.Value, zero: ir.Value | None = None) -> ir.Value:
        if zero is None:
            x = convert(code, wide, signed=q.signed)
        elif in_floats:
            x = apply("arith.subf", convert(code, wide, signed=q.signed), zero)
        else:
            x = convert(apply("arith.subi", convert(code, "i64", signed=q.signed), zero), wide)
        return convert(apply("arith.mulf", x, scale), q.expressed)

    scales = scale_factors(q, rounding=Rounding.DIVIDE).astype(dtype_of(wide))
    return ElementFunction(emit, [scales, *_zero_grid(q, wide if in_floats else "i64")], q.expressed)


def shift_formula(first: Quantization, second: Quantization) -> ElementFunction:
    """To another zero point and range in integers, for codes of up to 16 bits whose steps are equal."""

    def emit(code: ir.Value, shift: ir.Value) -> ir.Value:
        x = apply("arith.addi", convert(code, "i32", signed=first.signed), shift)
        return convert(_clamp(x, second.low, second.high, "si"), second.storage)

    cells = common_grid([first.zeros.shape, second.zeros.shape], max(first.zeros.ndim, second.zeros.ndim))
    shifts = np.asarray(refine(second.zeros, cells) - refine(first.zeros, cells), np.int32)
    return ElementFunction(emit, [simplest(shifts)], second.storage)


def difference_type(q: Quantization) -> str:
    """The float type in which a dequantize multiplies."""
    return q.expressed if holds_codes(q.expressed, q) else _at_least_f32(q.expressed)


def scale_factors(q: Quantization, *, rounding: Rounding) -> Array:
    """The scales in the expressed type, or their reciprocals, which are rounded once, as PyTorch's are."""
    if rounding is not Rounding.RECIPROCAL:
        return q.scales.astype(dtype_of(q.expressed))
    with np.errstate(over="ignore"):
        return np.asarray(1 / q.scales).astype(dtype_of(_at_least_f32(q.expressed)))


def evaluate(formula: ElementFunction, *values: ir.Value, doc: str | None = None) -> ir.Value:
    """The formula of each element. Blocks get dimensions of their own, so that every map is a projection."""
    grids = formula.grids
    if not isinstance(values[0].type, ir.RankedTensorType):
        return formula.emit(*values, *map(_scalar_of, grids))
    shape = sizes_of(values[0])
    cells = common_grid([grid.shape for grid in grids], len(shape))
    split: list[Dim] = []
    loops = []
    for size, count in zip(shape, cells, strict=True):
        loops.append(len(split))
        split += [size] if isinstance(size, Size) or count in (1, size) else [count, size // count]

    inputs = [reshape(value, split, shape) for value in values]
    maps = [list(range(len(split)))] * len(values)
    for grid in grids:
        if grid.ndim:
            axes = [dim for dim, count in enumerate(grid.shape) if count > 1]
            refined = refine(grid, [cells[dim] if dim in axes else 1 for dim in range(grid.ndim)])
            inputs.append(make_constant(refined.squeeze()))
            maps.append([loops[dim] for dim in axes])

    def body(*scalars: ir.Value) -> ir.Value:
        loaded = iter(scalars[len(values) :])
        parameters = [next(loaded) if grid.ndim else _scalar_of(grid) for grid in grids]
        return formula.emit(*scalars[: len(values)], *parameters)

    [result] = generic(inputs, [empty_like(inputs[0], formula.result)], [*maps, maps[0]], body)
    if doc is not None:
        result.owner.attributes["doc"] = ir.StringAttr.get(doc)
    return reshape(result, shape, split)


def common_grid(grids: Sequence[Sequence[int]], rank: int) -> list[int]:
    """The coarsest grid whose cells each lie in one cell of every given grid."""
    return [int(np.lcm.reduce([1] + [grid[dim] for grid in grids if grid])) for dim in range(rank)]


def refine(grid: Array, cells: Sequence[int]) -> Array:
    """The same values on a finer grid."""
    if not grid.ndim:
        return np.broadcast_to(grid, cells)
    for dim, count in enumerate(cells):
        if count != grid.shape[dim]:
            grid = grid.repeat(count // grid.shape[dim], axis=dim)
    return grid


def _zero_grid(q: Quantization, element: str) -> list[Array]:
    return [simplest(q.zeros).astype(dtype_of(element))] if q.zeros.any() else []


def simplest(grid: Array) -> Array:
    first = grid.flat[0]
    return np.array(first) if (grid == first).all() else grid


def holds_codes(element: str, q: Quantization) -> bool:
    """Whether a float type is exact for every code, every zero point and their differences."""
    low, high = storage_limits(q.storage, q.signed)
    least, most = int(q.zeros.min()), int(q.zeros.max())
    largest = max(high - min(least, 0), max(most, 0) - low)
    return bool(largest <= 2 << ml_dtypes.finfo(dtype_of(element)).nmant)


def _at_least_f32(element: str) -> str:
    return element if bit_width(element) >= 32 else "f32"


def _clamp(x: ir.Value, low: float, high: float, kind: str) -> ir.Value:
    x = apply(f"arith.max{kind}", x, scalar(low, x.type))
    return apply(f"arith.min{kind}", x, scalar(high, x.type))


def _scalar_of(grid: Array) -> ir.Value:
    return scalar(grid.item(), type_name(grid.dtype))
