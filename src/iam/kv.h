/* The agreed records: keys and values in SQLite on one node, and in etcd for a cluster. Every function is thread-safe,
 * and blocks for a few seconds at most. -EHOSTDOWN means that etcd did not answer, so a commit may or may not stand. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct kv;

/* Those of src/jobs, which move with the projects. */
#define KV_JOBS_PREFIX "jobs/"
/* Those of src/quota. A project's path follows the first, and a node's id the second. */
#define KV_LEDGERS_PREFIX "leases"
#define KV_FENCES_PREFIX "fences/"

struct etcd_options {
    const char *urls;                           /* URL,...; NULL for SQLite */
    const char *ca_file, *cert_file, *key_file; /* may be NULL */
};

/* The file is opened when first needed and made by the first commit, so that a full disk fails only commits. */
struct kv *kv_open_sqlite(const char *directory, const char *name);
/* Makes and opens the file now if it can, so that it needs no descriptor later, when there may be none to spare. */
void kv_sqlite_prepare(struct kv *kv);
/* Borrows the options' strings, and sends nothing yet. */
int kv_open_etcd(struct kv **out, const struct etcd_options *options, dsec_error *err);
/* Whatever waits for etcd, now or later, fails at once. */
void kv_interrupt(struct kv *kv);
/* Accepts NULL. */
void kv_close(struct kv *kv);

struct kv_entry {
    char *key;
    uint8_t *value; /* with a NUL after it; NULL where the entry stands for a deletion */
    size_t size;
    int64_t revision; /* of its last change; above 0 */
};

struct kv_entries {
    struct kv_entry *items; /* sorted by key */
    size_t count;
    int64_t revision; /* of the whole store, when they were read */
};

/* Takes the entry's key and value. */
void kv_entries_add(struct kv_entries *entries, struct kv_entry entry);
void kv_entries_fini(struct kv_entries *entries);
#define AUTO_KV_ENTRIES __attribute__((cleanup(kv_entries_fini)))

/* Reads are linearisable. A missing key gives no entry, and is no failure. */
int kv_get(struct kv_entries *out, struct kv *kv, const char *key, dsec_error *err);
/* Keys that start with `prefix` and sort after `after`, which may be "". A `limit` of 0 means all, at one revision. */
int kv_range(struct kv_entries *out, struct kv *kv, const char *prefix, const char *after, size_t limit,
             dsec_error *err);

/* Within etcd's defaults: 128 operations and 1.5 MiB in a request. */
enum { KV_STEPS_MAX = 100, KV_KEY_MAX = 2048, KV_VALUE_MAX = 512 << 10, KV_COMMIT_MAX = 1 << 20 };

struct kv_step {
    enum { KV_EXPECT, KV_PUT, KV_DELETE } kind;
    const char *key;
    int64_t revision; /* for KV_EXPECT; 0 for a key that must not exist */
    const void *value;
    size_t size;
};

/* All or nothing, and durable. -EAGAIN if an expectation does not hold. A key is put or deleted at most once. */
int kv_commit(struct kv *kv, const struct kv_step *steps, size_t count, dsec_error *err);
/* Also gives the revision that the keys it put now have. */
int kv_commit_revision(int64_t *out, struct kv *kv, const struct kv_step *steps, size_t count, dsec_error *err);

/* Deletes all but the last `keep` keys that start with `prefix`. */
int kv_trim(struct kv *kv, const char *prefix, size_t keep, dsec_error *err);

/* For etcd alone. Calls back, on this thread, once the watch stands and after each change of the key from then on.
 * It ends with 0 after `lasts_ms`, since only a new connection shows that the old one has not died in silence; and with
 * -ECANCELED if the callback returns false. */
int kv_etcd_watch(struct kv *kv, const char *key, uint64_t lasts_ms, bool (*on_change)(void *context), void *context,
                  dsec_error *err);
/* How many past revisions etcd is left with, if it holds nobody else's keys. Set before any other use. */
void kv_etcd_keep_history(struct kv *kv, int64_t revisions);

/* For SQLite alone, where it holds a copy of another store: writes entries with the revisions that they have, after
 * deleting the keys that start with `replaced_prefix` unless that is NULL. All or nothing. */
int kv_sqlite_copy(struct kv *kv, const char *replaced_prefix, const struct kv_entry *entries, size_t count,
                   dsec_error *err);
