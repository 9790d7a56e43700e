/* Which chunks of a blob to fetch before they are asked for. A pure core.
 *
 * Guesses are paid for with credit. A chunk that was fetched and then touched earns 40% of its size, and a guess that
 * proves right is refunded. So what is fetched and never touched stays under half of what is touched, while a reader
 * that goes straight on is met by ever more. */
#pragma once

#include "layer/chunk.h"

enum { READAHEAD_WINDOW_MAX = 8 << 20 };

struct readahead {
    const struct chunk *chunks;
    uint32_t chunk_count;
    uint8_t *marks; /* one for each chunk, zeroed at first */
    uint64_t credit_bytes;
};

struct readahead_world {
    /* Whether the chunk is on the node or on its way. */
    bool (*has)(void *context, uint32_t index);
    void (*fetch)(void *context, uint32_t index);
    void *context;
};

/* Notes that a read asks for the chunk; `missed` if it has to be fetched for that. Returns whether guessing around it
 * could now be of use. */
bool readahead_touch(struct readahead *ahead, uint32_t index, bool missed);
/* After the chunks of a read have been touched. */
void readahead_guess(struct readahead *ahead, uint32_t first, uint32_t last, const struct readahead_world *world);
