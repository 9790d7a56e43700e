#include "cli/unicode.h"

#include "cli/allocate.h"

#include <stdbool.h>
#include <stdint.h>

#define ILL_FORMED UINT32_MAX

/* Decodes the character at the front, or steps over the longest run of bytes that could have begun one. */
static size_t decode(uint32_t *point, const char *bytes, size_t size) {
    uint8_t first = (uint8_t)bytes[0];
    *point = first < 0x80 ? first : ILL_FORMED;
    if (first < 0xc2 || first > 0xf4) return 1;
    size_t length = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    /* The second byte's range shuts out overlong forms, surrogates, and what lies past U+10FFFF. */
    uint8_t low = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
    uint8_t high = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
    uint32_t value = first & (0x7fU >> length);
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf) {
        if (i == size || (uint8_t)bytes[i] < low || (uint8_t)bytes[i] > high) return i;
        value = value << 6 | ((uint8_t)bytes[i] & 0x3f);
    }
    *point = value;
    return length;
}

char *unicode_repair(size_t *repaired_size, const char *bytes, size_t size) {
    struct text_builder b;
    text_builder_begin(&b);
    size_t copied = 0;
    for (size_t at = 0, length; at < size; at += length) {
        uint32_t point;
        length = decode(&point, bytes + at, size - at);
        if (point != ILL_FORMED) continue;
        fwrite(bytes + copied, 1, at - copied, b.stream);
        fputs("\xef\xbf\xbd", b.stream);
        copied = at + length;
    }
    if (copied < size) fwrite(bytes + copied, 1, size - copied, b.stream);
    text_builder_end(&b);
    *repaired_size = b.size;
    return b.data;
}

static bool is_harmless(uint32_t point) {
    bool is_control = point < 0x20 || (point >= 0x7f && point < 0xa0);
    bool breaks_or_reorders = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
    return point != ILL_FORMED && !is_control && !breaks_or_reorders;
}

char *unicode_escape(const char *bytes, size_t size) {
    struct text_builder b;
    text_builder_begin(&b);
    for (size_t at = 0; at < size;) {
        uint32_t point;
        size_t end = at + decode(&point, bytes + at, size - at);
        for (; at < end; at++) {
            if (is_harmless(point))
                fputc(bytes[at], b.stream);
            else
                fprintf(b.stream, "\\x%02x", (uint8_t)bytes[at]);
        }
    }
    return text_builder_end(&b);
}

size_t unicode_length(const char *text) {
    size_t length = 0;
    for (; *text; text++) length += (*text & 0xc0) != 0x80;
    return length;
}
