/* A call to another node: this node's own, or a client's that it passes on. */
#include "base/clock.h"
#include "base/text.h"
#include "rpc/peers_private.h"

struct peer_call {
    struct stream stream;
    struct packet *opening; /* the tail of the frame that opens it, until that is sent */
    struct peer_open open;
    uint64_t deadline_ns;
    bool is_too_big;
    struct packet *requests;
    size_t held; /* the cost of responses that the owner or the client has yet to take */

    /* For this node's own. */
    const ProtobufCMessageDescriptor *response;
    const struct peer_events *events;
    void *owner;
    uv_timer_t *timer;
    bool is_held;

    /* For a client's. */
    struct rpc_call *client;
    bool owes_half_close;
};

static void free_timer(uv_handle_t *timer) {
    free(timer);
}

static void destroy(struct peer_call *c) {
    if (c->timer) uv_close((uv_handle_t *)c->timer, free_timer);
    packets_clear(&c->requests);
    free(c->opening);
    free(c);
}

static void end(struct peer_call *c, const dsec_error *failure) {
    stream_leave(&c->stream);
    if (c->client)
        rpc_finish(c->client, failure);
    else
        c->events->on_end(c->owner, failure, !c->opening);
    destroy(c);
}

static void write_cancel(struct peer_call *c, bool by_client) {
    if (c->opening) return;
    struct peer_cancel cancel = {by_client};
    stream_write(&c->stream, (struct frame){.type = PEER_CANCEL, FRAME_FIXED(cancel)});
    link_wake(c->stream.link);
}

static void end_unreachable(struct peer_call *c, const char *why) {
    dsec_error err;
    error_describe(&err, -EHOSTUNREACH, "node %s does not answer: %s", node_id_format(c->stream.link->node).text, why);
    end(c, &err);
}

static void write_open(struct peer_call *c) {
    struct peer_open open = c->open;
    open.is_only_request = !c->client && !c->requests;
    if (c->deadline_ns != UINT64_MAX) {
        uint64_t now = clock_monotonic_ns();
        open.timeout_ms = c->deadline_ns > now + NS_PER_MS ? (c->deadline_ns - now) / NS_PER_MS : 1;
    }
    stream_write(
        &c->stream,
        (struct frame){.type = PEER_OPEN, FRAME_FIXED(open), .tail = c->opening->data, .tail_size = c->opening->size});
    free(c->opening);
    c->opening = NULL;
}

/* A client's requests were paid for as they were read. */
static bool can_write_request(const struct peer_call *c) {
    return c->requests && (c->client || c->stream.credit > 0);
}

static void write_frames(struct stream *stream) {
    struct peer_call *c = CONTAINER_OF(stream, struct peer_call, stream);
    if (c->opening) write_open(c);
    AUTO_FREE struct packet *request = can_write_request(c) ? packets_pop(&c->requests) : NULL;
    if (request && !c->client) stream->credit -= (int64_t)packet_cost(request->size);
    if (request)
        stream_write(stream, (struct frame){.type = PEER_REQUEST, .tail = request->data, .tail_size = request->size});
    if (can_write_request(c)) {
        stream_wake(stream);
    } else if (c->owes_half_close) {
        c->owes_half_close = false;
        stream_write(stream, (struct frame){.type = PEER_HALF_CLOSE});
    }
}

static void on_response(struct peer_call *c, const struct frame *frame) {
    c->held += packet_cost(frame->tail_size);
    if (c->client) {
        rpc_call_send_packet(c->client, packet_copy(frame->tail, frame->tail_size));
        return;
    }
    peer_hold(c, c->is_held);
    ProtobufCMessage *response;
    dsec_error err;
    if (rpc_decode_flat(&response, c->response, frame->tail, frame->tail_size, &err) < 0) {
        error_prefix(&err, "read the answer of node %s", node_id_format(c->stream.link->node).text);
        err.code = -EPROTO;
        write_cancel(c, false);
        end(c, &err);
        return;
    }
    if (c->events->on_response) c->events->on_response(c->owner, response); /* may free the call */
    protobuf_c_message_free_unpacked(response, NULL);
}

static bool on_status(struct peer_call *c, struct frame *frame) {
    struct peer_status status;
    frame_fixed(&status, sizeof status, frame);
    if (status.is_ok) {
        end(c, NULL);
        return true;
    }
    const char *name = frame_next_string(frame), *message = frame_next_string(frame);
    if (!message) return false;
    dsec_error err = {.code = error_from_name(name)};
    text_copy(err.message, sizeof err.message, message);
    text_scrub(err.message);
    end(c, &err);
    return true;
}

static bool on_frame(struct stream *stream, struct frame *frame) {
    struct peer_call *c = CONTAINER_OF(stream, struct peer_call, stream);
    if (c->opening) return true;
    if (frame->type == PEER_STATUS) return on_status(c, frame);
    if (frame->type == PEER_RESPONSE) {
        if (!stream_receive(stream, frame)) return false;
        on_response(c, frame);
    } else if (frame->type == PEER_CREDIT) {
        stream_add_credit(stream, frame);
        if (c->client && stream->credit > 0) rpc_read(c->client);
        if (can_write_request(c)) stream_wake(stream);
    }
    return true;
}

