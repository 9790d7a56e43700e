#include "pager/spans.h"

#include <stdlib.h>
#include <string.h>

static int by_place(const void *left, const void *right) {
    const struct span *a = left, *b = right;
    int order = memcmp(&a->pack, &b->pack, sizeof a->pack);
    return order ? order : (a->offset > b->offset) - (a->offset < b->offset);
}

bool span_same_place(const struct span *left, const struct span *right) {
    return by_place(left, right) == 0 && left->size == right->size;
}

void spans_sort(struct span *spans, size_t count) {
    if (count > 1) qsort(spans, count, sizeof *spans, by_place);
}

size_t spans_run(const struct span *spans, size_t count, uint64_t max_bytes) {
    size_t taken = 1;
    for (uint64_t bytes = spans->size; taken < count; taken++) {
        const struct span *next = &spans[taken];
        if (memcmp(&next->pack, &spans->pack, sizeof next->pack) != 0 || next->offset != spans->offset + bytes) break;
        bytes += next->size;
        if (bytes > max_bytes) break;
    }
    return taken;
}
