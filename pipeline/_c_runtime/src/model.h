/* An artifact on a device. */

#ifndef VKM_MODEL_H
#define VKM_MODEL_H

#include "device.h"
#include "program.h"

/* `RESIDENT` is for the device, and `STAGING` is for the host. */
typedef enum { RESIDENT, STAGING } Use;

/* A Vulkan buffer with its own memory. */
typedef struct DeviceBuffer {
    VkBuffer buffer;
    VkDeviceMemory memory;
    uint64_t size;
    uint8_t *mapped; /* Null where the host cannot reach it. */
    bool is_cached;
} DeviceBuffer;

/* A kernel as the device has it. One that nothing dispatches has no bindings, and is never made. */
typedef struct Pipeline {
    size_t binding_count;
    bool runs_in_pieces;
    VkDescriptorSetLayout descriptors;
    VkPipelineLayout layout;
    VkPipeline handle;
} Pipeline;

/* Command buffers, each of which is one submission. */
typedef struct Commands {
    VkCommandPool pool;
    VkCommandBuffer *buffers;
    size_t count, allocated;
} Commands;

/* How the host reaches an input, a result, a change, a size word or a check. */
typedef struct Port {
    Span span;
    bool is_written, is_read; /* By the host. */
    /* The bytes on the device where those are mapped, and otherwise their copy in the staging buffer. */
    uint8_t *host;
    bool is_staged;
    uint64_t staging_offset;
    size_t valid_bytes;
} Port;

/* A callable entry point, with its commands for the sizes of its last call. */
typedef struct LoadedEntryPoint {
    const EntryPoint *entry;
    VkDescriptorSet *descriptors; /* For each dispatch. */
    LIST(Port) ports;
    Port *inputs, *outputs, *changes, *sizes, *checks; /* Parts of `ports`. */
    Commands commands;
    bool is_recorded, writes_state;
    Word *values; /* Of each formula. */
} LoadedEntryPoint;

struct vkm_model {
    Pool pool;
    const vkm_device *device;
    Program program;
    DeviceBuffer *buffers;
    Bytes *initial_state; /* For each buffer. */
    DeviceBuffer staging;
    Pipeline *pipelines;
    VkDescriptorPool descriptor_pool;
    LoadedEntryPoint *functions;
    Commands transfers;
    VkFence fence;
    bool is_state_torn; /* Half written: a run or a reset began to write it, and has not succeeded. */
    /* The last call's results, and their bytes. */
    vkm_tensor *results;
    Pool result_pool;
    uint8_t *result_bytes;
    size_t result_capacity;
};

static inline uint64_t round_up(uint64_t size, uint64_t multiple) {
    return (size + multiple - 1) / multiple * multiple;
}

/* needs.c */
bool vkm_check_needs(vkm_status *status, const vkm_device *device, const vkm_artifact *artifact);

/* memory.c */
bool vkm_create_buffer(vkm_status *status, const vkm_device *device, uint64_t size, Use use,
                       DeviceBuffer *made);
void vkm_destroy_buffer(const vkm_device *device, const DeviceBuffer *allocation);
/* Fills the buffer with `data` and then zeros. */
bool vkm_initialize_buffer(vkm_status *status, vkm_model *model, const DeviceBuffer *allocation, Bytes data);
/* Whether the host reads `size` bytes sooner through `mapped` than by way of a staging buffer. */
bool vkm_is_read_in_place(const vkm_device *device, const DeviceBuffer *allocation, uint64_t size);

/* pipelines.c */
bool vkm_create_pipelines(vkm_status *status, vkm_model *model, const Bytes *shaders,
                          const char *cache_folder);
bool vkm_bind_descriptors(vkm_status *status, vkm_model *model);

/* cache.c. A cache that cannot be used is a null handle, and costs only time. */
typedef struct Cache {
    VkPipelineCache handle;
    const char *folder;
    uint32_t key;
    size_t known_size;
} Cache;

Cache vkm_open_cache(const vkm_device *device, const Bytes *shaders, size_t count, const char *folder);
void vkm_save_cache(const vkm_device *device, const Cache *cache);

/* commands.c */
bool vkm_restart_commands(vkm_status *status, const vkm_device *device, Commands *commands);
/* Ends the buffer that is open, and begins another. */
bool vkm_next_submission(vkm_status *status, const vkm_device *device, Commands *commands);
bool vkm_end_commands(vkm_status *status, const vkm_device *device, const Commands *commands);
void vkm_destroy_commands(const vkm_device *device, const Commands *commands);
/* Makes what stage `before` has done so far precede, and be visible to, the stages `after`. */
void vkm_barrier(const vkm_device *device, const Commands *commands, VkPipelineStageFlags before,
                 VkPipelineStageFlags after);

#define COMPUTE VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
#define TRANSFER VK_PIPELINE_STAGE_TRANSFER_BIT
#define EVERY_STAGE (COMPUTE | TRANSFER | VK_PIPELINE_STAGE_HOST_BIT)

static inline VkCommandBuffer current(const Commands *commands) {
    return commands->buffers[commands->count - 1];
}

/* schedule.c */
bool vkm_may_run_in_pieces(const vkm_device *device, const Dispatch *dispatch);
bool vkm_record(vkm_status *status, const vkm_model *model, LoadedEntryPoint *function);

/* signature.c: finds the entry point that a call means, once each input alone has been checked against it. */
LoadedEntryPoint *vkm_match(vkm_status *status, const vkm_model *model, const char *name,
                            const vkm_tensor *inputs, size_t count);
void vkm_append_types(vkm_status *status, const vkm_tensor *tensors, size_t count);
/* Whether an int32 tensor stands for an int64 one. */
bool vkm_must_widen(const Tensor *tensor, const vkm_tensor *given);

/* sizes.c: evaluates the formulas, and sets the `valid_bytes` of each port. */
bool vkm_resize(vkm_status *status, LoadedEntryPoint *function, const vkm_tensor *inputs);
/* Whether the inputs have the sizes that it was last given. */
bool vkm_has_sizes(const LoadedEntryPoint *function, const vkm_tensor *inputs);
Word vkm_valid_size(const LoadedEntryPoint *function, const Tensor *tensor, size_t axis);

#endif
