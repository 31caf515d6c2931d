/* Matching the caller's tensors with the model's. */

#include <string.h>

#include "model.h"

void vkm_append_types(vkm_status *status, const vkm_tensor *tensors, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const vkm_tensor *given = &tensors[i];
        vkm_append(status, "%s%s[", i ? ", " : "", given->dtype);
        for (size_t axis = 0; axis < given->rank; axis++)
            vkm_append(status, "%s%lld", axis ? "x" : "", (Word)given->shape[axis]);
        vkm_append(status, "]");
    }
}

static void append_expected(vkm_status *status, const Tensor *tensor) {
    vkm_append(status, "%s[", tensor->dtype);
    for (size_t axis = 0; axis < tensor->shape.count; axis++) {
        const Range *range = vkm_range_of(tensor, axis);
        vkm_append(status, "%s", axis ? "x" : "");
        if (range)
            vkm_append(status, "%lld..", range->least);
        vkm_append(status, "%lld", tensor->shape.items[axis]);
    }
    vkm_append(status, "]");
}

static void append_signature(vkm_status *status, const EntryPoint *entry) {
    vkm_append(status, "%s(", entry->name);
    EACH (const Tensor, input, entry->inputs) {
        vkm_append(status, "%s%s: ", input == entry->inputs.items ? "" : ", ", input->name);
        append_expected(status, input);
    }
    vkm_append(status, ")");
}

static void append_entry_points(vkm_status *status, const Program *program) {
    vkm_append(status, ". These were compiled:");
    EACH (const EntryPoint, entry, program->entry_points) {
        vkm_append(status, "\n  ");
        append_signature(status, entry);
    }
}

static bool has_type(const Tensor *tensor, const vkm_tensor *given) {
    return !strcmp(given->dtype, tensor->dtype) || vkm_must_widen(tensor, given);
}

/* The first axis whose size is not allowed, or else the rank. */
static size_t first_bad_axis(const Tensor *tensor, const vkm_tensor *given) {
    for (size_t axis = 0; axis < given->rank; axis++) {
        const Range *range = vkm_range_of(tensor, axis);
        Word most = tensor->shape.items[axis];
        if (given->shape[axis] > most || given->shape[axis] < (range ? range->least : most))
            return axis;
    }
    return given->rank;
}

static bool has_shape(const Tensor *tensor, const vkm_tensor *given) {
    return given->rank == tensor->shape.count && first_bad_axis(tensor, given) == given->rank;
}

typedef enum { MISFIT, WIDENED, EXACT } Fit;

static Fit fit_of(const EntryPoint *entry, const vkm_tensor *inputs, size_t count) {
    Fit fit = count == entry->inputs.count ? EXACT : MISFIT;
    for (size_t i = 0; i < count && fit != MISFIT; i++) {
        const Tensor *tensor = &entry->inputs.items[i];
        if (!has_shape(tensor, &inputs[i]) || !has_type(tensor, &inputs[i]))
            fit = MISFIT;
        else if (vkm_must_widen(tensor, &inputs[i]))
            fit = WIDENED;
    }
    return fit;
}

static bool refuse_tensor(vkm_status *status, const char *role, const Tensor *tensor,
                          const vkm_tensor *given) {
    size_t axis = given->rank == tensor->shape.count ? first_bad_axis(tensor, given) : given->rank;
    const Range *range = axis < given->rank ? vkm_range_of(tensor, axis) : NULL;
    if (range)
        return FAIL(status, VKM_ERROR_INPUT,
                    "input '%s' has %lld along axis %zu, but the range of %s is %lld..%lld", tensor->name,
                    (Word)given->shape[axis], axis, range->name, range->least, tensor->shape.items[axis]);
    vkm_fail(status, VKM_ERROR_INPUT, "%s '%s' has the wrong %s: expected ", role, tensor->name,
             has_shape(tensor, given) ? "type" : "shape");
    append_expected(status, tensor);
    vkm_append(status, ", got ");
    vkm_append_types(status, given, 1);
    return false;
}

bool vkm_check_fields(vkm_status *status, const char *role, const vkm_tensor *tensors, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!tensors[i].dtype || tensors[i].rank > VKM_MAX_RANK)
            return FAIL(status, VKM_ERROR_USAGE, "%s %zu has no dtype, or a rank past %d", role, i,
                        VKM_MAX_RANK);
    return true;
}

