/* One call of a model. */

#include <string.h>

#include "model.h"
#include "system.h"

enum { RESULT_ALIGNMENT = 16 };

static bool reserve_results(vkm_status *status, vkm_model *model, const LoadedEntryPoint *function) {
    uint64_t size = RESULT_ALIGNMENT;
    for (size_t i = 0; i < function->entry->outputs.count; i++)
        size += round_up(function->outputs[i].valid_bytes, RESULT_ALIGNMENT);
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
static void read_results(const vkm_model *model, const LoadedEntryPoint *function) {
    uint8_t *next = model->result_bytes;
    for (size_t i = 0; i < function->entry->outputs.count; i++) {
        const Tensor *tensor = &function->entry->outputs.items[i];
        vkm_tensor *result = &model->results[i];
        *result =
            (vkm_tensor){tensor->dtype, tensor->shape.count, {0}, next, function->outputs[i].valid_bytes};
        for (size_t axis = 0; axis < result->rank; axis++)
            result->shape[axis] = vkm_valid_size(function, tensor, axis);
        if (result->size > 0)
            memcpy(next, function->outputs[i].host, result->size);
        next += round_up(result->size, RESULT_ALIGNMENT);
    }
}

static bool overlap(const void *one, size_t one_size, const void *other, size_t other_size) {
    uintptr_t one_start = (uintptr_t)one;
    uintptr_t other_start = (uintptr_t)other;
    return MAX(one_start, other_start) < MIN(one_start + one_size, other_start + other_size);
}

/* Why the next value of an input cannot be written to it, if it cannot. */
static const char *obstacle(const vkm_model *model, const EntryPoint *entry, const vkm_tensor *inputs,
                            size_t at) {
    const vkm_tensor *given = &inputs[at];
    if (vkm_must_widen(&entry->inputs.items[at], given))
        return "it is int32. Pass it as int64";
    if (overlap(given->data, given->size, model->result_bytes, model->result_capacity))
        return "it is a result, which the model owns. Pass a copy";
    for (size_t i = 0; i < entry->inputs.count; i++)
        if (i != at && overlap(given->data, given->size, inputs[i].data, inputs[i].size))
            return "another input shares memory with it. Pass a copy of one of them";
    return NULL;
}

static bool check_changes(vkm_status *status, const vkm_model *model, const EntryPoint *entry,
                          const vkm_tensor *inputs, bool may_write) {
    EACH (const Change, change, entry->changes) {
        const char *reason = may_write ? obstacle(model, entry, inputs, (size_t)change->input)
                                       : "vkm_model_run only reads. Call vkm_model_run_in_place";
        if (reason)
            return FAIL(status, may_write ? VKM_ERROR_INPUT : VKM_ERROR_USAGE,
                        "%s changes its input '%s' in place, but %s", entry->name,
                        entry->inputs.items[change->input].name, reason);
    }
    return true;
}

static void write_changes(const LoadedEntryPoint *function, const vkm_tensor *inputs) {
    for (size_t i = 0; i < function->entry->changes.count; i++) {
        const vkm_tensor *given = &inputs[function->entry->changes.items[i].input];
        if (given->size > 0)
            memcpy((void *)given->data, function->changes[i].host, given->size);
    }
}

static vkm_status run(vkm_model *model, const char *entry_point, const vkm_tensor *inputs, size_t input_count,
                      const vkm_tensor **results, size_t *result_count, bool may_write) {
    vkm_status status = {VKM_OK, ""};
    if (results)
        *results = NULL;
    if (result_count)
        *result_count = 0;
    if (!model || !results || (!inputs && input_count > 0))
        return vkm_null_argument(may_write ? "vkm_model_run_in_place" : "vkm_model_run");
    static const vkm_tensor no_inputs[1] = {{0}};
    inputs = inputs ? inputs : no_inputs;
    long cancellations = vkm_add_atomically(&model->cancellations, 0);
    if (!vkm_require_whole_state(&status, model))
        return status;
    LoadedEntryPoint *function = vkm_match(&status, model, entry_point, inputs, input_count);
    if (!function || !check_changes(&status, model, function->entry, inputs, may_write) ||
        !vkm_begin_sizes(&status, function, inputs))
        return status;
    for (size_t i = 0; i < input_count; i++)
        vkm_copy_elements(function->inputs[i].host, &function->entry->inputs.items[i], &inputs[i]);
    if (!vkm_execute(&status, model, function, cancellations) || !vkm_check_result_sizes(&status, function) ||
        !reserve_results(&status, model, function))
        return status;
    write_changes(function, inputs);
    read_results(model, function);
    model->is_state_torn = false;
    *results = model->results;
    if (result_count)
        *result_count = function->entry->outputs.count;
    return status;
}

vkm_status vkm_model_run(vkm_model *model, const char *entry_point, const vkm_tensor *inputs,
                         size_t input_count, const vkm_tensor **results, size_t *result_count) {
    return run(model, entry_point, inputs, input_count, results, result_count, false);
}

vkm_status vkm_model_run_in_place(vkm_model *model, const char *entry_point, const vkm_tensor *inputs,
                                  size_t input_count, const vkm_tensor **results, size_t *result_count) {
    return run(model, entry_point, inputs, input_count, results, result_count, true);
}
