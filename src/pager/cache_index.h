/* Where each chunk is in the disk cache, in under 50 bytes, since a large cache holds millions. Zeroed means empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* As stored, little-endian. */
struct cache_record {
    uint64_t key;
    uint32_t offset, size;
};

struct cache_entry {
    struct cache_record record;
    uint32_t segment; /* from 1 up */
};

struct cache_index {
    struct cache_entry *entries;
    size_t capacity, used;
    uint32_t oldest_segment; /* raising this drops every entry of the segments before it */
};

/* NULL if there is none. The result lasts until the next put. */
const struct cache_entry *cache_index_find(const struct cache_index *index, uint64_t key);
/* Replaces any entry with the same key. A size of 0 removes it. */
void cache_index_put(struct cache_index *index, struct cache_entry entry);
void cache_index_fini(struct cache_index *index);
