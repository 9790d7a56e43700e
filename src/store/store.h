/* Immutable objects under keys, in a directory, on 3FS or in an S3 bucket. Everything is thread-safe.
 *
 * A key is parts joined by '/'. A part is 1 to 255 of A-Z a-z 0-9 . _ - + : @ and does not start with a dot. No key is
 * the folder of another, and a key is never given different content.
 *
 * -ENOENT always means that the store answered and has no such object. A store that cannot be reached, or whose
 * directory or bucket is gone, gives -EIO or -ETIMEDOUT; one that refuses us gives -EACCES; a full one -ENOSPC. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct store;

enum { STORE_KEY_MAX = 512 };

/* `url` is dir:PATH, 3fs:PATH or s3://BUCKET/PREFIX. Fails for a URL or an environment that cannot work, and never
 * because the store is down. The blocking calls try again after a passing fault, for up to `patience_ms`. */
int store_open(struct store **out, const char *url, uint64_t patience_ms, dsec_error *err);
/* Makes the directory of a store that has none. Only a daemon's first start with this URL calls it. */
int store_create(struct store *store, dsec_error *err);
/* From now on nothing is tried twice, and what is waiting for the network fails with -ECANCELED. */
void store_interrupt(struct store *store);
/* No call may be under way. Reads that were submitted end first. */
void store_close(struct store *store);
/* How long after a write or a removal every node's listings and reads show it. */
uint64_t store_settle_ms(const struct store *store);

/* These block. A put is atomic and durable. Removing what is missing succeeds. */
int store_put(struct store *store, const char *key, const void *data, size_t size, dsec_error *err);
/* Appends the whole object. -EFBIG if it is over `max_bytes`. */
int store_get(struct buffer *out, struct store *store, const char *key, size_t max_bytes, dsec_error *err);
int store_size(uint64_t *out, struct store *store, const char *key, dsec_error *err);
int store_remove(struct store *store, const char *key, dsec_error *err);
/* Removes what puts that were cut short over an hour ago have left. */
int store_tidy(struct store *store, dsec_error *err);

/* The last parts of the objects and folders directly in a folder, sorted by strcmp. */
struct store_listing {
    char **names;
    size_t count;
};

/* A missing folder is empty. A folder that has just lost its last object may still be listed. */
int store_list(struct store_listing *out, struct store *store, const char *folder, dsec_error *err);
/* Accepts a zeroed listing. */
void store_listing_fini(struct store_listing *listing);
#define AUTO_LISTING __attribute__((cleanup(store_listing_fini)))

/* A read of part of an object. It is tried once, and a short one is a failure (-ENODATA). Its owner provides the
 * memory, which must last until `done`. */
struct store_read {
    char key[STORE_KEY_MAX];
    uint64_t offset;
    size_t size; /* 1 to STORE_READ_MAX */
    void *into;
    void (*done)(struct store_read *read); /* called once, on one of the store's threads, which it must not hold up */
    dsec_error failure;                    /* code 0 on success */
    struct store_read *prev, *next;        /* the driver's */
};

enum { STORE_READ_MAX = 4 << 20 };

/* Never blocks, and never calls back before it returns. Reads that hang do not hold up others, up to 256 of them. */
void store_read_submit(struct store *store, struct store_read *read);
/* One such read, which blocks. Not for a callback. */
int store_read_once(void *into, struct store *store, const char *key, uint64_t offset, size_t size, dsec_error *err);
