/* Objects as files under a directory, for the dir and 3fs drivers. It keeps to what 3FS offers: no renameat2 flags,
 * O_TMPFILE, fallocate, locks or fdatasync. The directory is looked up afresh by every call. */
#pragma once

#include "store/driver.h"

/* Tells a store from the empty directory that an absent mount leaves. */
#define POSIX_MARKER ".dsec-store"

struct posix_store {
    struct store base;
    char *root; /* absolute */
};

int posix_init(struct posix_store *store, const char *path, dsec_error *err);
void posix_fini(struct posix_store *store);

/* For a driver's table. */
int posix_create(struct store *store, dsec_error *err);
int posix_put(struct store *store, const char *key, const void *data, size_t size, dsec_error *err);
int posix_get(struct buffer *out, struct store *store, const char *key, size_t max_bytes, dsec_error *err);
int posix_size(uint64_t *out, struct store *store, const char *key, dsec_error *err);
int posix_remove(struct store *store, const char *key, dsec_error *err);
int posix_tidy(struct store *store, dsec_error *err);
int posix_list(struct store_listing *out, struct store *store, const char *folder, dsec_error *err);

/* The two halves of a blocking read. They describe a failure in read->failure. */
int posix_read_open(int *out, const struct posix_store *store, struct store_read *read);
int posix_read_from(int fd, struct store_read *read);
