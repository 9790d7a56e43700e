/* A layer file as the store keeps it: compressed, under its digest. */
#pragma once

#include "image/claims.h"
#include "layer/layer_file.h"

struct stored_layer {
    struct digest digest;
    struct buffer file;
    struct layer_view view; /* into `file` */
    uint64_t stored_bytes;
};

/* `out` is zeroed, and needs stored_layer_fini in any case. -ENOENT if it is missing, and -EBADMSG if it is damaged. */
int stored_layer_get(struct stored_layer *out, struct repository *r, const struct digest *digest, dsec_error *err);
/* Given `file`, fills in the rest. */
int stored_layer_put(struct stored_layer *layer, struct claims *claims, dsec_error *err);
void stored_layer_fini(struct stored_layer *layer);
#define AUTO_STORED_LAYER __attribute__((cleanup(stored_layer_fini)))

/* Adds the keys of the layer and of its packs. */
void layer_list_objects(struct key_set *keys, const struct digest *digest, const struct layer_view *view);
