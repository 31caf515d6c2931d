/* An artifact's kernels as compute pipelines, and the descriptors that join them to its buffers. */

#include <string.h>

#include "model.h"

static bool create_layout(vkm_status *status, const vkm_device *device, Pool *scratch, Pipeline *pipeline) {
    VkDescriptorSetLayoutBinding *bindings;
    if (!ALLOCATE(status, scratch, bindings, pipeline->binding_count))
        return false;
    for (uint32_t i = 0; i < pipeline->binding_count; i++)
        bindings[i] = (VkDescriptorSetLayoutBinding){i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                                     VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo descriptors = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .bindingCount = (uint32_t)pipeline->binding_count,
        .pBindings = bindings,
    };
    VkPipelineLayoutCreateInfo layout = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .setLayoutCount = 1,
        .pSetLayouts = &pipeline->descriptors,
    };
    return CREATE(status, device, DescriptorSetLayout, &descriptors, pipeline->descriptors) &&
           CREATE(status, device, PipelineLayout, &layout, pipeline->layout);
}

static bool create_pipeline(vkm_status *status, const vkm_device *device, Pool *scratch, Kernel kernel,
                            Bytes code, VkPipelineCache cache, Pipeline *pipeline) {
    /* The artifact may lie at any address, and Vulkan wants whole words. */
    uint32_t *words;
    if (!ALLOCATE(status, scratch, words, code.size / 4) || !create_layout(status, device, scratch, pipeline))
        return false;
    VkShaderModuleCreateInfo source = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
        .codeSize = code.size,
        .pCode = memcpy(words, code.data, code.size),
    };
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = (uint32_t)kernel.subgroup,
    };
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .flags = pipeline->runs_in_pieces ? VK_PIPELINE_CREATE_DISPATCH_BASE_BIT : 0,
        .stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
        .stage.pNext = kernel.subgroup && device->can_require_subgroup ? &size : NULL,
        .stage.stage = VK_SHADER_STAGE_COMPUTE_BIT,
        .stage.pName = "main",
        .layout = pipeline->layout,
    };
    if (kernel.subgroup && kernel.workgroup % kernel.subgroup == 0 && device->has[FEATURE_full_subgroups])
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    if (!CREATE(status, device, ShaderModule, &source, info.stage.module))
        return false;
    bool is_made = CALL(status, device, CreateComputePipelines, cache, 1, &info, NULL, &pipeline->handle);
    DESTROY(device, ShaderModule, info.stage.module);
    return is_made;
}

bool vkm_create_pipelines(vkm_status *status, vkm_model *model, const Bytes *shaders,
                          const char *cache_folder) {
    const vkm_device *device = model->device;
    const Program *program = &model->program;
    if (!ALLOCATE(status, &model->shared->pool, model->pipelines, program->kernels.count))
        return false;
    EACH (const EntryPoint, entry, program->entry_points) {
        EACH (const Dispatch, dispatch, entry->dispatches) {
            Pipeline *pipeline = &model->pipelines[dispatch->kernel];
            pipeline->binding_count = MAX(pipeline->binding_count, dispatch->bindings.count);
            pipeline->runs_in_pieces |= vkm_may_run_in_pieces(device, dispatch);
        }
    }
    Cache cache = vkm_open_cache(device, shaders, program->kernels.count, cache_folder);
    for (size_t i = 0; i < program->kernels.count && status->code == VKM_OK; i++) {
        Pool scratch = NULL;
        if (model->pipelines[i].binding_count > 0)
            create_pipeline(status, device, &scratch, program->kernels.items[i], shaders[i], cache.handle,
                            &model->pipelines[i]);
        vkm_free_pool(scratch);
    }
    if (status->code == VKM_OK)
        vkm_save_cache(device, &cache);
    DESTROY(device, PipelineCache, cache.handle);
    return status->code == VKM_OK;
}

static bool bind(vkm_status *status, const vkm_model *model, const Dispatch *dispatch, VkDescriptorSet *set) {
    const vkm_device *device = model->device;
    VkDescriptorSetAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
        .descriptorPool = model->descriptor_pool,
        .descriptorSetCount = 1,
        .pSetLayouts = &model->pipelines[dispatch->kernel].descriptors,
    };
    if (!CALL(status, device, AllocateDescriptorSets, &info, set))
        return false;
    for (uint32_t i = 0; i < dispatch->bindings.count; i++) {
        Span span = dispatch->bindings.items[i].span;
        VkDescriptorBufferInfo bytes = {model->buffers[span.buffer].buffer, (uint64_t)span.offset,
                                        (uint64_t)span.size};
        VkWriteDescriptorSet write = {
            .sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
            .dstSet = *set,
            .dstBinding = i,
            .descriptorCount = 1,
            .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
            .pBufferInfo = &bytes,
        };
        device->vk.UpdateDescriptorSets(device->vulkan.device, 1, &write, 0, NULL);
    }
    return true;
}

bool vkm_bind_descriptors(vkm_status *status, vkm_model *model) {
    const vkm_device *device = model->device;
    const Program *program = &model->program;
    uint64_t bindings = 0;
    uint32_t sets = 0;
    EACH (const EntryPoint, entry, program->entry_points) {
        EACH (const Dispatch, dispatch, entry->dispatches) {
            bindings += model->pipelines[dispatch->kernel].binding_count;
            sets++;
        }
    }
    VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, (uint32_t)MIN(bindings, UINT32_MAX)};
    VkDescriptorPoolCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
        .maxSets = sets,
        .poolSizeCount = 1,
        .pPoolSizes = &size,
    };
    if (sets > 0 && !CREATE(status, device, DescriptorPool, &info, model->descriptor_pool))
        return false;
    for (size_t i = 0; i < program->entry_points.count; i++) {
        LoadedEntryPoint *function = &model->functions[i];
        size_t count = function->entry->dispatches.count;
        function->descriptors = vkm_allocate(status, &model->pool, count, sizeof(VkDescriptorSet));
        if (!function->descriptors)
            return false;
        for (size_t at = 0; at < count; at++)
            if (!bind(status, model, &function->entry->dispatches.items[at], &function->descriptors[at]))
                return false;
    }
    return true;
}
