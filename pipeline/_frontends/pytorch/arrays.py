"""Torch tensors as numpy arrays."""

import ml_dtypes  # noqa: F401  Registers bfloat16 and the 8-bit floats with numpy, under torch's names.
import numpy as np
import torch

from pipeline_errors import CompileError
from pipeline_ir.dtypes import Array, DType


def numpy_dtype(dtype: torch.dtype) -> DType:
    try:
        return np.dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        raise CompileError(f"the element type {dtype} is not supported") from None


def to_array(tensor: torch.Tensor) -> Array:
    flat = tensor.detach().cpu().reshape(-1).contiguous()
    if not flat.numel():
        return np.empty(tensor.shape, numpy_dtype(tensor.dtype))
    raw = flat.as_strided(flat.shape, (1,)).view(torch.uint8)
    return raw.numpy().view(numpy_dtype(tensor.dtype)).reshape(tensor.shape)


def to_tensor(array: Array) -> torch.Tensor:
    """A copy."""
    raw = torch.from_numpy(array.copy().reshape(-1).view(np.uint8))
    return raw.view(getattr(torch, array.dtype.name)).reshape(array.shape)
