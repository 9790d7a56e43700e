#include "base/text.h"
#include "store/driver.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "store/thread.h"

#include <limits.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_PAUSE_MS = 50, LONGEST_PAUSE_MS = 2000 };

static const struct store_driver *const drivers[] = {&dir_driver, &s3_driver, &threefs_driver};

bool store_is_key_part(const char *part, size_t length) {
    static const char allowed[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-+:@";
    if (length == 0 || length > NAME_MAX || part[0] == '.') return false;
    for (size_t i = 0; i < length; i++)
        if (!memchr(allowed, part[i], sizeof allowed - 1)) return false;
    return true;
}

static int check_key(const char *key, dsec_error *err) {
    if (strnlen(key, STORE_KEY_MAX) == STORE_KEY_MAX)
        return error_set(err, -EINVAL, "a key in the store is at most %d bytes long", STORE_KEY_MAX - 1);
    for (const char *part = key;;) {
        const char *end = strchrnul(part, '/');
        if (!store_is_key_part(part, (size_t)(end - part)))
            return error_set(err, -EINVAL, "\"%.300s\" cannot be a key in the store", key);
        if (!*end) return 0;
        part = end + 1;
    }
}

int store_open(struct store **out, const char *url, uint64_t patience_ms, dsec_error *err) {
    dsec_error unwanted;
    for (size_t i = 0; i < COUNT_OF(drivers); i++) {
        size_t length = strlen(drivers[i]->scheme);
        if (strncmp(url, drivers[i]->scheme, length) != 0) continue;
        struct store *store = NULL;
        int code = drivers[i]->open(&store, url + length, err ? err : &unwanted);
        if (code < 0) return code;
        store->driver = drivers[i];
        store->patience_ms = patience_ms;
        pthread_mutex_init(&store->lock, NULL);
        pthread_cond_init(&store->interruption, NULL);
        *out = store;
        return 0;
    }
    /* The URL is not repeated, since a mistaken one may hold a password. */
    return error_set(err, -EINVAL, "a store's URL is dir:PATH, 3fs:PATH or s3://BUCKET/PREFIX");
}

int store_create(struct store *store, dsec_error *err) {
    dsec_error unwanted;
    return store->driver->create ? store->driver->create(store, err ? err : &unwanted) : 0;
}

void store_interrupt(struct store *store) {
    pthread_mutex_lock(&store->lock);
    store->interrupted = true;
    pthread_cond_broadcast(&store->interruption);
    pthread_mutex_unlock(&store->lock);
    if (store->driver->interrupt) store->driver->interrupt(store);
}

void store_close(struct store *store) {
    if (!store) return;
    pthread_cond_destroy(&store->interruption);
    pthread_mutex_destroy(&store->lock);
    store->driver->close(store);
}

uint64_t store_settle_ms(const struct store *store) {
    return store->driver->settle_ms;
}

/* The attempts at one blocking call. */
struct attempts {
    struct store *store;
    uint64_t began_ns, pause_ms;
    dsec_error failure;
};

static struct attempts attempts_begin(struct store *store) {
    return (struct attempts){.store = store, .began_ns = clock_monotonic_ns(), .pause_ms = FIRST_PAUSE_MS};
}

/* Takes the result of an attempt. If another is due, waits until it is time for that. */
static bool attempts_go_on(struct attempts *a, int code) {
    struct store *store = a->store;
    if (code >= 0) a->failure.code = 0;
    uint64_t now_ns = clock_monotonic_ns(), spent_ms = (now_ns - a->began_ns) / NS_PER_MS;
    if ((code != -EIO && code != -ETIMEDOUT) || spent_ms >= store->patience_ms) return false;

    /* Uneven, so that nodes which failed together do not come back together. */
    uint16_t chance;
    random_bytes(&chance, sizeof chance);
    uint64_t pause_ms = a->pause_ms / 2 + chance % (a->pause_ms / 2);
    if (pause_ms > store->patience_ms - spent_ms) pause_ms = store->patience_ms - spent_ms;
    a->pause_ms = a->pause_ms * 2 < LONGEST_PAUSE_MS ? a->pause_ms * 2 : LONGEST_PAUSE_MS;

    pthread_mutex_lock(&store->lock);
    while (!store->interrupted && thread_wait(&store->interruption, &store->lock, now_ns + pause_ms * NS_PER_MS))
        continue;
    pthread_mutex_unlock(&store->lock);
    if (!store->interrupted) return true;
    a->failure.code = -ECANCELED;
    return false;
}

static int attempts_end(const struct attempts *a, dsec_error *err) {
    if (a->failure.code < 0 && err) *err = a->failure;
    return a->failure.code;
}

int store_put(struct store *store, const char *key, const void *data, size_t size, dsec_error *err) {
    if (check_key(key, err) < 0) return -EINVAL;
    struct attempts a = attempts_begin(store);
    while (attempts_go_on(&a, store->driver->put(store, key, data, size, &a.failure))) continue;
    return attempts_end(&a, err);
}

int store_get(struct buffer *out, struct store *store, const char *key, size_t max_bytes, dsec_error *err) {
    if (check_key(key, err) < 0) return -EINVAL;
    struct attempts a = attempts_begin(store);
    size_t held = buffer_size(out);
    int code;
    do {
        code = store->driver->get(out, store, key, max_bytes, &a.failure);
        if (code < 0) out->end = out->start + held;
    } while (attempts_go_on(&a, code));
    return attempts_end(&a, err);
}

int store_size(uint64_t *out, struct store *store, const char *key, dsec_error *err) {
    if (check_key(key, err) < 0) return -EINVAL;
    struct attempts a = attempts_begin(store);
    while (attempts_go_on(&a, store->driver->size(out, store, key, &a.failure))) continue;
    return attempts_end(&a, err);
}

int store_remove(struct store *store, const char *key, dsec_error *err) {
    if (check_key(key, err) < 0) return -EINVAL;
    struct attempts a = attempts_begin(store);
    while (attempts_go_on(&a, store->driver->remove(store, key, &a.failure))) continue;
    return attempts_end(&a, err);
}

int store_tidy(struct store *store, dsec_error *err) {
    if (!store->driver->tidy) return 0;
    struct attempts a = attempts_begin(store);
    while (attempts_go_on(&a, store->driver->tidy(store, &a.failure))) continue;
    return attempts_end(&a, err);
}

void store_listing_add(struct store_listing *listing, const char *name, size_t length) {
    if (!store_is_key_part(name, length)) return;
    /* The array doubles whenever the count is a power of two, so it needs no capacity. */
    if ((listing->count & (listing->count - 1)) == 0)
        listing->names = must_realloc(listing->names, (listing->count ? listing->count * 2 : 1) * sizeof(char *));
    listing->names[listing->count++] = must_copy(name, length);
}

static int compare_names(const void *left, const void *right) {
    return strcmp(*(char *const *)left, *(char *const *)right);
}

/* A name can come twice: on two pages of a listing, or when it is replaced while a directory is read. */
static void sort_uniquely(struct store_listing *listing) {
    if (listing->count == 0) return;
    qsort(listing->names, listing->count, sizeof(char *), compare_names);
    size_t kept = 1;
    for (size_t i = 1; i < listing->count; i++) {
        if (strcmp(listing->names[i], listing->names[kept - 1]) == 0)
            free(listing->names[i]);
        else
            listing->names[kept++] = listing->names[i];
    }
    listing->count = kept;
}

int store_list(struct store_listing *out, struct store *store, const char *folder, dsec_error *err) {
    if (*folder && check_key(folder, err) < 0) return -EINVAL;
    struct attempts a = attempts_begin(store);
    struct store_listing listing = {0};
    int code;
    do {
        code = store->driver->list(&listing, store, folder, &a.failure);
        if (code < 0) store_listing_fini(&listing);
    } while (attempts_go_on(&a, code));
    if (code < 0) return error_negative(attempts_end(&a, err));
    sort_uniquely(&listing);
    *out = listing;
    return 0;
}

void store_listing_fini(struct store_listing *listing) {
    for (size_t i = 0; i < listing->count; i++) free(listing->names[i]);
    free(listing->names);
    *listing = (struct store_listing){0};
}

void store_read_submit(struct store *store, struct store_read *read) {
    read->failure.code = 0;
    if (read->size == 0 || read->size > STORE_READ_MAX || read->offset > (uint64_t)INT64_MAX - read->size)
        error_describe(&read->failure, -EINVAL, "a read from the store is of 1 to %d bytes, below offset 2^63",
                       STORE_READ_MAX);
    else
        check_key(read->key, &read->failure);
    store->driver->submit(store, read);
}

struct blocking_read {
    struct store_read read;
    sem_t ended;
};

static void on_blocking_read(struct store_read *read) {
    sem_post(&CONTAINER_OF(read, struct blocking_read, read)->ended);
}

int store_read_once(void *into, struct store *store, const char *key, uint64_t offset, size_t size, dsec_error *err) {
    if (check_key(key, err) < 0) return -EINVAL;
    struct blocking_read b = {{.offset = offset, .size = size, .into = into, .done = on_blocking_read}};
    text_copy(b.read.key, sizeof b.read.key, key);
    sem_init(&b.ended, 0, 0);
    store_read_submit(store, &b.read);
    TEMP_FAILURE_RETRY(sem_wait(&b.ended));
    sem_destroy(&b.ended);
    return b.read.failure.code ? error_set(err, b.read.failure.code, "%s", b.read.failure.message) : 0;
}