bool vkm_check_tensor(vkm_status *status, const char *role, const Tensor *tensor, const vkm_tensor *given) {
    if (!has_shape(tensor, given) || !has_type(tensor, given))
        return refuse_tensor(status, role, tensor, given);
    Word size = vkm_must_widen(tensor, given) ? 4 : (Word)tensor->item_size;
    for (size_t axis = 0; axis < given->rank; axis++)
        size *= given->shape[axis];
    if (given->size != (uint64_t)size)
        return FAIL(status, VKM_ERROR_INPUT, "%s '%s' has %zu bytes, but its type and shape take %lld", role,
                    tensor->name, given->size, size);
    return given->data || size == 0 ||
           FAIL(status, VKM_ERROR_USAGE, "the data of %s '%s' is null", role, tensor->name);
}

static bool check_inputs(vkm_status *status, const EntryPoint *entry, const vkm_tensor *inputs,
                         size_t count) {
    if (count != entry->inputs.count) {
        vkm_fail(status, VKM_ERROR_INPUT, "too %s inputs: got %zu for ",
                 count > entry->inputs.count ? "many" : "few", count);
        append_signature(status, entry);
        return false;
    }
    for (size_t i = 0; i < count; i++)
        if (!vkm_check_tensor(status, "input", &entry->inputs.items[i], &inputs[i]))
            return false;
    return true;
}

static LoadedEntryPoint *find_named(vkm_status *status, const vkm_model *model, const char *name) {
    for (size_t i = 0; i < model->program.entry_points.count; i++)
        if (!strcmp(model->functions[i].entry->name, name))
            return &model->functions[i];
    vkm_fail(status, VKM_ERROR_INPUT, "there is no entry point named '%s'", name);
    append_entry_points(status, &model->program);
    return NULL;
}

static LoadedEntryPoint *find_fitting(vkm_status *status, const vkm_model *model, const vkm_tensor *inputs,
                                      size_t count) {
    LoadedEntryPoint *found = NULL;
    const LoadedEntryPoint *rival = NULL;
    Fit best = MISFIT;
    if (model->program.entry_points.count == 1)
        return model->functions;
    for (size_t i = 0; i < model->program.entry_points.count; i++) {
        Fit fit = fit_of(model->functions[i].entry, inputs, count);
        if (fit > best) {
            best = fit;
            found = &model->functions[i];
            rival = NULL;
        } else if (found && fit == best && !rival) {
            rival = &model->functions[i];
        }
    }
    if (rival) {
        vkm_fail(status, VKM_ERROR_INPUT, "these inputs fit %s and %s: choose one by its name",
                 found->entry->name, rival->entry->name);
    } else if (!found) {
        vkm_fail(status, VKM_ERROR_INPUT, "no entry point takes (");
        vkm_append_types(status, inputs, count);
        vkm_append(status, ")");
        append_entry_points(status, &model->program);
    }
    return rival ? NULL : found;
}

bool vkm_must_widen(const Tensor *tensor, const vkm_tensor *given) {
    return tensor->item_size == 8 && !strcmp(tensor->dtype, "int64") && !strcmp(given->dtype, "int32");
}

void vkm_copy_elements(uint8_t *destination, const Tensor *tensor, const vkm_tensor *given) {
    if (vkm_must_widen(tensor, given)) {
        for (size_t i = 0; i < given->size / sizeof(int32_t); i++) {
            int32_t narrow;
            memcpy(&narrow, (const uint8_t *)given->data + i * sizeof narrow, sizeof narrow);
            int64_t wide = narrow;
            memcpy(destination + i * sizeof wide, &wide, sizeof wide);
        }
    } else if (given->size > 0) {
        memcpy(destination, given->data, given->size);
    }
}

LoadedEntryPoint *vkm_match(vkm_status *status, const vkm_model *model, const char *name,
                            const vkm_tensor *inputs, size_t count) {
    if (!vkm_check_fields(status, "input", inputs, count))
        return NULL;
    LoadedEntryPoint *function =
        name ? find_named(status, model, name) : find_fitting(status, model, inputs, count);
    return function && check_inputs(status, function->entry, inputs, count) ? function : NULL;
}
