/* An open Vulkan device: its functions, what it can do, and its queue. */

#ifndef VKM_DEVICE_H
#define VKM_DEVICE_H

#include "base.h"

/* clang-format off */
#define INSTANCE_FUNCTIONS(X) \
    X(DestroyInstance) X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties) \
    X(EnumerateDeviceLayerProperties) X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) \
    X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties) \
    X(GetPhysicalDeviceQueueFamilyProperties) X(CreateDevice) X(GetDeviceProcAddr)
#define DEVICE_FUNCTIONS(X) \
    X(DestroyDevice) X(GetDeviceQueue) X(QueueSubmit) X(QueueWaitIdle) \
    X(CreateFence) X(DestroyFence) X(ResetFences) X(WaitForFences) \
    X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(BindBufferMemory) \
    X(AllocateMemory) X(FreeMemory) X(MapMemory) \
    X(CreateShaderModule) X(DestroyShaderModule) X(CreateComputePipelines) X(DestroyPipeline) \
    X(CreatePipelineLayout) X(DestroyPipelineLayout) \
    X(CreatePipelineCache) X(DestroyPipelineCache) X(GetPipelineCacheData) \
    X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout) X(CreateDescriptorPool) \
    X(DestroyDescriptorPool) X(AllocateDescriptorSets) X(UpdateDescriptorSets) \
    X(CreateCommandPool) X(DestroyCommandPool) X(ResetCommandPool) X(AllocateCommandBuffers) \
    X(BeginCommandBuffer) X(EndCommandBuffer) X(CmdPipelineBarrier) X(CmdCopyBuffer) X(CmdFillBuffer) \
    X(CmdBindPipeline) X(CmdBindDescriptorSets) X(CmdDispatch) X(CmdDispatchBase)
/* clang-format on */

#define DECLARE_FUNCTION(name) PFN_vk##name name;
#define DECLARE_FEATURE(name) FEATURE_##name,

typedef enum { SHADER_FEATURES(DECLARE_FEATURE) RUNTIME_FEATURES(DECLARE_FEATURE) FEATURE_COUNT } Feature;

struct vkm_device {
    Pool pool;
    void *library;
    void *own_lock;
    bool is_ours; /* Whether we made the instance and the device. */
    vkm_vulkan vulkan;
    struct {
        INSTANCE_FUNCTIONS(DECLARE_FUNCTION)
        DEVICE_FUNCTIONS(DECLARE_FUNCTION)
    } vk;

    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    uint32_t version; /* The newest Vulkan that the instance, the device and we all know. */
    size_t extension_count;
    VkExtensionProperties *extensions; /* Those that it offers. */
    bool has[FEATURE_COUNT];
    bool is_disabled[FEATURE_COUNT]; /* What a rule or the app has taken out of `has`. */
    uint64_t max_allocation;
    /* A driver may choose among the subgroup sizes from the least to the most, unless a pipeline asks. */
    uint32_t least_subgroup, most_subgroup;
    bool can_require_subgroup;
    /* As Python's `DeviceInfo` describes them. */
    uint32_t subgroup_size, max_workgroup_subgroups, cores, subgroups_per_core;
    bool has_mixed_dot;
    char driver_name[VK_MAX_DRIVER_NAME_SIZE];
};

/* A structure of features of any type, all of which are a header and then flags. */
typedef struct FeatureBlock {
    VkStructureType sType;
    void *pNext;
    VkBool32 flags[sizeof(VkPhysicalDeviceFeatures) / sizeof(VkBool32)];
} FeatureBlock;

/* What `vkCreateDevice` needs in order to turn on all that we can use. */
typedef struct Enabling {
    FeatureBlock blocks[FEATURE_GROUP_COUNT];
    const char *extensions[FEATURE_GROUP_COUNT + 2]; /* Also FLOAT_CONTROLS and PORTABILITY_SUBSET. */
} Enabling;

/* With two, the device never waits for the host, and a run that is cancelled has little left to do. */
enum { MOST_IN_FLIGHT = 2 };

/* A model's submissions, which take the fences in turn. */
typedef struct InFlight {
    VkFence fences[MOST_IN_FLIGHT];
    uint64_t submitted; /* Since nothing was last in flight. */
} InFlight;

/* driver.c */
bool vkm_succeeded(vkm_status *status, VkResult result, const char *function);
/* Waits until there is room for another submission. */
bool vkm_wait_for_room(vkm_status *status, const vkm_device *device, InFlight *in_flight);
/* Makes one submission of the buffers, for which there must be room. After a failure, nothing is in flight.
 */
bool vkm_submit(vkm_status *status, const vkm_device *device, InFlight *in_flight,
                const VkCommandBuffer *buffers, size_t count);
/* Waits until nothing is in flight, even if the status has already failed. */
bool vkm_wait_for_all(vkm_status *status, const vkm_device *device, InFlight *in_flight);

/* Calls a function of the device. */
#define CALL(status, device, function, ...)                                                                  \
    vkm_succeeded(status, (device)->vk.function((device)->vulkan.device, __VA_ARGS__), "vk" #function)
/* Vulkan leaves a handle undefined after a failure, and this makes it null. */
#define CREATE(status, device, kind, info, handle)                                                           \
    (CALL(status, device, Create##kind, info, NULL, &(handle)) || ((handle) = VK_NULL_HANDLE, false))
#define DESTROY(device, kind, handle) (device)->vk.Destroy##kind((device)->vulkan.device, handle, NULL)

/* choice.c: fills in the physical device and the queue's family. */
bool vkm_choose_device(vkm_status *status, vkm_device *device, const char *choice);
bool vkm_can_compute(const vkm_device *device, VkPhysicalDevice physical, uint32_t family);

/* features.c */
bool vkm_query_device(vkm_status *status, vkm_device *device);
void vkm_enable_features(const vkm_device *device, Enabling *enabling, VkDeviceCreateInfo *info);
void vkm_learn_abilities(vkm_device *device, const VkDeviceCreateInfo *created_with);

/* matrices.c: whether a subgroup can do a product such as "16x16x32_i8". */
bool vkm_has_matrices(const vkm_device *device, const char *shape);

/* rules.c */
/* One that an artifact may name, or else FEATURE_COUNT. */
Feature vkm_feature_named(const char *name, size_t length);
void vkm_apply_rules(vkm_device *device);

#endif
