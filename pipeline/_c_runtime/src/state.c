/* Reading, setting and resetting a model's state. */

#include <string.h>

#include "model.h"

/* What `vkm_model_state` allocates. The caller sees its first member. */
typedef struct Snapshot {
    vkm_state state;
    Pool pool;
} Snapshot;

bool vkm_require_whole_state(vkm_status *status, const vkm_model *model) {
    return !model->is_state_torn ||
           FAIL(status, VKM_ERROR_USAGE,
                "an earlier call failed while it changed the model's state: call vkm_model_reset first, or "
                "vkm_model_set_state with all of it");
}

static bool read_piece(vkm_status *status, vkm_model *model, Pool *pool, const Tensor *piece,
                       vkm_tensor *copy) {
    uint8_t *data;
    copy->dtype = vkm_copy_text(status, pool, piece->dtype, strlen(piece->dtype));
    copy->rank = piece->shape.count;
    for (size_t axis = 0; axis < copy->rank; axis++)
        copy->shape[axis] = piece->shape.items[axis];
    copy->size = (size_t)vkm_most_bytes(piece);
    if (!copy->dtype || !ALLOCATE(status, pool, data, copy->size))
        return false;
    copy->data = data;
    return vkm_read_buffer(status, model, &model->buffers[piece->span.buffer], (uint64_t)piece->span.offset,
                           data, copy->size);
}

static bool read_state(vkm_status *status, vkm_model *model, Snapshot *snapshot) {
    TensorList pieces = model->program.state;
    const char **names;
    vkm_tensor *tensors;
    if (!ALLOCATE(status, &snapshot->pool, names, pieces.count) ||
        !ALLOCATE(status, &snapshot->pool, tensors, pieces.count))
        return false;
    for (size_t i = 0; i < pieces.count; i++) {
        const Tensor *piece = &pieces.items[i];
        names[i] = vkm_copy_text(status, &snapshot->pool, piece->name, strlen(piece->name));
        if (!names[i] || !read_piece(status, model, &snapshot->pool, piece, &tensors[i]))
            return false;
    }
    snapshot->state = (vkm_state){pieces.count, names, tensors};
    return true;
}

vkm_status vkm_model_state(vkm_model *model, vkm_state **state) {
    vkm_status status = {VKM_OK, ""};
    Pool pool = NULL;
    Snapshot *snapshot;
    if (state)
        *state = NULL;
    if (!model || !state)
        return vkm_null_argument(__func__);
    if (!vkm_require_whole_state(&status, model) || !ALLOCATE(&status, &pool, snapshot, 1))
        return status;
    snapshot->pool = pool;
    if (read_state(&status, model, snapshot))
        *state = &snapshot->state;
    else
        vkm_state_free(&snapshot->state);
    return status;
}

void vkm_state_free(vkm_state *state) {
    if (state)
        vkm_free_pool(((Snapshot *)state)->pool);
}

static bool refuse_name(vkm_status *status, TensorList pieces, const char *name) {
    vkm_fail(status, VKM_ERROR_INPUT, "there is no state named '%s'. The model has %s", name,
             pieces.count ? "" : "none");
    EACH (const Tensor, piece, pieces)
        vkm_append(status, "%s%s", piece == pieces.items ? "" : ", ", piece->name);
    return false;
}

/* Fills in the next bytes of each piece that is given. Those of the others stay null. */
static bool check_state(vkm_status *status, Pool *scratch, const Program *program, const vkm_state *state,
                        Bytes *next) {
    if (!vkm_check_fields(status, "state", state->tensors, state->count))
        return false;
    for (size_t i = 0; i < state->count; i++) {
        const vkm_tensor *given = &state->tensors[i];
        if (!state->names[i])
            return FAIL(status, VKM_ERROR_USAGE, "state %zu has no name", i);
        const Tensor *piece = vkm_state_named(program, state->names[i]);
        if (!piece)
            return refuse_name(status, program->state, state->names[i]);
        Bytes *bytes = &next[piece - program->state.items];
        if (bytes->data)
            return FAIL(status, VKM_ERROR_INPUT, "state '%s' is given twice", piece->name);
        if (!vkm_check_tensor(status, "state", piece, given))
            return false;
        *bytes = (Bytes){given->data, (size_t)vkm_most_bytes(piece)};
        if (vkm_must_widen(piece, given) || !given->data) {
            uint8_t *copy;
            if (!ALLOCATE(status, scratch, copy, bytes->size))
                return false;
            vkm_copy_elements(copy, piece, given);
            bytes->data = copy;
        }
    }
    return true;
}

vkm_status vkm_model_set_state(vkm_model *model, const vkm_state *state) {
    vkm_status status = {VKM_OK, ""};
    Pool scratch = NULL;
    Bytes *next;
    if (!model || !state || (state->count > 0 && (!state->names || !state->tensors)))
        return vkm_null_argument(__func__);
    TensorList pieces = model->program.state;
    if (ALLOCATE(&status, &scratch, next, pieces.count) &&
        check_state(&status, &scratch, &model->program, state, next) &&
        (state->count == pieces.count || vkm_require_whole_state(&status, model))) {
        for (size_t i = 0; i < pieces.count && status.code == VKM_OK; i++) {
            Span span = pieces.items[i].span;
            vkm_write_buffer(&status, model, &model->buffers[span.buffer], (uint64_t)span.offset, next[i]);
        }
        model->is_state_torn = status.code != VKM_OK;
    }
    vkm_free_pool(scratch);
    return status;
}

vkm_status vkm_model_seed(vkm_model *model, uint64_t seed) {
    if (!model)
        return vkm_null_argument(__func__);
    const uint32_t words[] = {(uint32_t)seed, (uint32_t)(seed >> 32), 0, 0};
    const vkm_tensor tensor = {"uint32", 1, {COUNT(words)}, words, sizeof words};
    const char *name = RANDOM_STATE;
    return vkm_model_set_state(model,
                               &(vkm_state){vkm_random_state(&model->program) ? 1 : 0, &name, &tensor});
}

vkm_status vkm_model_reset(vkm_model *model) {
    vkm_status status = {VKM_OK, ""};
    if (!model)
        return vkm_null_argument(__func__);
    for (size_t i = 0; i < model->program.buffers.count && status.code == VKM_OK; i++)
        if (model->program.buffers.items[i].kind == STATE)
            vkm_initialize_buffer(&status, model, &model->buffers[i], model->initial_data[i]);
    model->is_state_torn = status.code != VKM_OK;
    return status;
}
