"""An open device, and tensors that stay on it."""

import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import numpy.typing as npt

from pipeline._artifact.dtypes import ITEM_SIZES, numpy_dtype
from pipeline._runtime.adapter import choose_adapter
from pipeline._runtime.arrays import Array, bytes_of, to_array, view_as
from pipeline._runtime.commands import transfer
from pipeline._runtime.device_info import DeviceInfo
from pipeline._runtime.gpu import Gpu
from pipeline._runtime.memory import DeviceBuffer, round_up
from pipeline._runtime.vulkan import HandleScope
from pipeline_errors import InputError

# Allocating is slow on a GPU, so the memory of a few small freed tensors is kept for the next.
_SPARE_COUNT = 16
_SPARE_BYTES = 16 << 20


class _Storage:
    """A tensor's allocation, which is freed when nothing refers to it."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self._scope = HandleScope(gpu)
        self.allocation = DeviceBuffer(gpu, self._scope, size)


class Device:
    """An open Vulkan device. Models that are loaded on the same one can pass tensors to each other.

    `choice` is an index or part of a name from `devices()`. It then lacks the features in `disable_features`,
    both for loading and as `info` describes it to the compiler. The device closes when nothing refers to it.
    """

    def __init__(
        self, choice: int | str | None = None, *, disable_features: Iterable[str] = (), _staged: bool = False
    ) -> None:
        self._gpu = Gpu(choose_adapter(choice, disable_features), _staged)
        self._spare: deque[_Storage] = deque(maxlen=_SPARE_COUNT)

    @property
    def info(self) -> DeviceInfo:
        return self._gpu.adapter.info

    def upload(self, tensor: object) -> "DeviceTensor":
        """Copies a numpy array or a torch tensor to the device."""
        array = to_array(tensor)
        if array.dtype.name not in ITEM_SIZES:
            raise InputError(f"tensors of type {array.dtype.name} are not supported")
        result = DeviceTensor(self, array.shape, array.dtype.name)
        result._overwrite(array)
        return result

    def _take_storage(self, size: int) -> _Storage:
        self._gpu.process.require_current()
        for storage in self._spare.copy():
            if storage.allocation.size == size:
                # Another thread may have taken it first.
                with suppress(ValueError):
                    self._spare.remove(storage)
                    return storage
        return _Storage(self._gpu, size)

    def __repr__(self) -> str:
        return f"<Device {self.info.index}: {self.info.name}>"


class DeviceTensor:
    """A tensor in a device's memory, from `Model.on_device` or `Device.upload`.

    It changes only as the input of a model that changes that input in place.
    """

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: str) -> None:
        self.device = device
        self.shape = shape
        self.dtype = numpy_dtype(dtype)
        self.nbytes = int(np.prod(shape, dtype=np.int64)) * self.dtype.itemsize
        self._storage = device._take_storage(round_up(max(self.nbytes, 1), 4))
        self._allocation = self._storage.allocation
        if self.nbytes <= _SPARE_BYTES:
            weakref.finalize(self, device._spare.append, self._storage)

    def numpy(self) -> Array:
        """A copy on the host."""
        self.device._gpu.process.require_current()
        return view_as(self._allocation.read(0, self.nbytes), self.shape, self.dtype.name)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceTensor reaches the host only by a copy")
        return np.asarray(self.numpy(), dtype)

    def _overwrite(self, source: "Array | DeviceTensor") -> None:
        if isinstance(source, DeviceTensor):
            with transfer(self.device._gpu) as commands:
                commands.copy(source._allocation.at(0), self._allocation.at(0), self.nbytes)
        else:
            self._allocation.write(0, bytes_of(np.asarray(source, self.dtype)))

    def __copy__(self) -> "DeviceTensor":
        copy = DeviceTensor(self.device, self.shape, self.dtype.name)
        copy._overwrite(self)
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "DeviceTensor":
        return self.__copy__()

    def __repr__(self) -> str:
        return f"<DeviceTensor {self.dtype.name}{list(self.shape)} on {self.device.info.name}>"
