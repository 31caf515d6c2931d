"""What the ops of `arith` and `math` compute, on numpy arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import quant

from pipeline_ir.dtypes import Array, bit_width, dtype_of, is_float
from pipeline_ir.predicates import predicate_name
from pipeline_ir.quantization import storage_name


class NotConstantError(Exception):
    """The op has to run on the device."""


def _truncating_division(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, y)) // y


def round_away(x: Array) -> Any:
    """With ties away from zero. Adding a half would round once more."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _leading_zeros(x: Array, bits: int) -> Any:
    lengths = np.searchsorted(1 << np.arange(bits - 1), x, side="right")
    return np.where(x < 0, 0, bits - lengths)


_DIVISIONS = ("arith.divsi", "arith.divui", "arith.floordivsi", "arith.remsi", "arith.remui")
_CONVERSIONS = "extf truncf extsi extui trunci sitofp uitofp index_cast index_castui"
_SAME_NAME = (
    "ceil copysign cos cosh exp exp2 expm1 floor isinf isnan "
    "log log10 log1p log2 sin sinh sqrt tan tanh trunc"
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"math.{name}": getattr(np, name) for name in _SAME_NAME.split()},
    **dict.fromkeys(("arith.addf", "arith.addi"), np.add),
    **dict.fromkeys(("arith.subf", "arith.subi"), np.subtract),
    **dict.fromkeys(("arith.mulf", "arith.muli"), np.multiply),
    **dict.fromkeys(("arith.maximumf", "arith.maxsi", "arith.maxui"), np.maximum),
    **dict.fromkeys(("arith.minimumf", "arith.minsi", "arith.minui"), np.minimum),
    **dict.fromkeys(("arith.remf", "arith.remsi", "arith.remui"), np.fmod),
    **dict.fromkeys(("arith.shrsi", "arith.shrui"), np.right_shift),
    **dict.fromkeys(("arith.divsi", "arith.divui"), _truncating_division),
    **dict.fromkeys(("math.absf", "math.absi"), np.abs),
    **dict.fromkeys(("math.powf", "math.fpowi"), np.power),
    **{f"arith.{name}": np.asarray for name in _CONVERSIONS.split()},
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), lambda x: x.astype(np.int64)),
    "arith.andi": np.bitwise_and,
    "arith.divf": np.divide,
    "arith.floordivsi": np.floor_divide,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.negf": np.negative,
    "arith.ori": np.bitwise_or,
    "arith.select": np.where,
    "arith.shli": np.left_shift,
    "arith.xori": np.bitwise_xor,
    "math.erf": np.vectorize(math.erf, otypes=[float]),
    "math.fma": lambda x, y, z: x.astype(float) * y + z,
    "math.round": round_away,
    "math.roundeven": np.rint,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
}
_ORDERS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def compute(op: ir.Operation, operands: Sequence[Array]) -> Array:
    name, element = op.name, storage_of(op.result)
    predicate = predicate_name(op) if name in ("arith.cmpi", "arith.cmpf") else ""
    signed = not (name.endswith("ui") or name == "arith.uitofp" or predicate.startswith("u"))
    numbers = [
        as_number(x, storage_of(value), signed=signed) for x, value in zip(operands, op.operands, strict=True)
    ]
    if predicate:
        return _compare(predicate, *numbers)
    if name == "math.ctlz":
        return as_element(_leading_zeros(numbers[0], bit_width(element)), element)
    if (
        name not in FUNCTIONS
        or (name in _DIVISIONS and not numbers[1].all())
        or "roundingmode" in op.attributes
    ):
        raise NotConstantError
    return as_element(FUNCTIONS[name](*numbers), element)


def storage_of(value: ir.Value) -> str:
    """The signless type that holds a value's elements."""
    element = getattr(value.type, "element_type", value.type)
    return storage_name(element) if isinstance(element, quant.QuantizedType) else str(element).lstrip("su")


def as_number(array: Array, element: str, *, signed: bool = True) -> Array:
    """In a type that numpy can do arithmetic on."""
    bits = bit_width(element)
    if is_float(element):
        return array if bits >= 32 else array.astype(np.float32)
    if bits < 8:
        number = array.astype(np.int8)
        return np.asarray(number & (1 << bits) - 1 if not signed else -number if bits == 1 else number)
    return array if signed else array.view(f"u{bits // 8}")


def _compare(predicate: str, left: Array, right: Array) -> Array:
    unordered = np.isnan(left) | np.isnan(right)
    if predicate[-2:] not in _ORDERS:
        return np.asarray({"ord": ~unordered, "uno": unordered}.get(predicate, predicate == "true"))
    holds = _ORDERS[predicate[-2:]](left, right)
    return np.asarray(holds | unordered if predicate.startswith("u") else holds & ~unordered)


def as_element(number: Any, element: str) -> Array:
    array = np.asarray(number)
    return np.asarray(array & 1 if element == "i1" else array).astype(dtype_of(element), copy=False)
