#include "pager/pieces.h"

#include "layer/layer_file.h"
#include "pager/reads.h"

#include <assert.h>
#include <inttypes.h>
#include <sys/param.h>
#include <utlist.h>

#define SLOW_NS (2 * NS_PER_S)
#define RETRY_FIRST_NS (50 * NS_PER_MS)
#define WRITE_REST_NS (5 * NS_PER_S)

enum {
    RETRY_DOUBLINGS = 5,
    REISSUE_DOUBLINGS = 3,
    REISSUE_FETCHES_MAX = 128,   /* with more under way, the store is slow because of us */
    UNUSED_BYTES_MAX = 32 * MIB, /* the kernel asks for less than a chunk at a time */
    UNWRITTEN_BYTES_MAX = 64 * MIB,
    KEY_BYTES = offsetof(struct chunk, pack),
};

struct piece {
    struct chunk chunk; /* only its hash and size count, and they are the key */
    struct want *wants;
    uint8_t *content;
    struct stored stored; /* until it is in the cache */
    uint32_t fetches, failures;
    uint32_t unsent;  /* of the fetches */
    uint64_t sent_ns; /* when the first was sent; 0 if none has been */
    uint64_t due_ns;  /* for the next fetch */
    bool failed_last;
    bool loading, is_unused;
    uint32_t unwritten_bytes; /* not 0 while it waits to be written, or is being */
    enum stall stall;
    struct piece *prev, *next; /* in `to_load` or in `unused` */
    struct piece *write_prev, *write_next;
    UT_hash_handle hh;
};

static uint64_t doubled(uint64_t value, uint32_t times, uint32_t times_max) {
    return value << (times < times_max ? times : times_max);
}

static struct piece *find(const struct engine *engine, const struct chunk *chunk) {
    struct piece *piece;
    HASH_FIND(hh, engine->pieces.by_content, chunk, KEY_BYTES, piece);
    return piece;
}

static struct piece *find_or_add(struct engine *engine, const struct chunk *chunk) {
    struct piece *piece = find(engine, chunk);
    if (piece) return piece;
    piece = must_new(struct piece);
    piece->chunk = *chunk;
    HASH_ADD(hh, engine->pieces.by_content, chunk, KEY_BYTES, piece);
    return piece;
}

static bool is_cached(const struct engine *engine, const struct chunk *chunk) {
    return engine->cache && cache_has(engine->cache, chunk->hash);
}

static void drop_stored(struct piece *piece) {
    parcel_unref(piece->stored.parcel);
    piece->stored = (struct stored){0};
}

static struct span begin_fetch(struct piece *piece, const struct blob *blob, uint32_t index) {
    piece->fetches++;
    piece->unsent++;
    piece->failed_last = false;
    struct span span = blob_span(blob, index);
    span.owner = piece;
    return span;
}

static void fetch_if_due(struct engine *engine, struct piece *piece, uint64_t now_ns) {
    if (piece->unsent > 0 || now_ns < piece->due_ns) return;
    if (piece->fetches > 0 && !piece->failed_last && engine->fetches.sent_count >= REISSUE_FETCHES_MAX) return;
    const struct want *least_tried = piece->wants, *want;
    DL_FOREACH (piece->wants, want)
        if (want->failures < least_tried->failures) least_tried = want;
    bool is_first = piece->fetches == 0 && piece->failures == 0;
    struct span span = begin_fetch(piece, least_tried->blob, least_tried->index);
    if (is_first)
        fetches_plan(engine, span, FOR_READ);
    else
        fetches_start_alone(engine, span);
}

static bool awaits_turn(const struct piece *piece) {
    return piece->unsent > 0 && !piece->sent_ns;
}

static enum stall pursue(struct engine *engine, struct piece *piece) {
    uint64_t now_ns = clock_monotonic_ns();
    if (!piece->loading && (piece->stored.parcel || is_cached(engine, &piece->chunk))) {
        piece->loading = true;
        DL_APPEND(engine->pieces.to_load, piece);
    }
    if (!piece->loading) fetch_if_due(engine, piece, now_ns);
    uint64_t since_ns = MAX(piece->wants->since_ns, piece->sent_ns);
    if (piece->failures > 0 || (!awaits_turn(piece) && now_ns > since_ns + SLOW_NS)) return STALL_FAILING;
    return piece->loading ? STALL_NONE : STALL_FETCHING;
}

static bool can_write(const struct engine *engine, uint64_t unwritten_bytes_max) {
    const struct pieces *pieces = &engine->pieces;
    return engine->cache && pieces->unwritten_bytes < unwritten_bytes_max &&
           (!pieces->write_failed_ns || clock_monotonic_ns() - pieces->write_failed_ns > WRITE_REST_NS);
}

