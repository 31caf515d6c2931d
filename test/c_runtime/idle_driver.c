#include "idle_driver.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { HEAP_BYTES = 1 << 20 };

long calls_before_failure = -1;
static char unified, discrete, nothing;

int must_fail(void) {
    return calls_before_failure-- == 0;
}

static VkResult outcome(void) {
    return must_fail() ? VK_ERROR_OUT_OF_HOST_MEMORY : VK_SUCCESS;
}

static void ignore(void) {}

static VkResult list_nothing(void *physical, uint32_t *count, void *items) {
    *count = 0;
    return outcome();
}

static VkResult list_no_extensions(void *physical, const char *layer, uint32_t *count, void *items) {
    return list_nothing(physical, count, items);
}

static void get_properties(void *physical, VkPhysicalDeviceProperties *properties) {
    memset(properties, 0, sizeof *properties);
    memset(&properties->limits, 0x7F, sizeof properties->limits);
    properties->limits.minStorageBufferOffsetAlignment = 256;
    properties->apiVersion = VK_API_VERSION_1_1;
}

static void get_more_properties(void *physical, VkPhysicalDeviceProperties2 *properties) {
    VkPhysicalDeviceSubgroupProperties *subgroups = properties->pNext;
    if (subgroups->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES)
        subgroups->subgroupSize = 8;
    else
        ((VkPhysicalDeviceMaintenance3Properties *)properties->pNext)->maxMemoryAllocationSize = HEAP_BYTES;
}

static void get_memory(void *physical, VkPhysicalDeviceMemoryProperties *memory) {
    uint32_t local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    uint32_t visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    *memory = (VkPhysicalDeviceMemoryProperties){
        2,
        {{physical == &unified ? local | visible : local}, {visible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT}},
        1,
        {{HEAP_BYTES, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}};
}

static void get_families(void *physical, uint32_t *count, VkQueueFamilyProperties *families) {
    *count = 1;
    if (families)
        families->queueFlags = VK_QUEUE_COMPUTE_BIT;
}

static VkResult allocate(size_t size, void **handle) {
    VkResult result = outcome();
    /* Vulkan leaves a handle undefined after a failure. */
    *handle = result == VK_SUCCESS ? malloc(size) : &nothing;
    return result;
}

static VkResult create(void *device, const void *info, const void *allocator, void **handle) {
    return allocate(1, handle);
}

static VkResult create_buffer(void *device, const VkBufferCreateInfo *info, const void *allocator,
                              void **handle) {
    VkResult result = allocate(sizeof info->size, handle);
    if (result == VK_SUCCESS)
        *(uint64_t *)*handle = info->size;
    return result;
}

static VkResult create_pipeline(void *device, void *cache, uint32_t count, const void *info,
                                const void *allocator, void **handle) {
    *handle = NULL;
    return must_fail() ? VK_ERROR_OUT_OF_HOST_MEMORY : (*handle = malloc(1), VK_SUCCESS);
}

static VkResult allocate_memory(void *device, const VkMemoryAllocateInfo *info, const void *allocator,
                                void **memory) {
    return allocate(info->allocationSize, memory);
}

static VkResult allocate_from_pool(void *device, const void *info, void **handle) {
    *handle = &nothing;
    return outcome();
}

static void destroy(void *device, void *handle, const void *allocator) {
    free(handle);
}

static void get_requirements(void *device, const uint64_t *buffer, VkMemoryRequirements *needs) {
    *needs = (VkMemoryRequirements){*buffer, 256, 3};
}

/* Checks read as passed, so that calls go on to their results. */
static VkResult map(void *device, void *memory, uint64_t offset, uint64_t size, uint32_t flags,
                    void **address) {
    *address = memset(memory, 0, size);
    return outcome();
}

static void copy(void *commands, const uint64_t *from, const uint64_t *to, uint32_t count,
                 const VkBufferCopy *part) {
    assert(part->size > 0 && part->srcOffset + part->size <= *from && part->dstOffset + part->size <= *to);
}

static void bind(void *device, uint32_t count, const VkWriteDescriptorSet *write) {
    const VkDescriptorBufferInfo *part = write->pBufferInfo;
    assert(part->range > 0 && part->offset + part->range <= *(const uint64_t *)part->buffer);
}

/* The first entry that starts the name serves. On our systems a function may ignore its arguments. */
static PFN_vkVoidFunction find(void *owner, const char *name) {
    static const struct {
        const char *start;
        void *function;
    } functions[] = {
        {"vkGetDeviceProcAddr", find},
        {"vkEnumerateDeviceExtension", list_no_extensions},
        {"vkEnumerate", list_nothing},
        {"vkGetPhysicalDeviceProperties2", get_more_properties},
        {"vkGetPhysicalDeviceProperties", get_properties},
        {"vkGetPhysicalDeviceMemory", get_memory},
        {"vkGetPhysicalDeviceQueue", get_families},
        {"vkGetBufferMemory", get_requirements},
        {"vkCreateBuffer", create_buffer},
        {"vkCreateComputePipelines", create_pipeline},
        {"vkCreate", create},
        {"vkAllocateMemory", allocate_memory},
        {"vkAllocate", allocate_from_pool},
        {"vkDestroy", destroy},
        {"vkFreeMemory", destroy},
        {"vkMapMemory", map},
        {"vkCmdCopyBuffer", copy},
        {"vkUpdateDescriptorSets", bind},
        {"vkCmd", ignore},
        {"", outcome},
    };
    size_t at = 0;
    while (strncmp(name, functions[at].start, strlen(functions[at].start)) != 0)
        at++;
    return (PFN_vkVoidFunction)functions[at].function;
}

vkm_vulkan idle_vulkan(int is_unified) {
    return (vkm_vulkan){
        .instance = (VkInstance)&nothing,
        .api_version = VK_API_VERSION_1_1,
        .physical_device = (VkPhysicalDevice)(is_unified ? &unified : &discrete),
        .device = (VkDevice)&nothing,
        .queue = (VkQueue)&nothing,
        .get_instance_proc_addr = (PFN_vkGetInstanceProcAddr)find,
    };
}
