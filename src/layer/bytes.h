/* Tests on bytes that are not text. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline bool bytes_are_zero(const void *data, size_t size) {
    const uint8_t *bytes = data;
    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static inline bool bytes_have_at(const void *data, size_t size, size_t offset, const char *mark) {
    return size >= offset + strlen(mark) && memcmp((const char *)data + offset, mark, strlen(mark)) == 0;
}
