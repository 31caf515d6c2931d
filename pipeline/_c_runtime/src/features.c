/* What a device can do: which features it has, how to turn them on, and which of them are on. */

#include <string.h>

#include "device.h"

#define TYPE(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name
#define NEVER_CORE UINT32_MAX

/* Headers before 1.3.255 lack this extension. */
#ifndef VK_KHR_cooperative_matrix
#define VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR ((VkStructureType)1000506000)
typedef struct VkPhysicalDeviceCooperativeMatrixFeaturesKHR {
    VkStructureType sType;
    void *pNext;
    VkBool32 cooperativeMatrix;
} VkPhysicalDeviceCooperativeMatrixFeaturesKHR;
#endif

/* A device has a structure of features from a version of Vulkan, or through an extension. */
static const struct {
    VkStructureType type;
    uint32_t core_from;
    const char *extension;
} groups[] = {FEATURE_GROUPS};

/* clang-format off */
#define FLAG(name, type, structure, member) {FEATURE_##name, type, offsetof(VkPhysicalDevice##structure, member)}
/* clang-format on */

/* Where a feature's flag lies. An app may also have set it in the structure of a whole Vulkan version. */
static const struct {
    Feature feature;
    VkStructureType type;
    size_t offset;
} flags[] = {FEATURE_FLAGS};

/* A validation layer from before cooperative matrices takes enabling them for an error. */
static void hide_matrices_from_old_layer(vkm_device *device) {
    VkLayerProperties layers[16];
    uint32_t count = COUNT(layers);
    if (device->vk.EnumerateDeviceLayerProperties(device->vulkan.physical_device, &count, layers) < 0)
        return;
    for (uint32_t i = 0; i < count; i++) {
        if (strcmp(layers[i].layerName, VALIDATION_LAYER) != 0 ||
            layers[i].specVersion >= FIRST_WITH_MATRICES)
            continue;
        for (size_t at = 0; at < device->extension_count; at++)
            if (!strcmp(device->extensions[at].extensionName, MATRICES))
                device->extensions[at].extensionName[0] = '\0';
    }
}

bool vkm_query_device(vkm_status *status, vkm_device *device) {
    VkPhysicalDevice physical = device->vulkan.physical_device;
    PFN_vkEnumerateDeviceExtensionProperties list = device->vk.EnumerateDeviceExtensionProperties;
    uint32_t count = 0;
    device->vk.GetPhysicalDeviceProperties(physical, &device->properties);
    device->vk.GetPhysicalDeviceMemoryProperties(physical, &device->memory);
    device->version = MIN(device->properties.apiVersion, MIN(device->vulkan.api_version, VK_API_VERSION_1_3));
    if (!vkm_succeeded(status, list(physical, NULL, &count, NULL), "listing extensions") ||
        !ALLOCATE(status, &device->pool, device->extensions, count) ||
        !vkm_succeeded(status, list(physical, NULL, &count, device->extensions), "listing extensions"))
        return false;
    device->extension_count = count;
    hide_matrices_from_old_layer(device);
    return true;
}

static bool offers(const vkm_device *device, const char *extension, uint32_t core_from) {
    for (size_t i = 0; i < device->extension_count && device->version < core_from; i++)
        if (!strcmp(device->extensions[i].extensionName, extension))
            return true;
    return device->version >= core_from;
}

/* Reads a structure through bytes, since its type is not known. */
static bool is_set(const void *structure, size_t flag) {
    VkStructureType type;
    VkBool32 value = VK_FALSE;
    memcpy(&type, structure, sizeof type);
    if (type == flags[flag].type)
        memcpy(&value, (const char *)structure + flags[flag].offset, sizeof value);
    return value;
}

static void add_extension(const vkm_device *device, const char *name, uint32_t core_from, Enabling *enabling,
                          VkDeviceCreateInfo *info) {
    if (device->version < core_from && offers(device, name, core_from))
        enabling->extensions[info->enabledExtensionCount++] = name;
}

