/* A container's root: an overlay of its images' layers, the platform's few files, and a writable directory. */
#pragma once

#include "image/images.h"

/* The layer of mount points and files, such as /etc/hosts, that lies above every image. One serves all sandboxes:
 * writing to a file copies it up, so each has its own. Mounted in the caller's mount namespace. */
int rootfs_mount_platform_layer(int *out, const char *state_dir, dsec_error *err);

int rootfs_make_writable_layer(int dir_fd, dsec_error *err);
/* Returns the overlay, with the writable layer in `dir_fd`, as a detached mount. */
int rootfs_mount(int *out, int dir_fd, int platform_fd, const struct image *const *images, size_t image_count,
                 dsec_error *err);
