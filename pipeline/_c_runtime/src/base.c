#include "base.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* Heads each allocation, and aligns what follows for any type that we keep there. */
union Block {
    union Block *next;
    long double widest;
    uint64_t words[2];
};

static void append(vkm_status *status, const char *format, va_list arguments) {
    char *message = status->message;
    size_t length = strlen(message);
    size_t room = sizeof status->message - length;
    if (vsnprintf(message + length, room, format, arguments) < (int)room)
        return;
    /* Cuts between characters, since Java refuses a text that is not UTF-8. */
    size_t end = sizeof status->message - sizeof "...";
    while (end > 0 && (message[end] & 0xC0) == 0x80)
        end--;
    memset(message + end, '.', sizeof status->message - 1 - end);
}

void vkm_fail(vkm_status *status, vkm_code code, const char *format, ...) {
    if (status->code != VKM_OK)
        return;
    va_list arguments;
    va_start(arguments, format);
    status->code = code;
    append(status, format, arguments);
    va_end(arguments);
}

void vkm_append(vkm_status *status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append(status, format, arguments);
    va_end(arguments);
}

vkm_status vkm_null_argument(const char *function) {
    vkm_status status = {VKM_OK, ""};
    vkm_fail(&status, VKM_ERROR_USAGE, "%s was given a null pointer", function);
    return status;
}

void *vkm_allocate(vkm_status *status, Pool *pool, size_t count, size_t size) {
    bool fits = count <= (PTRDIFF_MAX - sizeof(union Block)) / size;
    union Block *block = fits ? calloc(1, sizeof *block + count * size) : NULL;
    if (!block) {
        vkm_fail(status, VKM_ERROR_MEMORY, "the host ran out of memory");
        return NULL;
    }
    block->next = *pool;
    *pool = block;
    return block + 1;
}

char *vkm_copy_text(vkm_status *status, Pool *pool, const void *text, size_t size) {
    char *copy;
    return ALLOCATE(status, pool, copy, size + 1) ? memcpy(copy, text, size) : NULL;
}

void vkm_free_pool(Pool pool) {
    while (pool) {
        Pool next = pool->next;
        free(pool);
        pool = next;
    }
}

uint64_t vkm_little_endian(const uint8_t *bytes, int size) {
    uint64_t value = 0;
    while (size-- > 0)
        value = value << 8 | bytes[size];
    return value;
}

uint32_t vkm_checksum(uint32_t crc, const void *data, size_t size) {
    /* tables[n][b] is the remainder of byte b and n zeros, so eight bytes can be taken at a time. */
    uint32_t tables[8][256];
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 8; bit++)
            remainder = remainder >> 1 ^ (remainder & 1 ? 0xEDB88320 : 0);
        tables[0][byte] = remainder;
    }
    for (int n = 1; n < 8; n++)
        for (int byte = 0; byte < 256; byte++)
            tables[n][byte] = tables[n - 1][byte] >> 8 ^ tables[0][tables[n - 1][byte] & 0xFF];

    const uint8_t *at = data;
    crc = ~crc;
    for (; size >= 8; size -= 8, at += 8)
        crc = tables[7][at[0] ^ (crc & 0xFF)] ^ tables[6][at[1] ^ (crc >> 8 & 0xFF)] ^
              tables[5][at[2] ^ (crc >> 16 & 0xFF)] ^ tables[4][at[3] ^ crc >> 24] ^ tables[3][at[4]] ^
              tables[2][at[5]] ^ tables[1][at[6]] ^ tables[0][at[7]];
    for (; size > 0; size--, at++)
        crc = crc >> 8 ^ tables[0][*at ^ (crc & 0xFF)];
    return ~crc;
}
