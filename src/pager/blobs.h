/* The chunk tables of the open blobs, and what has been read of each. Not thread-safe. */
#pragma once

#include "pager/readahead.h"
#include "pager/spans.h"

#include <uthash.h>

struct blob {
    uint64_t inode;
    struct digest layer;
    uint32_t references;
    uint32_t chunk_count;
    struct chunk *chunks;
    struct pack_id *packs;
    uint64_t *starts;
    uint64_t *touch_order; /* for each chunk, when it was first read among all the node's; 0 if never */
    struct readahead readahead;
    UT_hash_handle hh;
};

/* Zeroed, but for `images_fd`. */
struct blobs {
    int images_fd;
    struct blob *by_inode;
    struct touched_content *touched;
    uint64_t touch_count;
};

/* Borrows a blob, and reads its tables if need be. -ENOENT if it is not open, and for no other reason. */
int blobs_get(struct blob **out, struct blobs *blobs, uint64_t inode, dsec_error *err);
/* NULL unless its tables are in memory. */
struct blob *blobs_find(const struct blobs *blobs, uint64_t inode);
void blobs_drop(struct blobs *blobs, struct blob *blob);
/* Returns whether no read of any open blob has asked for this content before. */
bool blobs_touch(struct blobs *blobs, struct blob *blob, uint32_t index);

struct blob *blob_ref(struct blob *blob);
void blob_unref(struct blob *blob);
struct span blob_span(const struct blob *blob, uint32_t index);
