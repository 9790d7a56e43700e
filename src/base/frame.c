#include "base/frame.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

enum { COST_OF_BOOKKEEPING = 256 };

ssize_t frame_parse(struct frame *out, const void *bytes, size_t size) {
    struct frame_header header;
    if (size < sizeof header) return 0;
    memcpy(&header, bytes, sizeof header);
    size_t total = sizeof header + header.fixed_size + (size_t)header.tail_size;
    if (total > FRAME_MAX) return -EBADMSG;
    if (size < total) return 0;
    const uint8_t *fixed = (const uint8_t *)bytes + sizeof header;
    *out = (struct frame){.channel = header.channel,
                          .type = header.type,
                          .fixed = fixed,
                          .fixed_size = header.fixed_size,
                          .tail = fixed + header.fixed_size,
                          .tail_size = header.tail_size};
    return (ssize_t)total;
}

struct frame_header frame_header_of(const struct frame *frame) {
    assert(sizeof(struct frame_header) + frame->fixed_size + frame->tail_size <= FRAME_MAX);
    return (struct frame_header){(uint32_t)frame->tail_size, frame->channel, frame->type, (uint16_t)frame->fixed_size};
}

void frame_append(struct buffer *to, const struct frame *frame) {
    struct frame_header header = frame_header_of(frame);
    buffer_append(to, &header, sizeof header);
    buffer_append(to, frame->fixed, frame->fixed_size);
    buffer_append(to, frame->tail, frame->tail_size);
}

void frame_fixed(void *out, size_t size, const struct frame *frame) {
    memset(out, 0, size);
    if (frame->fixed_size > 0) memcpy(out, frame->fixed, size < frame->fixed_size ? size : frame->fixed_size);
}

int64_t frame_cost(const struct frame *frame) {
    return (int64_t)(COST_OF_BOOKKEEPING + frame->fixed_size + frame->tail_size);
}

const char *frame_next_string(struct frame *frame) {
    const char *text = frame->tail;
    const char *end = frame->tail_size > 0 ? memchr(text, '\0', frame->tail_size) : NULL;
    if (!end) return NULL;
    frame->tail = end + 1;
    frame->tail_size -= (size_t)(end + 1 - text);
    return text;
}

void frame_add_string(struct buffer *tail, const void *bytes, size_t size) {
    buffer_append(tail, bytes, size);
    buffer_append(tail, "", 1);
}

void frame_add_text(struct buffer *tail, const char *text) {
    frame_add_string(tail, text, strlen(text));
}
