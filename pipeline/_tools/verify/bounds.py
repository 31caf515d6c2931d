"""How far two correct evaluations of some IR may lie apart, and how far two results do."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from torch_mlir import ir

from pipeline_ir.casts import Rounding
from pipeline_ir.dtypes import Array, dtype_of
from pipeline_ir.opaque import element_types, is_opaque
from pipeline_ir.quantization import is_quantized
from pipeline_ir.traversal import nested_ops

# By the precision that was compiled for.
_FLOAT_ERRORS = {"f32": 1e-4, "f16": 5e-3, "int8": 5e-3}
_F64_ERROR = 1e-10
# A sum that lands on the other side of a rounding boundary moves a code, and later layers amplify that.
_STATIC_CODES_ERROR = 2e-2
_DYNAMIC_CODES_ERROR = 1e-1
# A mask adds such a number, which would hide any error in the other elements.
_MASKED = -1e9

# The ops with which a quantize rounds.
ROUNDINGS = {rounding.op for rounding in Rounding}
_EXACT_MATH = {"math.absf", "math.absi", "math.ceil", "math.ctlz", "math.floor", "math.trunc", *ROUNDINGS}
_FLOAT_ARITHMETIC = {"arith.addf", "arith.subf", "arith.mulf", "arith.divf", "arith.remf"}
_SCALINGS = {"arith.mulf", "arith.divf"}
# For each step of quantizing or dequantizing, the ops that it takes its codes from.
_CODES_FROM = {
    "arith.subf": {"arith.sitofp", "arith.uitofp"},
    "arith.mulf": {"arith.sitofp", "arith.uitofp", "arith.subf"},
    "arith.addf": ROUNDINGS,
}


@dataclass(frozen=True)
class Bounds:
    """The relative L2 error of a result, or for integers, if it is given, the distance between codes."""

    relative: float
    codes: int | None
    # Whether codes that read as signed may be unsigned ones, for which 127 and -128 are neighbours.
    unsigned: bool = False
    # Whether inexact values are rounded to codes or to narrow floats, where a near-tie can go either way.
    has_ties: bool = False


EXACT = Bounds(0, 0)


@dataclass(frozen=True)
class Difference:
    """The errors of the result that is worst against its bound."""

    result: int = 0
    relative_error: float = 0
    largest: float = 0
    elements: int = 0
    of: int = 0
    within_bounds: bool = True

    @property
    def badness(self) -> tuple[bool, float]:
        return not self.within_bounds, self.relative_error


# For results whose shapes or types differ.
INCOMPARABLE = Difference(relative_error=math.inf, largest=math.inf, within_bounds=False)


def dispatch_bounds(function: ir.Operation, precision: str) -> Bounds:
    ops = nested_ops(function)
    if not _inexact(ops):
        return EXACT
    names = {op.name for op in ops}
    has_codes = bool(ROUNDINGS & names)
    error = max(_float_error(ops, precision), _STATIC_CODES_ERROR * has_codes)
    return Bounds(error, codes=1, unsigned="arith.fptoui" in names, has_ties=has_codes)


def float_bounds(module: ir.Module) -> Bounds:
    """For a model in which no near-tie rounds the other way."""
    ops = nested_ops(module.operation)
    return Bounds(_float_error(ops, "f32"), codes=None, unsigned=True) if _inexact(ops) else EXACT


def model_bounds(module: ir.Module, precision: str) -> Bounds:
    """For a module of the `imported` phase, where only run-time quantization is spelled as arithmetic."""
    ops = nested_ops(module.operation)
    if not _inexact(ops):
        return EXACT
    names = {op.name for op in ops}
    has_codes = "quant.qcast" in names or any(map(is_quantized, _opaque_results(ops)))
    of_codes = max(_DYNAMIC_CODES_ERROR * bool(ROUNDINGS & names), _STATIC_CODES_ERROR * has_codes)
    error = max(_float_error(ops, precision), of_codes)
    return Bounds(error, codes=None, unsigned=True, has_ties=error > _FLOAT_ERRORS[precision])


def with_int8_activations(bounds: Bounds) -> Bounds:
    """For a model once the back end has rounded its linears' inputs, as the reference does not."""
    return replace(bounds, relative=max(bounds.relative, _DYNAMIC_CODES_ERROR))


def _inexact(ops: Iterable[ir.Operation]) -> list[ir.Operation]:
    """The float arithmetic beyond the steps of quantizing and dequantizing."""
    return [
        op
        for op in ops
        if op.name == "linalg.softmax"
        or _may_round(op)
        or (op.name.startswith("math.") and op.name not in _EXACT_MATH)
        or (op.name in _FLOAT_ARITHMETIC and not _is_quantization_step(op))
    ]


