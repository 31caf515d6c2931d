"""The element types that cross a model's boundary, by numpy's names."""

from functools import cache
from typing import Any

import numpy as np

from pipeline_errors import UsageError

_NUMPY_TYPES = (
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
    "float16", "float32", "float64",
)  # fmt: skip
_ML_DTYPES_BYTE_TYPES = (
    "int2", "uint2", "int4", "uint4", "float4_e2m1fn", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu",
)  # fmt: skip

ITEM_SIZES = {
    **{name: np.dtype(name).itemsize for name in _NUMPY_TYPES},
    **dict.fromkeys(_ML_DTYPES_BYTE_TYPES, 1),
    "bfloat16": 2,
}


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name in _NUMPY_TYPES:
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise UsageError(f"tensors of type {name} need ml_dtypes: pip install ml_dtypes") from None
    return np.dtype(getattr(ml_dtypes, name))
