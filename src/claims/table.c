#include "claims/table.h"

#include "base/memory.h"

#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define DATABASE_NAME "keys.db"
enum { FORMAT = 1, EXPIRED_AT_ONCE = 1024, PAGE_KEYS = 4096, PAGE_PLACES = 50000 };

enum statement { BEGIN, COMMIT, GET_KEY, PUT_KEY, DELETE_KEY, EXPIRED, SCAN, GET_PLACES, PUT_PLACE, DELETE_PLACES };
static const char *const texts[] = {
    [BEGIN] = "BEGIN",
    [COMMIT] = "COMMIT",
    [GET_KEY] = "SELECT request, count, expires FROM keys WHERE key = ?1",
    [PUT_KEY] = "REPLACE INTO keys VALUES (?1, ?2, ?3, ?4)",
    [DELETE_KEY] = "DELETE FROM keys WHERE key = ?1",
    [EXPIRED] = "SELECT key FROM keys WHERE expires <= ?1 LIMIT 1",
    [SCAN] = "SELECT request, count, expires, key FROM keys WHERE key > ?1 ORDER BY key",
    [GET_PLACES] =
        "SELECT place, generation, id, claimed, confirmed FROM places WHERE key = ?1 AND place BETWEEN ?2 AND ?3",
    [PUT_PLACE] = "REPLACE INTO places VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
    [DELETE_PLACES] = "DELETE FROM places WHERE key = ?1",
};

static const char schema[] =
    "BEGIN;"
    "CREATE TABLE keys (key BLOB PRIMARY KEY, request BLOB, count INTEGER, expires INTEGER) WITHOUT ROWID;"
    "CREATE INDEX by_expiry ON keys (expires);"
    "CREATE TABLE places (key BLOB, place INTEGER, generation INTEGER, id BLOB, claimed INTEGER, confirmed INTEGER,"
    "                     PRIMARY KEY (key, place)) WITHOUT ROWID;"
    "PRAGMA user_version = 1; COMMIT";

struct claim_table {
    sqlite3 *db;
    sqlite3_stmt *statements[COUNT_OF(texts)];
    int64_t now_unix_ms;
    dsec_error failure;
};

static int fail(const struct claim_table *t, dsec_error *err) {
    bool full = sqlite3_errcode(t->db) == SQLITE_FULL || sqlite3_system_errno(t->db) == ENOSPC;
    return error_set(err, full ? -ENOSPC : -EIO, DATABASE_NAME ": %s", sqlite3_errmsg(t->db));
}

static int set_up(struct claim_table *t, dsec_error *err) {
    sqlite3_stmt *query = NULL;
    bool read = sqlite3_exec(t->db, "PRAGMA locking_mode = EXCLUSIVE", NULL, NULL, NULL) == SQLITE_OK &&
                sqlite3_prepare_v2(t->db, "PRAGMA user_version", -1, &query, NULL) == SQLITE_OK &&
                sqlite3_step(query) == SQLITE_ROW;
    int format = read ? sqlite3_column_int(query, 0) : fail(t, err);
    sqlite3_finalize(query);
    if (format < 0) return format;
    if (format > FORMAT)
        return error_set(err, -ENOTSUP, DATABASE_NAME " is in format %d, and this version reads up to %d", format,
                         FORMAT);
    /* At most 4 GiB. */
    if (sqlite3_exec(t->db, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA max_page_count = 1048576",
                     NULL, NULL, NULL) != SQLITE_OK ||
        (format == 0 && sqlite3_exec(t->db, schema, NULL, NULL, NULL) != SQLITE_OK))
        return fail(t, err);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (sqlite3_prepare_v2(t->db, texts[i], -1, &t->statements[i], NULL) != SQLITE_OK) return fail(t, err);
    return 0;
}

int claim_table_open(struct claim_table **out, const char *state_dir, dsec_error *err) {
    char path[PATH_MAX + sizeof DATABASE_NAME];
    snprintf(path, sizeof path, "%s/" DATABASE_NAME, state_dir);
    /* Sandboxes' ids are secrets. */
    if (mknod(path, S_IFREG | 0600, 0) < 0 && errno != EEXIST) return error_errno(err, "make %s", path);
    struct claim_table *t = must_new(struct claim_table);
    bool opened = sqlite3_open_v2(path, &t->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) == SQLITE_OK;
    int code = opened ? set_up(t, err) : fail(t, err);
    if (code < 0)
        claim_table_close(t);
    else
        *out = t;
    return code;
}

void claim_table_close(struct claim_table *t) {
    if (!t) return;
    for (size_t i = 0; i < COUNT_OF(texts); i++) sqlite3_finalize(t->statements[i]);
    sqlite3_close(t->db);
    free(t);
}

/* Whether it gave a row. If not, it has been reset. After a failure SQLite may have ended the transaction, so nothing
 * more is run. */
static bool step(struct claim_table *t, sqlite3_stmt *statement) {
    int result = t->failure.code ? SQLITE_DONE : sqlite3_step(statement);
    if (result == SQLITE_ROW) return true;
    if (result != SQLITE_DONE) fail(t, &t->failure);
    sqlite3_reset(statement);
    return false;
}

