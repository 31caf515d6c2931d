/* Recording command buffers. */

#include <stdlib.h>

#include "model.h"

static bool add_buffer(vkm_status *status, const vkm_device *device, Commands *commands) {
    CommandBuffer *buffers = realloc(commands->buffers, (commands->allocated + 1) * sizeof *buffers);
    if (!buffers)
        return FAIL(status, VKM_ERROR_MEMORY, "the host ran out of memory");
    commands->buffers = buffers;
    VkCommandBufferAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = commands->pool,
        .commandBufferCount = 1,
    };
    if (!CALL(status, device, AllocateCommandBuffers, &info, &buffers[commands->allocated].handle))
        return false;
    commands->allocated++;
    return true;
}

static bool begin(vkm_status *status, const vkm_device *device, Commands *commands) {
    if (commands->count == commands->allocated && !add_buffer(status, device, commands))
        return false;
    commands->count++;
    *current(commands) = (CommandBuffer){.handle = current(commands)->handle};
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                     .flags = commands->usage};
    return vkm_succeeded(status, device->vk.BeginCommandBuffer(current(commands)->handle, &info),
                         "vkBeginCommandBuffer");
}

bool vkm_restart_commands(vkm_status *status, const vkm_device *device, Commands *commands) {
    VkCommandPoolCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
        .queueFamilyIndex = device->vulkan.queue_family,
    };
    commands->count = 0;
    bool is_empty = commands->pool ? CALL(status, device, ResetCommandPool, commands->pool, 0)
                                   : CREATE(status, device, CommandPool, &info, commands->pool);
    return is_empty && begin(status, device, commands);
}

bool vkm_end_commands(vkm_status *status, const vkm_device *device, const Commands *commands) {
    return vkm_succeeded(status, device->vk.EndCommandBuffer(current(commands)->handle),
                         "vkEndCommandBuffer");
}

bool vkm_next_command_buffer(vkm_status *status, const vkm_device *device, Commands *commands) {
    return vkm_end_commands(status, device, commands) && begin(status, device, commands);
}

void vkm_destroy_commands(const vkm_device *device, const Commands *commands) {
    DESTROY(device, CommandPool, commands->pool);
    free(commands->buffers);
}

void vkm_barrier(const vkm_device *device, const Commands *commands, VkPipelineStageFlags before,
                 VkPipelineStageFlags after) {
    VkMemoryBarrier barrier = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = before == COMPUTE ? VK_ACCESS_SHADER_WRITE_BIT : VK_ACCESS_TRANSFER_WRITE_BIT,
    };
    if (after & COMPUTE)
        barrier.dstAccessMask |= VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
    if (after & TRANSFER)
        barrier.dstAccessMask |= VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    if (after & VK_PIPELINE_STAGE_HOST_BIT)
        barrier.dstAccessMask |= VK_ACCESS_HOST_READ_BIT;
    device->vk.CmdPipelineBarrier(current(commands)->handle, before, after, 0, 1, &barrier, 0, NULL, 0, NULL);
}
