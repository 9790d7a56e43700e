#include "pager/reads.h"

#include "layer/layer_file.h"
#include "pager/blob_links.h"
#include "pager/issuer.h"
#include "pager/pieces.h"

#include <sys/param.h>
#include <utlist.h>

#define CHECK_INTERVAL_NS (250 * NS_PER_MS)
/* The kernel keeps an idle worker thread for five minutes, so an issuer that has gone sooner was no such thread. */
#define KERNEL_WORKER_LIFE_NS (60 * NS_PER_S)

enum { DAMAGE_TRIES = 3, PARTS_MAX = 64, READAHEAD_FETCHES_MAX = 64 };

/* What a read takes of a chunk. */
struct share {
    struct blob *blob; /* held */
    uint32_t from, size;
    uint32_t at; /* in the answer */
};

struct read {
    struct device_read request;
    bool has_begun; /* false while something that it needs of the node's own disk cannot be read */
    uint32_t local_failures;
    enum stall stall;           /* for want of that */
    struct open_volume *volume; /* held; NULL for a read of a blob */
    uint64_t start, end;
    struct want *wants;   /* one for each chunk; that of a chunk of zeros has no piece and no content */
    struct share *shares; /* one for each want */
    uint32_t want_count, missing_count;
    bool refused;
    struct read *prev, *next;
};

struct guessing {
    struct engine *engine;
    const struct blob *blob;
};

static uint64_t inode_of(const struct read *read) {
    return read->request.slot->header.nodeid;
}

static void make_ready(struct engine *engine, struct read *read) {
    DL_DELETE(engine->reads.waiting, read);
    DL_APPEND(engine->reads.ready, read);
}

static void release_wants(struct engine *engine, struct read *read) {
    for (uint32_t i = 0; i < read->want_count; i++)
        if (read->wants[i].piece) pieces_release(engine, &read->wants[i]);
}

static void release_all(struct engine *engine, struct read *read) {
    release_wants(engine, read);
    for (uint32_t i = 0; i < read->want_count; i++) blob_unref(read->shares[i].blob);
    open_volume_unref(read->volume);
    free(read->wants);
    free(read->shares);
    *read = (struct read){read->request, .local_failures = read->local_failures};
}

static void note_local_failure(struct engine *engine, struct read *read, const dsec_error *err) {
    engine_set_stall(engine, &read->stall, STALL_FAILING);
    read->local_failures++;
    engine_explain(engine, inode_of(read), err->message);
    engine_warn(engine, "open a blob", err->message);
}

static void refuse(struct engine *engine, struct read *read) {
    read->refused = true;
    release_wants(engine, read);
    engine_set_stall(engine, &read->stall, STALL_NONE);
    make_ready(engine, read);
}

static bool has_chunk(void *context, uint32_t index) {
    const struct guessing *guessing = context;
    return pieces_have(guessing->engine, &guessing->blob->chunks[index]);
}

static void fetch_chunk(void *context, uint32_t index) {
    const struct guessing *guessing = context;
    pieces_stock(guessing->engine, guessing->blob, index, FOR_READAHEAD);
}

static uint32_t chunk_of(const struct blob_run *run, uint64_t offset) {
    return layer_chunk_at(run->blob->starts, run->blob->chunk_count, run->source + offset);
}

