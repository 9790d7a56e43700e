/* The node's images: named stacks of immutable EROFS layers under STATE/images, and their mounts.
 * Every function is thread-safe and may block, so none is called on the loop, apart from image_name_check. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

struct images;

/* Defaults for an image's sandboxes. Strings are never NULL; "" means none. */
struct image_config {
    char **env;
    size_t env_count;
    char *cwd, *user;
};

struct image_info {
    char *name;
    char digest[72];
    uint64_t size_bytes;
    int64_t created_unix_ms;
    struct image_config config;
};

/* An image whose layers are mounted: read-only, idmapped by base/ids.h, once per node, in the caller's mount
 * namespace. It does not change while it is held. */
struct image {
    struct image_info info;
    char **layer_paths; /* lowest first; short, and free of ':' ',' and '\\'; equal for a layer that two images share */
    size_t layer_count;
};

/* The process must have a mount namespace of its own, and no other threads yet. Clears away what an interrupted import
 * left, and refuses a store written in a later format. `state_dir` is absolute. */
int images_open(struct images **out, const char *state_dir, dsec_error *err);
void images_close(struct images *images);

int image_name_check(const char *name, dsec_error *err);

/* Reads a tar archive from `tar_fd` to its end of file, and then publishes it unless *abandoned is set by then. */
int images_import(struct image_info **out, struct images *images, const char *name, const struct image_config *config,
                  int tar_fd, const atomic_bool *abandoned, dsec_error *err);
/* Up to `limit` images whose names sort after `after`. Free each, and the array. */
int images_list(struct image_info ***out, size_t *count, struct images *images, const char *after, size_t limit,
                dsec_error *err);
void image_info_free(struct image_info *info);
int images_remove(struct images *images, const char *name, dsec_error *err);

/* -ENOENT for an unknown name. Makes no system call for an image that has been acquired before. An overlay keeps its
 * own reference to each layer, so the image can be released as soon as that is mounted. */
int images_acquire(const struct image **out, struct images *images, const char *name, dsec_error *err);
void images_release(struct images *images, const struct image *image);