static void write_or_drop(struct engine *engine, struct piece *piece) {
    if (!can_write(engine, UNWRITTEN_BYTES_MAX)) {
        drop_stored(piece);
        return;
    }
    piece->unwritten_bytes = piece->stored.from.size;
    engine->pieces.unwritten_bytes += piece->unwritten_bytes;
    DL_APPEND2(engine->pieces.to_write, piece, write_prev, write_next);
}

static void set_unused(struct pieces *pieces, struct piece *piece, bool is_unused) {
    if (piece->is_unused == is_unused) return;
    piece->is_unused = is_unused;
    if (is_unused) {
        DL_APPEND(pieces->unused, piece);
        pieces->unused_bytes += piece->chunk.size;
    } else {
        DL_DELETE(pieces->unused, piece);
        pieces->unused_bytes -= piece->chunk.size;
    }
}

/* Does whatever the piece's state calls for, which may be to free it. Every change of state ends here. */
static void advance(struct engine *engine, struct piece *piece) {
    engine_set_stall(engine, &piece->stall, piece->wants && !piece->content ? pursue(engine, piece) : STALL_NONE);
    if (piece->stored.parcel && !piece->loading && !piece->unwritten_bytes) write_or_drop(engine, piece);
    set_unused(&engine->pieces, piece, piece->content && !piece->wants);
    if (piece->wants || piece->content || piece->fetches > 0 || piece->loading || piece->unwritten_bytes) return;
    assert(engine->pieces.by_content);
    HASH_DEL(engine->pieces.by_content, piece);
    free(piece);
}

void pieces_trim(struct engine *engine, uint64_t keep_bytes) {
    while (engine->pieces.unused && engine->pieces.unused_bytes > keep_bytes) {
        struct piece *piece = engine->pieces.unused;
        free(piece->content);
        piece->content = NULL;
        advance(engine, piece);
    }
}

bool pieces_have(struct engine *engine, const struct chunk *chunk) {
    return find(engine, chunk) || is_cached(engine, chunk);
}

void pieces_want(struct engine *engine, struct want *want) {
    struct piece *piece = want->piece = find_or_add(engine, &want->blob->chunks[want->index]);
    want->content = piece->content;
    DL_APPEND(piece->wants, want);
    advance(engine, piece);
}

void pieces_release(struct engine *engine, struct want *want) {
    DL_DELETE(want->piece->wants, want);
    advance(engine, want->piece);
    want->piece = NULL;
    pieces_trim(engine, UNUSED_BYTES_MAX);
}

void pieces_retry(struct engine *engine, struct want *want) {
    advance(engine, want->piece);
}

bool pieces_can_stock(const struct engine *engine) {
    return can_write(engine, UNWRITTEN_BYTES_MAX / 2);
}

void pieces_stock(struct engine *engine, const struct blob *blob, uint32_t index, enum purpose purpose) {
    struct piece *piece = find_or_add(engine, &blob->chunks[index]);
    fetches_plan(engine, begin_fetch(piece, blob, index), purpose);
}

bool pieces_awaits_turn(const struct want *want) {
    return awaits_turn(want->piece);
}

const struct read *pieces_first_reader(const struct span *span) {
    const struct piece *piece = span->owner;
    return piece->wants && !piece->content ? piece->wants->read : NULL;
}

void pieces_on_sent(const struct span *span, uint64_t now_ns) {
    struct piece *piece = span->owner;
    piece->unsent--;
    piece->due_ns = now_ns + doubled(SLOW_NS, piece->fetches - 1, REISSUE_DOUBLINGS);
    if (!piece->sent_ns) piece->sent_ns = now_ns;
}

void pieces_on_withdrawn(struct engine *engine, const struct span *span) {
    struct piece *piece = span->owner;
    piece->unsent--;
    piece->fetches--;
    advance(engine, piece);
}

static void note_failure(struct engine *engine, const struct span *span, const dsec_error *failure) {
    struct piece *piece = span->owner;
    piece->due_ns = clock_monotonic_ns() + doubled(RETRY_FIRST_NS, piece->failures++, RETRY_DOUBLINGS);
    piece->failed_last = true;
    struct want *want;
    DL_FOREACH (piece->wants, want) {
        struct span place = blob_span(want->blob, want->index);
        if (!span_same_place(&place, span)) continue;
        want->failures++;
        want->damages += failure->code == -ENOENT || failure->code == -ENODATA || failure->code == -EBADMSG;
        engine_explain(engine, want->blob->inode, failure->message);
    }
}

