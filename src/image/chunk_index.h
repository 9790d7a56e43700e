/* Which chunks the store has, and where. Each pack has an index in the store; a node that imports keeps a copy of them
 * all in SQLite. It only saves space: a failure is logged and means "not found", and the file may be deleted. */
#pragma once

#include "image/repository.h"
#include "layer/chunk.h"

struct chunk_place {
    struct pack_id pack;
    uint32_t pack_offset, stored_size;
};

/* Touches no file until it is used. */
struct chunk_index *chunk_index_new(const char *path);
void chunk_index_free(struct chunk_index *index);

/* Learns of the packs that have come and gone. */
int chunk_index_sync(struct repository *r, struct progress *progress, dsec_error *err);
/* Puts the index of a pack that is in the store. */
int chunk_index_publish(struct repository *r, const struct pack_id *pack, const struct chunk *chunks, size_t count,
                        dsec_error *err);
/* How many chunks a stored index lists; 0 if it is damaged or of another format. They point into its bytes. */
size_t chunk_index_parse(const struct chunk **out, const uint8_t *data, size_t size);
/* Newest first. The packs may have gone since. */
size_t chunk_index_find(struct chunk_place *out, size_t max, struct chunk_index *index,
                        const uint8_t hash[DIGEST_BYTES]);
