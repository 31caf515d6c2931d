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

typedef struct CommandBuffer {
    VkCommandBuffer handle;
    double share; /* Of the most work in one submission. */
    bool may_tear_state;
} CommandBuffer;

/* Command buffers to run in order. */
typedef struct Commands {
    VkCommandPool pool;
    VkCommandBufferUsageFlags usage;
    CommandBuffer *buffers;
    size_t count, allocated;
} Commands;

/* How the host reaches an input, a result, a change, a size word, a check or a control's word. */
typedef struct Port {
    Span span;
    bool is_read; /* By the host. */
    /* The bytes on the device where those are mapped, and otherwise their copy in the staging buffer. */
    uint8_t *host;
    bool is_staged;
    uint64_t staging_offset;
    size_t valid_bytes;
    size_t copied_bytes; /* What the recorded commands stage. */
} Port;

typedef LIST(Port) PortList;

/* A dispatch at the sizes of a call. */
typedef struct Work {
    Word grid[3];
    Word flops, bytes_moved;
} Work;

/* The dispatches between two controls, and the copies around them. Segment n leads up to control n, and the
 * last one to the end of the call. It is recorded when a call first reaches it, and again if its own work
 * changes. */
typedef struct Segment {
    size_t first, stop; /* Positions in `dispatches`. */
    size_t loop_end;    /* If a loop follows it, the position of that loop's `end`. */
    PortList uploads, downloads;
    PortList word;   /* That of a control, if the host reads one next. */
    bool is_awaited; /* Whether the host waits for it. */
    bool is_recorded;
    bool is_idle;      /* Whether it neither dispatches nor copies. */
    uint64_t revision; /* Of the values that it was last compared with. */
    Commands commands;
    /* For the whole body of a `repeat`: several steps in a row, and how many. None until they are needed. */
    Commands unrolled;
    Word unrolled_steps;
} Segment;

/* A callable entry point, with its commands for the sizes of its last call. */
typedef struct LoadedEntryPoint {
    const EntryPoint *entry;
    VkDescriptorSet *descriptors; /* For each dispatch. */
    Work *work;                   /* For each dispatch, as it is recorded. */
    PortList ports;
    Port *inputs, *sizes, *checks, *outputs, *changes, *words; /* The parts of `ports`, in order. */
    LIST(Segment) segments;
    Word *values;      /* Of each formula. */
    uint64_t revision; /* Counts the changes to `values`. */
    bool is_sized;     /* Whether `values` are those with which the last call began. */
} LoadedEntryPoint;

/* Counts a model and its forks. The last of them frees this pool, the weights and the pipelines. */
typedef struct Shared {
    Pool pool;
    long users;
} Shared;

struct vkm_model {
    Pool pool;
    const vkm_device *device;
    Shared *shared;
    /* These three lie in the shared pool. */
    Program program;
    Bytes *initial_data; /* For each buffer but the weights. */
    Pipeline *pipelines;

    DeviceBuffer *buffers;
    DeviceBuffer staging;
    VkDescriptorPool descriptor_pool;
    LoadedEntryPoint *functions;
    Commands transfers;
    InFlight in_flight;
    long cancellations; /* How often it was ever cancelled. Any thread may add to it. */
    bool is_state_torn; /* Half written: something began to write it, and has not succeeded. */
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
bool vkm_write_buffer(vkm_status *status, vkm_model *model, const DeviceBuffer *allocation, uint64_t offset,
                      Bytes data);
bool vkm_read_buffer(vkm_status *status, vkm_model *model, const DeviceBuffer *allocation, uint64_t offset,
                     uint8_t *data, size_t size);
bool vkm_copy_buffer(vkm_status *status, vkm_model *model, const DeviceBuffer *source,
                     const DeviceBuffer *destination, VkBufferCopy region);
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
bool vkm_next_command_buffer(vkm_status *status, const vkm_device *device, Commands *commands);
bool vkm_end_commands(vkm_status *status, const vkm_device *device, const Commands *commands);
void vkm_destroy_commands(const vkm_device *device, const Commands *commands);
/* Makes what stage `before` has done so far precede, and be visible to, the stages `after`. */
void vkm_barrier(const vkm_device *device, const Commands *commands, VkPipelineStageFlags before,
                 VkPipelineStageFlags after);

#define COMPUTE VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
#define TRANSFER VK_PIPELINE_STAGE_TRANSFER_BIT
#define EVERY_STAGE (COMPUTE | TRANSFER | VK_PIPELINE_STAGE_HOST_BIT)

static inline CommandBuffer *current(const Commands *commands) {
    return &commands->buffers[commands->count - 1];
}

/* Whether work of this share needs a submission of its own, after what is `spent`. */
static inline bool is_over_budget(double spent, double share) {
    return spent > 0 && spent + share > 1;
}

/* schedule.c */
bool vkm_may_run_in_pieces(const vkm_device *device, const Dispatch *dispatch);
/* Brings the segment's commands up to date with the formulas' values. */
bool vkm_record(vkm_status *status, const vkm_model *model, LoadedEntryPoint *function, Segment *segment);
/* Records `unrolled`, if the segment's `commands` are short enough and a loop of `count` steps would use it.
 */
bool vkm_unroll(vkm_status *status, const vkm_model *model, const LoadedEntryPoint *function,
                Segment *segment, Word count);

/* entry_point.c */
bool vkm_load_entry_points(vkm_status *status, vkm_model *model);
void vkm_destroy_entry_points(const vkm_model *model);

/* control.c: runs an entry point whose inputs are written. Nothing is in flight when it returns.
 * `cancellations` is the model's count when the call began. */
bool vkm_execute(vkm_status *status, vkm_model *model, LoadedEntryPoint *function, long cancellations);

/* state.c */
bool vkm_require_whole_state(vkm_status *status, const vkm_model *model);

/* signature.c: finds the entry point that a call means, once each input alone has been checked against it. */
LoadedEntryPoint *vkm_match(vkm_status *status, const vkm_model *model, const char *name,
                            const vkm_tensor *inputs, size_t count);
void vkm_append_types(vkm_status *status, const vkm_tensor *tensors, size_t count);
/* `role` is "input" or "state". The first of these two makes a tensor safe to compare. */
bool vkm_check_fields(vkm_status *status, const char *role, const vkm_tensor *tensors, size_t count);
bool vkm_check_tensor(vkm_status *status, const char *role, const Tensor *tensor, const vkm_tensor *given);
/* Whether an int32 tensor stands for an int64 one. */
bool vkm_must_widen(const Tensor *tensor, const vkm_tensor *given);
/* Copies the elements of a tensor that was checked, in the type of `tensor`. */
void vkm_copy_elements(uint8_t *destination, const Tensor *tensor, const vkm_tensor *given);

/* sizes.c. These two bring the formulas' values, and the `valid_bytes` of each port, up to date. */
bool vkm_begin_sizes(vkm_status *status, LoadedEntryPoint *function, const vkm_tensor *inputs);
bool vkm_set_measured(vkm_status *status, LoadedEntryPoint *function, Word formula, Word size);
bool vkm_size_work(vkm_status *status, const LoadedEntryPoint *function, const Dispatch *dispatch,
                   Work *work);
bool vkm_check_result_sizes(vkm_status *status, const LoadedEntryPoint *function);
Word vkm_valid_size(const LoadedEntryPoint *function, const Tensor *tensor, size_t axis);

#endif
