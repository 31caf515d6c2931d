"""Runs artifacts on Vulkan. It needs only numpy and the `vulkan` binding."""

from pipeline._runtime.device import Device, DeviceTensor
from pipeline._runtime.device_info import DeviceInfo
from pipeline._runtime.loading import devices, load
from pipeline._runtime.model import Model

__all__ = ["Device", "DeviceInfo", "DeviceTensor", "Model", "devices", "load"]
