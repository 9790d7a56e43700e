/* The mounted layers: each once, for as long as anyone holds it. Thread-safe. */
#pragma once

#include "base/digest.h"

struct mounts;
struct layer_mount;

/* Covers `directory`, which must exist, with a tmpfs for the mount points. They then need no disk space, and go away
 * with the mount namespace. */
int mounts_new(struct mounts **out, const char *directory, dsec_error *err);
/* No layer may be held. */
void mounts_free(struct mounts *m);

/* Mounts `file_fd`, unless a layer with this digest is mounted already. Different layers do not wait for each other. */
int mounts_hold(struct layer_mount **out, struct mounts *m, const struct digest *digest, int file_fd, dsec_error *err);
char *layer_mount_path(const struct layer_mount *layer);
void mounts_drop(struct mounts *m, struct layer_mount *layer);
