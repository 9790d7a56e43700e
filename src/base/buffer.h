/* A byte queue that grows at the back and is consumed from the front. Zeroed means empty. Aborts without memory. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct buffer {
    uint8_t *memory;
    size_t start, end, capacity;
};

static inline size_t buffer_size(const struct buffer *b) {
    return b->end - b->start;
}

static inline uint8_t *buffer_data(const struct buffer *b) {
    return b->memory ? b->memory + b->start : NULL;
}

/* Room for `size` more bytes; buffer_commit then says how many were written there. May move the contents. */
uint8_t *buffer_reserve(struct buffer *b, size_t size);
void buffer_commit(struct buffer *b, size_t size);
void buffer_append(struct buffer *b, const void *data, size_t size);
void buffer_append_text(struct buffer *b, const char *text);
void buffer_printf(struct buffer *b, const char *format, ...) __attribute__((format(printf, 2, 3)));
void buffer_consume(struct buffer *b, size_t size);
/* Frees the memory and leaves an empty buffer. */
void buffer_fini(struct buffer *b);
#define AUTO_BUFFER __attribute__((cleanup(buffer_fini)))
