/* A layer: one file that the kernel can mount as EROFS, given the blob that holds its files' data.
 *
 *   0             struct layer_header, in the first KiB, which EROFS leaves unused
 *   1024          EROFS metadata
 *   erofs_bytes   struct chunk, for each chunk of the blob in order; then struct pack_id, for each pack
 *
 * Its digest covers all of it, and names it in the store, where it is compressed. Its content digest leaves out the
 * nonce and where the chunks are kept, so it is the same wherever and whenever the same files are imported. */
#pragma once

#include "base/buffer.h"
#include "layer/chunk.h"

enum { LAYER_FORMAT = 1, LAYER_BLOCK = 4096, LAYER_FILE_MAX = 1 << 30 };

struct layer_header {
    char magic[8];
    uint32_t format, chunk_count, pack_count, reserved;
    uint64_t erofs_bytes, file_bytes;
    uint8_t nonce[16]; /* so no two imports make one object, and a collection never deletes what was just put again */
};

/* Points into bytes that have been checked to be well formed. */
struct layer_view {
    const uint8_t *erofs;
    size_t erofs_bytes;
    const struct chunk *chunks;
    uint32_t chunk_count;
    const struct pack_id *packs;
    uint32_t pack_count;
    uint64_t file_bytes; /* of all its files */
    uint64_t blob_bytes; /* a multiple of LAYER_BLOCK; 0 for a layer without data */
};

/* `bytes` is aligned to 8. -ENOTSUP for a later format, and -EIO for damage. */
int layer_view_init(struct layer_view *out, const void *bytes, size_t size, dsec_error *err);
void layer_content_digest(struct digest *out, const struct layer_view *layer);
/* Where each chunk starts in the blob, and then the blob's size. The caller frees it. */
uint64_t *layer_chunk_starts(const struct layer_view *layer);
/* The chunk that holds `offset`, which is inside the blob. */
uint32_t layer_chunk_at(const uint64_t *starts, uint32_t chunk_count, uint64_t offset);

/* Turns a buffer of EROFS metadata, whole blocks, into a layer file. */
void layer_file_finish(struct buffer *erofs, uint64_t file_bytes, const struct chunk *chunks, uint32_t chunk_count,
                       const struct pack_id *packs, uint32_t pack_count);

#define PACKS_FOLDER "packs"

struct pack_key {
    char text[sizeof PACKS_FOLDER "/" + PACK_ID_DIGITS];
};

struct pack_key pack_key(const struct pack_id *id);
