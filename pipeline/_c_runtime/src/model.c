/* Loading, forking and freeing a model. */

#include "model.h"

#include <string.h>

#include "system.h"

/* A copy, so that the artifact may be closed. Trailing zeros need not be kept. */
static bool keep_data(vkm_status *status, Pool *pool, Bytes data, Bytes *kept) {
    uint8_t *copy;
    while (data.size > 0 && data.data[data.size - 1] == 0)
        data.size--;
    if (data.size > 0 && ALLOCATE(status, pool, copy, data.size))
        *kept = (Bytes){memcpy(copy, data.data, data.size), data.size};
    return status->code == VKM_OK;
}

static bool create_buffer(vkm_status *status, vkm_model *model, size_t index) {
    uint64_t size = (uint64_t)model->program.buffers.items[index].size;
    return vkm_create_buffer(status, model->device, size, RESIDENT, &model->buffers[index]);
}

static bool load_buffers(vkm_status *status, vkm_model *model, const Bytes *data) {
    Pool *shared = &model->shared->pool;
    size_t count = model->program.buffers.count;
    if (!ALLOCATE(status, &model->pool, model->buffers, count) ||
        !ALLOCATE(status, shared, model->initial_data, count))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!create_buffer(status, model, i) ||
            !vkm_initialize_buffer(status, model, &model->buffers[i], data[i]) ||
            (model->program.buffers.items[i].kind != WEIGHTS &&
             !keep_data(status, shared, data[i], &model->initial_data[i])))
            return false;
    return true;
}

static bool fork_buffer(vkm_status *status, vkm_model *model, const DeviceBuffer *parent, size_t index) {
    BufferKind kind = model->program.buffers.items[index].kind;
    DeviceBuffer *own = &model->buffers[index];
    if (kind == WEIGHTS) {
        *own = *parent;
        return true;
    }
    return create_buffer(status, model, index) &&
           (kind == STATE ? vkm_copy_buffer(status, model, parent, own, (VkBufferCopy){0, 0, own->size})
                          : vkm_initialize_buffer(status, model, own, model->initial_data[index]));
}

static bool fork_buffers(vkm_status *status, vkm_model *model, const vkm_model *parent) {
    if (!ALLOCATE(status, &model->pool, model->buffers, model->program.buffers.count))
        return false;
    for (size_t i = 0; i < model->program.buffers.count; i++)
        if (!fork_buffer(status, model, &parent->buffers[i], i))
            return false;
    return true;
}

static bool create_fences(vkm_status *status, vkm_model *model) {
    const vkm_device *device = model->device;
    VkFenceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    for (size_t i = 0; i < MOST_IN_FLIGHT; i++)
        if (!CREATE(status, device, Fence, &info, model->in_flight.fences[i]))
            return false;
    return true;
}

static vkm_model *new_model(vkm_status *status, const vkm_device *device, Shared *shared) {
    Pool pool = NULL;
    vkm_model *model;
    if (!ALLOCATE(status, &pool, model, 1))
        return NULL;
    model->pool = pool;
    model->device = device;
    model->shared = shared;
    vkm_add_atomically(&shared->users, 1);
    return model;
}

vkm_status vkm_model_load(vkm_device *device, const vkm_artifact *artifact, const char *cache_folder,
                          vkm_model **model) {
    vkm_status status = {VKM_OK, ""};
    Pool pool = NULL;
    Shared *shared;
    if (model)
        *model = NULL;
    if (!device || !artifact || !model)
        return vkm_null_argument(__func__);
    if (!vkm_check_needs(&status, device, artifact) || !ALLOCATE(&status, &pool, shared, 1))
        return status;
    shared->pool = pool;
    vkm_model *loaded = new_model(&status, device, shared);
    if (!loaded)
        vkm_free_pool(pool);
    else if (vkm_parse_program(&status, &shared->pool, artifact->program.flat, artifact->program.version,
                               &loaded->program) &&
             create_fences(&status, loaded) && load_buffers(&status, loaded, artifact->data) &&
             vkm_load_entry_points(&status, loaded) &&
             vkm_create_pipelines(&status, loaded, artifact->shaders, cache_folder) &&
             vkm_bind_descriptors(&status, loaded))
        *model = loaded;
    else
        vkm_model_free(loaded);
    return status;
}

vkm_status vkm_model_fork(const vkm_model *model, vkm_model **forked) {
    vkm_status status = {VKM_OK, ""};
    if (forked)
        *forked = NULL;
    if (!model || !forked)
        return vkm_null_argument(__func__);
    vkm_model *made =
        vkm_require_whole_state(&status, model) ? new_model(&status, model->device, model->shared) : NULL;
    if (!made)
        return status;
    made->program = model->program;
    made->initial_data = model->initial_data;
    made->pipelines = model->pipelines;
    if (create_fences(&status, made) && fork_buffers(&status, made, model) &&
        vkm_load_entry_points(&status, made) && vkm_bind_descriptors(&status, made))
        *forked = made;
    else
        vkm_model_free(made);
    return status;
}

static void destroy_buffers(const vkm_model *model, bool are_weights) {
    for (size_t i = 0; model->buffers && i < model->program.buffers.count; i++)
        if ((model->program.buffers.items[i].kind == WEIGHTS) == are_weights)
            vkm_destroy_buffer(model->device, &model->buffers[i]);
}

static void destroy_shared(const vkm_model *model) {
    const vkm_device *device = model->device;
    for (size_t i = 0; model->pipelines && i < model->program.kernels.count; i++) {
        DESTROY(device, Pipeline, model->pipelines[i].handle);
        DESTROY(device, PipelineLayout, model->pipelines[i].layout);
        DESTROY(device, DescriptorSetLayout, model->pipelines[i].descriptors);
    }
    destroy_buffers(model, true);
    vkm_free_pool(model->shared->pool);
}

/* A model that failed to load or to fork is freed here too, with whatever it has so far. */
void vkm_model_free(vkm_model *model) {
    if (!model)
        return;
    const vkm_device *device = model->device;
    vkm_destroy_entry_points(model);
    vkm_destroy_commands(device, &model->transfers);
    DESTROY(device, DescriptorPool, model->descriptor_pool);
    destroy_buffers(model, false);
    vkm_destroy_buffer(device, &model->staging);
    for (size_t i = 0; i < MOST_IN_FLIGHT; i++)
        DESTROY(device, Fence, model->in_flight.fences[i]);
    if (vkm_add_atomically(&model->shared->users, -1) == 0)
        destroy_shared(model);
    vkm_free_pool(model->result_pool);
    vkm_free_pool(model->pool);
}
