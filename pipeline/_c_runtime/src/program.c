/* Reads program.bin. After a failure every read gives zero, so only the end needs to ask. */

#include "program.h"

#include <string.h>

enum { WORD_BYTES = 8 };

typedef struct Reader {
    vkm_status *status;
    Pool *pool;
    Bytes rest;
    Word version;
} Reader;

#define READ_LIST(reader, list, read_item)                                                                   \
    do {                                                                                                     \
        (list).items = start_list(reader, &(list).count, sizeof *(list).items);                              \
        for (size_t i = 0; i < (list).count; i++)                                                            \
            (list).items[i] = read_item(reader);                                                             \
    } while (0)

static void refuse(Reader *reader, const char *fault) {
    vkm_fail(reader->status, VKM_ERROR_ARTIFACT, "its program %s", fault);
    reader->rest.size = 0;
}

static const uint8_t *read_bytes(Reader *reader, uint64_t size) {
    const uint8_t *start = reader->rest.data;
    if (size > reader->rest.size) {
        refuse(reader, "is cut short");
        return NULL;
    }
    reader->rest = (Bytes){start + size, reader->rest.size - (size_t)size};
    return start;
}

static Word read_signed(Reader *reader) {
    const uint8_t *bytes = read_bytes(reader, WORD_BYTES);
    return bytes ? (Word)vkm_little_endian(bytes, WORD_BYTES) : 0;
}

static Word read_number(Reader *reader) {
    Word word = read_signed(reader);
    if (word >= 0)
        return word;
    refuse(reader, "has a negative word in place of a whole number");
    return 0;
}

static int read_choice(Reader *reader, int count, const char *fault) {
    Word word = read_number(reader);
    if (word < count)
        return (int)word;
    refuse(reader, fault);
    return 0;
}

static bool read_flag(Reader *reader) {
    return read_choice(reader, 2, "has a flag that is not a bool");
}

static void *start_list(Reader *reader, size_t *count, size_t item_size) {
    Word length = read_number(reader);
    if ((uint64_t)length > reader->rest.size / WORD_BYTES)
        refuse(reader, "is cut short");
    bool is_sound = reader->status->code == VKM_OK;
    void *items = is_sound ? vkm_allocate(reader->status, reader->pool, (size_t)length, item_size) : NULL;
    *count = items ? (size_t)length : 0;
    return items;
}

/* The zero after a text ends any character that is cut short. */
static bool is_utf8(const uint8_t *at, const uint8_t *end) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    while (at < end) {
        uint32_t code = *at++;
        if (code < 0x80)
            continue;
        if (code < 0xC0 || code >= 0xF8)
            return false;
        int following = 1 + (code >= 0xE0) + (code >= 0xF0);
        code &= 0x3FU >> following;
        for (int i = 0; i < following; i++, at++) {
            if ((*at & 0xC0) != 0x80)
                return false;
            code = code << 6 | (*at & 0x3FU);
        }
        if (code < least[following] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
            return false;
    }
    return true;
}

static const char *read_text(Reader *reader) {
    uint64_t length = (uint64_t)read_number(reader);
    int padding = WORD_BYTES - (int)(length % WORD_BYTES);
    const uint8_t *text = read_bytes(reader, length + (uint64_t)padding);
    if (!text)
        return "";
    if (vkm_little_endian(text + length, padding) != 0 || strlen((const char *)text) != length)
        refuse(reader, "has a text with no end, or an early one");
    else if (!is_utf8(text, text + length))
        refuse(reader, "has a text that is not UTF-8");
    else
        return (const char *)text;
    return "";
}

static size_t item_size(const char *dtype) {
    static const struct {
        char name[15];
        uint8_t size;
    } types[] = {
        {"bool", 1},           {"int2", 1},    {"uint2", 1},         {"int4", 1},        {"uint4", 1},
        {"int8", 1},           {"uint8", 1},   {"int16", 2},         {"uint16", 2},      {"int32", 4},
        {"uint32", 4},         {"int64", 8},   {"uint64", 8},        {"float16", 2},     {"bfloat16", 2},
        {"float32", 4},        {"float64", 8}, {"float4_e2m1fn", 1}, {"float8_e5m2", 1}, {"float8_e4m3fn", 1},
        {"float8_e8m0fnu", 1},
    };
    for (size_t i = 0; i < COUNT(types); i++)
        if (!strcmp(dtype, types[i].name))
            return types[i].size;
    return 0;
}

static Buffer read_buffer(Reader *reader) {
    Buffer buffer;
    buffer.kind = (Kind)read_choice(reader, KIND_COUNT, "has a buffer of an unknown kind");
    buffer.size = read_number(reader);
    return buffer;
}

