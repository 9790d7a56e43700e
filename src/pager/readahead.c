#include "pager/readahead.h"

#include <sys/param.h>

enum { TOUCHED = 1, GUESSED = 2 };

enum {
    EARNED_PERCENT = 40,
    /* On traces of a C++ build and a Python test run, wider windows spent the credit on worse guesses. */
    WINDOW_MIN = 96 << 10,
    RUN_PER_WINDOW = 4,
    TOP_UP_BYTES = 512 << 10, /* about what a store delivers in the time of one round trip */
    CHUNKS_LOOKED_AT_MAX = 512,
};

bool readahead_touch(struct readahead *ahead, uint32_t index, bool missed) {
    uint8_t marks = ahead->marks[index];
    uint64_t size = ahead->chunks[index].stored_size;
    ahead->marks[index] = TOUCHED;
    if (marks & TOUCHED) return false;
    bool guessed_right = (marks & GUESSED) && !missed;
    if (guessed_right) ahead->credit_bytes += size;
    if (guessed_right || (missed && !marks)) ahead->credit_bytes += size * EARNED_PERCENT / 100;
    return guessed_right || missed;
}

/* It grows with what has been read without a gap up to here. */
static uint64_t window_bytes(const struct readahead *ahead, uint32_t last) {
    uint64_t run = 0;
    for (uint32_t back = 0; back <= last && back < CHUNKS_LOOKED_AT_MAX; back++) {
        if (ahead->chunks[last - back].stored_size > 0 && !(ahead->marks[last - back] & TOUCHED)) break;
        run += ahead->chunks[last - back].stored_size;
    }
    uint64_t window = run / RUN_PER_WINDOW;
    return window < WINDOW_MIN ? WINDOW_MIN : MIN(window, READAHEAD_WINDOW_MAX);
}

static bool is_candidate(const struct readahead *ahead, uint32_t index, const struct readahead_world *world) {
    return ahead->chunks[index].stored_size > 0 && !ahead->marks[index] && !world->has(world->context, index);
}

static bool buy(struct readahead *ahead, uint32_t index, const struct readahead_world *world) {
    if (ahead->chunks[index].stored_size > ahead->credit_bytes) return false;
    ahead->credit_bytes -= ahead->chunks[index].stored_size;
    ahead->marks[index] = GUESSED;
    world->fetch(world->context, index);
    return true;
}

static void guess_forwards(struct readahead *ahead, uint32_t last, const struct readahead_world *world) {
    uint64_t window = window_bytes(ahead, last), covered = 0;
    uint32_t index = last + 1, end = (uint32_t)MIN(ahead->chunk_count, (uint64_t)index + CHUNKS_LOOKED_AT_MAX);
    while (index < end && covered < window && !is_candidate(ahead, index, world))
        covered += ahead->chunks[index++].stored_size;
    /* While much is on its way, credit is left to gather, so that it buys few and large reads. */
    if (covered >= window || MIN(ahead->credit_bytes, window - covered) < MIN(covered / 2, TOP_UP_BYTES)) return;
    for (; index < end && covered < window; covered += ahead->chunks[index++].stored_size)
        if (is_candidate(ahead, index, world) && !buy(ahead, index, world)) return;
}

void readahead_guess(struct readahead *ahead, uint32_t first, uint32_t last, const struct readahead_world *world) {
    guess_forwards(ahead, last, world);
    /* Page faults in a large program fall on either side of each other. */
    if (first > 0 && is_candidate(ahead, first - 1, world)) buy(ahead, first - 1, world);
}
