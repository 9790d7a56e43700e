/* Messages that are too large to travel whole: cuts them into fragments, and joins those. A carrier is a message of the
 * same type as the whole, with nothing but its field `fragment`. Nothing here aborts. */
#pragma once

#include "base/error.h"

#include <dsec/v1/calls.pb-c.h>
#include <stdbool.h>

enum { FRAGMENT_BYTES = 1 << 20, FRAGMENTED_BYTES_MAX = 128 << 20 };

/* Zeroed means that nothing is left. */
struct cutter {
    uint8_t *bytes;
    size_t size, offset;
};

/* Returns 0 if the message can travel whole, and 1 if the cutter now holds its encoding; or -E2BIG or -ENOMEM. */
int cutter_init(struct cutter *out, const void *message, dsec_error *err);
/* False if none is left. The fragment's data lasts until cutter_fini. */
bool cutter_next(Dsec__V1__Fragment *out, struct cutter *cutter);
void cutter_fini(struct cutter *cutter);
#define AUTO_CUTTER __attribute__((cleanup(cutter_fini)))

static inline bool cutter_has_more(const struct cutter *cutter) {
    return cutter->offset < cutter->size;
}

/* Zeroed means that it is between messages. */
struct joiner {
    uint8_t *bytes;
    size_t size, total_size;
};

/* Takes each message of a stream. Returns 1 if that is whole as it is, and otherwise 0, with `out` NULL until the last
 * fragment has come. The result is checked as any message is; free it with protobuf_c_message_free_unpacked(out, NULL).
 * After a failure the joiner is good only for joiner_fini. */
int joiner_add(ProtobufCMessage **out, struct joiner *joiner, const void *message, dsec_error *err);
/* Leaves it zeroed. */
void joiner_fini(struct joiner *joiner);
