"""How far two correct evaluations of some IR may lie apart, and how far two results do."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from torch_mlir import ir

from pipeline_ir.dtypes import Array, dtype_of
from pipeline_ir.traversal import nested_ops

_FLOAT_ERROR = 1e-4
_F16_PRODUCT_ERROR = 5e-3
# A sum that lands on the other side of a rounding boundary moves a code, and later layers amplify that.
_STATIC_CODES_ERROR = 2e-2
_DYNAMIC_CODES_ERROR = 1e-1

_EXACT_MATH = {
    "math.absf",
    "math.absi",
    "math.ceil",
    "math.floor",
    "math.round",
    "math.roundeven",
    "math.trunc",
}
_FLOAT_ARITHMETIC = {"arith.addf", "arith.subf", "arith.mulf", "arith.divf", "arith.remf"}
_SCALINGS = {"arith.mulf", "arith.divf"}
# For each step of quantizing or dequantizing, the ops that it takes its codes from.
_CODES_FROM = {
    "arith.subf": {"arith.sitofp", "arith.uitofp"},
    "arith.mulf": {"arith.sitofp", "arith.uitofp", "arith.subf"},
    "arith.addf": {"math.roundeven"},
}


@dataclass(frozen=True)
class Bounds:
    """The relative L2 error of a result, or for integers, if it is given, the distance between codes."""

    relative: float
    codes: int | None
    # Whether codes that read as signed may be unsigned ones, for which 127 and -128 are neighbours.
    unsigned: bool = False


EXACT = Bounds(0, 0)


@dataclass(frozen=True)
class Difference:
    """Of the result that is worst against its bound."""

    result: int = 0
    relative_error: float = 0
    largest: float = 0
    elements: int = 0
    of: int = 0
    within_bounds: bool = True


# Of results that have other shapes or types.
INCOMPARABLE = Difference(relative_error=math.inf, largest=math.inf, within_bounds=False)


def dispatch_bounds(function: ir.Operation, precision: str) -> Bounds:
    ops = nested_ops(function)
    if not _is_inexact(ops):
        return EXACT
    names = {op.name for op in ops}
    error = max(_float_error(ops, precision), _STATIC_CODES_ERROR if "math.roundeven" in names else 0)
    return Bounds(error, codes=1, unsigned="arith.fptoui" in names)


def model_bounds(module: ir.Module, precision: str) -> Bounds:
    """For a module of the `imported` phase, where only run-time quantization is spelled as arithmetic."""
    ops = nested_ops(module.operation)
    names = {op.name for op in ops}
    error = _float_error(ops, precision)
    if "math.roundeven" in names:
        error = max(error, _DYNAMIC_CODES_ERROR)
    elif "quant.qcast" in names:
        error = max(error, _STATIC_CODES_ERROR)
    return Bounds(error, codes=None, unsigned=True) if _is_inexact(ops) else EXACT


def _is_inexact(ops: Sequence[ir.Operation]) -> bool:
    """Whether there is float arithmetic beyond the steps of quantizing and dequantizing."""
    return any(
        op.name == "linalg.softmax"
        or (op.name.startswith("math.") and op.name not in _EXACT_MATH)
        or (op.name in _FLOAT_ARITHMETIC and not _is_quantization_step(op))
        # The device computes these in f32.
        or any(_width(value.type) == 64 for value in op.results)
        for op in ops
    )


def _is_quantization_step(op: ir.Operation) -> bool:
    """Whether an op scales or shifts codes, or scales what is about to be rounded to them."""
    before = {value.owner.name for value in op.operands if isinstance(value, ir.OpResult)}
    after = {use.owner.name for use in op.result.uses}
    return bool(before & _CODES_FROM.get(op.name, set())) or (
        op.name in _SCALINGS and after == {"math.roundeven"}
    )


def _float_error(ops: Iterable[ir.Operation], precision: str) -> float:
    """Each narrow float that arithmetic is rounded to may land one step away."""
    rounded = {
        dtype_of(op.result.type)
        for op in ops
        if (op.name in _FLOAT_ARITHMETIC or op.name == "arith.truncf")
        and isinstance(op.result.type, ir.FloatType)
    }
    steps = [min(4 * float(ml_dtypes.finfo(dtype).eps), _DYNAMIC_CODES_ERROR) for dtype in rounded]
    return max([_F16_PRODUCT_ERROR if precision == "f16" else _FLOAT_ERROR, *steps])


def _width(type: ir.Type) -> int:
    return type.width if isinstance(type, ir.FloatType) else 0


def compare(results: Sequence[Array], expected: Sequence[Array], bounds: Bounds) -> Difference:
    if [(each.shape, each.itemsize) for each in results] != [
        (each.shape, each.itemsize) for each in expected
    ]:
        return INCOMPARABLE
    differences = (
        _difference(position, result.view(wanted.dtype), wanted, bounds)
        for position, (result, wanted) in enumerate(zip(results, expected, strict=True))
    )
    return max(
        differences, key=lambda each: (not each.within_bounds, each.relative_error), default=Difference()
    )


def _difference(position: int, result: Array, expected: Array, bounds: Bounds) -> Difference:
    differs = (result != expected) & ~((result != result) & (expected != expected))
    if not differs.any():
        return Difference(position, of=expected.size)
    has_codes = "int" in expected.dtype.name
    with np.errstate(all="ignore"):
        gaps = _gaps(result[differs], expected[differs], wrap=has_codes and bounds.unsigned)
        wide = expected.astype(np.float64)
        relative = float(np.linalg.norm(gaps) / (np.linalg.norm(wide[np.isfinite(wide)]) or 1))
    largest = float(gaps.max())
    if has_codes and bounds.codes is not None:
        within = largest <= bounds.codes
    else:
        within = relative <= bounds.relative and bounds != EXACT
    return Difference(position, relative, largest, int(differs.sum()), expected.size, within)


def _gaps(result: Array, expected: Array, wrap: bool) -> Array:
    # f64 cannot tell large 64-bit integers apart, so those too subtract in their own width.
    if wrap or expected.dtype == np.int64:
        signed = np.dtype(expected.dtype.name.removeprefix("u"))
        return np.abs((result.view(signed) - expected.view(signed)).astype(np.float64))
    return np.nan_to_num(
        np.abs(result.astype(np.float64) - expected.astype(np.float64)), nan=np.inf, posinf=np.inf
    )
