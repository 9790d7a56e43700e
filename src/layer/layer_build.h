/* Makes a layer file of what has changed in a file tree. */
#pragma once

#include "base/progress.h"
#include "layer/blob.h"
#include "layer/file_tree.h"

struct layer_build {
    struct file_tree *tree;
    uint32_t since;            /* the first of the tree's layers to include; the last is always its newest */
    const struct spool *spool; /* for files that are in no blob yet */
    struct chunk_sink *sink;
    struct progress *progress;
    const char *step;
};

/* Fills an empty buffer and an empty blob, which the included files refer to from then on. */
int layer_build(struct buffer *file, struct blob *blob, const struct layer_build *build, dsec_error *err);
