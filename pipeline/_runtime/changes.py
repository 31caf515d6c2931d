"""Inputs that an entry point changes in place: whether the caller's can be written, and writing them."""

import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from pipeline._artifact.manifest import EntryPoint, TensorInfo
from pipeline._runtime.arrays import Array, is_torch, to_torch
from pipeline._runtime.device import DeviceTensor
from pipeline_errors import InputError

# Telling whether strided arrays share an element is NP-complete. Past this many candidates, they may.
_MOST_CANDIDATES = 100_000


def changed_inputs(entry: EntryPoint, values: Sequence[object]) -> list[object]:
    """Those of the caller's inputs that the entry point changes. Refuses any that cannot take the change."""
    for change in entry.changes:
        tensor, value = entry.inputs[change.input], values[change.input]
        if obstacle := _obstacle(tensor, value):
            raise InputError(f"{entry.name} changes its input {tensor.name!r} in place, but {obstacle}")
        for other_tensor, other in zip(entry.inputs, values, strict=True):
            if other_tensor is not tensor and share_memory(value, other):
                raise InputError(
                    f"{entry.name} changes its input {tensor.name!r} in place, and input "
                    f"{other_tensor.name!r} shares memory with it. Pass a copy of one of them"
                )
    return [values[change.input] for change in entry.changes]


def overwrite(destination: Any, value: Array | DeviceTensor) -> None:
    if isinstance(destination, DeviceTensor):
        destination._overwrite(value)
    elif is_torch(destination):
        # This mode may write to every tensor, and counts the write, as autograd needs.
        with sys.modules["torch"].inference_mode():
            destination.copy_(to_torch(np.asarray(value)))
    else:
        np.asarray(destination)[...] = value


def share_memory(one: object, other: object) -> bool:
    if isinstance(one, DeviceTensor) or isinstance(other, DeviceTensor):
        return one is other
    try:
        return bool(np.shares_memory(_addresses(one), _addresses(other), _MOST_CANDIDATES))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _obstacle(tensor: TensorInfo, value: Any) -> str | None:
    if not (isinstance(value, np.ndarray | DeviceTensor) or is_torch(value)):
        return f"it is a {type(value).__name__}. Pass a numpy array, a torch tensor or a DeviceTensor"
    dtype = str(value.dtype).removeprefix("torch.") if is_torch(value) else value.dtype.name
    if dtype != tensor.dtype:
        return f"it is {dtype}. Pass it as {tensor.dtype}"
    if isinstance(value, np.ndarray) and not value.flags.writeable:
        return "the array is read-only. Pass a copy"
    if is_torch(value) and value.requires_grad and sys.modules["torch"].is_grad_enabled():
        return "it requires a gradient, and the model computes none. Call it under torch.no_grad()"
    if not isinstance(value, DeviceTensor) and _may_repeat_elements(_addresses(value)):
        return "its elements share memory, as those of a broadcast do. Pass a contiguous copy"
    return None


def _addresses(value: Any) -> Array:
    """An array whose elements lie where the value's do. It is never read: they may be on a GPU."""
    if not is_torch(value):
        return np.asarray(value)
    size = value.element_size()
    interface = {
        "data": (value.data_ptr(), True),
        "shape": tuple(value.shape),
        "strides": tuple(size * stride for stride in value.stride()),
        "typestr": f"V{size}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)) if value.numel() else np.empty(0)


def _may_repeat_elements(array: Array) -> bool:
    """No two elements share memory if each stride is at least the span of all axes with smaller strides."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return array.size > 0
        reach += stride * (size - 1)
    return False