static Kernel read_kernel(Reader *reader) {
    Kernel kernel;
    kernel.workgroup = read_number(reader);
    kernel.subgroup = read_number(reader);
    return kernel;
}

static Span read_span(Reader *reader) {
    Span span;
    span.buffer = read_number(reader);
    span.offset = read_number(reader);
    span.size = read_number(reader);
    return span;
}

static Range read_range(Reader *reader) {
    Range range;
    range.axis = read_number(reader);
    range.name = read_text(reader);
    range.least = read_number(reader);
    range.formula = read_number(reader);
    return range;
}

static Tensor read_tensor(Reader *reader) {
    Tensor tensor;
    tensor.name = read_text(reader);
    tensor.dtype = read_text(reader);
    tensor.item_size = item_size(tensor.dtype);
    READ_LIST(reader, tensor.shape, read_number);
    tensor.span = read_span(reader);
    READ_LIST(reader, tensor.ranges, read_range);
    return tensor;
}

static Formula read_formula(Reader *reader) {
    Formula formula;
    formula.op = (Op)read_choice(reader, OP_COUNT, "has a formula with an unknown op");
    formula.left = read_signed(reader);
    formula.right = read_number(reader);
    return formula;
}

static Condition read_condition(Reader *reader) {
    Condition condition;
    condition.formula = read_number(reader);
    condition.message = read_text(reader);
    return condition;
}

static SizeWord read_size_word(Reader *reader) {
    SizeWord word;
    word.span = read_span(reader);
    word.formula = read_number(reader);
    return word;
}

static Check read_check(Reader *reader) {
    Check check;
    check.span = read_span(reader);
    check.message = read_text(reader);
    return check;
}

static Change read_change(Reader *reader) {
    Change change;
    change.input = read_number(reader);
    change.span = read_span(reader);
    return change;
}

static Binding read_binding(Reader *reader) {
    Binding binding;
    binding.span = read_span(reader);
    binding.writes = read_flag(reader);
    return binding;
}

static Dispatch read_dispatch(Reader *reader) {
    Dispatch dispatch;
    dispatch.kernel = read_number(reader);
    dispatch.barrier = read_flag(reader);
    READ_LIST(reader, dispatch.grid, read_number);
    READ_LIST(reader, dispatch.live_grid, read_number);
    dispatch.flops = read_number(reader);
    dispatch.bytes_moved = read_number(reader);
    READ_LIST(reader, dispatch.live_work, read_number);
    READ_LIST(reader, dispatch.bindings, read_binding);
    return dispatch;
}

static EntryPoint read_entry_point(Reader *reader) {
    EntryPoint entry = {0};
    entry.name = read_text(reader);
    READ_LIST(reader, entry.inputs, read_tensor);
    READ_LIST(reader, entry.outputs, read_tensor);
    READ_LIST(reader, entry.formulas, read_formula);
    READ_LIST(reader, entry.conditions, read_condition);
    READ_LIST(reader, entry.sizes, read_size_word);
    READ_LIST(reader, entry.checks, read_check);
    READ_LIST(reader, entry.dispatches, read_dispatch);
    if (reader->version >= 3)
        READ_LIST(reader, entry.changes, read_change);
    return entry;
}

bool vkm_parse_program(vkm_status *status, Pool *pool, Bytes flat, Word version, Program *program) {
    uint8_t *copy;
    if (!ALLOCATE(status, pool, copy, flat.size))
        return false;
    program->flat = (Bytes){memcpy(copy, flat.data, flat.size), flat.size};
    Reader reader = {status, pool, program->flat, version};
    const uint8_t *magic = read_bytes(&reader, WORD_BYTES);
    if (!magic || memcmp(magic, "vkm-flat", WORD_BYTES) != 0 || read_signed(&reader) != version)
        return FAIL(status, VKM_ERROR_ARTIFACT, "its program is not of format version %lld", version);
    program->version = version;
    program->target = read_text(&reader);
    READ_LIST(&reader, program->features, read_text);
    program->shared_memory = read_number(&reader);
    program->min_subgroup = read_number(&reader);
    READ_LIST(&reader, program->buffers, read_buffer);
    READ_LIST(&reader, program->kernels, read_kernel);
    READ_LIST(&reader, program->state, read_tensor);
    READ_LIST(&reader, program->entry_points, read_entry_point);
    READ_LIST(&reader, program->buffers_with_data, read_number);
    if (reader.rest.size > 0)
        refuse(&reader, "is followed by other bytes");
    return status->code == VKM_OK;
}

const Range *vkm_range_of(const Tensor *tensor, size_t axis) {
    EACH (const Range, range, tensor->ranges)
        if (range->axis == (Word)axis)
            return range;
    return NULL;
}
