#include "pager/fetches.h"

#include "base/text.h"
#include "layer/layer_file.h"
#include "pager/pieces.h"
#include "pager/reads.h"

#include <utlist.h>

/* Nothing of a fetch can be used until all of it is here, so larger ones would only keep readers waiting. */
enum { MERGED_BYTES_MAX = MIB };

struct fetch {
    struct store_read read;
    struct turn turn;
    struct engine *engine;
    enum purpose purpose;
    struct fetch *next;
    size_t span_count;
    struct span spans[];
};

struct parcel *parcel_new(uint8_t *take_bytes) {
    struct parcel *parcel = must_new(struct parcel);
    *parcel = (struct parcel){1, take_bytes};
    return parcel;
}

void parcel_unref(struct parcel *parcel) {
    if (!parcel || --parcel->references > 0) return;
    free(parcel->bytes);
    free(parcel);
}

static void on_read_done(struct store_read *read) {
    struct fetch *fetch = CONTAINER_OF(read, struct fetch, read);
    struct engine *engine = fetch->engine;
    fetch->next = engine->fetches.ended;
    while (!atomic_compare_exchange_weak(&engine->fetches.ended, &fetch->next, fetch)) continue;
    engine_wake(engine);
}

static void send_fetch(struct engine *engine, struct fetch *fetch, uint64_t now_ns) {
    /* Prefetching has a limit of its own. */
    if (fetch->purpose != FOR_PREFETCH) turns_start(&engine->fetches.turns, &fetch->turn, now_ns);
    for (size_t i = 0; i < fetch->span_count; i++) pieces_on_sent(&fetch->spans[i], now_ns);
    fetch->read.into = must_realloc(NULL, fetch->read.size);
    engine->fetches.sent_count++;
    store_read_submit(engine->store, &fetch->read);
}

/* NULL if none waits for it. */
static const struct read *first_reader(const struct fetch *fetch) {
    const struct read *read = NULL;
    for (size_t i = 0; i < fetch->span_count && !read; i++) read = pieces_first_reader(&fetch->spans[i]);
    return read;
}

static void account_end(struct engine *engine, struct fetch *fetch, bool delivered) {
    engine->fetches.count[fetch->purpose]--;
    engine->fetches.bytes[fetch->purpose] -= fetch->read.size;
    turns_end(&engine->fetches.turns, &fetch->turn, delivered, clock_monotonic_ns());
}

static void withdraw(struct engine *engine, struct fetch *take_fetch) {
    AUTO_FREE struct fetch *fetch = take_fetch;
    account_end(engine, fetch, false);
    for (size_t i = 0; i < fetch->span_count; i++) pieces_on_withdrawn(engine, &fetch->spans[i]);
}

static void send_those_in_turn(struct engine *engine) {
    uint64_t now_ns = clock_monotonic_ns();
    for (struct turn *turn; (turn = turns_next(&engine->fetches.turns, now_ns));) {
        struct fetch *fetch = CONTAINER_OF(turn, struct fetch, turn);
        if (first_reader(fetch))
            send_fetch(engine, fetch, now_ns);
        else
            withdraw(engine, fetch);
    }
}

static void start(struct engine *engine, const struct span *spans, size_t count, enum purpose purpose, bool is_retry) {
    struct fetch *fetch = must_calloc(1, sizeof *fetch + count * sizeof *spans);
    size_t size = (size_t)spans[count - 1].offset - spans->offset + spans[count - 1].size;
    fetch->read = (struct store_read){.offset = spans->offset, .size = size, .done = on_read_done};
    fetch->turn.size = size;
    struct pack_key key = pack_key(&spans->pack);
    text_copy(fetch->read.key, sizeof fetch->read.key, key.text);
    fetch->engine = engine;
    fetch->purpose = purpose;
    fetch->span_count = count;
    memcpy(fetch->spans, spans, count * sizeof *spans);
    engine->fetches.count[purpose]++;
    uint64_t now_ns = clock_monotonic_ns();
    if (purpose != FOR_READ || turns_are_free(&engine->fetches.turns, now_ns)) {
        send_fetch(engine, fetch, now_ns);
        return;
    }
    const struct read *read = first_reader(fetch);
    turns_wait(&engine->fetches.turns, &fetch->turn, read ? reads_lane(read) : 0, is_retry);
}

void fetches_plan(struct engine *engine, struct span span, enum purpose purpose) {
    buffer_append(&engine->fetches.planned[purpose], &span, sizeof span);
    engine->fetches.bytes[purpose] += span.size;
}

void fetches_start_alone(struct engine *engine, struct span span) {
    engine->fetches.bytes[FOR_READ] += span.size;
    start(engine, &span, 1, FOR_READ, true);
}

void fetches_submit(struct engine *engine) {
    for (enum purpose purpose = 0; purpose < PURPOSE_COUNT; purpose++) {
        struct buffer *planned = &engine->fetches.planned[purpose];
        struct span *spans = (struct span *)buffer_data(planned);
        size_t count = buffer_size(planned) / sizeof *spans;
        if (count == 0) continue;
        spans_sort(spans, count);
        for (size_t done = 0, run; done < count; done += run) {
            run = spans_run(spans + done, count - done, MERGED_BYTES_MAX);
            start(engine, spans + done, run, purpose, false);
        }
        buffer_fini(planned);
    }
    send_those_in_turn(engine);
}

static void conclude(struct engine *engine, struct fetch *take_fetch) {
    AUTO_FREE struct fetch *fetch = take_fetch;
    const struct store_read *read = &fetch->read;
    bool failed = read->failure.code < 0;
    engine->fetches.sent_count--;
    account_end(engine, fetch, !failed);
    engine->fetches.failures_in_a_row = failed ? engine->fetches.failures_in_a_row + 1 : 0;
    if (failed)
        engine_warn(engine, "fetch", read->failure.message);
    else
        engine->session.shared->fetched_bytes += read->size;
    struct parcel *parcel = parcel_new(read->into);
    for (const struct span *span = fetch->spans; span < fetch->spans + fetch->span_count; span++) {
        if (failed)
            pieces_on_fetch_failed(engine, span, &read->failure, fetch->span_count == 1);
        else
            pieces_on_fetched(engine, (struct stored){parcel, parcel->bytes + (span->offset - read->offset), *span});
    }
    parcel_unref(parcel);
}

void fetches_collect(struct engine *engine) {
    struct fetch *newest_first = atomic_exchange(&engine->fetches.ended, NULL), *ended = NULL, *fetch, *next;
    LL_FOREACH_SAFE (newest_first, fetch, next) LL_PREPEND(ended, fetch);
    LL_FOREACH_SAFE (ended, fetch, next) conclude(engine, fetch);
}

uint32_t fetches_under_way(const struct engine *engine) {
    const uint32_t *count = engine->fetches.count;
    return count[FOR_READ] + count[FOR_READAHEAD] + count[FOR_PREFETCH];
}

bool fetches_have_room(const struct engine *engine) {
    const struct fetches *fetches = &engine->fetches;
    return fetches->bytes[FOR_READ] + fetches->bytes[FOR_READAHEAD] <
           turns_window_bytes(&fetches->turns, clock_monotonic_ns());
}
