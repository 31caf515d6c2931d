"""What the driver's compiler made of each kernel: registers, spills and occupancy."""

from contextlib import closing

from pipeline._artifact import Artifact
from pipeline._runtime.device import Device
from pipeline._runtime.gpu import Gpu
from pipeline._runtime.needs import check_kernel_needs
from pipeline._runtime.pipelines import Pipelines
from pipeline._runtime.vulkan import Handle, HandleScope, fetch_all, pointer, text, vk

Statistics = dict[str, bool | int | float]

# The member of a statistic's value that is valid, in the order of VkPipelineExecutableStatisticFormatKHR.
_FORMATS = (("b32", bool), ("i64", int), ("u64", int), ("f64", float))


def kernel_statistics(artifact: Artifact, device: int | str | Device | None = None) -> list[Statistics]:
    """For each kernel, the driver's figures under the driver's names, if it reports any.

    Nothing is allocated or run, so this works on a driver that only compiles.
    """
    gpu = (device if isinstance(device, Device) else Device(device))._gpu
    results: list[Statistics] = [{} for _ in artifact.manifest.kernels]
    if "statistics" not in gpu.adapter.features:
        return results
    check_kernel_needs(artifact, gpu.adapter)
    with closing(HandleScope(gpu)) as scope:
        flags = vk.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR
        pipelines = Pipelines(gpu, scope, artifact, cache_folder=None, flags=flags)
        dispatches = {d.kernel: d for entry in artifact.manifest.entry_points for d in entry.dispatches}
        for kernel, dispatch in dispatches.items():
            results[kernel] = pipeline_statistics(gpu, pipelines.pipeline(dispatch))
    return results


def pipeline_statistics(gpu: Gpu, pipeline: Handle) -> Statistics:
    function = gpu.adapter.instance.extension_function
    info = vk.VkPipelineInfoKHR(pipeline=pipeline)
    list_executables = function("vkGetPipelineExecutablePropertiesKHR")
    if not len(fetch_all("VkPipelineExecutablePropertiesKHR", list_executables, gpu.handle, pointer(info))):
        return {}
    executable = vk.VkPipelineExecutableInfoKHR(pipeline=pipeline, executableIndex=0)
    list_statistics = function("vkGetPipelineExecutableStatisticsKHR")
    entries = fetch_all("VkPipelineExecutableStatisticKHR", list_statistics, gpu.handle, pointer(executable))
    statistics: Statistics = {}
    for entry in entries:
        member, kind = _FORMATS[entry.format]
        statistics[text(entry.name)] = kind(getattr(entry.value, member))
    return statistics
