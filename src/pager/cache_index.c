/* Open addressing. An entry that has been dropped keeps its place until the table is next rebuilt. */
#include "pager/cache_index.h"

#include "base/memory.h"

#include <stdbool.h>

enum { CAPACITY_MIN = 256 };

static bool is_live(const struct cache_index *index, const struct cache_entry *entry) {
    return entry->record.size > 0 && entry->segment >= index->oldest_segment;
}

static struct cache_entry *place_of(const struct cache_index *index, uint64_t key) {
    size_t at = key % index->capacity;
    while (index->entries[at].segment && index->entries[at].record.key != key) at = (at + 1) % index->capacity;
    return &index->entries[at];
}

static void rebuild(struct cache_index *index) {
    struct cache_index old = *index;
    index->used = 0;
    for (size_t i = 0; i < old.capacity; i++) index->used += is_live(&old, &old.entries[i]);
    index->capacity = CAPACITY_MIN + 2 * index->used;
    index->entries = must_calloc(index->capacity, sizeof *index->entries);
    for (size_t i = 0; i < old.capacity; i++)
        if (is_live(&old, &old.entries[i])) *place_of(index, old.entries[i].record.key) = old.entries[i];
    free(old.entries);
}

const struct cache_entry *cache_index_find(const struct cache_index *index, uint64_t key) {
    if (index->capacity == 0) return NULL;
    const struct cache_entry *entry = place_of(index, key);
    return is_live(index, entry) ? entry : NULL;
}

void cache_index_put(struct cache_index *index, struct cache_entry entry) {
    if (index->used >= index->capacity / 5 * 4) rebuild(index);
    struct cache_entry *place = place_of(index, entry.record.key);
    index->used += !place->segment;
    *place = entry;
}

void cache_index_fini(struct cache_index *index) {
    free(index->entries);
    *index = (struct cache_index){0};
}
