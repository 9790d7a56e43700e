/* What an image is made of, and its form on disk. */
#pragma once

#include "base/digest.h"
#include "image/images.h"

/* Of manifests, and of the store's layout. */
enum { IMAGE_FORMAT = 1 };

enum { IMAGE_NAME_MAX = 255, IMAGE_CONFIG_MAX = 64 * 1024 };

struct manifest_layer {
    struct digest digest;
    uint64_t size_bytes;
};

struct manifest {
    struct image_info info;
    struct manifest_layer *layers; /* lowest first */
    size_t layer_count;
};

int image_config_check(const struct image_config *config, dsec_error *err);

/* Copies a name and a config that have passed their checks, and the layers. */
void manifest_init(struct manifest *m, const char *name, const struct image_config *config, int64_t created_unix_ms,
                   const struct manifest_layer *layers, size_t layer_count);
/* Durably, into an image's directory. */
int manifest_write(const struct manifest *m, int dir_fd, dsec_error *err);
int manifest_read(struct manifest *out, int dir_fd, dsec_error *err);
/* Frees the manifest, apart from the result, which is for image_info_free. */
struct image_info *manifest_into_info(struct manifest *m);
/* Accepts a zeroed manifest. */
void manifest_fini(struct manifest *m);
#define AUTO_MANIFEST __attribute__((cleanup(manifest_fini)))
