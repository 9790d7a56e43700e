#include "image/blob_reader.h"

#include "base/memory.h"
#include "image/repository.h"

#include <string.h>
#include <sys/param.h>

enum { READ_TRIES = 3 };

static int fetch(struct blob_reader *r, const struct chunk *chunk, const struct pack_id *pack, dsec_error *err) {
    struct pack_key key = pack_key(pack);
    if (store_read_once(r->stored, r->store, key.text, chunk->pack_offset, chunk->stored_size, err) < 0)
        return error_code(err);
    if (chunk_decode(r->content, chunk, r->stored, chunk->stored_size)) return 0;
    return error_set(err, -EIO, "%s is damaged", key.text);
}

static int load(struct blob_reader *r, const struct blob *blob, const struct chunk *chunk, dsec_error *err) {
    if (memcmp(r->hash, chunk->hash, sizeof r->hash) == 0) return 0;
    if (!r->content) {
        r->content = must_realloc(NULL, CHUNK_MAX);
        r->stored = must_realloc(NULL, CHUNK_STORED_MAX);
    }
    memset(r->hash, 0, sizeof r->hash);
    const struct pack_id *pack = (const struct pack_id *)buffer_data(&blob->packs) + chunk->pack;
    for (int tries = 1; fetch(r, chunk, pack, err) < 0; tries++)
        if (tries == READ_TRIES) return fault_not_of_request(err);
    memcpy(r->hash, chunk->hash, sizeof r->hash);
    return 0;
}

int blob_reader_read(void *out, struct blob_reader *r, const struct blob *blob, uint64_t offset, size_t size,
                     dsec_error *err) {
    for (size_t done = 0, part; done < size; done += part) {
        uint64_t start;
        const struct chunk *chunk = blob_chunk_at(&start, blob, offset + done);
        size_t within = offset + done - start;
        part = MIN(size - done, chunk->size - within);
        if (chunk->stored_size == 0) {
            memset((char *)out + done, 0, part);
            continue;
        }
        if (load(r, blob, chunk, err) < 0) return error_code(err);
        memcpy((char *)out + done, r->content + within, part);
    }
    return 0;
}

void blob_reader_fini(struct blob_reader *r) {
    free(r->content);
    free(r->stored);
}
