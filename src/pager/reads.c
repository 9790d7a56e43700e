#include "pager/reads.h"

#include "layer/layer_file.h"
#include "pager/blob_links.h"
#include "pager/issuer.h"
#include "pager/pieces.h"

#include <utlist.h>

#define CHECK_INTERVAL_NS (250 * NS_PER_MS)
/* The kernel keeps an idle worker thread for five minutes, so an issuer that has gone sooner was no such thread. */
#define KERNEL_WORKER_LIFE_NS (60 * NS_PER_S)

enum { DAMAGE_TRIES = 3, PARTS_MAX = 64, READAHEAD_FETCHES_MAX = 64 };

struct read {
    struct device_read request;
    struct blob *blob; /* NULL while its tables cannot be read */
    uint32_t blob_failures;
    enum stall stall;    /* for want of the blob */
    uint64_t start, end; /* in the blob */
    struct want *wants;  /* one for each chunk; that of a chunk of zeros has no piece and no content */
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

static void want_chunks(struct engine *engine, struct read *read) {
    struct blob *blob = read->blob;
    uint32_t first = layer_chunk_at(blob->starts, blob->chunk_count, read->start);
    uint32_t last = layer_chunk_at(blob->starts, blob->chunk_count, read->end - 1);
    read->want_count = last - first + 1;
    read->wants = must_calloc(read->want_count, sizeof *read->wants);
    bool worth_guessing = false;
    for (uint32_t index = first; index <= last; index++) {
        const struct chunk *chunk = &blob->chunks[index];
        struct want *want = &read->wants[index - first];
        *want = (struct want){read, blob, index, read->request.slot->arrived_ns};
        if (chunk->stored_size == 0) continue;
        if (blobs_touch(&engine->blobs, blob, index)) engine->session.shared->touched_bytes += chunk->stored_size;
        worth_guessing |= readahead_touch(&blob->readahead, index, !pieces_have(engine, chunk));
        pieces_want(engine, want);
        read->missing_count += !want->content;
    }
    if (!worth_guessing || !pieces_can_stock(engine) || !fetches_have_room(engine) ||
        fetches_under_way(engine) >= READAHEAD_FETCHES_MAX)
        return;
    struct guessing guessing = {engine, blob};
    readahead_guess(&blob->readahead, first, last, &(struct readahead_world){has_chunk, fetch_chunk, &guessing});
}

static void begin(struct engine *engine, struct read *read) {
    struct blob *blob = NULL;
    dsec_error err;
    int code = blobs_get(&blob, &engine->blobs, inode_of(read), &err);
    if (code == -ENOENT) {
        refuse(engine, read);
        return;
    }
    engine_set_stall(engine, &read->stall, code < 0 ? STALL_FAILING : STALL_NONE);
    if (code < 0) {
        read->blob_failures++;
        engine_explain(engine, inode_of(read), err.message);
        engine_warn(engine, "open a blob", err.message);
        return;
    }
    const struct fuse_read_in *asked = &read->request.slot->body;
    uint64_t size = blob->starts[blob->chunk_count];
    read->blob = blob_ref(blob);
    read->start = asked->offset < size ? asked->offset : size;
    read->end = asked->size < size - read->start ? read->start + asked->size : size;
    if (read->start < read->end) want_chunks(engine, read);
    if (read->missing_count == 0) make_ready(engine, read);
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
        struct digest layer;
        dsec_error ignored;
        last->inode = inode_of(read);
        last->dropped = blob_link_read(&layer, engine->session.images_fd, last->inode, &ignored) == -ENOENT;
    }
    if (last->pid != slot->header.pid) {
        last->pid = slot->header.pid;
        last->issuer = issuer_state((pid_t)last->pid);
    }
    if (last->issuer == ISSUER_LIVES && age_ns < KERNEL_WORKER_LIFE_NS) slot->from_user = true;
    return last->dropped || (last->issuer == ISSUER_GONE && (slot->from_user || age_ns < KERNEL_WORKER_LIFE_NS));
}

static void retry(struct engine *engine, struct read *read, uint64_t age_ns) {
    bool damaged = !read->blob && read->blob_failures >= DAMAGE_TRIES, only_awaits_turn = read->blob != NULL;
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
    if (!read->blob) begin(engine, read);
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

/* Its base is NULL for zeros. */
static struct iovec part_of(const struct read *read, const struct want *want) {
    const uint64_t *chunk = &read->blob->starts[want->index];
    uint64_t start = read->start > chunk[0] ? read->start : chunk[0], end = read->end < chunk[1] ? read->end : chunk[1];
    return (struct iovec){want->content ? (void *)(want->content + (start - chunk[0])) : NULL, end - start};
}

static void answer_from_a_copy(const struct read *read) {
    AUTO_FREE uint8_t *copy = must_realloc(NULL, read->end - read->start);
    size_t size = 0;
    for (uint32_t i = 0; i < read->want_count; i++) {
        struct iovec part = part_of(read, &read->wants[i]);
        if (part.iov_base)
            memcpy(copy + size, part.iov_base, part.iov_len);
        else
            memset(copy + size, 0, part.iov_len);
        size += part.iov_len;
    }
    device_answer(read->request, &(struct iovec){copy, size}, 1);
}

static void answer(const struct read *read) {
    struct iovec parts[PARTS_MAX];
    for (uint32_t i = 0; i < read->want_count; i++) {
        if (i == PARTS_MAX || !read->wants[i].content) {
            answer_from_a_copy(read);
            return;
        }
        parts[i] = part_of(read, &read->wants[i]);
    }
    device_answer(read->request, parts, (int)read->want_count);
}

bool reads_answer_one(struct engine *engine) {
    AUTO_FREE struct read *read = engine->reads.ready;
    DL_DELETE(engine->reads.ready, read);
    engine_unlock(engine);
    if (read->refused)
        device_refuse(read->request);
    else
        answer(read);
    engine_lock(engine);
    release_wants(engine, read);
    blob_unref(read->blob);
    free(read->wants);
    return device_forget(engine->device, read->request);
}