static void on_broken(struct stream *stream) {
    struct peer_call *c = CONTAINER_OF(stream, struct peer_call, stream);
    if (c->is_too_big)
        end(c, &(dsec_error){-E2BIG, "the request is larger than 4 MiB"});
    else
        end_unreachable(c, stream->link->why_broken);
}

static struct peer_call *open_call(struct peers *peers, node_id node, const char *path, const struct caller *caller,
                                   const void *request) {
    static const struct stream_ops ops = {write_frames, on_frame, on_broken};
    const char *texts[] = {path, caller->name, caller->home, caller->project, caller->job};
    size_t text_count = COUNT_OF(texts) - !caller->job;
    size_t request_size = protobuf_c_message_get_packed_size(request), size = request_size;
    for (size_t i = 0; i < text_count; i++) size += strlen(texts[i]) + 1;
    struct peer_call *c = must_new(struct peer_call);
    c->open = (struct peer_open){.rights = caller->rights, .has_job = caller->job != NULL, .epoch = caller->epoch};
    c->deadline_ns = UINT64_MAX;
    c->opening = packet_new(size);
    char *to = (char *)c->opening->data;
    for (size_t i = 0; i < text_count; i++) to = stpcpy(to, texts[i]) + 1;
    protobuf_c_message_pack(request, (uint8_t *)to);

    /* A broken link of its own is how a call comes to fail from the loop. */
    c->is_too_big = request_size > RPC_MESSAGE_MAX;
    struct link *link = c->is_too_big ? peer_link_new(peers, node, true) : peers_link_for_call(peers, node);
    if (c->is_too_big) link_break(link, "unused");
    while (stream_find(link, ++link->last_id)) continue;
    stream_join(&c->stream, link, link->last_id, &ops);
    stream_wake(&c->stream);
    return c;
}

static void on_timeout(uv_timer_t *timer) {
    write_cancel(timer->data, false);
    end_unreachable(timer->data, "the call timed out");
}

struct peer_call *peers_call(struct peers *peers, const struct peer_request *request) {
    struct peer_call *c = open_call(peers, request->node, request->path, request->caller, request->request);
    c->response = request->response;
    c->events = request->events;
    c->owner = request->owner;
    if (request->timeout_ms == 0 || request->timeout_ms >= INT64_MAX / NS_PER_MS) return c;
    c->deadline_ns = clock_monotonic_ns() + request->timeout_ms * NS_PER_MS;
    c->timer = must_new(uv_timer_t);
    uv_timer_init(peers->loop, c->timer);
    c->timer->data = c;
    uv_timer_start(c->timer, on_timeout, request->timeout_ms, 0);
    return c;
}

void peer_send(struct peer_call *c, const void *request) {
    struct packet *packet = packet_encode(request);
    DL_APPEND(c->requests, packet);
}

void peer_hold(struct peer_call *c, bool is_held) {
    c->is_held = is_held;
    if (is_held) return;
    stream_release(&c->stream, c->held);
    c->held = 0;
}

void peer_cancel(struct peer_call *c) {
    if (!c->stream.link) return; /* within its on_end */
    write_cancel(c, true);
    stream_leave(&c->stream);
    destroy(c);
}

static void on_client_request(void *owner, const void *encoded) {
    struct peer_call *c = owner;
    struct packet *request = (struct packet *)encoded;
    if (request) {
        DL_APPEND(c->requests, request);
        c->stream.credit -= (int64_t)packet_cost(request->size);
        if (c->stream.credit > 0) rpc_read(c->client);
    } else {
        /* gRPC ends the requests of a call that this daemon cuts, and that is not the client's word. */
        c->owes_half_close = !rpc_was_cut_by_platform(c->client);
    }
    stream_wake(&c->stream);
}

static void on_client_took(void *owner) {
    struct peer_call *c = owner;
    size_t backlog = rpc_backlog(c->client);
    if (backlog >= c->held) return;
    stream_release(&c->stream, c->held - backlog);
    c->held = backlog;
}

static void on_client_gone(void *owner) {
    struct peer_call *c = owner;
    write_cancel(c, !rpc_was_cut_by_platform(c->client));
    end(c, &(dsec_error){-ECANCELED, "the call was cancelled"});
}

void peers_forward(struct peers *peers, node_id node, struct rpc_call *call, const void *first_request) {
    static const struct rpc_events events = {on_client_request, on_client_took, on_client_gone};
    if (call->cancelled) {
        rpc_fail(call, -ECANCELED, "the call was cancelled");
        return;
    }
    struct peer_call *c = open_call(peers, node, call->method->path, rpc_caller(call), first_request);
    c->client = call;
    c->deadline_ns = rpc_deadline_ns(call);
    c->owes_half_close = call->read_all;
    call->keeps_encoded = true;
    rpc_watch(call, &events, c);
}
