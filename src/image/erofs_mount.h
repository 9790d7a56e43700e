/* Turns a layer's file into a mount that is not yet attached anywhere. Both ways give the same mount: read-only, nodev,
 * and idmapped through `userns_fd`. `blob_fd` is -1 for a layer that has no blob. */
#pragma once

#include "base/error.h"

/* Needs Linux 6.12, and a filesystem beneath that EROFS can read from directly. */
int erofs_mount_file(int *out, int file_fd, int blob_fd, int userns_fd, dsec_error *err);
/* Takes loop devices, which free themselves when the mount's last user is gone. */
int erofs_mount_loop(int *out, int file_fd, int blob_fd, int userns_fd, dsec_error *err);

/* A user namespace with the map of base/ids.h. */
int erofs_idmap_new(int *userns_fd, dsec_error *err);
