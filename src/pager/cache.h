/* Chunks as stored, on the local disk. They are appended to segments, each a data file and an index file, and the
 * oldest segment makes room for the newest. Nothing is synced and nothing is trusted: what comes out must be verified.
 *
 * Thread-safe, except that only one thread at a time may write. */
#pragma once

#include "base/digest.h"

struct cache;

/* Reads the indexes, and removes what it cannot use and what is over the limit. */
int cache_open(struct cache **out, int dir_fd, const char *name, uint64_t limit_bytes, dsec_error *err);
void cache_close(struct cache *cache);

/* These three never wait for the disk. */
bool cache_has(struct cache *cache, const uint8_t hash[DIGEST_BYTES]);
void cache_forget(struct cache *cache, const uint8_t hash[DIGEST_BYTES]);
uint64_t cache_size_bytes(const struct cache *cache);

struct cache_hit {
    uint8_t *bytes; /* the caller frees them */
    uint32_t size;
    bool aging; /* it will soon be evicted, unless it is written again */
};

bool cache_read(struct cache_hit *out, struct cache *cache, const uint8_t hash[DIGEST_BYTES]);
/* Returns how many bytes went to the disk. -E2BIG for a chunk that is larger than the limit. */
int cache_write(struct cache *cache, const uint8_t hash[DIGEST_BYTES], const void *bytes, uint32_t size,
                dsec_error *err);
