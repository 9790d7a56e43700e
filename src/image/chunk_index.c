#include "image/chunk_index.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

#include <sqlite3.h>
#include <stdio.h>
#include <unistd.h>

/* A stored index is this, a struct chunk for each chunk, and the digest of all that. */
#define HEADING "dsec index 1\n\n\n\n"
#define INDEX_MAX (256 * MIB)

/* The write-ahead log keeps the file sound through a loss of power. A wrong answer would spoil a new layer. */
#define SCHEMA                                                                                     \
    "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"           \
    "CREATE TABLE IF NOT EXISTS packs(number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE);"  \
    "CREATE TABLE IF NOT EXISTS chunks(hash BLOB, pack INTEGER, at INTEGER, stored_size INTEGER, " \
    "PRIMARY KEY(hash, pack)) WITHOUT ROWID"

/* Listing a large store is slow, so imports that follow each other spend at most a twentieth of their time on it. */
enum { SYNC_REST_FACTOR = 20, LARGE_STORE_PACKS = 1000 };

enum statement { FIND, ADD_PACK, ADD_CHUNK, LIST_PACKS, DROP_PACK, STATEMENT_COUNT };

static const char *const statement_texts[STATEMENT_COUNT] = {
    [FIND] = "SELECT id, at, stored_size FROM chunks JOIN packs ON number = pack WHERE hash = ? ORDER BY pack DESC",
    [ADD_PACK] = "INSERT INTO packs(id) VALUES(?)",
    [ADD_CHUNK] = "INSERT OR IGNORE INTO chunks VALUES(?, ?, ?, ?)",
    [LIST_PACKS] = "SELECT id FROM packs",
    [DROP_PACK] = "DELETE FROM packs WHERE id = ?",
};

struct chunk_index {
    char *path;
    pthread_mutex_t lock; /* guards the database */
    sqlite3 *db;
    sqlite3_stmt *statements[STATEMENT_COUNT];
    uint64_t next_sync_ns; /* for whoever has the turn */
};

struct chunk_index *chunk_index_new(const char *path) {
    struct chunk_index *x = must_new(struct chunk_index);
    *x = (struct chunk_index){must_strdup(path), PTHREAD_MUTEX_INITIALIZER};
    return x;
}

static void close_database(struct chunk_index *x) {
    for (size_t i = 0; i < STATEMENT_COUNT; i++) sqlite3_finalize(x->statements[i]);
    memset(x->statements, 0, sizeof x->statements);
    sqlite3_close(x->db);
    x->db = NULL;
}

void chunk_index_free(struct chunk_index *x) {
    if (!x) return;
    close_database(x);
    free(x->path);
    free(x);
}

/* After a failure the database is closed, and the next sync opens it again; or starts it afresh if it is damaged. */
static bool succeeded(struct chunk_index *x, int status) {
    if (status == SQLITE_OK || status == SQLITE_DONE || status == SQLITE_ROW) return true;
    log_warning("the index of chunks, %s: %s", x->path, sqlite3_errstr(status));
    close_database(x);
    if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB) unlink(x->path);
    return false;
}

static bool run(struct chunk_index *x, const char *text) {
    return x->db && succeeded(x, sqlite3_exec(x->db, text, NULL, NULL, NULL));
}

static void open_database(struct chunk_index *x) {
    if (!succeeded(x, sqlite3_open(x->path, &x->db)) || !run(x, SCHEMA)) return;
    for (size_t i = 0; i < STATEMENT_COUNT; i++)
        if (!succeeded(x, sqlite3_prepare_v2(x->db, statement_texts[i], -1, &x->statements[i], NULL))) return;
}

static int step_once(sqlite3_stmt *statement) {
    int status = sqlite3_step(statement);
    sqlite3_reset(statement);
    return status;
}

static int insert(struct chunk_index *x, const char *id, const struct chunk *chunks, size_t count) {
    sqlite3_stmt *add = x->statements[ADD_CHUNK];
    sqlite3_bind_text(x->statements[ADD_PACK], 1, id, PACK_ID_DIGITS, SQLITE_STATIC);
    int status = step_once(x->statements[ADD_PACK]);
    sqlite3_bind_int64(add, 2, sqlite3_last_insert_rowid(x->db));
    for (size_t i = 0; i < count && status == SQLITE_DONE; i++) {
        sqlite3_bind_blob(add, 1, chunks[i].hash, DIGEST_BYTES, SQLITE_STATIC);
        sqlite3_bind_int64(add, 3, chunks[i].pack_offset);
        sqlite3_bind_int64(add, 4, chunks[i].stored_size);
        status = step_once(add);
    }
    return status == SQLITE_CONSTRAINT ? SQLITE_DONE : status; /* a sync has added it meanwhile */
}

static void add_pack(struct chunk_index *x, const char *id, const struct chunk *chunks, size_t count) {
    pthread_mutex_lock(&x->lock);
    if (run(x, "BEGIN") && succeeded(x, insert(x, id, chunks, count))) run(x, "COMMIT");
    pthread_mutex_unlock(&x->lock);
}

int chunk_index_publish(struct repository *r, const struct pack_id *pack, const struct chunk *chunks, size_t count,
                        dsec_error *err) {
    AUTO_BUFFER struct buffer bytes = {0};
    buffer_append_text(&bytes, HEADING);
    buffer_append(&bytes, chunks, count * sizeof *chunks);
    uint8_t digest[DIGEST_BYTES];
    digest_raw(digest, buffer_data(&bytes), buffer_size(&bytes));
    buffer_append(&bytes, digest, sizeof digest);
    AUTO_FREE char *id = must_copy(pack->digits, PACK_ID_DIGITS);
    if (store_put(r->store, object_key(INDEXES_FOLDER, id).text, buffer_data(&bytes), buffer_size(&bytes), err) < 0)
        return fault_not_of_request(err);
    add_pack(r->index, id, chunks, count);
    return 0;
}

