/* The images on disk:
 *
 *   format               IMAGE_FORMAT
 *   layers/SHA256        an EROFS filesystem
 *   names/NAME/          an image, with '+' for '/': manifest.json, and a hard link SHA256 to each of its layers
 *   staging/RANDOM/      a workspace: an image on its way into names/ or out of it
 *
 * A layer's link count says whether any image still names it, so nothing ever has to read all the manifests. Whatever
 * a crash interrupts is under staging/. Calls marked "exclusive" must not overlap one another. */
#pragma once

#include "image/manifest.h"

struct catalog {
    int layers_fd, names_fd, staging_fd;
};

struct workspace {
    char name[17];
    int fd;
};

/* Fills in `directory`, which must exist, or checks its format; then discards every workspace. */
int catalog_open(struct catalog *c, const char *directory, dsec_error *err);
void catalog_close(struct catalog *c);

int workspace_new(struct workspace *out, const struct catalog *c, dsec_error *err);
/* Exclusive. Removes it, with the layers that only its image named. What cannot be removed is logged. */
void workspace_discard(struct workspace *w, const struct catalog *c);

/* Exclusive. Makes the workspace the image of its name. The image that had the name, if any, becomes the workspace. */
int catalog_publish(const struct catalog *c, struct workspace *w, const struct manifest *m, dsec_error *err);
/* Exclusive. Turns an image into a workspace. */
int catalog_withdraw(struct workspace *out, const struct catalog *c, const char *name, dsec_error *err);
/* Makes either move durable. */
int catalog_sync(const struct catalog *c, dsec_error *err);

/* Reads an image's manifest and opens its directory. -ENOENT only if there is no such image. */
int catalog_find(struct manifest *out, int *dir_fd, const struct catalog *c, const char *name, dsec_error *err);
/* The first `limit` names that sort after `after`. Free each, and the array. */
int catalog_names(char ***out, size_t *count, const struct catalog *c, const char *after, size_t limit,
                  dsec_error *err);
