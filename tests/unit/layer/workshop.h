/* Makes layers without a store: their chunks go into one pack, in memory. */
#pragma once

#include "layer/layer_build.h"
#include "layer/unpack.h"

enum { WORKSHOP_LAYERS_MAX = 16 };

struct workshop {
    struct file_tree tree;
    struct spool spool;
    struct unpack_limits limits;
    struct unpacker unpacker;
    struct progress progress;
    struct chunk_sink sink;
    struct buffer pack;
    struct made_layer {
        struct blob blob;
        struct buffer file;
        struct layer_view view;
    } layers[WORKSHOP_LAYERS_MAX];
    size_t layer_count;
};

/* Frees what it held before; zeroed means nothing. */
void workshop_reset(struct workshop *w);
void workshop_fini(struct workshop *w);

int workshop_unpack(struct workshop *w, int take_tar_fd, bool is_oci_layer, dsec_error *err);
/* Of the tree's layers from `since` on. */
const struct layer_view *workshop_build(struct workshop *w, uint32_t since);
/* Appends the layer's blob, checking every chunk. */
void workshop_read_blob(struct buffer *out, const struct workshop *w, const struct layer_view *layer);
/* Follows no symlink. NULL if there is none. */
const struct inode *workshop_find(const struct workshop *w, const char *path);