static sqlite3_stmt *for_key(struct claim_table *t, enum statement which, const uint8_t *key) {
    sqlite3_bind_blob(t->statements[which], 1, key, KEY_DIGEST_SIZE, SQLITE_TRANSIENT);
    return t->statements[which];
}

/* Always of `size` bytes, with zeros for what a damaged row lacks. */
static ProtobufCBinaryData column_bytes(sqlite3_stmt *row, int column, size_t size) {
    ProtobufCBinaryData copy = {size, must_calloc(1, size)};
    const void *bytes = sqlite3_column_blob(row, column);
    if ((size_t)sqlite3_column_bytes(row, column) == size) memcpy(copy.data, bytes, size);
    return copy;
}

void claim_table_begin(struct claim_table *t, int64_t now_unix_ms) {
    t->now_unix_ms = now_unix_ms;
    t->failure.code = 0;
    step(t, t->statements[BEGIN]);
}

int claim_table_commit(struct claim_table *t, dsec_error *err) {
    step(t, t->statements[COMMIT]);
    if (!t->failure.code) return 0;
    sqlite3_exec(t->db, "ROLLBACK", NULL, NULL, NULL);
    *err = t->failure;
    return error_code(err);
}

static void delete_key(struct claim_table *t, const uint8_t *key) {
    step(t, for_key(t, DELETE_PLACES, key));
    step(t, for_key(t, DELETE_KEY, key));
}

static Dsec__Internal__Place *place_new(uint32_t index, uint32_t generation, ProtobufCBinaryData take_id,
                                        int64_t claimed_unix_ms) {
    Dsec__Internal__Place *place = must_new(Dsec__Internal__Place);
    dsec__internal__place__init(place);
    place->index = index;
    place->generation = generation;
    place->id = take_id;
    place->claimed_unix_ms = claimed_unix_ms;
    return place;
}

static void place_free(Dsec__Internal__Place *place) {
    if (place) dsec__internal__place__free_unpacked(place, NULL);
}

/* Puts each stored place from `first` to `last` at its index less `first`. */
static void load_places(Dsec__Internal__Place **out, struct claim_table *t, const uint8_t *key, uint32_t first,
                        uint32_t last) {
    sqlite3_stmt *query = for_key(t, GET_PLACES, key);
    sqlite3_bind_int64(query, 2, first);
    sqlite3_bind_int64(query, 3, last);
    while (step(t, query)) {
        uint32_t index = (uint32_t)sqlite3_column_int64(query, 0);
        out[index - first] = place_new(index, (uint32_t)sqlite3_column_int64(query, 1),
                                       column_bytes(query, 2, SANDBOX_ID_SIZE), sqlite3_column_int64(query, 3));
        out[index - first]->is_confirmed = sqlite3_column_int(query, 4);
    }
}

static size_t close_gaps(Dsec__Internal__Place **places, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (places[i]) places[kept++] = places[i];
    return kept;
}

static void store_place(struct claim_table *t, const uint8_t *key, const Dsec__Internal__Place *place) {
    sqlite3_stmt *put = for_key(t, PUT_PLACE, key);
    sqlite3_bind_int64(put, 2, place->index);
    sqlite3_bind_int64(put, 3, place->generation);
    sqlite3_bind_blob(put, 4, place->id.data, SANDBOX_ID_SIZE, SQLITE_STATIC);
    sqlite3_bind_int64(put, 5, place->claimed_unix_ms);
    sqlite3_bind_int(put, 6, place->is_confirmed);
    step(t, put);
}

static void store_key(struct claim_table *t, const Dsec__Internal__Claim *claim, int64_t expires_unix_ms) {
    int64_t wanted_unix_ms = t->now_unix_ms + (int64_t)claim->keep_ms;
    sqlite3_stmt *put = for_key(t, PUT_KEY, claim->key.data);
    sqlite3_bind_blob(put, 2, claim->request.data, KEY_DIGEST_SIZE, SQLITE_STATIC);
    sqlite3_bind_int64(put, 3, claim->count);
    sqlite3_bind_int64(put, 4, wanted_unix_ms > expires_unix_ms ? wanted_unix_ms : expires_unix_ms);
    step(t, put);
}

/* When the key runs out; 0 if it is not in force. */
static int64_t look_up(bool *conflicts, struct claim_table *t, const Dsec__Internal__Claim *claim) {
    sqlite3_stmt *query = for_key(t, GET_KEY, claim->key.data);
    if (!step(t, query)) return 0;
    AUTO_FREE uint8_t *request = column_bytes(query, 0, KEY_DIGEST_SIZE).data;
    int64_t count = sqlite3_column_int64(query, 1), expires_unix_ms = sqlite3_column_int64(query, 2);
    sqlite3_reset(query);
    if (expires_unix_ms <= t->now_unix_ms) {
        delete_key(t, claim->key.data);
        return 0;
    }
    *conflicts = count != claim->count || memcmp(request, claim->request.data, KEY_DIGEST_SIZE) != 0;
    return expires_unix_ms;
}

