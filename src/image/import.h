#pragma once

#include "image/manifest.h"

/* Turns the tar archive on `tar_fd` into a durable EROFS file in `dir_fd`, named by its digest. Leaves no unpacked
 * files behind. Stops with -ECANCELED once *abandoned is set. */
int import_layer(struct manifest_layer *out, int dir_fd, int tar_fd, const atomic_bool *abandoned, dsec_error *err);
