#include "device.h"

#include <string.h>

#include "system.h"

/* Headers before 1.3.208 lack this flag. Without it, a loader hides MoltenVK. */
enum { ENUMERATE_PORTABILITY = 1 };

static PFN_vkVoidFunction required(vkm_status *status, PFN_vkVoidFunction function, const char *name) {
    if (!function)
        vkm_fail(status, VKM_ERROR_DEVICE, "the driver lacks %s, which is part of Vulkan 1.1", name);
    return function;
}

static PFN_vkVoidFunction instance_function(vkm_status *status, const vkm_device *device, const char *name) {
    return required(status, device->vulkan.get_instance_proc_addr(device->vulkan.instance, name), name);
}

static PFN_vkVoidFunction device_function(vkm_status *status, const vkm_device *device, const char *name) {
    return required(status, device->vk.GetDeviceProcAddr(device->vulkan.device, name), name);
}

static bool load_instance_functions(vkm_status *status, vkm_device *device) {
#define LOAD(name) device->vk.name = (PFN_vk##name)instance_function(status, device, "vk" #name);
    INSTANCE_FUNCTIONS(LOAD)
#undef LOAD
    return status->code == VKM_OK;
}

static bool load_device_functions(vkm_status *status, vkm_device *device) {
#define LOAD(name) device->vk.name = (PFN_vk##name)device_function(status, device, "vk" #name);
    DEVICE_FUNCTIONS(LOAD)
#undef LOAD
    return status->code == VKM_OK;
}

static bool create_instance(vkm_status *status, vkm_device *device) {
    PFN_vkCreateInstance create = (PFN_vkCreateInstance)instance_function(status, device, "vkCreateInstance");
    PFN_vkEnumerateInstanceExtensionProperties list =
        (PFN_vkEnumerateInstanceExtensionProperties)instance_function(
            status, device, "vkEnumerateInstanceExtensionProperties");
    VkExtensionProperties *offered;
    uint32_t count = 0;
    if (!create || !list || !vkm_succeeded(status, list(NULL, &count, NULL), "listing extensions") ||
        !ALLOCATE(status, &device->pool, offered, count) ||
        !vkm_succeeded(status, list(NULL, &count, offered), "listing extensions"))
        return false;

    const char *portability = PORTABILITY_ENUMERATION;
    VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
        .pEngineName = "pipeline",
        .apiVersion = device->vulkan.api_version,
    };
    VkInstanceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .pApplicationInfo = &application,
        .ppEnabledExtensionNames = &portability,
    };
    for (uint32_t i = 0; i < count; i++) {
        if (!strcmp(offered[i].extensionName, portability)) {
            info.flags = ENUMERATE_PORTABILITY;
            info.enabledExtensionCount = 1;
        }
    }
    VkInstance instance;
    if (!vkm_succeeded(status, create(&info, NULL, &instance), "vkCreateInstance"))
        return false;
    device->vulkan.instance = instance;
    return load_instance_functions(status, device);
}

static bool create_device(vkm_status *status, vkm_device *device) {
    vkm_vulkan *vulkan = &device->vulkan;
    float priority = 1;
    VkDeviceQueueCreateInfo queue = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
        .queueFamilyIndex = vulkan->queue_family,
        .queueCount = 1,
        .pQueuePriorities = &priority,
    };
    VkDeviceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue,
    };
    Enabling enabling;
    VkDevice handle;
    vkm_enable_features(device, &enabling, &info);
    vkm_learn_abilities(device, &info);
    VkResult result = device->vk.CreateDevice(vulkan->physical_device, &info, NULL, &handle);
    if (!vkm_succeeded(status, result, "vkCreateDevice"))
        return false;
    vulkan->device = handle;
    if (!load_device_functions(status, device))
        return false;
    device->vk.GetDeviceQueue(handle, vulkan->queue_family, 0, &vulkan->queue);
    return true;
}

