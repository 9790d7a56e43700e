/* The framing between the daemon and an agent; base/protocol.h gives the frames their meaning.
 *
 * A frame is a header, a fixed part and a tail, in the machine's byte order. A fixed part is a struct that only ever
 * grows at its end: a reader ignores what it does not know and takes what is missing as zero. That lets a new daemon
 * adopt old agents. A tail is data, or a run of NUL-terminated strings. */
#pragma once

#include "base/buffer.h"

#include <stdbool.h>
#include <sys/types.h>

enum {
    FRAME_MAX = 5 << 20,        /* a whole request fits */
    FRAME_DATA_MAX = 128 << 10, /* of a tail that is data */
    FRAME_WINDOW = 512 << 10,   /* each direction of a channel starts with this much credit */
};

struct frame_header {
    uint32_t tail_size;
    uint32_t channel;
    uint16_t type;
    uint16_t fixed_size;
};

/* Borrows its bytes. */
struct frame {
    uint32_t channel;
    uint16_t type;
    const void *fixed;
    size_t fixed_size;
    const void *tail;
    size_t tail_size;
};

/* In a frame's initialiser. */
#define FRAME_FIXED(value) .fixed = &(value), .fixed_size = sizeof(value)
#define FRAME_TAIL(buffer) .tail = buffer_data(buffer), .tail_size = buffer_size(buffer)

/* Returns the size of the frame at the front of the bytes, 0 if it is not whole yet, or -EBADMSG if it is too big. */
ssize_t frame_parse(struct frame *out, const void *bytes, size_t size);
struct frame_header frame_header_of(const struct frame *frame);
void frame_append(struct buffer *to, const struct frame *frame);
/* Zeroes whatever the frame's fixed part does not cover. */
void frame_fixed(void *out, size_t size, const struct frame *frame);
/* The credit that a frame uses up. Small ones are rounded up, since each costs its receiver some bookkeeping. */
int64_t frame_cost(const struct frame *frame);

/* Takes the next string off the tail. When there is none, returns NULL. */
const char *frame_next_string(struct frame *frame);
/* For building a tail. The bytes hold no NUL. */
void frame_add_string(struct buffer *tail, const void *bytes, size_t size);
void frame_add_text(struct buffer *tail, const char *text);