static void want_chunks(struct engine *engine, struct read *read, const struct blob_run *run) {
    struct blob *blob = run->blob;
    uint32_t first = chunk_of(run, 0), last = chunk_of(run, run->size - 1);
    bool worth_guessing = false;
    for (uint32_t index = first; index <= last; index++) {
        const struct chunk *chunk = &blob->chunks[index];
        uint64_t start = MAX(run->source, blob->starts[index]);
        uint64_t end = MIN(run->source + run->size, blob->starts[index + 1]);
        read->shares[read->want_count] =
            (struct share){blob_ref(blob), (uint32_t)(start - blob->starts[index]), (uint32_t)(end - start),
                           (uint32_t)(run->start + start - run->source)};
        struct want *want = &read->wants[read->want_count++];
        *want = (struct want){read, blob, index, read->request.slot->arrived_ns};
        if (chunk->stored_size == 0) continue;
        if (blobs_touch(&engine->blobs, blob, index)) engine->session.shared->touched_bytes += chunk->stored_size;
        bool is_miss = !pieces_have(engine, chunk);
        ++*(is_miss ? &engine->session.shared->cache_misses : &engine->session.shared->cache_hits);
        worth_guessing |= readahead_touch(&blob->readahead, index, is_miss);
        pieces_want(engine, want);
        read->missing_count += !want->content;
    }
    if (!worth_guessing || !pieces_can_stock(engine) || !fetches_have_room(engine) ||
        fetches_under_way(engine) >= READAHEAD_FETCHES_MAX)
        return;
    struct guessing guessing = {engine, blob};
    readahead_guess(&blob->readahead, first, last, &(struct readahead_world){has_chunk, fetch_chunk, &guessing});
}

static void want_runs(struct engine *engine, struct read *read, const struct buffer *found) {
    const struct blob_run *runs = (const struct blob_run *)buffer_data(found);
    size_t run_count = buffer_size(found) / sizeof *runs, chunk_count = 0;
    if (run_count == 0) return;
    for (size_t i = 0; i < run_count; i++)
        chunk_count += chunk_of(&runs[i], runs[i].size - 1) - chunk_of(&runs[i], 0) + 1;
    read->wants = must_calloc(chunk_count, sizeof *read->wants);
    read->shares = must_calloc(chunk_count, sizeof *read->shares);
    for (size_t i = 0; i < run_count; i++) want_chunks(engine, read, &runs[i]);
}

static void begin(struct engine *engine, struct read *read) {
    const struct fuse_read_in *asked = &read->request.slot->body;
    AUTO_BUFFER struct buffer runs = {0};
    struct served served = {0};
    dsec_error err;
    int code = served_get(&served, &engine->volumes, inode_of(read), &err);
    read->start = MIN(asked->offset, served.bytes);
    read->end = read->start + MIN(asked->size, served.bytes - read->start);
    if (code == 0) code = served_find_runs(&runs, &engine->volumes, &served, read->start, read->end, &err);
    if (code == -ENOENT) {
        refuse(engine, read);
    } else if (code < 0) {
        note_local_failure(engine, read, &err);
    } else {
        engine_set_stall(engine, &read->stall, STALL_NONE);
        read->has_begun = true;
        read->volume = open_volume_ref(served.volume);
        want_runs(engine, read, &runs);
        if (read->missing_count == 0) make_ready(engine, read);
    }
}

void reads_add(struct engine *engine, struct device_read request) {
    struct read *read = must_new(struct read);
    read->request = request;
    DL_APPEND(engine->reads.waiting, read);
    begin(engine, read);
}

void reads_on_content(struct engine *engine, struct read *read) {
    if (--read->missing_count == 0) make_ready(engine, read);
}

uint64_t reads_lane(const struct read *read) {
    uint64_t sandbox = issuer_sandbox((pid_t)read->request.slot->header.pid);
    return sandbox ? sandbox : inode_of(read);
}

void reads_refuse_all(struct engine *engine, uint64_t inode) {
    struct read *read, *next;
    DL_FOREACH_SAFE (engine->reads.waiting, read, next)
        if (inode_of(read) == inode) refuse(engine, read);
}

/* Reads of one thread and of one blob come in runs, so the last answers are kept. */
struct last_check {
    uint32_t pid;
    enum issuer_state issuer;
    uint64_t inode;
    bool dropped;
};

static bool is_abandoned(struct engine *engine, struct read *read, uint64_t age_ns, struct last_check *last) {
    struct slot *slot = read->request.slot;
    if (last->inode != inode_of(read)) {
        last->inode = inode_of(read);
        last->dropped = blob_link_is_gone(engine->session.images_fd, last->inode);
    }
    if (last->pid != slot->header.pid) {
        last->pid = slot->header.pid;
        last->issuer = issuer_state((pid_t)last->pid);
    }
    if (last->issuer == ISSUER_LIVES && age_ns < KERNEL_WORKER_LIFE_NS) slot->from_user = true;
    return last->dropped || (last->issuer == ISSUER_GONE && (slot->from_user || age_ns < KERNEL_WORKER_LIFE_NS));
}

