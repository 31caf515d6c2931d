/* Runs models that `pipeline compile` wrote, on a Vulkan device.
 *
 * Open an artifact and a device, load a model from the two, and run it. Threads may share an artifact or a
 * device, but a model is for one thread at a time: give each thread a fork. */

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
    VKM_ERROR_MEMORY,   /* The host ran out of memory. */
    VKM_ERROR_CANCELLED /* `vkm_model_cancel` stopped the run. */
} vkm_code;

/* After a failure, a call's outputs are null, and there is nothing to free. */
typedef struct vkm_status {
    vkm_code code;
    char message[508];
} vkm_status;

/* ---- Artifacts ---- */

typedef struct vkm_artifact vkm_artifact;

/* A result's size may depend on the data. It is then known after the run, and is at most `most`. */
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
    int is_changed;      /* Whether it is an input that the entry point changes in place. */
    uint64_t most_bytes; /* Its size where each axis is at its `most`. */
} vkm_tensor_info;

typedef struct vkm_entry_point {
    const char *name;
    size_t input_count;
    const vkm_tensor_info *inputs;
    size_t output_count;
    const vkm_tensor_info *outputs;
} vkm_entry_point;

/* A file that a run does not read, such as a language model's tokenizer. No zero byte ends its data. */
typedef struct vkm_attachment {
    const char *name;
    const void *data;
    size_t size;
} vkm_attachment;

typedef struct vkm_contents {
    const char *target;
    size_t feature_count;
    const char *const *features; /* What its shaders need of a device, beyond Vulkan 1.1. */
    size_t entry_point_count;
    const vkm_entry_point *entry_points;
    size_t state_count;
    const vkm_tensor_info *state;
    size_t attachment_count;
    const vkm_attachment *attachments;
} vkm_contents;

/* Maps a file, and checks all of it. */
VKM_API vkm_status vkm_artifact_open(const char *path, vkm_artifact **artifact);

/* The same for bytes at any alignment. They are not copied, so keep them until the artifact is closed. */
VKM_API vkm_status vkm_artifact_open_memory(const void *bytes, size_t size, vkm_artifact **artifact);

/* The contents last until the artifact is closed. */
VKM_API vkm_status vkm_artifact_contents(const vkm_artifact *artifact, const vkm_contents **contents);

/* Finds one of the contents' attachments by its name. */
VKM_API vkm_status vkm_artifact_attachment(const vkm_artifact *artifact, const char *name,
                                           const vkm_attachment **attachment);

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
 * The model owns the results. They last until it has run again, so they may be that run's inputs. Each has
 * its true shape, and an empty one has a `size` of 0 and `data` that is not null. `result_count` may be null.
 *
 * A run that fails once it has begun to change the state leaves that torn. Whatever needs the state then
 * fails, until `vkm_model_reset`, or `vkm_model_set_state` with all of it. */
VKM_API vkm_status vkm_model_run(vkm_model *model, const char *entry_point, const vkm_tensor *inputs,
                                 size_t input_count, const vkm_tensor **results, size_t *result_count);

/* The same, but it also takes an entry point that changes inputs in place, which `vkm_model_run` refuses.
 * A run that succeeds writes to the `data` of each input that `is_changed`. That must be the app's own
 * writable memory, of the input's exact type, and overlap no other input. */
VKM_API vkm_status vkm_model_run_in_place(vkm_model *model, const char *entry_point, const vkm_tensor *inputs,
                                          size_t input_count, const vkm_tensor **results,
                                          size_t *result_count);

/* Makes the run in progress return VKM_ERROR_CANCELLED, unless the device already has all of its work. A run
 * that begins later is not affected. It does not wait, and any thread or signal handler may call it until the
 * model is freed. Null is allowed. */
VKM_API void vkm_model_cancel(vkm_model *model);

/* A second model with a copy of the state, which shares the weights and the compiled kernels. The two may run
 * at once on different threads, and be freed in either order. */
VKM_API vkm_status vkm_model_fork(const vkm_model *model, vkm_model **forked);

VKM_API void vkm_model_free(vkm_model *model);

/* ---- State ---- */

/* Pieces of a model's state: `count` names, and a tensor for each. */
typedef struct vkm_state {
    size_t count;
    const char *const *names;
    const vkm_tensor *tensors;
} vkm_state;

/* A copy of all the state, which lasts until `vkm_state_free`, even if the model does not. */
VKM_API vkm_status vkm_model_state(vkm_model *model, vkm_state **state);

/* Sets the named pieces, and leaves the others. If any does not fit, nothing changes. The state is one that
 * `vkm_model_state` gave, or one that the app has filled in. */
VKM_API vkm_status vkm_model_set_state(vkm_model *model, const vkm_state *state);

/* Only for what `vkm_model_state` gave. */
VKM_API void vkm_state_free(vkm_state *state);

/* Restarts the model's random numbers, if it draws any. A model is loaded with the seed 0. */
VKM_API vkm_status vkm_model_seed(vkm_model *model, uint64_t seed);

/* Puts all state, and so the seed, back as it was when the model was loaded. */
VKM_API vkm_status vkm_model_reset(vkm_model *model);

#ifdef __cplusplus
}
#endif

#endif
