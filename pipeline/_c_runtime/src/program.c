#include "program.h"

#include <string.h>

static size_t item_size(const char *dtype) {
    static const struct {
        const char *name;
        size_t size;
    } types[] = {ITEM_SIZES};
    for (size_t i = 0; i < COUNT(types); i++)
        if (!strcmp(dtype, types[i].name))
            return types[i].size;
    return 0;
}

static void set_item_sizes(TensorList tensors) {
    EACH (Tensor, tensor, tensors)
        tensor->item_size = item_size(tensor->dtype);
}

bool vkm_parse_program(vkm_status *status, Pool *pool, Bytes flat, Word version, Program *program) {
    uint8_t *copy;
    if (!ALLOCATE(status, pool, copy, flat.size))
        return false;
    flat.data = memcpy(copy, flat.data, flat.size);
    Reader reader = {status, pool, flat, version};
    const uint8_t *magic = vkm_read_bytes(&reader, WORD_BYTES);
    if (!magic || memcmp(magic, PROGRAM_MAGIC, WORD_BYTES) != 0 || vkm_read_signed(&reader) != version)
        return FAIL(status, VKM_ERROR_ARTIFACT, "its program is not of format version %lld", version);
    *program = vkm_read_program(&reader);
    program->flat = flat;
    program->version = version;
    READ_LIST(&reader, program->buffers_with_data, vkm_read_number);
    if (reader.rest.size > 0)
        vkm_refuse_program(&reader, "is followed by other bytes");
    if (status->code != VKM_OK)
        return false;
    set_item_sizes(program->state);
    EACH (const EntryPoint, entry, program->entry_points) {
        set_item_sizes(entry->inputs);
        set_item_sizes(entry->outputs);
    }
    return true;
}

uint64_t vkm_most_bytes(const Tensor *tensor) {
    uint64_t bytes = tensor->item_size;
    EACH (const Word, size, tensor->shape)
        bytes *= (uint64_t)*size;
    return bytes;
}

const Tensor *vkm_state_named(const Program *program, const char *name) {
    EACH (const Tensor, piece, program->state)
        if (!strcmp(piece->name, name))
            return piece;
    return NULL;
}

const Tensor *vkm_random_state(const Program *program) {
    const Tensor *piece = vkm_state_named(program, RANDOM_STATE);
    bool fits =
        piece && !strcmp(piece->dtype, "uint32") && piece->shape.count == 1 && *piece->shape.items == 4;
    return fits ? piece : NULL;
}

const Range *vkm_range_of(const Tensor *tensor, size_t axis) {
    EACH (const Range, range, tensor->ranges)
        if (range->axis == (Word)axis)
            return range;
    return NULL;
}
