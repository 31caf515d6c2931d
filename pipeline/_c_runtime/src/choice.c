/* Choosing among the machine's devices, which are in the order that `pipeline devices` lists them. */

#include <stdlib.h>
#include <string.h>

#include "device.h"

enum { MOST_FAMILIES = 32 };

typedef struct Candidate {
    VkPhysicalDevice handle;
    uint32_t family;
    VkPhysicalDeviceProperties properties;
} Candidate;

static uint32_t list_families(const vkm_device *device, VkPhysicalDevice physical,
                              VkQueueFamilyProperties *families) {
    uint32_t count = 0;
    device->vk.GetPhysicalDeviceQueueFamilyProperties(physical, &count, NULL);
    count = MIN(count, MOST_FAMILIES);
    device->vk.GetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    return count;
}

bool vkm_can_compute(const vkm_device *device, VkPhysicalDevice physical, uint32_t family) {
    VkQueueFamilyProperties families[MOST_FAMILIES];
    return family < list_families(device, physical, families) &&
           families[family].queueFlags & VK_QUEUE_COMPUTE_BIT;
}

/* The best queue can be timed and does not draw, so that long work leaves the desktop running. */
static bool is_usable(const vkm_device *device, VkPhysicalDevice handle, Candidate *candidate) {
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = list_families(device, handle, families);
    int best = 0;
    for (uint32_t i = 0; i < count; i++) {
        bool is_apart = !(families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT) && families[i].timestampValidBits;
        int merit = families[i].queueFlags & VK_QUEUE_COMPUTE_BIT ? 1 + is_apart : 0;
        if (merit > best) {
            best = merit;
            candidate->family = i;
        }
    }
    candidate->handle = handle;
    device->vk.GetPhysicalDeviceProperties(handle, &candidate->properties);
    return best > 0 && candidate->properties.apiVersion >= VK_API_VERSION_1_1;
}

/* `tolower` would follow the app's locale. */
static int lower(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static bool contains(const char *text, const char *part) {
    for (;; text++) {
        size_t length = 0;
        while (part[length] && lower(text[length]) == lower(part[length]))
            length++;
        if (!part[length] || !*text)
            return !part[length];
    }
}

static bool matches(const vkm_device *device, const Candidate *candidate, size_t index, const char *choice) {
    /* A longer number, such as 4090, is part of a name. */
    size_t digits = strspn(choice, "0123456789");
    if (digits >= 1 && digits <= 2 && !choice[digits])
        return strtoul(choice, NULL, 10) == index;
    VkPhysicalDeviceDriverProperties driver = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = &driver};
    if (candidate->properties.apiVersion >= VK_API_VERSION_1_2)
        device->vk.GetPhysicalDeviceProperties2(candidate->handle, &all);
    return contains(candidate->properties.deviceName, choice) || contains(driver.driverName, choice) ||
           contains(driver.driverInfo, choice);
}

bool vkm_choose_device(vkm_status *status, vkm_device *device, const char *choice) {
    static const VkPhysicalDeviceType best_first[] = {BEST_DEVICE_TYPES_FIRST};
    VkInstance instance = device->vulkan.instance;
    VkPhysicalDevice *handles;
    Candidate *usable;
    uint32_t count = 0;
    /* The loader fails here when drivers are installed but none finds its hardware. */
    if (device->vk.EnumeratePhysicalDevices(instance, &count, NULL) < 0 || count == 0)
        return vkm_succeeded(status, VK_ERROR_INCOMPATIBLE_DRIVER, "listing devices");
    handles = vkm_allocate(status, &device->pool, count, sizeof(VkPhysicalDevice));
    if (!handles || !ALLOCATE(status, &device->pool, usable, count) ||
        !vkm_succeeded(status, device->vk.EnumeratePhysicalDevices(instance, &count, handles),
                       "listing devices"))
        return false;

    size_t found = 0;
    for (size_t kind = 0; kind < COUNT(best_first); kind++) {
        for (uint32_t i = 0; i < count; i++) {
            Candidate candidate;
            if (!is_usable(device, handles[i], &candidate) ||
                candidate.properties.deviceType != best_first[kind])
                continue;
            if (matches(device, &candidate, found, choice)) {
                device->vulkan.physical_device = candidate.handle;
                device->vulkan.queue_family = candidate.family;
                return true;
            }
            usable[found++] = candidate;
        }
    }
    if (found == 0)
        return FAIL(status, VKM_ERROR_DEVICE, "no device offers Vulkan 1.1 and compute shaders");
    vkm_fail(status, VKM_ERROR_DEVICE, "no Vulkan device matches '%s'. The devices are", choice);
    for (size_t i = 0; i < found; i++)
        vkm_append(status, "%s %zu: %s", i ? ";" : "", i, usable[i].properties.deviceName);
    return false;
}
