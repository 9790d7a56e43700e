/* A prefetch list: the chunks that a run of an image read, in the order in which it first did. A pure core.
 *
 * As stored it is one zstd frame with a checksum, which holds, little-endian: "dsecpref"; the format, the number of
 * layers and the number of entries, 32 bits each; each layer's content digest in 64 hexadecimal digits; the entries. */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"

enum {
    PREFETCH_FORMAT = 1,
    PREFETCH_ENTRIES_MAX = 1 << 18,
    PREFETCH_STORED_MAX = 4 << 20,
    PREFETCH_BYTES_MAX = 1 << 30
};

struct prefetch_entry {
    uint32_t layer, chunk;
};

/* Its entries' layers are places in an array of content digests that the caller keeps. */
struct prefetch_list {
    struct prefetch_entry *entries; /* the owner frees them */
    uint32_t count;
};

void prefetch_list_encode(struct buffer *out, const struct prefetch_list *list, const struct digest *layers,
                          uint32_t layer_count);
/* Leaves out the entries of layers that are not among `layers`. A chunk's number is not checked. False for a list that
 * is damaged or has another format. */
bool prefetch_list_decode(struct prefetch_list *out, const void *bytes, size_t size, const struct digest *layers,
                          uint32_t layer_count);

/* Takes an entry from each list in turn, so that what comes early in any of them comes early. */
struct prefetch_list prefetch_lists_interleave(const struct prefetch_list *lists, size_t count);
/* Whether over a twentieth of the bytes of `list`, whose entries have these sizes, are in none of the others. */
bool prefetch_list_adds_much(const struct prefetch_list *list, const uint32_t *sizes,
                             const struct prefetch_list *others, size_t other_count);
