/* Names, and the manifests that they point to. A name is a folder in the store, and the last object in it counts: so
 * no object is ever rewritten, which 3FS would show late to other nodes. A legacy image hides one in the store. */
#pragma once

#include "image/manifest.h"
#include "image/repository.h"

struct name_folder {
    char text[IMAGE_NAME_MAX + 1];
};

struct name_folder name_folder(const char *name);

/* These give -ENOENT only if there is no such image, and -EBADMSG for a damaged manifest. */
int names_find(struct manifest **out, struct repository *r, const char *name, dsec_error *err);
int names_find_in_store(struct manifest **out, struct repository *r, const char *name, dsec_error *err);
int names_remove(struct repository *r, const char *name, dsec_error *err);

/* Whether the name still points to this version of a manifest from the store. */
int names_is_current(bool *out, struct repository *r, const char *name, const char *version, dsec_error *err);
int names_publish(struct repository *r, const struct manifest *m, dsec_error *err);
/* Sorted. A name that has just been removed may be among them. */
int names_list(struct store_listing *out, struct repository *r, dsec_error *err);
