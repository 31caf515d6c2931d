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

static bool drain_on_failure(vkm_status *status, const vkm_device *device, InFlight *in_flight,
                             VkResult result) {
    const vkm_vulkan *vulkan = &device->vulkan;
    if (result == VK_SUCCESS)
        return true;
    vulkan->lock_queue(vulkan->user);
    device->vk.QueueWaitIdle(vulkan->queue);
    vulkan->unlock_queue(vulkan->user);
    in_flight->submitted = 0;
    vkm_succeeded(status, result, "running on the device");
    return FAIL(status, VKM_ERROR_DEVICE, "the device did not finish its work");
}

static VkResult wait_for(const vkm_device *device, const VkFence *fences, uint32_t count) {
    return device->vk.WaitForFences(device->vulkan.device, count, fences, VK_TRUE, UINT64_MAX);
}

static const VkFence *next_fence(const InFlight *in_flight) {
    return &in_flight->fences[in_flight->submitted % MOST_IN_FLIGHT];
}

bool vkm_wait_for_room(vkm_status *status, const vkm_device *device, InFlight *in_flight) {
    return in_flight->submitted < MOST_IN_FLIGHT ||
           drain_on_failure(status, device, in_flight, wait_for(device, next_fence(in_flight), 1));
}

bool vkm_submit(vkm_status *status, const vkm_device *device, InFlight *in_flight,
                const VkCommandBuffer *buffers, size_t count) {
    const vkm_vulkan *vulkan = &device->vulkan;
    const VkFence *fence = next_fence(in_flight);
    VkSubmitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
        .commandBufferCount = (uint32_t)count,
        .pCommandBuffers = buffers,
    };
    VkResult result = device->vk.ResetFences(vulkan->device, 1, fence);
    if (result == VK_SUCCESS) {
        vulkan->lock_queue(vulkan->user);
        result = device->vk.QueueSubmit(vulkan->queue, 1, &info, *fence);
        vulkan->unlock_queue(vulkan->user);
    }
    in_flight->submitted++;
    return drain_on_failure(status, device, in_flight, result);
}

bool vkm_wait_for_all(vkm_status *status, const vkm_device *device, InFlight *in_flight) {
    uint32_t count = (uint32_t)MIN(in_flight->submitted, MOST_IN_FLIGHT);
    in_flight->submitted = 0;
    return count == 0 ||
           drain_on_failure(status, device, in_flight, wait_for(device, in_flight->fences, count));
}
