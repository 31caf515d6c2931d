"""Runs beside a driver, with only the runtime: `describe FILE.json`, or `compile KERNEL.vkm ...`.

Each artifact has one kernel. Its report goes beside it, as JSON.
"""

import json
import os
import signal
import sys
import tempfile
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from pipeline._artifact import Artifact
from pipeline._artifact.atomic import replacing
from pipeline._runtime.gpu import Gpu
from pipeline._runtime.kernel_statistics import pipeline_statistics
from pipeline._runtime.needs import check_kernel_needs
from pipeline._runtime.pipelines import Pipelines
from pipeline._runtime.vulkan import Handle, HandleScope, check, fetch_all, pointer, vk
from pipeline.runtime import Device
from pipeline_errors import DeviceError

# A driver that takes more CPU time over one kernel is killed.
_MOST_SECONDS = 120


def _compile(gpu: Gpu, artifact: Artifact) -> dict[str, object]:
    check_kernel_needs(artifact, gpu.adapter)
    flags = (
        vk.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR
        | vk.VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR
    )
    with closing(HandleScope(gpu)) as scope, tempfile.TemporaryFile("w+") as printed:
        # Honeykrisp gives its assembly only to standard output.
        os.dup2(printed.fileno(), sys.stdout.fileno())
        pipelines = Pipelines(gpu, scope, artifact, cache_folder=None, flags=flags)
        pipeline = pipelines.pipeline(artifact.manifest.entry_points[0].dispatches[0])
        printed.seek(0)
        return {
            "statistics": pipeline_statistics(gpu, pipeline),
            "subgroup": _subgroup_size(gpu, pipeline),
            "assembly": printed.read() or _last_representation(gpu, pipeline),
        }


def _subgroup_size(gpu: Gpu, pipeline: Handle) -> int:
    query = gpu.adapter.instance.extension_function("vkGetPipelineExecutablePropertiesKHR")
    info = vk.VkPipelineInfoKHR(pipeline=pipeline)
    return fetch_all("VkPipelineExecutablePropertiesKHR", query, gpu.handle, pointer(info))[0].subgroupSize


def _last_representation(gpu: Gpu, pipeline: Handle) -> str:
    """A driver lists them from its highest IR down to the assembly."""
    query = gpu.adapter.instance.extension_function("vkGetPipelineExecutableInternalRepresentationsKHR")
    executable = vk.VkPipelineExecutableInfoKHR(pipeline=pipeline, executableIndex=0)
    forms = fetch_all("VkPipelineExecutableInternalRepresentationKHR", query, gpu.handle, pointer(executable))
    last = forms[len(forms) - 1]
    last.pData = room = vk.ffi.new("char[]", last.dataSize + 1)
    check(query(gpu.handle, pointer(executable), vk.ffi.new("uint32_t*", len(forms)), forms), "disassembling")
    return vk.ffi.string(room).decode(errors="replace")


def _write(path: Path, document: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(document).encode())


def main(task: str, *paths: str) -> None:
    device = Device()
    for path in map(Path, paths):
        if task == "describe":
            _write(path, asdict(device.info))
            continue
        signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS)
        try:
            report = _compile(device._gpu, Artifact.read(path))
        except DeviceError as error:
            report = {"rejection": str(error)}
        _write(path.with_suffix(".json"), report)


if __name__ == "__main__":
    main(*sys.argv[1:])
