/* A chunk: a piece of a blob, named by the hash of its content, and kept as one zstd frame in a pack. */
#pragma once

#include "base/digest.h"

enum {
    CHUNK_MAX = 1 << 20,
    CHUNK_STORED_MAX = CHUNK_MAX + (CHUNK_MAX >> 7), /* what does not compress grows a little */
    PACK_ID_DIGITS = 32,
};

/* As stored, little-endian. A chunk of zeros has no hash and no place: its stored_size is 0. */
struct chunk {
    uint8_t hash[DIGEST_BYTES];
    uint32_t size;
    uint32_t pack; /* an index into its layer's packs */
    uint32_t pack_offset, stored_size;
};

/* Hexadecimal, without a NUL. */
struct pack_id {
    char digits[PACK_ID_DIGITS];
};

/* These are thread-safe. `out` has room for CHUNK_STORED_MAX; the result is how much was used. */
uint32_t chunk_encode(void *out, const void *content, size_t size);
/* Fills `out` with chunk->size bytes. Unless it returns true they are not the chunk's, and must not be used. */
bool chunk_decode(void *out, const struct chunk *chunk, const void *stored, size_t stored_size)
    __attribute__((warn_unused_result));
