/* A microVM's agent sends its changes, and a worker thread takes them in, one window at a time. */
#include "base/memory.h"
#include "layer/change_wire.h"
#include "node/fault.h"
#include "node/reading.h"

enum { TICK_MS = 500, SILENCE_MAX_S = 120 };

struct guest_reading {
    struct sandbox *sandbox;
    struct change_set *set;
    void (*done)(void *context, const dsec_error *failure);
    void *context;
    struct channel channel;
    uv_timer_t tick;
    unsigned silent_ticks;
    uint64_t bytes_left;
    struct buffer arrived;
    bool is_whole, is_decoding;
    dsec_error failure;
    /* The thread's, while it is decoding. */
    uv_work_t work;
    struct buffer undecoded;
    dsec_error fault;
};

static void on_closed(uv_handle_t *tick) {
    AUTO_FREE struct guest_reading *r = tick->data;
    buffer_fini(&r->arrived);
    buffer_fini(&r->undecoded);
    r->done(r->context, r->failure.code ? &r->failure : NULL);
    sandbox_unref(r->sandbox);
}

static void decode(uv_work_t *work) {
    struct guest_reading *r = CONTAINER_OF(work, struct guest_reading, work);
    int code = r->fault.code = changes_decode(&r->set->sink, &r->undecoded, &r->fault);
    if (code < 0 && code != -EBADMSG && code != -E2BIG && code != -ECANCELED) fault_of_node(&r->fault);
}

static void on_decoded(uv_work_t *work, int status);

static void proceed(struct guest_reading *r) {
    if (r->failure.code) channel_close(&r->channel, false);
    if (r->is_decoding) return;
    if (!r->failure.code && buffer_size(&r->arrived) > 0) {
        buffer_append(&r->undecoded, buffer_data(&r->arrived), buffer_size(&r->arrived));
        buffer_consume(&r->arrived, buffer_size(&r->arrived));
        channel_acknowledge(&r->channel);
        r->is_decoding = true;
        uv_queue_work(r->sandbox->node->loop, &r->work, decode, on_decoded);
        return;
    }
    if (!r->failure.code && r->is_whole && (!r->set->root || buffer_size(&r->undecoded) > 0))
        error_describe(&r->failure, -EBADMSG, "the sandbox's account of its changes is cut short");
    if (r->failure.code || r->is_whole) uv_close((uv_handle_t *)&r->tick, on_closed);
}

static void fail(struct guest_reading *r, const dsec_error *failure) {
    if (!r->failure.code) r->failure = *failure;
    proceed(r);
}

static void on_decoded(uv_work_t *work, int status) {
    (void)status;
    struct guest_reading *r = CONTAINER_OF(work, struct guest_reading, work);
    r->is_decoding = false;
    fail(r, &r->fault);
}

static void on_frame(struct channel *channel, struct frame *frame) {
    struct guest_reading *r = CONTAINER_OF(channel, struct guest_reading, channel);
    dsec_error failure = {0};
    r->silent_ticks = 0;
    if (frame->type == FRAME_DONE) {
        /* Once it is being stopped, its workload no longer stands still. */
        r->is_whole = sandbox_require_running(r->sandbox, &failure) == 0;
    } else if (frame->type == FRAME_FAILED) {
        frame_failure(&failure, frame);
        error_prefix(&failure, "read the sandbox's changes");
        if (failure.code != -E2BIG && failure.code != -ENOTSUP && failure.code != -ESHUTDOWN) fault_of_node(&failure);
    } else if (frame->type == FRAME_DATA && frame->tail_size <= r->bytes_left) {
        r->bytes_left -= frame->tail_size;
        buffer_append(&r->arrived, frame->tail, frame->tail_size);
    } else {
        error_describe(&failure, -EBADMSG, "the sandbox has sent more than the changes that its disk can hold");
    }
    fail(r, &failure);
}

static void on_lost(struct channel *channel) {
    struct guest_reading *r = CONTAINER_OF(channel, struct guest_reading, channel);
    dsec_error failure = node_stopping_error;
    sandbox_require_running(r->sandbox, &failure);
    fail(r, &failure);
}

static void on_tick(uv_timer_t *tick) {
    struct guest_reading *r = tick->data;
    dsec_error failure = {0};
    if (r->is_whole || r->failure.code) return;
    if (!r->is_decoding && link_is_flowing(r->sandbox->link) && ++r->silent_ticks > SILENCE_MAX_S * 1000 / TICK_MS)
        error_describe(&failure, -ENOLINK, "the sandbox has sent none of its changes for %d s", SILENCE_MAX_S);
    node_check_not_stopping(r->sandbox->node, &failure);
    progress_check(r->set->options.progress, &failure);
    sandbox_require_running(r->sandbox, &failure);
    if (failure.code) fail(r, &failure);
}

int guest_read(struct sandbox *s, struct change_set *set, void (*done)(void *, const dsec_error *), void *context,
               dsec_error *err) {
    static const struct channel_events events = {.on_frame = on_frame, .on_lost = on_lost};
    struct guest_reading *r = must_new(struct guest_reading);
    /* A name can take several times the room here that it takes on the disk. */
    *r = (struct guest_reading){s, set, done, context, .bytes_left = s->instance.wishes.disk_bytes + GIB};
    struct wire_changes wish = {set->options.keeps_data};
    if (sandbox_open_channel(s, &r->channel, (struct frame){.type = FRAME_CHANGES, FRAME_FIXED(wish)}, &events, err) <
        0) {
        free(r);
        return error_code(err);
    }
    sandbox_ref(s);
    uv_timer_init(s->node->loop, &r->tick);
    r->tick.data = r;
    uv_timer_start(&r->tick, on_tick, TICK_MS, TICK_MS);
    return 0;
}
