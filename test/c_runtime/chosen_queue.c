/* Prints the queue family that the library takes on a made-up device. The arguments are, for each family,
 * its flags and the valid bits of its timestamps. */

#include <stdlib.h>

#include "device.h"

static char **numbers;
static uint32_t family_count;

static VkResult list_devices(VkInstance instance, uint32_t *count, VkPhysicalDevice *handles) {
    *count = 1;
    return VK_SUCCESS;
}

static void get_properties(VkPhysicalDevice physical, VkPhysicalDeviceProperties *properties) {
    *properties = (VkPhysicalDeviceProperties){.apiVersion = VK_API_VERSION_1_1};
}

static void get_families(VkPhysicalDevice physical, uint32_t *count, VkQueueFamilyProperties *families) {
    *count = family_count;
    for (size_t i = 0; families && i < family_count; i++)
        families[i] = (VkQueueFamilyProperties){atoi(numbers[2 * i]), 1, atoi(numbers[2 * i + 1])};
}

int main(int count, char **words) {
    vkm_status status = {VKM_OK, ""};
    vkm_device device = {.vk = {.EnumeratePhysicalDevices = list_devices,
                                .GetPhysicalDeviceProperties = get_properties,
                                .GetPhysicalDeviceQueueFamilyProperties = get_families}};
    numbers = words + 1;
    family_count = count / 2;
    bool is_chosen = vkm_choose_device(&status, &device, "");
    printf("%u", device.vulkan.queue_family);
    return !is_chosen;
}
