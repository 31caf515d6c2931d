/* The values that program.bin is made of. After a failure every read gives zero, so only the end needs to
 * ask. */

#ifndef VKM_READER_H
#define VKM_READER_H

#include "base.h"

enum { WORD_BYTES = 8 };

#define LIST(type)                                                                                           \
    struct {                                                                                                 \
        size_t count;                                                                                        \
        type *items;                                                                                         \
    }
/* Visits the items of a list, through a pointer. */
#define EACH(type, item, list) for (type *item = (list).items; item < (list).items + (list).count; item++)

typedef LIST(Word) WordList;
typedef LIST(const char *) TextList;

typedef struct Reader {
    vkm_status *status;
    Pool *pool;
    Bytes rest;
    Word version;
} Reader;

/* Fails with "its program " and then `fault`. */
void vkm_refuse_program(Reader *reader, const char *fault);

/* Null if fewer are left. */
const uint8_t *vkm_read_bytes(Reader *reader, uint64_t size);
Word vkm_read_signed(Reader *reader);
Word vkm_read_number(Reader *reader);
/* A number below `count`. */
int vkm_read_choice(Reader *reader, int count, const char *fault);
bool vkm_read_flag(Reader *reader);
/* The text is not copied. */
const char *vkm_read_text(Reader *reader);
/* Reads a list's length, and allocates its items. */
void *vkm_start_list(Reader *reader, size_t *count, size_t item_size);

#define READ_LIST(reader, list, read_item)                                                                   \
    do {                                                                                                     \
        (list).items = vkm_start_list(reader, &(list).count, sizeof *(list).items);                          \
        for (size_t i = 0; i < (list).count; i++)                                                            \
            (list).items[i] = read_item(reader);                                                             \
    } while (0)

#endif
