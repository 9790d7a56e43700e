/* Nothing stored depends on where the cuts fall, but changing the rules would keep new layers from sharing with old. */
#include "layer/blob.h"

#include "base/memory.h"
#include "base/rng.h"
#include "layer/bytes.h"

#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <zlib.h>

enum {
    /* A chunk for each small file would compress badly, cost more in hashes than in data, and take a round trip each.
     * So they are grouped. A file ends its group with a chance in proportion to its size, drawn from its content. */
    SMALL_FILE_MAX = 128 << 10,
    GROUP_MEAN = 512 << 10,
    FILE_WEIGHT = 1024,
    /* Larger files are cut by a rolling hash of the last 64 bytes, more readily once the chunk has reached its aim.
     * A chunk of this size, compressed, takes less time to transfer than a round trip to the store does. */
    CUT_MIN = 512 << 10,
    CUT_AIM = 768 << 10,
    CUT_MAX = CHUNK_MAX - LAYER_BLOCK,
    EARLY_CUT_BITS = 20,
    LATE_CUT_BITS = 16,
};

static uint64_t gear[256];

/* The value at that place in the sequence of seed 0. */
static uint64_t mix(uint64_t place) {
    return rng_mix((place + 1) * UINT64_C(0x9e3779b97f4a7c15));
}

static void make_gear(void) {
    for (size_t i = 0; i < COUNT_OF(gear); i++) gear[i] = mix(i);
}

static size_t find_cut(const uint8_t *data, size_t size) {
    static pthread_once_t gear_made = PTHREAD_ONCE_INIT;
    pthread_once(&gear_made, make_gear);
    size = MIN(size, CUT_MAX);
    if (bytes_are_zero(data, size)) return size;
    uint64_t hash = 0;
    for (size_t i = CUT_MIN; i < size; i++) {
        hash = (hash << 1) + gear[data[i]];
        if (hash >> (64 - (i < CUT_AIM ? EARLY_CUT_BITS : LATE_CUT_BITS)) == 0) return i + 1;
    }
    return size;
}

void blob_fini(struct blob *blob) {
    buffer_fini(&blob->chunks);
    buffer_fini(&blob->packs);
    buffer_fini(&blob->starts);
    buffer_fini(&blob->group);
    free(blob->lent_at);
}

uint32_t blob_chunk_count(const struct blob *blob) {
    return (uint32_t)(buffer_size(&blob->chunks) / sizeof(struct chunk));
}

static uint32_t pack_index(struct blob *blob, const struct pack_id *pack) {
    const struct pack_id *packs = (const struct pack_id *)buffer_data(&blob->packs);
    uint32_t count = (uint32_t)(buffer_size(&blob->packs) / sizeof *pack);
    for (uint32_t i = count; i-- > 0;)
        if (memcmp(&packs[i], pack, sizeof *pack) == 0) return i;
    buffer_append(&blob->packs, pack, sizeof *pack);
    return count;
}

static void append(struct blob *blob, struct chunk chunk, const struct pack_id *packs) {
    if (chunk.stored_size > 0) chunk.pack = pack_index(blob, &packs[chunk.pack]);
    buffer_append(&blob->chunks, &chunk, sizeof chunk);
    buffer_append(&blob->starts, &blob->size, sizeof blob->size);
    blob->size += chunk.size;
}

void blob_load(struct blob *blob, const struct layer_view *layer) {
    for (uint32_t i = 0; i < layer->chunk_count; i++) append(blob, layer->chunks[i], layer->packs);
}

static int add_chunk(struct blob *blob, struct chunk_sink *sink, const void *content, size_t size, dsec_error *err) {
    struct chunk chunk = {.size = (uint32_t)size};
    struct pack_id pack = {0};
    if (!bytes_are_zero(content, size)) {
        digest_raw(chunk.hash, content, size);
        if (sink->put(sink, &chunk, &pack, content, err) < 0) return error_code(err);
    }
    append(blob, chunk, &pack);
    return 0;
}

int blob_flush(struct blob *blob, struct chunk_sink *sink, dsec_error *err) {
    size_t size = buffer_size(&blob->group);
    int code = size ? add_chunk(blob, sink, buffer_data(&blob->group), size, err) : 0;
    buffer_consume(&blob->group, size);
    return code;
}

static int read_into(struct buffer *to, const struct spool *spool, uint64_t offset, size_t size, dsec_error *err) {
    if (spool_read(buffer_reserve(to, size), spool, offset, size, err) < 0) return error_code(err);
    buffer_commit(to, size);
    return 0;
}