static bool beats(const Dsec__Internal__Place *offered, const Dsec__Internal__Place *standing) {
    if (!standing || offered->generation != standing->generation)
        return !standing || offered->generation > standing->generation;
    return offered->is_confirmed && !standing->is_confirmed;
}

Dsec__Internal__Claimed *claim_table_merge(struct claim_table *t, const Dsec__Internal__Claim *claim,
                                           enum merging how) {
    Dsec__Internal__Claimed *out = must_new(Dsec__Internal__Claimed);
    dsec__internal__claimed__init(out);
    bool conflicts = false, changed = false;
    int64_t expires_unix_ms = look_up(&conflicts, t, claim);
    out->conflict = conflicts;
    if (conflicts) return out;

    size_t room = claim->wants_all ? claim->count : claim->n_places;
    out->places = must_calloc(room + 1, sizeof *out->places);
    if (expires_unix_ms && claim->wants_all) load_places(out->places, t, claim->key.data, 0, claim->count - 1);
    for (size_t i = 0; i < claim->n_places; i++) {
        const Dsec__Internal__Place *offered = claim->places[i];
        Dsec__Internal__Place **standing = &out->places[claim->wants_all ? offered->index : i];
        if (expires_unix_ms && !claim->wants_all)
            load_places(standing, t, claim->key.data, offered->index, offered->index);
        bool wins = beats(offered, *standing);
        if (wins) {
            place_free(*standing);
            *standing = place_new(offered->index, offered->generation,
                                  (ProtobufCBinaryData){SANDBOX_ID_SIZE, must_copy(offered->id.data, SANDBOX_ID_SIZE)},
                                  offered->claimed_unix_ms ? offered->claimed_unix_ms : t->now_unix_ms);
            (*standing)->is_confirmed = offered->is_confirmed;
        }
        bool confirms = how == MERGE_CONFIRM && !(*standing)->is_confirmed;
        (*standing)->is_confirmed |= confirms;
        if (how == MERGE_LOOK || !(wins || confirms)) continue;
        store_place(t, claim->key.data, *standing);
        changed = true;
    }
    if (changed || (claim->renews && expires_unix_ms && how != MERGE_LOOK)) store_key(t, claim, expires_unix_ms);
    out->n_places = close_gaps(out->places, room);
    return out;
}

bool claim_table_expire(struct claim_table *t) {
    sqlite3_stmt *query = t->statements[EXPIRED];
    sqlite3_bind_int64(query, 1, t->now_unix_ms);
    for (int i = 0; i < EXPIRED_AT_ONCE; i++) {
        if (!step(t, query)) return false;
        AUTO_FREE uint8_t *key = column_bytes(query, 0, KEY_DIGEST_SIZE).data;
        sqlite3_reset(query);
        delete_key(t, key);
    }
    return true;
}

static Dsec__Internal__Claim *export_row(struct claim_table *t, sqlite3_stmt *row, const uint8_t *key, uint32_t count) {
    Dsec__Internal__Claim *claim = must_new(Dsec__Internal__Claim);
    dsec__internal__claim__init(claim);
    claim->key = (ProtobufCBinaryData){KEY_DIGEST_SIZE, must_copy(key, KEY_DIGEST_SIZE)};
    claim->request = column_bytes(row, 0, KEY_DIGEST_SIZE);
    claim->count = count;
    claim->keep_ms = (uint64_t)(sqlite3_column_int64(row, 2) - t->now_unix_ms);
    claim->places = must_calloc(count, sizeof *claim->places);
    load_places(claim->places, t, key, 0, count - 1);
    claim->n_places = close_gaps(claim->places, count);
    return claim;
}

Dsec__Internal__ClaimRequest *claim_table_export(struct claim_table *t, struct claim_cursor *cursor,
                                                 bool (*wanted)(void *context, const uint8_t *key), void *context) {
    Dsec__Internal__ClaimRequest *page = must_new(Dsec__Internal__ClaimRequest);
    dsec__internal__claim_request__init(page);
    page->claims = must_calloc(PAGE_KEYS, sizeof *page->claims);
    sqlite3_stmt *scan = for_key(t, SCAN, cursor->after);
    size_t places = 0;
    for (int i = 0; i < PAGE_KEYS && !(cursor->is_over = !step(t, scan)); i++) {
        AUTO_FREE uint8_t *key = column_bytes(scan, 3, KEY_DIGEST_SIZE).data;
        uint32_t count = (uint32_t)sqlite3_column_int64(scan, 1);
        if (count > 0 && count <= ORDER_COUNT_MAX && sqlite3_column_int64(scan, 2) > t->now_unix_ms &&
            wanted(context, key)) {
            if (places > 0 && places + count > PAGE_PLACES) break;
            places += count;
            page->claims[page->n_claims++] = export_row(t, scan, key, count);
        }
        memcpy(cursor->after, key, KEY_DIGEST_SIZE);
    }
    sqlite3_reset(scan);
    return page;
}
