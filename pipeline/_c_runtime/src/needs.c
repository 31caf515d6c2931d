/* Whether a device can run an artifact, decided before anything is allocated. */

#include <string.h>

#include "model.h"

/* The most of each thing that the program uses. */
typedef struct Usage {
    Word workgroup, subgroups, bindings, binding_size, allocation, total, grid[3];
    Word offsets; /* The bitwise or of all bindings' offsets. */
} Usage;

static Usage usage_of(const Program *program) {
    Usage most = {0};
    EACH (const Kernel, kernel, program->kernels) {
        most.workgroup = MAX(most.workgroup, kernel->workgroup);
        if (kernel->subgroup)
            most.subgroups = MAX(most.subgroups, (kernel->workgroup - 1) / kernel->subgroup + 1);
    }
    EACH (const Buffer, buffer, program->buffers) {
        most.allocation = MAX(most.allocation, buffer->size);
        most.total += buffer->size;
    }
    EACH (const EntryPoint, entry, program->entry_points) {
        EACH (const Dispatch, dispatch, entry->dispatches) {
            most.bindings = MAX(most.bindings, (Word)dispatch->bindings.count);
            for (int axis = 0; axis < 3; axis++)
                most.grid[axis] = MAX(most.grid[axis], dispatch->grid.items[axis]);
            EACH (const Binding, binding, dispatch->bindings) {
                most.binding_size = MAX(most.binding_size, binding->span.size);
                most.offsets |= binding->span.offset;
            }
        }
    }
    return most;
}

