#include "archive.h"

#include <stdlib.h>
#include <string.h>

/* The fixed sizes of ZIP's records. */
enum { LOCAL_HEADER = 30, DIRECTORY_ENTRY = 46, END_32 = 22, LOCATOR_64 = 20, END_64 = 56 };
enum { LONGEST_COMMENT = 0xFFFF, NEWEST_ZIP_VERSION = 63, ZIP64_FIELD = 1 };

/* What the directory says of a member. */
typedef struct Listing {
    uint64_t size, stored_size, offset;
    uint32_t crc;
} Listing;

static bool corrupted(vkm_status *status) {
    return FAIL(status, VKM_ERROR_ARTIFACT, "it is truncated or corrupted");
}

static bool slice(Bytes whole, uint64_t offset, uint64_t size, Bytes *part) {
    if (offset > whole.size || size > whole.size - offset)
        return false;
    *part = (Bytes){whole.data + offset, (size_t)size};
    return true;
}

/* Moves the first bytes of `rest` to `part`. */
static bool take(Bytes *rest, uint64_t size, Bytes *part) {
    return slice(*rest, 0, size, part) && slice(*rest, size, rest->size - size, rest);
}

/* The record at an offset, if it is all there and has this signature. */
static const uint8_t *record(Bytes whole, uint64_t offset, size_t size, const char *signature) {
    Bytes found;
    return slice(whole, offset, size, &found) && !memcmp(found.data, signature, 4) ? found.data : NULL;
}

static bool find_directory(Bytes file, Bytes *directory) {
    for (size_t comment = 0; comment <= LONGEST_COMMENT && comment + END_32 <= file.size; comment++) {
        uint64_t at = file.size - END_32 - comment;
        const uint8_t *end = record(file, at, END_32, "PK\5\6");
        if (!end)
            continue;
        uint64_t size = vkm_little_endian(end + 12, 4);
        uint64_t offset = vkm_little_endian(end + 16, 4);
        if (record(file, at - LOCATOR_64, LOCATOR_64, "PK\6\7")) {
            at -= LOCATOR_64 + END_64;
            end = record(file, at, END_64, "PK\6\6");
            if (!end)
                return false;
            size = vkm_little_endian(end + 40, 8);
            offset = vkm_little_endian(end + 48, 8);
        }
        return slice(file, offset, size, directory) && offset + size == at;
    }
    return false;
}

/* A number that is too large for its place has all its bits set there, and lies in an extra field. */
static bool widen(Bytes fields, Listing *listing) {
    Bytes head, body, word;
    while (take(&fields, 4, &head)) {
        if (!take(&fields, vkm_little_endian(head.data + 2, 2), &body))
            return false;
        uint64_t *numbers[] = {&listing->size, &listing->stored_size, &listing->offset};
        for (size_t i = 0; i < COUNT(numbers) && vkm_little_endian(head.data, 2) == ZIP64_FIELD; i++) {
            if (*numbers[i] != UINT32_MAX)
                continue;
            if (!take(&body, 8, &word))
                return false;
            *numbers[i] = vkm_little_endian(word.data, 8);
        }
    }
    return true;
}

static bool take_entry(Bytes *directory, Member *member, Listing *listing) {
    Bytes head, fields, comment;
    const uint8_t *entry = record(*directory, 0, DIRECTORY_ENTRY, "PK\1\2");
    if (!entry || entry[6] > NEWEST_ZIP_VERSION)
        return false;
    member->is_stored = vkm_little_endian(entry + 10, 2) == 0;
    listing->crc = (uint32_t)vkm_little_endian(entry + 16, 4);
    listing->stored_size = vkm_little_endian(entry + 20, 4);
    listing->size = vkm_little_endian(entry + 24, 4);
    listing->offset = vkm_little_endian(entry + 42, 4);
    return take(directory, DIRECTORY_ENTRY, &head) &&
           take(directory, vkm_little_endian(entry + 28, 2), &member->name) &&
           take(directory, vkm_little_endian(entry + 30, 2), &fields) &&
           take(directory, vkm_little_endian(entry + 32, 2), &comment) && widen(fields, listing);
}

static int compare_bytes(Bytes a, Bytes b) {
    int order = memcmp(a.data, b.data, MIN(a.size, b.size));
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static int compare_members(const void *a, const void *b) {
    return compare_bytes(((const Member *)a)->name, ((const Member *)b)->name);
}

static bool find_contents(vkm_status *status, Bytes file, Listing listing, Member *member) {
    const uint8_t *header = record(file, listing.offset, LOCAL_HEADER, "PK\3\4");
    int length = (int)member->name.size;
    const char *text = (const char *)member->name.data;
    Bytes name;
    if (!header || !slice(file, listing.offset + LOCAL_HEADER, vkm_little_endian(header + 26, 2), &name) ||
        compare_bytes(name, member->name) != 0)
        return corrupted(status);
    uint64_t start = listing.offset + LOCAL_HEADER + name.size + vkm_little_endian(header + 28, 2);
    if (!slice(file, start, listing.size, &member->contents) ||
        vkm_checksum(0, member->contents.data, member->contents.size) != listing.crc)
        return FAIL(status, VKM_ERROR_ARTIFACT, "it is corrupted: %.*s does not match its checksum", length,
                    text);
    return true;
}

bool vkm_read_archive(vkm_status *status, Pool *pool, Bytes file, Archive *archive) {
    Bytes directory;
    if (!record(file, 0, 4, "PK\3\4"))
        return FAIL(status, VKM_ERROR_ARTIFACT, file.size ? "it is another kind of file" : "it is empty");
    if (!find_directory(file, &directory))
        return corrupted(status);
    if (!ALLOCATE(status, pool, archive->members, directory.size / DIRECTORY_ENTRY))
        return false;
    /* Members that overlap could make a small file take hours to check. */
    uint64_t unclaimed = file.size;
    for (archive->count = 0; directory.size > 0; archive->count++) {
        Member member = {{NULL, 0}, {NULL, 0}, false};
        Listing listing;
        if (!take_entry(&directory, &member, &listing))
            return corrupted(status);
        if (member.is_stored) {
            if (listing.size > unclaimed)
                return corrupted(status);
            if (!find_contents(status, file, listing, &member))
                return false;
            unclaimed -= listing.size;
        }
        archive->members[archive->count] = member;
    }
    qsort(archive->members, archive->count, sizeof(Member), compare_members);
    return true;
}

static const Member *find_member(const Archive *archive, const char *name) {
    Member key = {{(const uint8_t *)name, strlen(name)}, {NULL, 0}, false};
    return bsearch(&key, archive->members, archive->count, sizeof(Member), compare_members);
}

bool vkm_has_member(const Archive *archive, const char *name) {
    return find_member(archive, name) != NULL;
}

bool vkm_read_member(vkm_status *status, const Archive *archive, const char *name, Bytes *contents) {
    const Member *member = find_member(archive, name);
    if (!member)
        return FAIL(status, VKM_ERROR_ARTIFACT, "it is corrupted: %s is missing", name);
    if (!member->is_stored)
        return FAIL(status, VKM_ERROR_ARTIFACT,
                    "%s is compressed or corrupted: members must be stored as they are", name);
    *contents = member->contents;
    return true;
}
