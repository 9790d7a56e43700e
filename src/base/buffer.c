#include "base/buffer.h"

#include "base/memory.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_CAPACITY = 256 };

uint8_t *buffer_reserve(struct buffer *b, size_t size) {
    if (b->memory && b->capacity - b->end >= size) return b->memory + b->end;
    size_t held = buffer_size(b);
    /* Slide only when that frees as much as it copies, so that appending stays linear. */
    if (b->memory && b->start >= held) {
        memmove(b->memory, b->memory + b->start, held);
        b->start = 0;
        b->end = held;
    }
    if (!b->memory || b->capacity - b->end < size) {
        size_t doubled = b->capacity ? b->capacity * 2 : FIRST_CAPACITY;
        b->capacity = doubled > b->end + size ? doubled : b->end + size;
        b->memory = must_realloc(b->memory, b->capacity);
    }
    return b->memory + b->end;
}

void buffer_commit(struct buffer *b, size_t size) {
    assert(size <= b->capacity - b->end);
    b->end += size;
}

void buffer_append(struct buffer *b, const void *data, size_t size) {
    if (size == 0) return;
    memcpy(buffer_reserve(b, size), data, size);
    b->end += size;
}

void buffer_append_text(struct buffer *b, const char *text) {
    buffer_append(b, text, strlen(text));
}

void buffer_printf(struct buffer *b, const char *format, ...) {
    va_list args;
    va_start(args, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, args);
    va_end(args);
    va_start(args, format);
    vsnprintf((char *)buffer_reserve(b, length + 1), length + 1, format, args);
    va_end(args);
    buffer_commit(b, length);
}

void buffer_consume(struct buffer *b, size_t size) {
    assert(size <= buffer_size(b));
    b->start += size;
    if (b->start == b->end) b->start = b->end = 0;
}

void buffer_fini(struct buffer *b) {
    free(b->memory);
    *b = (struct buffer){0};
}
