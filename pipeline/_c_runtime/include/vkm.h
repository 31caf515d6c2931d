/* Runs models that `pipeline compile` wrote, on a Vulkan device.
 *
 * Open an artifact and a device, load a model from the two, and run it. Threads may share an artifact or a
 * device, but a model is for one thread at a time. */

#ifndef VKM_H
#define VKM_H

#include <stddef.h>
#include <stdint.h>

#include <vulkan/vulkan_core.h>

/* CMake defines vkm_EXPORTS while it builds a shared library. */
#if defined(vkm_EXPORTS) && defined(_WIN32)
#define VKM_API __declspec(dllexport)
#elif defined(vkm_EXPORTS)
#define VKM_API __attribute__((visibility("default")))
#else
#define VKM_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The versions of the artifact format that this library reads. */
#define VKM_OLDEST_FORMAT_VERSION 2
#define VKM_FORMAT_VERSION 3
#define VKM_MAX_RANK 32

typedef enum vkm_code {
    VKM_OK,
    VKM_ERROR_USAGE,    /* An argument is null or makes no sense, or the model needs a reset. */
    VKM_ERROR_ARTIFACT, /* The file cannot be read, is damaged, or has another format version. */
    VKM_ERROR_DEVICE,   /* There is no device, it lacks what the model needs, or it failed. */
    VKM_ERROR_INPUT,    /* The inputs do not fit the model, or a kernel found a fault in their values. */
    VKM_ERROR_MEMORY    /* The host ran out of memory. */
} vkm_code;

/* After a failure, a call's outputs are null, and there is nothing to free. */
typedef struct vkm_status {
    vkm_code code;
    char message[508];
} vkm_status;

/* ---- Artifacts ---- */

typedef struct vkm_artifact vkm_artifact;

typedef struct vkm_axis {
    int64_t least;
    int64_t most;
    const char *name; /* Null where the size is fixed. */
} vkm_axis;

typedef struct vkm_tensor_info {
    const char *name;
    const char *dtype; /* As numpy or ml_dtypes names it: "float32", "int64", "bfloat16", ... */
    size_t item_size;
    size_t rank;
    const vkm_axis *axes;
    int is_changed; /* Whether it is an input that the entry point changes in place. */
} vkm_tensor_info;

typedef struct vkm_entry_point {
    const char *name;
    size_t input_count;
    const vkm_tensor_info *inputs;
    size_t output_count;
    const vkm_tensor_info *outputs;
} vkm_entry_point;

typedef struct vkm_contents {
    const char *target;
    size_t feature_count;
    const char *const *features; /* What its shaders need of a device, beyond Vulkan 1.1. */
    size_t entry_point_count;
    const vkm_entry_point *entry_points;
    size_t state_count;
    const vkm_tensor_info *state;
} vkm_contents;

/* Maps a file, and checks all of it. */
VKM_API vkm_status vkm_artifact_open(const char *path, vkm_artifact **artifact);

/* The same for bytes at any alignment. They are not copied, so keep them until the artifact is closed. */
VKM_API vkm_status vkm_artifact_open_memory(const void *bytes, size_t size, vkm_artifact **artifact);

/* The contents last until the artifact is closed. */
VKM_API vkm_status vkm_artifact_contents(const vkm_artifact *artifact, const vkm_contents **contents);

/* Models do not need their artifact once they are loaded. Null is allowed, as in each function that frees. */
VKM_API void vkm_artifact_close(vkm_artifact *artifact);

/* ---- Devices ---- */

typedef struct vkm_device vkm_device;

/* An app's own Vulkan objects, which stay the app's to destroy. */
typedef struct vkm_vulkan {
    VkInstance instance;
    uint32_t api_version; /* The instance's `apiVersion`: 1.1 or later. */
    VkPhysicalDevice physical_device;
    VkDevice device;
    /* Tells which features are on, and is read only during the call. Null means none. */
    const VkDeviceCreateInfo *device_info;
    uint32_t queue_family; /* One that can compute. */
    VkQueue queue;
    /* Null loads the system's Vulkan library. */
    PFN_vkGetInstanceProcAddr get_instance_proc_addr;
    /* Both or neither. They bracket each use of the queue, for an app whose other threads use it too. */
    void (*lock_queue)(void *user);
    void (*unlock_queue)(void *user);
    void *user;
} vkm_vulkan;

/* `choice` is an index or part of a name, as `pipeline devices` lists them. Null takes the best. */
VKM_API vkm_status vkm_device_open(const char *choice, vkm_device **device);

VKM_API vkm_status vkm_device_adopt(const vkm_vulkan *vulkan, vkm_device **device);

/* Makes later loads refuse artifacts that need a feature, such as "cooperative_matrix". `names` may hold
 * several, with commas between them. No other thread may use the device during the call. */
VKM_API vkm_status vkm_device_disable_features(vkm_device *device, const char *names);

/* The name lasts until the device is closed. */
VKM_API vkm_status vkm_device_name(const vkm_device *device, const char **name);

/* Free its models first. */
VKM_API void vkm_device_close(vkm_device *device);

/* ---- Models ---- */

typedef struct vkm_model vkm_model;

/* Row-major, with no gaps. */
typedef struct vkm_tensor {
    const char *dtype;
    size_t rank;
    int64_t shape[VKM_MAX_RANK];
    const void *data;
    size_t size; /* Of `data`, in bytes. */
} vkm_tensor;

/* `cache_folder`, unless null, keeps the driver's compiled kernels for a quick second start. A folder that
 * cannot be used only costs time. */
VKM_API vkm_status vkm_model_load(vkm_device *device, const vkm_artifact *artifact, const char *cache_folder,
                                  vkm_model **model);

/* Runs an entry point, and waits for it. A null `entry_point` takes the one that the inputs fit. An int32
 * tensor may stand for an int64 one.
 *
 * The model owns the results. They last until it has run again, so they may be that run's inputs.
 * `result_count` may be null.
 *
 * If a run fails once it has begun to change the state, all later ones fail until `vkm_model_reset`. */
VKM_API vkm_status vkm_model_run(vkm_model *model, const char *entry_point, const vkm_tensor *inputs,
                                 size_t input_count, const vkm_tensor **results, size_t *result_count);

/* The same, but it also takes an entry point that changes inputs in place, which `vkm_model_run` refuses.
 * A run that succeeds writes to the `data` of each input that `is_changed`. That must be the app's own
 * writable memory, of the input's exact type, and overlap no other input. */
VKM_API vkm_status vkm_model_run_in_place(vkm_model *model, const char *entry_point, const vkm_tensor *inputs,
                                          size_t input_count, const vkm_tensor **results,
                                          size_t *result_count);

/* Puts all state back as it was when the model was loaded. */
VKM_API vkm_status vkm_model_reset(vkm_model *model);

VKM_API void vkm_model_free(vkm_model *model);

#ifdef __cplusplus
}
#endif

#endif