/* Only what we use is turned on: robust buffer access, for one, would slow every load. */
void vkm_enable_features(const vkm_device *device, Enabling *enabling, VkDeviceCreateInfo *info) {
    memset(enabling, 0, sizeof *enabling);
    info->ppEnabledExtensionNames = enabling->extensions;
    add_extension(device, PORTABILITY_SUBSET, NEVER_CORE, enabling, info);
    add_extension(device, FLOAT_CONTROLS, VK_API_VERSION_1_2, enabling, info);
    for (size_t group = 0; group < COUNT(groups); group++) {
        if (!offers(device, groups[group].extension, groups[group].core_from))
            continue;
        FeatureBlock offered = {.sType = groups[group].type};
        VkPhysicalDeviceFeatures2 all = {.sType = TYPE(FEATURES_2), .pNext = group ? &offered : NULL};
        device->vk.GetPhysicalDeviceFeatures2(device->vulkan.physical_device, &all);

        FeatureBlock *block = &enabling->blocks[group];
        bool is_used = false;
        for (size_t flag = 0; flag < COUNT(flags); flag++) {
            if (is_set(group ? (void *)&offered : (void *)&all, flag)) {
                block->flags[(flags[flag].offset - offsetof(FeatureBlock, flags)) / sizeof(VkBool32)] =
                    VK_TRUE;
                is_used = true;
            }
        }
        if (is_used) {
            block->sType = groups[group].type;
            block->pNext = (void *)info->pNext;
            info->pNext = block;
            add_extension(device, groups[group].extension, groups[group].core_from, enabling, info);
        }
    }
}

static void query(const vkm_device *device, void *properties) {
    VkPhysicalDeviceProperties2 all = {.sType = TYPE(PROPERTIES_2), .pNext = properties};
    device->vk.GetPhysicalDeviceProperties2(device->vulkan.physical_device, &all);
}

static bool is_named(const vkm_device *device, const char *start) {
    return !strncmp(device->properties.deviceName, start, strlen(start));
}

static void learn_features(vkm_device *device, const VkDeviceCreateInfo *info) {
    if (info->pEnabledFeatures) {
        device->has[FEATURE_int16] = info->pEnabledFeatures->shaderInt16;
        device->has[FEATURE_int64] = info->pEnabledFeatures->shaderInt64;
        device->has[FEATURE_float64] = info->pEnabledFeatures->shaderFloat64;
    }
    for (const void *link = info->pNext; link;) {
        for (size_t flag = 0; flag < COUNT(flags); flag++)
            device->has[flags[flag].feature] |= is_set(link, flag);
        memcpy((void *)&link, (const char *)link + offsetof(VkBaseInStructure, pNext), sizeof link);
    }
}

static void learn_float_controls(vkm_device *device, const VkDeviceCreateInfo *info) {
    bool *has = device->has;
    bool is_enabled = device->version >= VK_API_VERSION_1_2;
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++)
        is_enabled |= !strcmp(info->ppEnabledExtensionNames[i], FLOAT_CONTROLS);
    if (!is_enabled)
        return;
    VkPhysicalDeviceFloatControlsProperties controls = {.sType = TYPE(FLOAT_CONTROLS_PROPERTIES)};
    query(device, &controls);
    has[FEATURE_preserve_infinity] = controls.shaderSignedZeroInfNanPreserveFloat32;
    has[FEATURE_round_float16] = has[FEATURE_float16] && controls.shaderRoundingModeRTEFloat16 &&
                                 controls.shaderRoundingModeRTEFloat32 &&
                                 controls.shaderSignedZeroInfNanPreserveFloat16;
    has[FEATURE_exact_float16] =
        has[FEATURE_round_float16] && controls.shaderDenormPreserveFloat16 &&
        controls.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
}

