/* What a kind of store provides. store.c checks keys, retries, sorts listings and picks the driver by its scheme. */
#pragma once

#include "store/store.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* The first member of a driver's own struct. store.c fills it in. */
struct store {
    const struct store_driver *driver;
    uint64_t patience_ms;
    atomic_bool interrupted;
    pthread_mutex_t lock;
    pthread_cond_t interruption;
};

/* Each call is one attempt, with an `err` that is not NULL. -EIO and -ETIMEDOUT mean that another may succeed, and
 * store.c discards what a failed one has added to its output. */
struct store_driver {
    const char *scheme;
    uint64_t settle_ms;
    int (*open)(struct store **out, const char *location, dsec_error *err);
    int (*create)(struct store *store, dsec_error *err); /* may be NULL */
    void (*interrupt)(struct store *store);              /* may be NULL */
    void (*close)(struct store *store);
    int (*put)(struct store *store, const char *key, const void *data, size_t size, dsec_error *err);
    int (*get)(struct buffer *out, struct store *store, const char *key, size_t max_bytes, dsec_error *err);
    int (*size)(uint64_t *out, struct store *store, const char *key, dsec_error *err);
    int (*remove)(struct store *store, const char *key, dsec_error *err);
    int (*tidy)(struct store *store, dsec_error *err); /* may be NULL */
    int (*list)(struct store_listing *out, struct store *store, const char *folder, dsec_error *err);
    /* A read that arrives with a failure is only to be called back, from the driver's thread. */
    void (*submit)(struct store *store, struct store_read *read);
};

extern const struct store_driver dir_driver, s3_driver, threefs_driver;

/* Whether the bytes may stand between two slashes of a key. */
bool store_is_key_part(const char *part, size_t length);

/* Leaves out a name that no key could hold, which is somebody else's. */
void store_listing_add(struct store_listing *listing, const char *name, size_t length);