void pieces_on_fetch_failed(struct engine *engine, const struct span *span, const dsec_error *failure, bool alone) {
    struct piece *piece = span->owner;
    piece->fetches--;
    if (piece->content) {
        /* Another fetch has won. */
    } else if (alone) {
        note_failure(engine, span, failure);
    } else { /* the fault may be a neighbour's */
        piece->failures++;
        piece->failed_last = true;
        piece->due_ns = 0;
    }
    advance(engine, piece);
}

void pieces_on_fetched(struct engine *engine, struct stored stored) {
    struct piece *piece = stored.from.owner;
    piece->fetches--;
    piece->due_ns = 0;
    if (!piece->content && !piece->stored.parcel) {
        piece->stored = stored;
        stored.parcel->references++;
    }
    advance(engine, piece);
}

static void set_content(struct engine *engine, struct piece *piece, uint8_t *take_content) {
    piece->content = take_content;
    piece->failures = 0;
    piece->due_ns = piece->sent_ns = 0;
    struct want *want;
    DL_FOREACH (piece->wants, want) {
        want->content = piece->content;
        reads_on_content(engine, want->read);
    }
}

static uint8_t *decode(const struct chunk *chunk, const uint8_t *stored, uint32_t stored_size) {
    uint8_t *content = must_realloc(NULL, chunk->size);
    if (chunk_decode(content, chunk, stored, stored_size)) return content;
    free(content);
    return NULL;
}

static void load_fetched(struct engine *engine, struct piece *piece) {
    struct stored stored = piece->stored;
    stored.parcel->references++;
    engine_unlock(engine);
    uint8_t *content = decode(&piece->chunk, stored.bytes, stored.from.size);
    engine_lock(engine);
    if (content) {
        set_content(engine, piece, content);
    } else {
        if (piece->stored.parcel == stored.parcel) drop_stored(piece);
        struct pack_key key = pack_key(&stored.from.pack);
        dsec_error failure;
        error_describe(&failure, -EBADMSG, "the chunk at byte %" PRIu32 " of %s is corrupt", stored.from.offset,
                       key.text);
        engine_warn(engine, "fetch", failure.message);
        note_failure(engine, &stored.from, &failure);
    }
    parcel_unref(stored.parcel);
}

static void load_cached(struct engine *engine, struct piece *piece) {
    struct cache_hit hit = {0};
    engine_unlock(engine);
    bool found = engine->cache && cache_read(&hit, engine->cache, piece->chunk.hash);
    uint8_t *content = found ? decode(&piece->chunk, hit.bytes, hit.size) : NULL;
    engine_lock(engine);
    if (content)
        set_content(engine, piece, content);
    else if (engine->cache)
        cache_forget(engine->cache, piece->chunk.hash);
    if (content && hit.aging && !piece->stored.parcel)
        piece->stored = (struct stored){parcel_new(hit.bytes), hit.bytes, {.size = hit.size, .owner = piece}};
    else
        free(hit.bytes);
}

void pieces_load_one(struct engine *engine) {
    struct piece *piece = engine->pieces.to_load;
    DL_DELETE(engine->pieces.to_load, piece);
    if (piece->stored.parcel)
        load_fetched(engine, piece);
    else
        load_cached(engine, piece);
    piece->loading = false;
    advance(engine, piece);
}

static void write_stored(struct engine *engine, struct piece *piece) {
    struct stored stored = piece->stored;
    stored.parcel->references++;
    engine->pieces.writing = true;
    engine_unlock(engine);
    dsec_error err;
    int written = cache_write(engine->cache, piece->chunk.hash, stored.bytes, stored.from.size, &err);
    engine_lock(engine);
    engine->pieces.writing = false;
    engine->session.shared->cache_bytes = cache_size_bytes(engine->cache);
    if (written >= 0) {
        engine->session.shared->cache_written_bytes += (uint64_t)written;
    } else {
        engine_warn(engine, "keep a chunk", err.message);
        if (written != -E2BIG) engine->pieces.write_failed_ns = clock_monotonic_ns();
    }
    if (piece->stored.parcel == stored.parcel) drop_stored(piece);
    parcel_unref(stored.parcel);
}

void pieces_write_one(struct engine *engine) {
    struct piece *piece = engine->pieces.to_write;
    DL_DELETE2(engine->pieces.to_write, piece, write_prev, write_next);
    if (piece->stored.parcel) write_stored(engine, piece);
    engine->pieces.unwritten_bytes -= piece->unwritten_bytes;
    piece->unwritten_bytes = 0;
    advance(engine, piece);
}
