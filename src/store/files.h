/* Objects as files under a directory, for the dir and 3fs drivers. It keeps to what 3FS offers: no renameat2 flags,
 * O_TMPFILE, fallocate, locks or fdatasync. The directory is looked up afresh by every call. */
#pragma once

#include "store/driver.h"

struct file_store {
    struct store base;
    char *root; /* absolute */
};

int files_init(struct file_store *store, const char *path, dsec_error *err);
void files_fini(struct file_store *store);

/* For a driver's table. */
int files_create(struct store *store, dsec_error *err);
int files_put(struct store *store, const char *key, const void *data, size_t size, dsec_error *err);
int files_get(struct buffer *out, struct store *store, const char *key, size_t max_bytes, dsec_error *err);
int files_size(uint64_t *out, struct store *store, const char *key, dsec_error *err);
int files_remove(struct store *store, const char *key, dsec_error *err);
int files_tidy(struct store *store, dsec_error *err);
int files_list(struct store_listing *out, struct store *store, const char *folder, dsec_error *err);

/* The two halves of a blocking read. They describe a failure in read->failure. */
int files_read_open(int *out, const struct file_store *store, struct store_read *read);
int files_read_from(int fd, struct store_read *read);
