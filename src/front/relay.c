#include "front/relay.h"

#include "base/memory.h"
#include "front/answers.h"

/* The agent is given no more credit while this much is waiting for the client. */
#define BACKLOG_MAX (256 * KIB)

void *relay_new(struct rpc_call *call, const struct relay_ops *ops) {
    struct relay *relay = must_calloc(1, ops->size);
    relay->ops = ops;
    relay->call = call;
    return relay;
}

void relay_record(struct relay *relay, const struct front *front, const char *sandbox_id,
                  const Dsec__V1__JournalCall *call) {
    struct sandbox *sandbox;
    if (node_find(&sandbox, front->node, sandbox_id, NULL) == 0)
        relay->entry = entry_begin(front->journal, sandbox, call);
}

static void destroy(struct relay *relay, bool is_lost) {
    entry_release(relay->entry, is_lost);
    if (relay->ops->fini) relay->ops->fini(relay);
    sandbox_unref(relay->sandbox);
    free(relay);
}

/* A daemon that is shutting down cancels every call, and no command should die of that. */
void relay_fail(struct relay *relay, const dsec_error *failure) {
    channel_close(&relay->channel, relay->cancels_exec && !rpc_was_cut_by_platform(relay->call));
    if (!relay->channel.id || relay->channel.is_unsent) entry_refuse(relay->entry, failure);
    rpc_finish(relay->call, failure);
    destroy(relay, false);
}

static void on_ended(struct relay *relay) {
    dsec_error err;
    sandbox_ended_error(relay->sandbox, &err);
    if (relay->ops->on_ended)
        relay->ops->on_ended(relay);
    else
        rpc_finish(relay->call, &err);
    destroy(relay, true);
}

static void read_on(struct relay *relay) {
    if (relay->ops->on_request && channel_can_send(&relay->channel)) rpc_read(relay->call);
}

static void on_sent(void *owner) {
    struct relay *relay = owner;
    if (rpc_backlog(relay->call) < BACKLOG_MAX) channel_acknowledge(&relay->channel);
}

static void on_request(void *owner, const void *request) {
    struct relay *relay = owner;
    dsec_error err = {-EINVAL, "the stream ended before its last message"};
    if (request ? relay->ops->on_request(relay, request, &err) < 0 : relay->needs_more)
        relay_fail(relay, &err);
    else
        read_on(relay);
}

static void on_cancel(void *owner) {
    relay_fail(owner, &front_cancelled);
}

static void on_frame(struct channel *channel, struct frame *frame) {
    struct relay *relay = CONTAINER_OF(channel, struct relay, channel);
    entry_observe(relay->entry, frame);
    if (frame->type == FRAME_FAILED) {
        dsec_error err;
        frame_failure(&err, frame);
        if (err.code == -ESHUTDOWN && sandbox_ending(relay->sandbox))
            on_ended(relay);
        else
            relay_fail(relay, &err);
        return;
    }
    bool last = frame_is_last(frame);
    relay->ops->on_frame(relay, frame);
    if (last)
        destroy(relay, false);
    else
        on_sent(relay);
}

static void on_credit(struct channel *channel) {
    read_on(CONTAINER_OF(channel, struct relay, channel));
}

static void on_lost(struct channel *channel) {
    on_ended(CONTAINER_OF(channel, struct relay, channel));
}

void relay_open(struct relay *relay, void *front, const char *sandbox_id, struct frame request) {
    static const struct channel_events channel_events = {on_frame, on_credit, on_lost};
    static const struct rpc_events call_events = {on_request, on_sent, on_cancel};
    dsec_error err;
    relay->front = front;
    int code = node_find(&relay->sandbox, relay->front->node, sandbox_id, &err);
    if (code == 0) {
        sandbox_ref(relay->sandbox);
        code = sandbox_open_channel(relay->sandbox, &relay->channel, request, &channel_events, &err);
    }
    if (code == -ESHUTDOWN) {
        on_ended(relay);
    } else if (code < 0) {
        relay_fail(relay, &err);
    } else {
        rpc_watch(relay->call, &call_events, relay);
        read_on(relay);
    }
}
