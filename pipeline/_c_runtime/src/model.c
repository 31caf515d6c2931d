/* Loading and freeing a model. */

#include "model.h"

#include <string.h>

/* A copy, so that the artifact may be closed. Trailing zeros need not be kept. */
static bool keep_state(vkm_status *status, vkm_model *model, Bytes data, Bytes *kept) {
    uint8_t *copy;
    while (data.size > 0 && data.data[data.size - 1] == 0)
        data.size--;
    if (data.size > 0 && ALLOCATE(status, &model->pool, copy, data.size))
        *kept = (Bytes){memcpy(copy, data.data, data.size), data.size};
    return status->code == VKM_OK;
}

static bool create_buffers(vkm_status *status, vkm_model *model, const Bytes *data) {
    const Program *program = &model->program;
    size_t count = program->buffers.count;
    if (!ALLOCATE(status, &model->pool, model->buffers, count) ||
        !ALLOCATE(status, &model->pool, model->initial_state, count))
        return false;
    for (size_t i = 0; i < count; i++) {
        Buffer buffer = program->buffers.items[i];
        if (!vkm_create_buffer(status, model->device, (uint64_t)buffer.size, RESIDENT, &model->buffers[i]) ||
            !vkm_initialize_buffer(status, model, &model->buffers[i], data[i]) ||
            (buffer.kind == STATE && !keep_state(status, model, data[i], &model->initial_state[i])))
            return false;
    }
    return true;
}

static Port word_port(Span span, bool is_read) {
    span.size = 4;
    return (Port){.span = span, .is_written = true, .is_read = is_read, .valid_bytes = 4};
}

static bool writes_state(const Program *program, const EntryPoint *entry) {
    EACH (const Dispatch, dispatch, entry->dispatches)
        EACH (const Binding, binding, dispatch->bindings)
            if (binding->writes && program->buffers.items[binding->span.buffer].kind == STATE)
                return true;
    return false;
}

static bool create_function(vkm_status *status, Pool *pool, const EntryPoint *entry,
                            LoadedEntryPoint *function) {
    function->entry = entry;
    function->ports.count = entry->inputs.count + entry->outputs.count + entry->changes.count +
                            entry->sizes.count + entry->checks.count;
    if (!ALLOCATE(status, pool, function->ports.items, function->ports.count) ||
        !ALLOCATE(status, pool, function->values, entry->formulas.count))
        return false;
    Port *port = function->inputs = function->ports.items;
    EACH (const Tensor, input, entry->inputs)
        *port++ = (Port){.span = input->span, .is_written = true};
    function->outputs = port;
    EACH (const Tensor, output, entry->outputs)
        *port++ = (Port){.span = output->span, .is_read = true};
    function->changes = port;
    EACH (const Change, change, entry->changes)
        *port++ = (Port){.span = change->span, .is_read = true};
    function->sizes = port;
    EACH (const SizeWord, word, entry->sizes)
        *port++ = word_port(word->span, false);
    function->checks = port;
    EACH (const Check, check, entry->checks)
        *port++ = word_port(check->span, true);
    return true;
}

/* Returns the bytes of the staging buffer that the function takes. */
static uint64_t plan_staging(const vkm_model *model, const LoadedEntryPoint *function) {
    uint64_t size = 0;
    EACH (Port, port, function->ports) {
        uint64_t bytes = (uint64_t)port->span.size;
        const DeviceBuffer *own = &model->buffers[port->span.buffer];
        port->is_staged = bytes > 0 && !vkm_is_read_in_place(model->device, own, port->is_read ? bytes : 0);
        port->staging_offset = size;
        size += port->is_staged ? round_up(bytes, STAGING_ALIGNMENT) : 0;
    }
    return size;
}

/* Only one function runs at a time, so they share the staging buffer and the list of results. */
static bool create_functions(vkm_status *status, vkm_model *model) {
    size_t count = model->program.entry_points.count;
    size_t most_results = 0;
    uint64_t staging = 0;
    if (!ALLOCATE(status, &model->pool, model->functions, count))
        return false;
    for (size_t i = 0; i < count; i++) {
        const EntryPoint *entry = &model->program.entry_points.items[i];
        if (!create_function(status, &model->pool, entry, &model->functions[i]))
            return false;
        model->functions[i].writes_state = writes_state(&model->program, entry);
        uint64_t size = plan_staging(model, &model->functions[i]);
        staging = MAX(staging, size);
        most_results = MAX(most_results, entry->outputs.count);
    }
    if (staging > 0 && !vkm_create_buffer(status, model->device, staging, STAGING, &model->staging))
        return false;
    for (size_t i = 0; i < count; i++) {
        EACH (Port, port, model->functions[i].ports) {
            if (port->is_staged)
                port->host = model->staging.mapped + port->staging_offset;
            else if (port->span.size > 0)
                port->host = model->buffers[port->span.buffer].mapped + port->span.offset;
        }
    }
    return ALLOCATE(status, &model->pool, model->results, most_results);
}

vkm_status vkm_model_load(vkm_device *device, const vkm_artifact *artifact, const char *cache_folder,
                          vkm_model **model) {
    vkm_status status = {VKM_OK, ""};
    Pool pool = NULL;
    vkm_model *loaded;
    if (model)
        *model = NULL;
    if (!device || !artifact || !model)
        return vkm_null_argument(__func__);
    if (!vkm_check_needs(&status, device, artifact) || !ALLOCATE(&status, &pool, loaded, 1))
        return status;
    loaded->pool = pool;
    loaded->device = device;
    VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    if (vkm_parse_program(&status, &loaded->pool, artifact->program.flat, artifact->program.version,
                          &loaded->program) &&
        CREATE(&status, device, Fence, &fence, loaded->fence) &&
        create_buffers(&status, loaded, artifact->data) && create_functions(&status, loaded) &&
        vkm_create_pipelines(&status, loaded, artifact->shaders, cache_folder) &&
        vkm_bind_descriptors(&status, loaded))
        *model = loaded;
    else
        vkm_model_free(loaded);
    return status;
}

vkm_status vkm_model_reset(vkm_model *model) {
    vkm_status status = {VKM_OK, ""};
    if (!model)
        return vkm_null_argument(__func__);
    for (size_t i = 0; i < model->program.buffers.count && status.code == VKM_OK; i++)
        if (model->program.buffers.items[i].kind == STATE)
            vkm_initialize_buffer(&status, model, &model->buffers[i], model->initial_state[i]);
    model->is_state_torn = status.code != VKM_OK;
    return status;
}

/* A model that failed to load is freed here too, with whatever it has so far. */
void vkm_model_free(vkm_model *model) {
    if (!model)
        return;
    const vkm_device *device = model->device;
    for (size_t i = 0; model->functions && i < model->program.entry_points.count; i++)
        vkm_destroy_commands(device, &model->functions[i].commands);
    vkm_destroy_commands(device, &model->transfers);
    DESTROY(device, DescriptorPool, model->descriptor_pool);
    for (size_t i = 0; model->pipelines && i < model->program.kernels.count; i++) {
        DESTROY(device, Pipeline, model->pipelines[i].handle);
        DESTROY(device, PipelineLayout, model->pipelines[i].layout);
        DESTROY(device, DescriptorSetLayout, model->pipelines[i].descriptors);
    }
    for (size_t i = 0; model->buffers && i < model->program.buffers.count; i++)
        vkm_destroy_buffer(device, &model->buffers[i]);
    vkm_destroy_buffer(device, &model->staging);
    DESTROY(device, Fence, model->fence);
    vkm_free_pool(model->result_pool);
    vkm_free_pool(model->pool);
}
