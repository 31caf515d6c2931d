"""The caller's tensors as numpy arrays, and back. torch is used only if the caller has imported it."""

import math
import sys
from typing import Any

import numpy as np
import numpy.typing as npt

from pipeline._artifact.dtypes import ITEM_SIZES, numpy_dtype
from pipeline_errors import InputError

Array = npt.NDArray[Any]

# torch has these types but cannot hand them to numpy, so they cross as integers of the same width.
_CARRIERS = {"bfloat16": "int16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8", "float8_e8m0fnu": "uint8"}
_NOT_IN_TORCH = ("int2", "uint2", "int4", "uint4", "float4_e2m1fn")


def view_as(data: Array, shape: tuple[int, ...], dtype: str) -> Array:
    """The tensor that starts at the first of these bytes."""
    return data[: math.prod(shape) * ITEM_SIZES[dtype]].view(numpy_dtype(dtype)).reshape(shape)


def bytes_of(array: Array) -> Array:
    """The inverse of `view_as`."""
    return np.ascontiguousarray(array, numpy_dtype(array.dtype.name)).reshape(-1).view(np.uint8)


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def from_torch(tensor: Any) -> Array:
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in ITEM_SIZES or name in _NOT_IN_TORCH:
        raise InputError(f"tensors of type {tensor.dtype} are not supported")
    try:
        if name in _CARRIERS:
            carrier = tensor.detach().view(getattr(sys.modules["torch"], _CARRIERS[name]))
            return np.asarray(carrier.numpy(force=True)).view(numpy_dtype(name))
        return np.asarray(tensor.numpy(force=True))
    except (TypeError, RuntimeError) as error:
        raise InputError(f"cannot read a torch tensor: {error}") from None


def to_torch(array: Array) -> Any:
    """Types under eight bits, on which torch has no operations, widen."""
    torch, name = sys.modules["torch"], array.dtype.name
    if name in _CARRIERS:
        return torch.from_numpy(array.view(_CARRIERS[name])).view(getattr(torch, name))
    if name in _NOT_IN_TORCH:
        array = array.astype({"i": np.int8, "u": np.uint8, "f": np.float32}[name[0]])
    return torch.from_numpy(array)


def to_array(value: object, dtype: str | None = None) -> Array:
    """Arrays and tensors keep their type. Python's numbers and lists take `dtype` where they fit it."""
    if type(value) is np.ndarray:
        return value
    if is_torch(value):
        return from_torch(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"a {type(value).__name__} is not a tensor: {error}") from None
    if dtype is None or hasattr(value, "dtype") or array.dtype.kind not in "biuf":
        return array
    if "float" in dtype:
        return array.astype(numpy_dtype(dtype))
    if array.dtype.kind == "f":
        return array
    converted = array.astype(numpy_dtype(dtype))
    return converted if np.array_equal(converted, array) else array
