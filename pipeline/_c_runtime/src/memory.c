/* Buffers on the device, and which of its kinds of memory each one gets. */

#include <string.h>

#include "model.h"

enum {
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
};

/* A type with a flag other than those three has a special purpose, and is never used. */
static bool has_flags(VkMemoryType type, uint32_t wanted) {
    return (type.propertyFlags & wanted) == wanted &&
           !(type.propertyFlags & ~(uint32_t)(LOCAL | VISIBLE | CACHED));
}

/* Without resizable BAR a card shows the host only a small window of its memory, which is left to others. */
static bool fits_heap(const VkPhysicalDeviceMemoryProperties *memory, VkMemoryType type, uint64_t size) {
    uint64_t heap = memory->memoryHeaps[type.heapIndex].size;
    for (uint32_t i = 0; i < memory->memoryTypeCount && has_flags(type, LOCAL | VISIBLE); i++) {
        VkMemoryType other = memory->memoryTypes[i];
        if (has_flags(other, LOCAL) && memory->memoryHeaps[other.heapIndex].size > heap)
            return false;
    }
    return size <= heap;
}

/* The flags to look for, the best first, and then a zero. */
static const uint32_t *preferences(const vkm_device *device, Use use) {
    static const uint32_t staging[] = {STAGING_MEMORY_FLAGS, 0};
    static const uint32_t usual[] = {DEVICE_MEMORY_FLAGS, 0};
    static const uint32_t integrated[] = {INTEGRATED_MEMORY_FLAGS, 0};
    if (use == STAGING)
        return staging;
    return device->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? integrated : usual;
}

/* Vulkan lists the types so that the first which fits has no needless property. */
static bool allocate_memory(vkm_status *status, const vkm_device *device, Use use, DeviceBuffer *made) {
    VkMemoryRequirements needs;
    device->vk.GetBufferMemoryRequirements(device->vulkan.device, made->buffer, &needs);
    uint32_t untried = needs.memoryTypeBits;
    for (const uint32_t *wanted = preferences(device, use); *wanted; wanted++) {
        for (uint32_t i = 0; i < device->memory.memoryTypeCount; i++) {
            VkMemoryType type = device->memory.memoryTypes[i];
            if (!(untried >> i & 1) || !has_flags(type, *wanted) ||
                !fits_heap(&device->memory, type, needs.size))
                continue;
            untried &= ~(1U << i);
            VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size, i};
            VkDeviceMemory memory;
            if (device->vk.AllocateMemory(device->vulkan.device, &info, NULL, &memory) != VK_SUCCESS)
                continue;
            void *mapped = NULL;
            made->memory = memory;
            if (!CALL(status, device, BindBufferMemory, made->buffer, memory, 0) ||
                (*wanted & VISIBLE && !CALL(status, device, MapMemory, memory, 0, made->size, 0, &mapped)))
                return false;
            made->mapped = mapped;
            made->is_cached = mapped && type.propertyFlags & CACHED;
            return true;
        }
    }
    return FAIL(status, VKM_ERROR_DEVICE, "cannot allocate %lld bytes: the device ran out of memory",
                (Word)made->size);
}

bool vkm_create_buffer(vkm_status *status, const vkm_device *device, uint64_t size, Use use,
                       DeviceBuffer *made) {
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = round_up(MAX(size, 1), 4),
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT,
    };
    if (use != STAGING)
        info.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
    made->size = info.size;
    return CREATE(status, device, Buffer, &info, made->buffer) && allocate_memory(status, device, use, made);
}

void vkm_destroy_buffer(const vkm_device *device, const DeviceBuffer *allocation) {
    DESTROY(device, Buffer, allocation->buffer);
    if (allocation->memory)
        device->vk.FreeMemory(device->vulkan.device, allocation->memory, NULL);
}

bool vkm_is_read_in_place(const vkm_device *device, const DeviceBuffer *allocation, uint64_t size) {
    if (!allocation->mapped)
        return false;
    for (uint32_t i = 0; i < device->memory.memoryTypeCount; i++)
        if (has_flags(device->memory.memoryTypes[i], VISIBLE | CACHED))
            return allocation->is_cached || size <= FEW_BYTES;
    return true;
}

static bool run_transfer(vkm_status *status, vkm_model *model) {
    const vkm_device *device = model->device;
    vkm_barrier(device, &model->transfers, TRANSFER, EVERY_STAGE);
    return vkm_end_commands(status, device, &model->transfers) &&
           vkm_submit(status, device, &model->in_flight, &current(&model->transfers)->handle, 1) &&
           vkm_wait_for_all(status, device, &model->in_flight);
}

bool vkm_copy_buffer(vkm_status *status, vkm_model *model, const DeviceBuffer *source,
                     const DeviceBuffer *destination, VkBufferCopy region) {
    if (!vkm_restart_commands(status, model->device, &model->transfers))
        return false;
    model->device->vk.CmdCopyBuffer(current(&model->transfers)->handle, source->buffer, destination->buffer,
                                    1, &region);
    return run_transfer(status, model);
}

bool vkm_write_buffer(vkm_status *status, vkm_model *model, const DeviceBuffer *allocation, uint64_t offset,
                      Bytes data) {
    if (data.size == 0)
        return true;
    if (allocation->mapped) {
        memcpy(allocation->mapped + offset, data.data, data.size);
        return true;
    }
    DeviceBuffer staging = {0};
    bool is_sound =
        vkm_create_buffer(status, model->device, MIN(data.size, STAGING_BYTES), STAGING, &staging);
    for (size_t start = 0; is_sound && start < data.size; start += STAGING_BYTES) {
        size_t part = MIN(data.size - start, STAGING_BYTES);
        memcpy(staging.mapped, data.data + start, part);
        is_sound =
            vkm_copy_buffer(status, model, &staging, allocation, (VkBufferCopy){0, offset + start, part});
    }
    vkm_destroy_buffer(model->device, &staging);
    return is_sound;
}

bool vkm_read_buffer(vkm_status *status, vkm_model *model, const DeviceBuffer *allocation, uint64_t offset,
                     uint8_t *data, size_t size) {
    if (vkm_is_read_in_place(model->device, allocation, size)) {
        memcpy(data, allocation->mapped + offset, size);
        return true;
    }
    DeviceBuffer staging = {0};
    bool is_sound = vkm_create_buffer(status, model->device, MIN(size, STAGING_BYTES), STAGING, &staging);
    for (size_t start = 0; is_sound && start < size; start += STAGING_BYTES) {
        size_t part = MIN(size - start, STAGING_BYTES);
        is_sound =
            vkm_copy_buffer(status, model, allocation, &staging, (VkBufferCopy){offset + start, 0, part});
        if (is_sound)
            memcpy(data + start, staging.mapped, part);
    }
    vkm_destroy_buffer(model->device, &staging);
    return is_sound;
}

bool vkm_initialize_buffer(vkm_status *status, vkm_model *model, const DeviceBuffer *allocation, Bytes data) {
    if (allocation->is_cached) {
        memset(allocation->mapped + data.size, 0, (size_t)allocation->size - data.size);
    } else if (data.size < allocation->size) {
        uint64_t start = data.size - data.size % 4;
        if (!vkm_restart_commands(status, model->device, &model->transfers))
            return false;
        model->device->vk.CmdFillBuffer(current(&model->transfers)->handle, allocation->buffer, start,
                                        allocation->size - start, 0);
        if (!run_transfer(status, model))
            return false;
    }
    return vkm_write_buffer(status, model, allocation, 0, data);
}