static uint64_t capacity(const vkm_device *device) {
    uint64_t size = 0;
    for (uint32_t i = 0; i < device->memory.memoryHeapCount; i++) {
        VkMemoryHeap heap = device->memory.memoryHeaps[i];
        if (device->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU)
            size += heap.size;
        else if (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
            size = MAX(size, heap.size);
    }
    return size;
}

/* What follows the prefix of a feature that is a product of matrices. Null for any other. */
static const char *shape_of(const char *feature) {
    size_t length = strlen(SHAPE_PREFIX);
    return strncmp(feature, SHAPE_PREFIX, length) == 0 ? feature + length : NULL;
}

/* These append ", what is lacking" to a message. */
static void list_unmet_subgroups(vkm_status *unmet, const vkm_device *device, const Program *program) {
    uint32_t least = device->least_subgroup;
    uint32_t most = device->most_subgroup;
    Word sizes = 0;
    EACH (const Kernel, kernel, program->kernels) {
        Word size = kernel->subgroup & ~sizes;
        bool is_offered = size >= least && size <= most;
        sizes |= size;
        if (size && least == most && !is_offered)
            vkm_append(unmet, ", subgroups of %lld (it has %u)", size, least);
        else if (size && least != most && !device->can_require_subgroup)
            vkm_append(unmet, ", subgroups of %lld (it has no fixed size)", size);
        else if (size && !is_offered)
            vkm_append(unmet, ", subgroups of %lld (it has %u to %u)", size, least, most);
    }
}

static void list_unmet_shapes(vkm_status *unmet, const vkm_device *device, const Program *program) {
    for (size_t i = 0; i < program->features.count && device->has[FEATURE_cooperative_matrix]; i++) {
        const char *shape = shape_of(program->features.items[i]);
        if (shape && !vkm_has_matrices(device, shape))
            vkm_append(unmet, ", matrices of %s", shape);
    }
}

/* Also appends ",no-NAME" to the name of a target. */
static void list_unmet_features(vkm_status *unmet, vkm_status *target, const vkm_device *device,
                                const Program *program) {
    for (size_t i = 0; i < program->features.count; i++) {
        const char *name = program->features.items[i];
        Feature feature = vkm_feature_named(name, strlen(name));
        if (shape_of(name) || (feature != FEATURE_COUNT && device->has[feature]))
            continue;
        bool is_disabled = feature != FEATURE_COUNT && device->is_disabled[feature];
        vkm_append(unmet, ", the feature %s%s", name, is_disabled ? " (it is turned off)" : "");
        vkm_append(target, ",no-%s", name);
    }
}

static void list_unmet_spirv(vkm_status *unmet, const vkm_device *device, const vkm_artifact *artifact) {
    const Program *program = &artifact->program;
    uint64_t spirv = 0;
    for (size_t i = 0; i < program->kernels.count; i++) {
        /* The second word of a module holds its version. */
        uint64_t version = vkm_little_endian(artifact->shaders[i].data + 5, 2);
        spirv = MAX(spirv, version);
    }
    static const uint64_t newest_spirv[] = {NEWEST_SPIRV};
    uint32_t minor = VK_API_VERSION_MINOR(device->version);
    if (spirv > newest_spirv[minor])
        vkm_append(unmet, ", SPIR-V %d.%d (it has Vulkan 1.%u)", (int)(spirv >> 8), (int)(spirv & 0xFF),
                   minor);
}

static void list_unmet_limits(vkm_status *unmet, const vkm_device *device, const Program *program,
                              Usage most) {
    const VkPhysicalDeviceLimits *limits = &device->properties.limits;
    bool limits_subgroups = device->can_require_subgroup && device->max_workgroup_subgroups;
    const struct {
        const char *what;
        Word amount;
        uint64_t limit;
    } uses[] = {
        {"bytes of shared memory", program->shared_memory, limits->maxComputeSharedMemorySize},
        {"invocations in a workgroup", most.workgroup,
         MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0])},
        {"invocations in a subgroup", program->min_subgroup, device->least_subgroup},
        {"bindings in a kernel", most.bindings,
         MIN(limits->maxPerStageDescriptorStorageBuffers, limits->maxDescriptorSetStorageBuffers)},
        {"bytes in a binding", most.binding_size, limits->maxStorageBufferRange},
        {"bytes in an allocation", most.allocation, MIN(device->max_allocation, (uint64_t)PTRDIFF_MAX)},
        {"subgroups in a workgroup", limits_subgroups ? most.subgroups : 0, device->max_workgroup_subgroups},
        {"workgroups along x", most.grid[0], limits->maxComputeWorkGroupCount[0]},
        {"workgroups along y", most.grid[1], limits->maxComputeWorkGroupCount[1]},
        {"workgroups along z", most.grid[2], limits->maxComputeWorkGroupCount[2]},
    };
    for (size_t i = 0; i < COUNT(uses); i++)
        if ((uint64_t)uses[i].amount > uses[i].limit)
            vkm_append(unmet, ", %lld %s (it has %lld)", uses[i].amount, uses[i].what, (Word)uses[i].limit);
    Word alignment = (Word)limits->minStorageBufferOffsetAlignment;
    if (most.offsets & (alignment - 1))
        vkm_append(unmet, ", bindings at offsets that are no multiple of %lld", alignment);
}

bool vkm_check_needs(vkm_status *status, const vkm_device *device, const vkm_artifact *artifact) {
    const char *name = device->properties.deviceName;
    Usage most = usage_of(&artifact->program);
    if ((uint64_t)most.total > capacity(device))
        return FAIL(status, VKM_ERROR_DEVICE, "the model needs %lld bytes of memory, but %s has %lld",
                    most.total, name, (Word)capacity(device));
    vkm_status unmet = {VKM_OK, ""};
    vkm_status instead = {VKM_OK, ""};
    vkm_append(&instead, "%s", artifact->program.target);
    list_unmet_features(&unmet, &instead, device, &artifact->program);
    size_t of_features = strlen(unmet.message);
    list_unmet_shapes(&unmet, device, &artifact->program);
    list_unmet_subgroups(&unmet, device, &artifact->program);
    list_unmet_spirv(&unmet, device, artifact);
    list_unmet_limits(&unmet, device, &artifact->program, most);
    bool lacks_only_features = !unmet.message[of_features];
    return !*unmet.message ||
           FAIL(status, VKM_ERROR_DEVICE,
                "%s cannot run this artifact, which was compiled for %s and needs %s. %s for this device, or "
                "with --target %s",
                name, artifact->program.target, unmet.message + strlen(", "),
                device->is_ours ? "Compile it" : "Create the VkDevice with those features, or compile it",
                lacks_only_features ? instead.message : "portable");
}