static void retry(struct engine *engine, struct read *read, uint64_t age_ns) {
    bool damaged = !read->has_begun && read->local_failures >= DAMAGE_TRIES, only_awaits_turn = read->has_begun;
    for (struct want *want = read->wants; want && want < read->wants + read->want_count; want++) {
        if (!want->piece || want->content) continue;
        /* A pack that has just been written may not show on every node yet. */
        damaged |= want->damages >= DAMAGE_TRIES && age_ns > store_settle_ms(engine->store) * NS_PER_MS;
        pieces_retry(engine, want);
        only_awaits_turn &= pieces_awaits_turn(want);
    }
    /* In an outage nothing is delivered, so the patience runs for those in the queue too. */
    uint64_t delivered_ns = engine->fetches.turns.delivered_ns;
    if (only_awaits_turn && delivered_ns > read->request.slot->patience_from_ns)
        read->request.slot->patience_from_ns = delivered_ns;
    read->request.slot->damaged = damaged;
    if (!read->has_begun) begin(engine, read);
}

void reads_tick(struct engine *engine) {
    struct reads *reads = &engine->reads;
    uint64_t now_ns = clock_monotonic_ns();
    bool checking = now_ns - reads->checked_ns >= CHECK_INTERVAL_NS, any_stalled = false;
    if (checking) reads->checked_ns = now_ns;
    struct last_check last = {0};
    struct read *read, *next;
    DL_FOREACH_SAFE (reads->waiting, read, next) {
        uint64_t age_ns = now_ns - read->request.slot->arrived_ns;
        any_stalled |= age_ns >= STALLED_NS;
        if (checking && age_ns >= STALLED_NS && is_abandoned(engine, read, age_ns, &last))
            refuse(engine, read);
        else
            retry(engine, read, age_ns);
    }
    if (any_stalled && now_ns - reads->nudged_ns >= NS_PER_S) {
        reads->nudged_ns = now_ns;
        session_nudge(&engine->session);
    }
}

static int answer_from_a_copy(const struct read *read, dsec_error *err) {
    size_t size = read->end - read->start;
    if (size == 0) {
        device_answer(read->request, NULL, 0);
        return 0;
    }
    AUTO_FREE uint8_t *copy = must_calloc(1, size);
    if (read->volume && open_volume_read_local(copy, read->volume, read->start, read->end, err) < 0)
        return error_code(err);
    for (uint32_t i = 0; i < read->want_count; i++) {
        const struct share *share = &read->shares[i];
        if (read->wants[i].content) memcpy(copy + share->at, read->wants[i].content + share->from, share->size);
    }
    device_answer(read->request, &(struct iovec){copy, size}, 1);
    return 0;
}

static int answer(const struct read *read, dsec_error *err) {
    struct iovec parts[PARTS_MAX];
    uint64_t size = 0;
    uint32_t count = 0;
    for (; count < read->want_count && count < PARTS_MAX && read->wants[count].content; count++) {
        const struct share *share = &read->shares[count];
        parts[count] = (struct iovec){(void *)(read->wants[count].content + share->from), share->size};
        size += share->size;
    }
    if (count == 0 || size < read->end - read->start) return answer_from_a_copy(read, err);
    device_answer(read->request, parts, (int)count);
    return 0;
}

bool reads_answer_one(struct engine *engine) {
    struct read *read = engine->reads.ready;
    struct device_read request = read->request;
    DL_DELETE(engine->reads.ready, read);
    engine_unlock(engine);
    dsec_error err;
    if (read->refused) device_refuse(request);
    int code = read->refused ? 0 : answer(read, &err);
    engine_lock(engine);
    release_all(engine, read);
    if (code < 0) {
        DL_APPEND(engine->reads.waiting, read);
        note_local_failure(engine, read, &err);
        return false;
    }
    free(read);
    return device_forget(engine->device, request);
}
