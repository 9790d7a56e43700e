/* The layers that the node is using: each is fetched, pinned and mounted once, for as long as anyone holds it.
 * Thread-safe, and different layers never wait for each other. */
#pragma once

#include "image/manifest.h"
#include "image/repository.h"

struct mounts;
struct layer_mount;

/* Covers STATE/images/mnt with a tmpfs for the mount points. They then need no disk space, and go away with the mount
 * namespace. Needs a process with no other threads. */
int mounts_new(struct mounts **out, struct repository *r, const char *images_dir, dsec_error *err);
void mounts_use_pager(struct mounts *m, struct pager *pager);
/* Removes the files of layers that nobody holds. For start-up, before any other thread uses this. */
void mounts_sweep(struct mounts *m);
/* From now on, what is dropped stays with the pager and on disk, for the sandboxes that outlive the daemon. */
void mounts_leave_in_use(struct mounts *m);
/* No layer may be held. */
void mounts_free(struct mounts *m);
uint32_t mounts_count(const struct mounts *m);
/* A path on that tmpfs that has never been used. */
char *mounts_new_path(struct mounts *m);
void mounts_remove_path(struct mounts *m, const char *path);

struct layer_mount *mounts_hold(struct mounts *m, const struct digest *digest);
void mounts_drop(struct mounts *m, struct layer_mount *layer);

/* These leave the layer mounted. The first adds its objects to the node's pins, which the caller posts. */
int layer_mount_stored(struct mounts *m, struct layer_mount *layer, dsec_error *err);
int layer_mount_legacy(struct mounts *m, struct layer_mount *layer, int file_fd, dsec_error *err);
/* For a layer that an earlier daemon mounted: only pins it. */
int layer_mount_adopt(struct mounts *m, struct layer_mount *layer, dsec_error *err);

char *layer_mount_path(const struct layer_mount *layer);
bool layer_mount_has_blob(const struct layer_mount *layer);
