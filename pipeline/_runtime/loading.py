"""Finding devices, and putting an artifact on one."""

import os

from pipeline._artifact import Artifact
from pipeline._runtime.adapter import find_adapters
from pipeline._runtime.device import Device
from pipeline._runtime.device_info import DeviceInfo
from pipeline._runtime.model import Model
from pipeline._runtime.pipeline_cache import cache_folder
from pipeline._runtime.shared import SharedProgram
from pipeline_errors import DeviceError, UsageError


def devices() -> list[DeviceInfo]:
    """This machine's Vulkan devices, the best first. The list is empty where there is no driver."""
    try:
        return [adapter.info for adapter in find_adapters()]
    except DeviceError:
        return []


def load(
    artifact: str | os.PathLike[str] | Artifact,
    device: int | str | Device | None = None,
    *,
    cache: bool | str | os.PathLike[str] = True,
) -> Model:
    """Puts an artifact, or the file that holds one, on a device.

    `device` is an index or part of a name from `devices()`, or an open `Device`; by default the best.
    `cache` is the folder that keeps the driver's compiled kernels: by default the user's, or none if false.
    """
    if isinstance(artifact, str | os.PathLike):
        artifact = Artifact.read(artifact)
    elif not isinstance(artifact, Artifact):
        raise UsageError(f"load takes an Artifact or the path of one, not a {type(artifact).__name__}")
    folder = cache_folder(cache)
    opened = device if isinstance(device, Device) else Device(device)
    return Model(SharedProgram(opened._gpu, artifact, folder), opened)