size_t chunk_index_parse(const struct chunk **out, const uint8_t *data, size_t size) {
    size_t heading = strlen(HEADING);
    uint8_t digest[DIGEST_BYTES];
    if (size < heading + DIGEST_BYTES || memcmp(data, HEADING, heading) != 0) return 0;
    digest_raw(digest, data, size -= DIGEST_BYTES);
    if (memcmp(digest, data + size, DIGEST_BYTES) != 0) return 0;
    *out = (const struct chunk *)(data + heading);
    return (size - heading) / sizeof(struct chunk);
}

struct learning {
    struct repository *repository;
    struct progress *progress;
    char **ids;
};

/* One that cannot be understood is entered as empty, so that it is not read again. */
static int learn_pack(void *context, size_t i, dsec_error *err) {
    struct learning *l = context;
    AUTO_BUFFER struct buffer bytes = {0};
    if (progress_check(l->progress, err) < 0) return error_code(err);
    int code = store_get(&bytes, l->repository->store, object_key(INDEXES_FOLDER, l->ids[i]).text, INDEX_MAX, err);
    if (code < 0) return code == -ENOENT ? 0 : fault_not_of_request(err);
    const struct chunk *chunks = NULL;
    size_t count = chunk_index_parse(&chunks, buffer_data(&bytes), buffer_size(&bytes));
    add_pack(l->repository->index, l->ids[i], chunks, count);
    return 0;
}

static void list_known(struct key_set *known, struct chunk_index *x) {
    for (int tries = 0; tries < 2 && !x->db; tries++) open_database(x);
    if (!x->db) return;
    sqlite3_stmt *list = x->statements[LIST_PACKS];
    while (sqlite3_step(list) == SQLITE_ROW) key_set_add(known, (const char *)sqlite3_column_text(list, 0));
    succeeded(x, sqlite3_reset(list));
}

static void drop_unflagged(struct chunk_index *x, const struct key_set *known) {
    bool has_dropped = false;
    KEY_SET_EACH (pack, known) {
        if (pack->flag || !x->db) continue;
        sqlite3_bind_text(x->statements[DROP_PACK], 1, pack->text, -1, SQLITE_STATIC);
        has_dropped = succeeded(x, step_once(x->statements[DROP_PACK]));
    }
    if (has_dropped) run(x, "DELETE FROM chunks WHERE pack NOT IN (SELECT number FROM packs)");
}

static int sync_now(struct repository *r, struct progress *progress, dsec_error *err) {
    struct chunk_index *x = r->index;
    AUTO_KEY_SET struct key_set known = {0};
    AUTO_LISTING struct store_listing stored = {0};
    uint64_t started_ns = clock_monotonic_ns();
    pthread_mutex_lock(&x->lock);
    list_known(&known, x);
    pthread_mutex_unlock(&x->lock);
    if (store_list(&stored, r->store, INDEXES_FOLDER, err) < 0) return fault_not_of_request(err);
    uint64_t took_ns = clock_monotonic_ns() - started_ns;
    if (stored.count > LARGE_STORE_PACKS) x->next_sync_ns = started_ns + SYNC_REST_FACTOR * took_ns;

    AUTO_FREE char **fresh = must_calloc(stored.count, sizeof *fresh);
    size_t count = 0;
    for (size_t i = 0; i < stored.count; i++) {
        struct set_key *pack = key_set_find(&known, stored.names[i]);
        if (pack) pack->flag = true;
        if (!pack && strlen(stored.names[i]) == PACK_ID_DIGITS) fresh[count++] = stored.names[i];
    }
    pthread_mutex_lock(&x->lock);
    drop_unflagged(x, &known);
    if (!x->db) count = 0;
    pthread_mutex_unlock(&x->lock);
    return parallel_each(count, learn_pack, &(struct learning){r, progress, fresh}, err);
}

int chunk_index_sync(struct repository *r, struct progress *progress, dsec_error *err) {
    if (turn_take(&r->turns, INDEXES_FOLDER, progress, err) < 0) return error_code(err);
    int code = clock_monotonic_ns() < r->index->next_sync_ns ? 0 : sync_now(r, progress, err);
    turn_end(&r->turns, INDEXES_FOLDER);
    return code;
}

size_t chunk_index_find(struct chunk_place *out, size_t max, struct chunk_index *x, const uint8_t hash[DIGEST_BYTES]) {
    size_t count = 0;
    pthread_mutex_lock(&x->lock);
    sqlite3_stmt *find = x->statements[FIND];
    if (find) {
        sqlite3_bind_blob(find, 1, hash, DIGEST_BYTES, SQLITE_STATIC);
        while (count < max && sqlite3_step(find) == SQLITE_ROW && sqlite3_column_bytes(find, 0) == PACK_ID_DIGITS) {
            out[count].pack_offset = (uint32_t)sqlite3_column_int64(find, 1);
            out[count].stored_size = (uint32_t)sqlite3_column_int64(find, 2);
            memcpy(out[count++].pack.digits, sqlite3_column_text(find, 0), PACK_ID_DIGITS);
        }
        if (!succeeded(x, sqlite3_reset(find))) count = 0;
    }
    pthread_mutex_unlock(&x->lock);
    return count;
}
