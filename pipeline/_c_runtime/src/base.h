/* What every file uses: failures, and memory that is freed all at once.
 *
 * A function that can fail takes a status, and returns false or null once it has filled that in. */

#ifndef VKM_BASE_H
#define VKM_BASE_H

#include <stdbool.h>
#include <stdio.h>

#include "tables.h"
#include "vkm.h"

#if defined(__MINGW_PRINTF_FORMAT)
#define FORMATS(at) __attribute__((format(__MINGW_PRINTF_FORMAT, at, (at) + 1)))
#elif defined(__GNUC__)
#define FORMATS(at) __attribute__((format(printf, at, (at) + 1)))
#else
#define FORMATS(at)
#endif

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define FAIL(status, ...) (vkm_fail(status, __VA_ARGS__), false)

/* A number of the artifact, which `%lld` prints on every system. */
typedef long long Word;

typedef struct Bytes {
    const uint8_t *data;
    size_t size;
} Bytes;

/* Only the first failure is kept, since later ones follow from it. */
FORMATS(3) void vkm_fail(vkm_status *status, vkm_code code, const char *format, ...);
FORMATS(2) void vkm_append(vkm_status *status, const char *format, ...);
vkm_status vkm_null_argument(const char *function);

/* A list of allocations. An empty one is null. */
typedef union Block *Pool;

/* Zeros, which last as long as the pool. */
void *vkm_allocate(vkm_status *status, Pool *pool, size_t count, size_t size);
/* A copy of `size` bytes of text, with a zero after them. */
char *vkm_copy_text(vkm_status *status, Pool *pool, const void *text, size_t size);
void vkm_free_pool(Pool pool);

#define ALLOCATE(status, pool, pointer, count)                                                               \
    (((pointer) = vkm_allocate(status, pool, count, sizeof *(pointer))) != NULL)

uint64_t vkm_little_endian(const uint8_t *bytes, int size);

/* ZIP's CRC-32, carried on from `crc`, which is 0 at the start. */
uint32_t vkm_checksum(uint32_t crc, const void *data, size_t size);

#endif