def _may_round(op: ir.Operation) -> bool:
    """Whether it is an opaque op on floats, or on codes that stand for them."""
    if not is_opaque(op):
        return False
    operands, results = element_types(op)
    return any(isinstance(x, ir.FloatType) or is_quantized(x) for x in (*operands, *results))


def _opaque_results(ops: Iterable[ir.Operation]) -> list[ir.Type]:
    return [element for op in filter(is_opaque, ops) for element in element_types(op)[1]]


def _is_quantization_step(op: ir.Operation) -> bool:
    """Whether an op scales or shifts codes, or scales what is about to be rounded to them."""
    before = {value.owner.name for value in op.operands if isinstance(value, ir.OpResult)}
    after = {use.owner.name for use in op.result.uses}
    return bool(before & _CODES_FROM.get(op.name, set())) or (
        op.name in _SCALINGS and bool(after) and after <= ROUNDINGS
    )


def _float_error(ops: Sequence[ir.Operation], precision: str) -> float:
    """Each narrow float that arithmetic is rounded to may differ in its last bits."""
    rounded = {
        dtype_of(op.result.type)
        for op in ops
        if (op.name in _FLOAT_ARITHMETIC or op.name == "arith.truncf")
        and isinstance(op.result.type, ir.FloatType)
    }
    rounded |= {dtype_of(element) for element in _opaque_results(ops) if isinstance(element, ir.FloatType)}
    steps = [min(4 * float(ml_dtypes.finfo(dtype).eps), _DYNAMIC_CODES_ERROR) for dtype in rounded]
    types = {str(getattr(op.results[0].type, "element_type", op.results[0].type)) for op in _inexact(ops)}
    return max([_F64_ERROR if types == {"f64"} else _FLOAT_ERRORS[precision], *steps])


def compare(
    results: Sequence[Array], expected: Sequence[Array], bounds: Bounds, floor: float = 0
) -> Difference:
    """Errors are relative to the expected elements, or to elements of the size `floor` if that is more."""
    return max(
        differences(results, expected, bounds, floor),
        key=lambda difference: difference.badness,
        default=Difference(),
    )


def differences(
    results: Sequence[Array], expected: Sequence[Array], bounds: Bounds, floor: float = 0
) -> list[Difference]:
    if [(array.shape, array.itemsize) for array in results] != [
        (array.shape, array.itemsize) for array in expected
    ]:
        return [INCOMPARABLE]
    return [
        _difference(position, result.view(wanted.dtype), wanted, bounds, floor)
        for position, (result, wanted) in enumerate(zip(results, expected, strict=True))
    ]


def typical_size(array: Array) -> float:
    """The root mean square of the elements, in which an infinity or a mask counts as zero."""
    wide = array.astype(np.float64)
    return _norm(wide[np.isfinite(wide) & (wide > _MASKED)]) / math.sqrt(max(array.size, 1))


def _difference(position: int, result: Array, expected: Array, bounds: Bounds, floor: float) -> Difference:
    differs = (result != expected) & ~((result != result) & (expected != expected))
    if not differs.any():
        return Difference(position, of=expected.size)
    has_codes = "int" in expected.dtype.name
    with np.errstate(all="ignore"):
        gaps = _gaps(result[differs], expected[differs], wrap=has_codes and bounds.unsigned)
        wide = expected.astype(np.float64)
        size = _norm(wide[np.isfinite(wide) & (differs | (wide > _MASKED))])
        relative = _norm(gaps) / (max(size, floor * math.sqrt(expected.size)) or 1)
    largest = float(gaps.max())
    if has_codes and bounds.codes is not None:
        within = largest <= bounds.codes
    else:
        within = relative <= bounds.relative and bounds != EXACT
    return Difference(position, relative, largest, int(differs.sum()), expected.size, within)


def _norm(values: Array) -> float:
    """The squares of large f64 values would overflow, and those of small ones vanish."""
    largest = float(np.abs(values).max(initial=0))
    return largest * float(np.linalg.norm(values / largest)) if 0 < largest < math.inf else largest


def _gaps(result: Array, expected: Array, wrap: bool) -> Array:
    # f64 cannot tell large 64-bit integers apart, so those too subtract in their own width.
    if wrap or expected.dtype == np.int64:
        signed = np.dtype(expected.dtype.name.removeprefix("u"))
        return np.abs((result.view(signed) - expected.view(signed)).astype(np.float64))
    return np.nan_to_num(
        np.abs(result.astype(np.float64) - expected.astype(np.float64)), nan=np.inf, posinf=np.inf
    )
