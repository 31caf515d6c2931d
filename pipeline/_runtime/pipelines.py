"""An artifact's kernels as compute pipelines."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from pipeline._artifact import Artifact
from pipeline._artifact.manifest import Dispatch, KernelInfo
from pipeline._runtime.gpu import Gpu
from pipeline._runtime.pipeline_cache import pipeline_cache
from pipeline._runtime.schedule import budget_of, pieces
from pipeline._runtime.vulkan import Handle, HandleScope, call, chain, fetch, pointer, vk

# The binding lacks these constants.
_REQUIRE_FULL_SUBGROUPS = 2
_DISPATCH_BASE = 0x10


class PipelineLayouts(NamedTuple):
    descriptors: Handle
    pipeline: Handle


class Pipelines:
    """A pipeline for each kernel that is dispatched, owned by `scope`."""

    def __init__(
        self,
        gpu: Gpu,
        scope: HandleScope,
        artifact: Artifact,
        cache_folder: Path | None,
        flags: int = 0,
    ) -> None:
        self._gpu = gpu
        self._scope = scope
        entry_points = artifact.manifest.entry_points
        dispatches = [dispatch for entry in entry_points for dispatch in entry.dispatches]
        keys = sorted(set(map(_key, dispatches)))
        budget = budget_of(gpu.adapter.info)
        in_pieces = {_key(dispatch) for dispatch in dispatches if len(pieces(dispatch, budget)) > 1}
        self._layouts = {count: self._create_layout(count) for count in sorted({count for _, count in keys})}
        with (
            pipeline_cache(gpu, artifact.shaders, cache_folder) as cache,
            # The driver compiles without Python's lock.
            ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads,
        ):

            def create(key: tuple[int, int]) -> Handle:
                index, count = key
                kernel, code = artifact.manifest.kernels[index], artifact.shaders[index]
                base = _DISPATCH_BASE if key in in_pieces else 0
                return self._create_pipeline(kernel, code, self._layouts[count], cache, flags | base)

            self._pipelines = dict(zip(keys, threads.map(create, keys), strict=True))

    def pipeline(self, dispatch: Dispatch) -> Handle:
        return self._pipelines[_key(dispatch)]

    def layout(self, dispatch: Dispatch) -> PipelineLayouts:
        return self._layouts[len(dispatch.bindings)]

    def _create_layout(self, binding_count: int) -> PipelineLayouts:
        bindings = [
            vk.VkDescriptorSetLayoutBinding(
                binding=number,
                descriptorType=vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                descriptorCount=1,
                stageFlags=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            )
            for number in range(binding_count)
        ]
        info = vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings)
        descriptors = self._scope.create(self._gpu.handle, "DescriptorSetLayout", info)
        info = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[descriptors])
        return PipelineLayouts(descriptors, self._scope.create(self._gpu.handle, "PipelineLayout", info))

    def _create_pipeline(
        self, kernel: KernelInfo, code: bytes, layout: PipelineLayouts, cache: Handle, flags: int
    ) -> Handle:
        device, adapter = self._gpu.handle, self._gpu.adapter
        source = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
        stage = vk.VkPipelineShaderStageCreateInfo(
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=self._scope.create(device, "ShaderModule", source),
            pName="main",
        )
        size = vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=kernel.subgroup)
        if kernel.subgroup and adapter.subgroups.can_require:
            chain(stage, size)
        if (
            kernel.subgroup
            and kernel.workgroup % kernel.subgroup == 0
            and "full_subgroups" in adapter.features
        ):
            stage.flags = _REQUIRE_FULL_SUBGROUPS
        info = vk.VkComputePipelineCreateInfo(flags=flags, stage=stage, layout=layout.pipeline)
        pipeline = fetch(
            "VkPipeline", "vkCreateComputePipelines", device, cache, 1, pointer(info), vk.ffi.NULL
        )
        self._scope.defer(call, "vkDestroyPipeline", device, pipeline, vk.ffi.NULL)
        return pipeline


def _key(dispatch: Dispatch) -> tuple[int, int]:
    return dispatch.kernel, len(dispatch.bindings)