static void pad(struct buffer *to, uint64_t file_size) {
    static const char zeros[LAYER_BLOCK];
    buffer_append(to, zeros, -file_size % LAYER_BLOCK);
}

static int add_small(struct blob *blob, struct chunk_sink *sink, const struct spool *spool, uint64_t offset,
                     size_t size, dsec_error *err) {
    if (read_into(&blob->group, spool, offset, size, err) < 0) return error_code(err);
    uint64_t draw = mix(crc32_z(0, buffer_data(&blob->group) + buffer_size(&blob->group) - size, size));
    pad(&blob->group, size);
    return draw % GROUP_MEAN < size + FILE_WEIGHT ? blob_flush(blob, sink, err) : 0;
}

static int add_large(struct blob *blob, struct chunk_sink *sink, const struct spool *spool, uint64_t offset,
                     uint64_t size, dsec_error *err) {
    struct buffer *window = &blob->group;
    for (uint64_t read = 0, cut = 0; cut < size;) {
        if (buffer_size(window) < CUT_MAX && read < size) {
            /* These are the cuts that reading the hole would give. The file's last chunk is left to the usual way. */
            uint64_t hole = bytes_are_zero(buffer_data(window), buffer_size(window))
                                ? spool_hole_bytes(spool, offset + read, size - read)
                                : 0;
            for (uint64_t end = read + hole; cut + CUT_MAX < end; read = cut += CUT_MAX) {
                buffer_consume(window, buffer_size(window));
                append(blob, (struct chunk){.size = CUT_MAX}, NULL);
            }
            size_t more = MIN(size - read, 2 * (size_t)CHUNK_MAX);
            if (read_into(window, spool, offset + read, more, err) < 0) return error_code(err);
            read += more;
        }
        size_t length = find_cut(buffer_data(window), buffer_size(window));
        if ((cut += length) == size) break;
        if (add_chunk(blob, sink, buffer_data(window), length, err) < 0) return error_code(err);
        buffer_consume(window, length);
    }
    pad(window, size);
    return blob_flush(blob, sink, err);
}

int blob_add_file(uint64_t *out, struct blob *blob, struct chunk_sink *sink, const struct spool *spool, uint64_t offset,
                  uint64_t size, dsec_error *err) {
    bool is_small = size <= SMALL_FILE_MAX;
    if ((!is_small || buffer_size(&blob->group) + size > CHUNK_MAX) && blob_flush(blob, sink, err) < 0)
        return error_code(err);
    *out = blob->size + buffer_size(&blob->group);
    return is_small ? add_small(blob, sink, spool, offset, size, err) : add_large(blob, sink, spool, offset, size, err);
}

static uint32_t chunk_at(const struct blob *blob, uint64_t offset) {
    return layer_chunk_at((const uint64_t *)buffer_data(&blob->starts), blob_chunk_count(blob), offset);
}

const struct chunk *blob_chunk_at(uint64_t *start, const struct blob *blob, uint64_t offset) {
    uint32_t index = chunk_at(blob, offset);
    *start = ((const uint64_t *)buffer_data(&blob->starts))[index];
    return (const struct chunk *)buffer_data(&blob->chunks) + index;
}

/* The chunks that hold a file start and end on blocks, and two files share either their one chunk or none. */
int blob_borrow_file(uint64_t *out, struct blob *blob, struct chunk_sink *sink, struct blob *lender, uint64_t offset,
                     uint64_t size, dsec_error *err) {
    if (lender->borrower != blob) {
        free(lender->lent_at);
        lender->lent_at = must_calloc(blob_chunk_count(lender), sizeof *lender->lent_at);
        lender->borrower = blob;
    }
    const struct chunk *chunks = (const struct chunk *)buffer_data(&lender->chunks);
    uint32_t first = chunk_at(lender, offset), last = chunk_at(lender, roundup(offset + size, LAYER_BLOCK) - 1);
    if (!lender->lent_at[first]) {
        if (blob_flush(blob, sink, err) < 0) return error_code(err);
        lender->lent_at[first] = blob->size + 1;
        for (uint32_t i = first; i <= last; i++)
            append(blob, chunks[i], (const struct pack_id *)buffer_data(&lender->packs));
    }
    *out = lender->lent_at[first] - 1 + offset - ((const uint64_t *)buffer_data(&lender->starts))[first];
    return 0;
}
