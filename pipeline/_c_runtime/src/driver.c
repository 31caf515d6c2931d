/* The driver's error codes, and running work on its queue. */

#include "device.h"

bool vkm_succeeded(vkm_status *status, VkResult result, const char *function) {
    static const struct {
        int result;
        const char *message;
    } failures[] = {FAILURES};
    if (result >= 0)
        return true;
    for (size_t i = 0; i < COUNT(failures); i++)
        if (failures[i].result == (int)result)
            return FAIL(status, VKM_ERROR_DEVICE, "%s", failures[i].message);
    return FAIL(status, VKM_ERROR_DEVICE, "%s failed with error %d", function, (int)result);
}

bool vkm_submit(vkm_status *status, const vkm_device *device, const VkCommandBuffer *buffers, size_t count,
                VkFence fence) {
    const vkm_vulkan *vulkan = &device->vulkan;
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1};
    VkResult result = device->vk.ResetFences(vulkan->device, 1, &fence);
    vulkan->lock_queue(vulkan->user);
    for (size_t i = 0; i < count && result == VK_SUCCESS; i++) {
        info.pCommandBuffers = &buffers[i];
        result = device->vk.QueueSubmit(vulkan->queue, 1, &info, i + 1 == count ? fence : VK_NULL_HANDLE);
    }
    vulkan->unlock_queue(vulkan->user);
    if (result == VK_SUCCESS)
        result = device->vk.WaitForFences(vulkan->device, 1, &fence, VK_TRUE, UINT64_MAX);
    if (result == VK_SUCCESS)
        return true;
    vulkan->lock_queue(vulkan->user);
    device->vk.QueueWaitIdle(vulkan->queue);
    vulkan->unlock_queue(vulkan->user);
    vkm_succeeded(status, result, "running on the device");
    return FAIL(status, VKM_ERROR_DEVICE, "the device did not finish its work");
}