/* Supplies what `vulkan` leaves out: the library's entry, and a lock for the queue. */
static vkm_device *new_device(vkm_status *status, const vkm_vulkan *vulkan) {
    Pool pool = NULL;
    vkm_device *device;
    if (!ALLOCATE(status, &pool, device, 1))
        return NULL;
    device->pool = pool;
    device->vulkan = *vulkan;
    if (!vulkan->lock_queue) {
        device->vulkan.user = device->own_lock = vkm_new_lock(status, &device->pool);
        device->vulkan.lock_queue = vkm_lock;
        device->vulkan.unlock_queue = vkm_unlock;
    }
    if (!vulkan->get_instance_proc_addr)
        device->vulkan.get_instance_proc_addr = vkm_open_vulkan(&device->library);
    if (!device->vulkan.get_instance_proc_addr)
        vkm_fail(status, VKM_ERROR_DEVICE, NO_DRIVER);
    if (status->code == VKM_OK)
        return device;
    vkm_device_close(device);
    return NULL;
}

vkm_status vkm_device_open(const char *choice, vkm_device **device) {
    vkm_status status = {VKM_OK, ""};
    if (!device)
        return vkm_null_argument(__func__);
    *device = NULL;
    vkm_device *opened = new_device(&status, &(vkm_vulkan){.api_version = VK_API_VERSION_1_3});
    if (!opened)
        return status;
    opened->is_ours = true;
    if (create_instance(&status, opened) && vkm_choose_device(&status, opened, choice ? choice : "") &&
        vkm_query_device(&status, opened) && create_device(&status, opened))
        *device = opened;
    else
        vkm_device_close(opened);
    return status;
}

static bool check_adopted(vkm_status *status, const vkm_device *device) {
    const vkm_vulkan *vulkan = &device->vulkan;
    if (device->version < VK_API_VERSION_1_1)
        return FAIL(status, VKM_ERROR_DEVICE, "%s does not offer Vulkan 1.1", device->properties.deviceName);
    return vkm_can_compute(device, vulkan->physical_device, vulkan->queue_family) ||
           FAIL(status, VKM_ERROR_USAGE, "queue family %u cannot compute", vulkan->queue_family);
}

vkm_status vkm_device_adopt(const vkm_vulkan *vulkan, vkm_device **device) {
    vkm_status status = {VKM_OK, ""};
    if (device)
        *device = NULL;
    if (!device || !vulkan || !vulkan->instance || !vulkan->physical_device || !vulkan->device ||
        !vulkan->queue || !vulkan->lock_queue != !vulkan->unlock_queue)
        return vkm_null_argument(__func__);
    if (vulkan->api_version < VK_API_VERSION_1_1) {
        vkm_fail(&status, VKM_ERROR_USAGE, "api_version must be that of the instance, and 1.1 or later");
        return status;
    }
    vkm_device *adopted = new_device(&status, vulkan);
    if (adopted && load_instance_functions(&status, adopted) && vkm_query_device(&status, adopted) &&
        check_adopted(&status, adopted) && load_device_functions(&status, adopted)) {
        VkDeviceCreateInfo plain = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO};
        vkm_learn_abilities(adopted, vulkan->device_info ? vulkan->device_info : &plain);
        *device = adopted;
    } else {
        vkm_device_close(adopted);
    }
    return status;
}

vkm_status vkm_device_name(const vkm_device *device, const char **name) {
    if (name)
        *name = device ? device->properties.deviceName : NULL;
    return device && name ? (vkm_status){VKM_OK, ""} : vkm_null_argument(__func__);
}

void vkm_device_close(vkm_device *device) {
    if (!device)
        return;
    if (device->is_ours && device->vk.DestroyDevice)
        device->vk.DestroyDevice(device->vulkan.device, NULL);
    if (device->is_ours && device->vk.DestroyInstance)
        device->vk.DestroyInstance(device->vulkan.instance, NULL);
    vkm_close_vulkan(device->library);
    vkm_destroy_lock(device->own_lock);
    vkm_free_pool(device->pool);
}
