/* One call of a model. */

#include <string.h>

#include "model.h"

enum { RESULT_ALIGNMENT = 16 };

static bool prepare(vkm_status *status, const vkm_model *model, Function *function,
                    const vkm_tensor *inputs) {
    if (!function->is_recorded || !vkm_has_sizes(function, inputs))
        function->is_recorded = vkm_resize(status, function, inputs) && vkm_record(status, model, function);
    return function->is_recorded;
}

static void write_input(const Tensor *tensor, const vkm_tensor *given, const Port *port) {
    if (vkm_must_widen(tensor, given)) {
        for (size_t i = 0; i < given->size / sizeof(int32_t); i++) {
            int32_t narrow;
            memcpy(&narrow, (const uint8_t *)given->data + i * sizeof narrow, sizeof narrow);
            int64_t wide = narrow;
            memcpy(port->host + i * sizeof wide, &wide, sizeof wide);
        }
    } else if (given->size > 0) {
        memcpy(port->host, given->data, given->size);
    }
}

/* Entry points share the arena, so even a size that has not changed is written again. */
static void write_ports(const Function *function, const vkm_tensor *inputs, size_t count) {
    const EntryPoint *entry = function->entry;
    for (size_t i = 0; i < count; i++)
        write_input(&entry->inputs.items[i], &inputs[i], &function->inputs[i]);
    for (size_t i = 0; i < entry->sizes.count; i++) {
        uint32_t word = (uint32_t)function->values[entry->sizes.items[i].formula];
        memcpy(function->sizes[i].host, &word, sizeof word);
    }
    for (size_t i = 0; i < entry->checks.count; i++)
        memset(function->checks[i].host, 0, sizeof(uint32_t));
}

static bool read_checks(vkm_status *status, const Function *function) {
    for (size_t i = 0; i < function->entry->checks.count; i++) {
        const char *message = function->entry->checks.items[i].message;
        uint32_t word;
        memcpy(&word, function->checks[i].host, sizeof word);
        if (word != 0 && status->code == VKM_OK)
            vkm_fail(status, VKM_ERROR_INPUT, "%s", message);
        else if (word != 0 && !strstr(status->message, message))
            vkm_append(status, "; %s", message);
    }
    return status->code == VKM_OK;
}

static bool reserve_results(vkm_status *status, vkm_model *model, const Function *function) {
    uint64_t size = RESULT_ALIGNMENT;
    for (size_t i = 0; i < function->entry->outputs.count; i++)
        size += round_up(function->outputs[i].live_size, RESULT_ALIGNMENT);
    if (size <= model->result_capacity)
        return true;
    vkm_free_pool(model->result_pool);
    model->result_pool = NULL;
    model->result_capacity = 0;
    if (!ALLOCATE(status, &model->result_pool, model->result_bytes, (size_t)MIN(size, SIZE_MAX)))
        return false;
    model->result_capacity = (size_t)size;
    return true;
}

/* A copy, so that a result can be the next call's input even where their spans overlap. */
static void read_results(const vkm_model *model, const Function *function) {
    uint8_t *next = model->result_bytes;
    for (size_t i = 0; i < function->entry->outputs.count; i++) {
        const Tensor *tensor = &function->entry->outputs.items[i];
        vkm_tensor *result = &model->results[i];
        *result = (vkm_tensor){tensor->dtype, tensor->shape.count, {0}, next, function->outputs[i].live_size};
        for (size_t axis = 0; axis < result->rank; axis++)
            result->shape[axis] = vkm_live_extent(function, tensor, axis);
        if (result->size > 0)
            memcpy(next, function->outputs[i].host, result->size);
        next += round_up(result->size, RESULT_ALIGNMENT);
    }
}

vkm_status vkm_model_run(vkm_model *model, const char *entry_point, const vkm_tensor *inputs,
                         size_t input_count, const vkm_tensor **results, size_t *result_count) {
    vkm_status status = {VKM_OK, ""};
    if (results)
        *results = NULL;
    if (result_count)
        *result_count = 0;
    if (!model || !results || (!inputs && input_count > 0))
        return vkm_null_argument(__func__);
    Function *function = vkm_match(&status, model, entry_point, inputs, input_count);
    if (!function || !prepare(&status, model, function, inputs))
        return status;
    write_ports(function, inputs, input_count);
    if (!vkm_submit(&status, model->device, function->commands.buffers, function->commands.count,
                    model->fence) ||
        !read_checks(&status, function) || !reserve_results(&status, model, function))
        return status;
    read_results(model, function);
    *results = model->results;
    if (result_count)
        *result_count = function->entry->outputs.count;
    return status;
}
