#include "layer/layer_file.h"

#include "base/memory.h"
#include "base/random.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#define MAGIC "dseclayr"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "stored structures are used in place");
_Static_assert(sizeof(struct layer_header) == 56 && sizeof(struct chunk) == 48, "these are stored");

static bool pack_id_is_valid(const struct pack_id *id) {
    for (size_t i = 0; i < PACK_ID_DIGITS; i++)
        if (!id->digits[i] || !strchr("0123456789abcdef", id->digits[i])) return false;
    return true;
}

static bool measure(struct layer_view *layer) {
    for (const struct chunk *c = layer->chunks; c < layer->chunks + layer->chunk_count; c++) {
        if (c->size == 0 || c->size > CHUNK_MAX || c->stored_size > CHUNK_STORED_MAX) return false;
        if (c->stored_size > 0 && c->pack >= layer->pack_count) return false;
        layer->blob_bytes += c->size;
    }
    for (uint32_t i = 0; i < layer->pack_count; i++)
        if (!pack_id_is_valid(&layer->packs[i])) return false;
    return layer->blob_bytes % LAYER_BLOCK == 0;
}

int layer_view_init(struct layer_view *out, const void *bytes, size_t size, dsec_error *err) {
    const struct layer_header *header = bytes;
    if (size < LAYER_BLOCK || memcmp(header->magic, MAGIC, sizeof header->magic) != 0)
        return error_set(err, -EIO, "it is not a layer");
    if (header->format != LAYER_FORMAT)
        return error_set(err, -ENOTSUP, "it has format %u, which needs a later dsecd", header->format);
    uint64_t tables =
        (uint64_t)header->chunk_count * sizeof(struct chunk) + (uint64_t)header->pack_count * sizeof(struct pack_id);
    if (header->erofs_bytes == 0 || header->erofs_bytes % LAYER_BLOCK || header->erofs_bytes > size ||
        tables != size - header->erofs_bytes)
        return error_set(err, -EIO, "its parts do not add up to its size");
    struct layer_view layer = {.erofs = bytes,
                               .erofs_bytes = header->erofs_bytes,
                               .file_bytes = header->file_bytes,
                               .chunk_count = header->chunk_count,
                               .pack_count = header->pack_count};
    layer.chunks = (const struct chunk *)(layer.erofs + layer.erofs_bytes);
    layer.packs = (const struct pack_id *)(layer.chunks + layer.chunk_count);
    if (!measure(&layer)) return error_set(err, -EIO, "its list of chunks is damaged");
    *out = layer;
    return 0;
}

void layer_content_digest(struct digest *out, const struct layer_view *layer) {
    struct hasher *hasher = hasher_new();
    hasher_add(hasher, &(uint64_t){layer->erofs_bytes}, sizeof(uint64_t));
    hasher_add(hasher, layer->erofs + sizeof(struct layer_header), layer->erofs_bytes - sizeof(struct layer_header));
    for (uint32_t i = 0; i < layer->chunk_count; i++)
        hasher_add(hasher, &layer->chunks[i], offsetof(struct chunk, pack));
    hasher_finish(out, hasher);
}

uint64_t *layer_chunk_starts(const struct layer_view *layer) {
    uint64_t *starts = must_calloc((size_t)layer->chunk_count + 1, sizeof *starts);
    for (uint32_t i = 0; i < layer->chunk_count; i++) starts[i + 1] = starts[i] + layer->chunks[i].size;
    return starts;
}

uint32_t layer_chunk_at(const uint64_t *starts, uint32_t chunk_count, uint64_t offset) {
    uint32_t low = 0, high = chunk_count;
    while (high - low > 1) {
        uint32_t middle = low + (high - low) / 2;
        *(starts[middle] <= offset ? &low : &high) = middle;
    }
    return low;
}

void layer_file_finish(struct buffer *erofs, uint64_t file_bytes, const struct chunk *chunks, uint32_t chunk_count,
                       const struct pack_id *packs, uint32_t pack_count) {
    struct layer_header header = {MAGIC,     LAYER_FORMAT, chunk_count, pack_count, .erofs_bytes = buffer_size(erofs),
                                  file_bytes};
    assert(header.erofs_bytes > 0 && header.erofs_bytes % LAYER_BLOCK == 0);
    random_bytes(header.nonce, sizeof header.nonce);
    memcpy(buffer_data(erofs), &header, sizeof header);
    buffer_append(erofs, chunks, chunk_count * sizeof *chunks);
    buffer_append(erofs, packs, pack_count * sizeof *packs);
}

struct pack_key pack_key(const struct pack_id *id) {
    struct pack_key key;
    snprintf(key.text, sizeof key.text, PACKS_FOLDER "/%.*s", PACK_ID_DIGITS, id->digits);
    return key;
}
