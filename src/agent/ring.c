#include "agent/ring.h"

#include "base/memory.h"

#include <assert.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The lead, one more read, and two unconditional drains of a full pipe when the command ends. */
#define CAPACITY_MIN (4 * MIB)

void ring_init(struct ring *ring, size_t limit) {
    *ring = (struct ring){.capacity = limit > CAPACITY_MIN ? limit : CAPACITY_MIN, .limit = limit};
}

void ring_forget(struct ring *ring) {
    if (ring->memory) munmap(ring->memory, ring->capacity);
    ring->memory = NULL;
    ring->start = ring->end;
}

static size_t writable(uint8_t **at, struct ring *ring, size_t max) {
    if (!ring->memory) {
        void *memory =
            mmap(NULL, ring->capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (memory == MAP_FAILED) abort();
        /* Neither should a fork copy it, nor a line of output cost a huge page. */
        madvise(memory, ring->capacity, MADV_DONTFORK);
        madvise(memory, ring->capacity, MADV_NOHUGEPAGE);
        ring->memory = memory;
    }
    size_t position = ring->end % ring->capacity;
    *at = ring->memory + position;
    return ring->capacity - position < max ? ring->capacity - position : max;
}

static void advance(struct ring *ring, size_t size) {
    ring->end += size;
    if (ring->end - ring->start > ring->capacity) ring->start = ring->end - ring->capacity;
}

static void append(struct ring *ring, const uint8_t *data, size_t size) {
    while (size > 0) {
        uint8_t *at;
        size_t part = writable(&at, ring, size);
        memcpy(at, data, part);
        advance(ring, part);
        data += part;
        size -= part;
    }
}

ssize_t ring_fill(struct ring *ring, int fd) {
    /* Most streams stay empty, and those need no mapping. */
    if (!ring->memory) {
        uint8_t first[1024];
        ssize_t size = read(fd, first, sizeof first);
        if (size > 0) append(ring, first, (size_t)size);
        return size;
    }
    uint8_t *at;
    size_t room = writable(&at, ring, RING_LEAD);
    ssize_t size = read(fd, at, room);
    if (size > 0) advance(ring, (size_t)size);
    return size;
}

void ring_take(struct ring *ring, struct ring *from) {
    assert(ring->end == 0);
    ring->start = ring->end = from->start;
    while (ring->end < from->end) {
        const uint8_t *data;
        size_t size = ring_peek(&data, from, ring->end, SIZE_MAX);
        append(ring, data, size);
    }
    ring_forget(from);
    ring_init(from, from->limit);
}

uint64_t ring_kept_start(const struct ring *ring) {
    return ring->end - ring->start > ring->limit ? ring->end - ring->limit : ring->start;
}

size_t ring_peek(const uint8_t **data, const struct ring *ring, uint64_t offset, size_t max) {
    assert(offset >= ring->start && offset < ring->end);
    size_t position = offset % ring->capacity;
    size_t size = ring->capacity - position;
    if (size > ring->end - offset) size = ring->end - offset;
    *data = ring->memory + position;
    return size < max ? size : max;
}
