"""MLIR's element types as numpy's."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
from torch_mlir import ir

from pipeline_errors import CompileError

Array = npt.NDArray[Any]
DType = np.dtype[Any]

# MLIR's integers are signless. They read as signed, which is how two's complement extends.
_DTYPES: dict[str, DType] = {
    name: np.dtype(dtype)
    for name, dtype in {
        "i1": np.bool_,
        "i2": ml_dtypes.int2,
        "i4": ml_dtypes.int4,
        "i8": np.int8,
        "i16": np.int16,
        "i32": np.int32,
        "i64": np.int64,
        "index": np.int64,
        "f4E2M1FN": ml_dtypes.float4_e2m1fn,
        "f8E4M3FN": ml_dtypes.float8_e4m3fn,
        "f8E5M2": ml_dtypes.float8_e5m2,
        "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
        "bf16": ml_dtypes.bfloat16,
        "f16": np.float16,
        "f32": np.float32,
        "f64": np.float64,
    }.items()
}
_TYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items() if name != "index"}


def dtype_of(element: ir.Type | str) -> DType:
    """The numpy type that holds an element. Types under eight bits take a byte each."""
    name = str(element)
    if name.startswith("ui"):
        return np.dtype("u" + dtype_of(name[1:]).name)
    dtype = _DTYPES.get(name.removeprefix("s"))
    if dtype is None:
        raise CompileError(f"the element type {name} is not supported")
    return dtype


def type_name(dtype: npt.DTypeLike) -> str:
    """The signless MLIR type for a numpy type."""
    return _type_name(np.dtype(dtype))


@cache
def _type_name(dtype: DType) -> str:
    name = _TYPE_NAMES.get(np.dtype(dtype.name.removeprefix("u")))
    if name is None:
        raise CompileError(f"the element type {dtype.name} is not supported")
    return name


def element_type(dtype: npt.DTypeLike) -> ir.Type:
    return ir.Type.parse(type_name(dtype))


@cache
def holder_of(name: str) -> str:
    """The type that holds another's elements: i4 for i3, i8 for i5, and for most the type itself."""
    is_odd = name[0] == "i" and name[1:].isdigit() and 2 < int(name[1:]) < 16
    return f"i{1 << (int(name[1:]) - 1).bit_length()}" if is_odd else name


def is_float(name: str) -> bool:
    return not name.startswith("i")


@cache
def bit_width(name: str) -> int:
    if name == "index":
        return 64
    return int(ml_dtypes.finfo(dtype_of(name)).bits) if is_float(name) else int(name[1:])
