"""What a run was measured on."""

import os
import platform
from importlib import metadata
from pathlib import Path

from pipeline._driver.assemble import ceiling_artifact
from pipeline._driver.options import Options
from pipeline._driver.targets import kernel_options
from pipeline._runtime.measure import measure_ceilings
from pipeline.runtime import Device, DeviceInfo

_PEER_PACKAGES = ("onnxruntime", "onnxruntime-ep-webgpu", "ncnn", "ai-edge-litert", "torchao")


def describe(device: DeviceInfo) -> str:
    installed = {package.name.replace("_", "-"): package.version for package in metadata.distributions()}
    peers = ", ".join(f"{name} {installed[name]}" for name in _PEER_PACKAGES if name in installed)
    return f"{device.name}, {device.driver}; {os.cpu_count()} cores of {_processor()}; {peers}"


def fma_ceiling(seconds: float) -> float:
    """In GFLOP/s."""
    device = Device()
    artifact = ceiling_artifact(kernel_options(Options(target=device.info, tuning=False)))
    return measure_ceilings(artifact, device, seconds).gflops


def _processor() -> str:
    description = Path("/proc/cpuinfo")
    for line in description.read_text().splitlines() if description.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