static void learn_subgroups(vkm_device *device) {
    VkPhysicalDeviceSubgroupProperties usual = {.sType = TYPE(SUBGROUP_PROPERTIES)};
    query(device, &usual);
    if (usual.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) {
        device->has[FEATURE_subgroup_shuffle] = usual.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
        device->has[FEATURE_subgroup_arithmetic] =
            usual.supportedOperations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT;
    }
    device->subgroup_size = device->least_subgroup = device->most_subgroup = usual.subgroupSize;
    if (is_named(device, "llvmpipe") && usual.subgroupSize > LAVAPIPE_LANES) {
        device->least_subgroup = LAVAPIPE_LANES;
    } else if (offers(device, SIZE_CONTROL, VK_API_VERSION_1_3)) {
        VkPhysicalDeviceSubgroupSizeControlProperties control = {.sType =
                                                                     TYPE(SUBGROUP_SIZE_CONTROL_PROPERTIES)};
        query(device, &control);
        if (control.minSubgroupSize > 0 && control.minSubgroupSize <= control.maxSubgroupSize) {
            device->least_subgroup = control.minSubgroupSize;
            device->most_subgroup = control.maxSubgroupSize;
        }
        device->max_workgroup_subgroups = control.maxComputeWorkgroupSubgroups;
        device->can_require_subgroup = device->has[FEATURE_subgroup_size_control] &&
                                       control.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT;
    }
}

/* What tells one chip from another, and one driver from another. */
static void learn_identity(vkm_device *device) {
    if (offers(device, AMD_CORES, NEVER_CORE)) {
        VkPhysicalDeviceShaderCorePropertiesAMD amd = {.sType = TYPE(SHADER_CORE_PROPERTIES_AMD)};
        query(device, &amd);
        device->cores =
            amd.shaderEngineCount * amd.shaderArraysPerEngineCount * amd.computeUnitsPerShaderArray;
        device->subgroups_per_core = amd.simdPerComputeUnit * amd.wavefrontsPerSimd;
    } else if (offers(device, NVIDIA_CORES, NEVER_CORE)) {
        VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {.sType =
                                                                   TYPE(SHADER_SM_BUILTINS_PROPERTIES_NV)};
        query(device, &nvidia);
        device->cores = nvidia.shaderSMCount;
        device->subgroups_per_core = nvidia.shaderWarpsPerSM;
    }
    if (offers(device, DOT_PRODUCT, VK_API_VERSION_1_3)) {
        VkPhysicalDeviceShaderIntegerDotProductProperties dot = {
            .sType = TYPE(SHADER_INTEGER_DOT_PRODUCT_PROPERTIES)};
        query(device, &dot);
        device->has_mixed_dot = dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
    }
    if (offers(device, DRIVER_PROPERTIES_EXTENSION, VK_API_VERSION_1_2)) {
        VkPhysicalDeviceDriverProperties driver = {.sType = TYPE(DRIVER_PROPERTIES)};
        query(device, &driver);
        memcpy(device->driver_name, driver.driverName, sizeof device->driver_name);
    }
}

void vkm_learn_abilities(vkm_device *device, const VkDeviceCreateInfo *created_with) {
    learn_features(device, created_with);
    learn_float_controls(device, created_with);
    learn_subgroups(device);
    learn_identity(device);
    device->has[FEATURE_matrix_attention] = device->has[FEATURE_cooperative_matrix];
    device->has[FEATURE_long_loops] = !is_named(device, "llvmpipe");
    /* No property says so, but these divide with the CPU's own instruction. */
    device->has[FEATURE_exact_division] = device->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU &&
                                          (is_named(device, "llvmpipe") || is_named(device, "SwiftShader"));
    VkPhysicalDeviceMaintenance3Properties maintenance = {.sType = TYPE(MAINTENANCE_3_PROPERTIES)};
    query(device, &maintenance);
    device->max_allocation = maintenance.maxMemoryAllocationSize;
    vkm_apply_rules(device);
}
