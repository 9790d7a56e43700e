/* Places in packs, and how neighbouring ones become one read of the store. A pure core. */
#pragma once

#include "layer/chunk.h"

struct span {
    struct pack_id pack;
    uint32_t offset, size;
    void *owner;
};

bool span_same_place(const struct span *left, const struct span *right);
/* By pack and offset. */
void spans_sort(struct span *spans, size_t count);
/* How many of the first spans, at least one, follow each other without a gap and fit in `max_bytes`. */
size_t spans_run(const struct span *spans, size_t count, uint64_t max_bytes);
