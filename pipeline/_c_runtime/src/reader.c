#include "reader.h"

#include <string.h>

void vkm_refuse_program(Reader *reader, const char *fault) {
    vkm_fail(reader->status, VKM_ERROR_ARTIFACT, "its program %s", fault);
    reader->rest.size = 0;
}

const uint8_t *vkm_read_bytes(Reader *reader, uint64_t size) {
    const uint8_t *start = reader->rest.data;
    if (size > reader->rest.size) {
        vkm_refuse_program(reader, "is cut short");
        return NULL;
    }
    reader->rest = (Bytes){start + size, reader->rest.size - (size_t)size};
    return start;
}

Word vkm_read_signed(Reader *reader) {
    const uint8_t *bytes = vkm_read_bytes(reader, WORD_BYTES);
    return bytes ? (Word)vkm_little_endian(bytes, WORD_BYTES) : 0;
}

Word vkm_read_number(Reader *reader) {
    Word word = vkm_read_signed(reader);
    if (word >= 0)
        return word;
    vkm_refuse_program(reader, "has a negative word in place of a whole number");
    return 0;
}

int vkm_read_choice(Reader *reader, int count, const char *fault) {
    Word word = vkm_read_number(reader);
    if (word < count)
        return (int)word;
    vkm_refuse_program(reader, fault);
    return 0;
}

bool vkm_read_flag(Reader *reader) {
    return vkm_read_choice(reader, 2, "has a flag that is not a bool");
}

void *vkm_start_list(Reader *reader, size_t *count, size_t item_size) {
    Word length = vkm_read_number(reader);
    if ((uint64_t)length > reader->rest.size / WORD_BYTES)
        vkm_refuse_program(reader, "is cut short");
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

const char *vkm_read_text(Reader *reader) {
    uint64_t length = (uint64_t)vkm_read_number(reader);
    int padding = WORD_BYTES - (int)(length % WORD_BYTES);
    const uint8_t *text = vkm_read_bytes(reader, length + (uint64_t)padding);
    if (!text)
        return "";
    if (vkm_little_endian(text + length, padding) != 0 || strlen((const char *)text) != length)
        vkm_refuse_program(reader, "has a text with no end, or an early one");
    else if (!is_utf8(text, text + length))
        vkm_refuse_program(reader, "has a text that is not UTF-8");
    else
        return (const char *)text;
    return "";
}
