/* ZIP files whose members are stored whole, so that they can be used where they lie. */

#ifndef VKM_ARCHIVE_H
#define VKM_ARCHIVE_H

#include "base.h"

typedef struct Member {
    Bytes name;
    Bytes contents; /* Empty unless it is stored. */
    bool is_stored;
} Member;

typedef struct Archive {
    size_t count;
    Member *members; /* Sorted by name. */
} Archive;

/* Lists the members, and checks each against its checksum. */
bool vkm_read_archive(vkm_status *status, Pool *pool, Bytes file, Archive *archive);
bool vkm_has_member(const Archive *archive, const char *name);
bool vkm_read_member(vkm_status *status, const Archive *archive, const char *name, Bytes *contents);

#endif
