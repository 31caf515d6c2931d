#include "npy.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
#define DAMAGED "its header is damaged"

enum { MAGIC_BYTES = 6, MOST_HEADER_BYTES = 10000, ALIGNMENT = 64 };

/* numpy's code for a type is its kind and then its bytes. The last three hold the types of ml_dtypes. */
static const struct {
    const char *code, *name;
} types[] = {
    {"b1", "bool"},    {"i1", "int8"},    {"u1", "uint8"}, {"i2", "int16"},  {"u2", "uint16"},
    {"i4", "int32"},   {"u4", "uint32"},  {"i8", "int64"}, {"u8", "uint64"}, {"f2", "float16"},
    {"f4", "float32"}, {"f8", "float64"}, {"V1", "void8"}, {"V2", "void16"}, {"f1", "void8"},
};

/* How the elements lie in a file. */
typedef struct Order {
    size_t item_size;
    bool is_big_endian, is_column_major;
} Order;

static const char *code_of(const char *dtype) {
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (!strcmp(dtype, types[i].name))
            return types[i].code;
    return NULL;
}

const char *npy_saved_type(const char *dtype) {
    if (code_of(dtype))
        return dtype;
    return strcmp(dtype, "bfloat16") ? "void8" : "void16";
}

/* The header is a Python dictionary, in either kind of quotes. */
static const char *value_of(const char *header, const char *key) {
    const char *found = strstr(header, key);
    const char *colon = found ? strchr(found, ':') : NULL;
    return colon ? colon + 1 + strspn(colon + 1, " ") : "";
}

static const char *parse_type(const char *text, vkm_tensor *tensor, Order *order) {
    for (size_t i = 0; i < sizeof types / sizeof *types && strlen(text) > 4; i++) {
        if (text[0] == text[4] && strchr("<>|=", text[1]) && !strncmp(text + 2, types[i].code, 2)) {
            tensor->dtype = types[i].name;
            order->item_size = (size_t)(text[3] - '0');
            order->is_big_endian = text[1] == '>';
            return NULL;
        }
    }
    return "its elements are not booleans, integers or floats of up to 64 bits";
}

static const char *parse_shape(const char *text, vkm_tensor *tensor, size_t item_size) {
    if (*text++ != '(')
        return DAMAGED;
    tensor->size = item_size;
    for (tensor->rank = 0; *(text += strspn(text, " ,L")) != ')'; tensor->rank++) {
        char *end;
        long long size = strtoll(text, &end, 10);
        if (end == text || size < 0)
            return DAMAGED;
        if (tensor->rank == VKM_MAX_RANK || (size > 0 && tensor->size > PTRDIFF_MAX / (uint64_t)size))
            return "it is too large";
        tensor->shape[tensor->rank] = size;
        tensor->size *= (size_t)size;
        text = end;
    }
    return NULL;
}

static const char *read_header(FILE *file, vkm_tensor *tensor, Order *order) {
    unsigned char start[MAGIC_BYTES + 2];
    unsigned char length[4] = {0};
    char header[MOST_HEADER_BYTES + 1] = "";
    if (fread(start, sizeof start, 1, file) != 1 || memcmp(start, MAGIC, MAGIC_BYTES) != 0)
        return ferror(file) ? strerror(errno) : "it is not a .npy file, as numpy.save writes one";
    if (fread(length, start[MAGIC_BYTES] == 1 ? 2 : 4, 1, file) != 1)
        return DAMAGED;
    size_t size = (size_t)length[1] << 8 | length[0];
    if (length[2] || length[3] || size > MOST_HEADER_BYTES || fread(header, size, 1, file) != 1)
        return DAMAGED;
    const char *is_fortran = value_of(header, "fortran_order");
    if (*is_fortran != 'T' && *is_fortran != 'F')
        return DAMAGED;
    order->is_column_major = *is_fortran == 'T';
    const char *fault = parse_type(value_of(header, "descr"), tensor, order);
    return fault ? fault : parse_shape(value_of(header, "shape"), tensor, order->item_size);
}

/* Where the element at a position of a column-major array lies in a row-major one. */
static size_t transposed(const vkm_tensor *tensor, size_t position) {
    size_t index = 0;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        size_t size = (size_t)tensor->shape[axis];
        index = index * size + position % size;
        position /= size;
    }
    return index;
}

static bool read_elements(FILE *file, const vkm_tensor *tensor, Order order, unsigned char *data) {
    if (!order.is_big_endian && !order.is_column_major)
        return fread(data, 1, tensor->size, file) == tensor->size;
    for (size_t i = 0; i < tensor->size / order.item_size; i++) {
        unsigned char item[8];
        unsigned char *place = data + order.item_size * (order.is_column_major ? transposed(tensor, i) : i);
        if (fread(item, order.item_size, 1, file) != 1)
            return false;
        for (size_t byte = 0; byte < order.item_size; byte++)
            place[byte] = item[order.is_big_endian ? order.item_size - 1 - byte : byte];
    }
    return true;
}

static const char *read_tensor(FILE *file, vkm_tensor *tensor) {
    Order order = {1, false, false};
    const char *fault = read_header(file, tensor, &order);
    if (fault)
        return fault;
    unsigned char *data = malloc(tensor->size + 1);
    tensor->data = data;
    if (!data)
        return "it is too large";
    return read_elements(file, tensor, order, data) ? NULL : "it is cut short";
}

const char *npy_read(const char *path, vkm_tensor *tensor) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return strerror(errno);
    const char *fault = read_tensor(file, tensor);
    fclose(file);
    return fault;
}

const char *npy_write(const char *path, const vkm_tensor *tensor) {
    /* Each of the sizes has at most ten digits. */
    char header[128 + 12 * VKM_MAX_RANK];
    const char *code = code_of(npy_saved_type(tensor->dtype));
    int length = snprintf(header, sizeof header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                          code[0] == 'V' || code[1] == '1' ? '|' : '<', code);
    for (size_t axis = 0; axis < tensor->rank; axis++)
        length += snprintf(header + length, sizeof header - (size_t)length, "%s%lld", axis ? ", " : "",
                           (long long)tensor->shape[axis]);
    length +=
        snprintf(header + length, sizeof header - (size_t)length, "%s), }", tensor->rank == 1 ? "," : "");
    /* Spaces and a line's end bring the data to a multiple of the alignment. */
    int before = MAGIC_BYTES + 4;
    int padded = ((before + length) / ALIGNMENT + 1) * ALIGNMENT - before;

    FILE *file = fopen(path, "wb");
    if (!file)
        return strerror(errno);
    bool is_whole =
        fprintf(file, MAGIC "%c%c%c%c%-*s\n", 1, 0, padded & 0xFF, padded >> 8, padded - 1, header) > 0 &&
        fwrite(tensor->data, 1, tensor->size, file) == tensor->size;
    return fclose(file) == 0 && is_whole ? NULL : strerror(errno);
}
