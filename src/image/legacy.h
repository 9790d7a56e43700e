/* The images that a node imported in format 1. They stay on that node, and can be used, replaced and removed.
 *
 *   STATE/images/layers/SHA256   a whole EROFS filesystem
 *   STATE/images/names/FOLDER/   manifest.json, and a hard link SHA256 to each layer
 *
 * A layer's link count says whether any image still names it. FOLDER is the image's name with '+' for '/'. */
#pragma once

#include "image/manifest.h"

struct legacy;

/* Borrows the descriptors, of STATE/images and its staging directory. Empties the latter. */
struct legacy *legacy_open(int images_fd, int staging_fd);
void legacy_close(struct legacy *legacy);

/* These give -ENOENT only if there is no such image. */
int legacy_find(struct manifest **out, struct legacy *legacy, const char *folder, dsec_error *err);
int legacy_remove(struct legacy *legacy, const char *folder, dsec_error *err);

int legacy_open_layer(int *out, struct legacy *legacy, const char *folder, const struct manifest_layer *layer,
                      dsec_error *err);
int legacy_list(struct key_set *folders, struct legacy *legacy, dsec_error *err);
