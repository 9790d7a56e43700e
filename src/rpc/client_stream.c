/* One call: its three kinds of step (send, receive, status), and the error that its status becomes. */
#include "rpc/client_private.h"

#include "base/clock.h"
#include "rpc/handoff.h"
#include "rpc/message.h"

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

/* Longer timeouts would overflow gRPC's clock, and are as good as none. */
#define TIMEOUT_MAX_MS (UINT64_C(1) << 40)

enum { BULK_RESPONSE_BYTES = 32 << 10, BULK_HEAP_BYTES = 2 << 20 };

static void begin(struct rpc_step *step, const grpc_op *ops, size_t count) {
    step->pending = true;
    HANDOFF_GIVE(step);
    grpc_call_error refusal = grpc_call_start_batch(step->stream->call, ops, count, step, NULL);
    assert(refusal == GRPC_CALL_OK);
}

static int code_of_status(grpc_status_code status) {
    switch (status) {
    case GRPC_STATUS_UNAVAILABLE:
    case GRPC_STATUS_CANCELLED: /* not by us, so by a server that is stopping */
    case GRPC_STATUS_UNKNOWN:   /* what gRPC calls a stream that ended without trailers */
        return -ENOTCONN;
    case GRPC_STATUS_DEADLINE_EXCEEDED:
        return -ETIMEDOUT;
    case GRPC_STATUS_INVALID_ARGUMENT:
    case GRPC_STATUS_OUT_OF_RANGE:
        return -EINVAL;
    case GRPC_STATUS_NOT_FOUND:
        return -ENOENT;
    case GRPC_STATUS_ALREADY_EXISTS:
        return -EEXIST;
    case GRPC_STATUS_PERMISSION_DENIED:
        return -EACCES;
    case GRPC_STATUS_UNAUTHENTICATED:
        return -ENOKEY;
    case GRPC_STATUS_RESOURCE_EXHAUSTED:
        return -EAGAIN;
    case GRPC_STATUS_UNIMPLEMENTED:
        return -ENOTSUP;
    default:
        return -EIO;
    }
}

/* The code that the daemon named, or 0 if the status is gRPC's own. */
static int code_of_trailer(const grpc_metadata_array *trailers) {
    for (size_t i = 0; i < trailers->count; i++) {
        const grpc_metadata *trailer = &trailers->metadata[i];
        if (grpc_slice_str_cmp(trailer->key, RPC_ERROR_TRAILER) != 0) continue;
        char name[32];
        snprintf(name, sizeof name, "%.*s", (int)GRPC_SLICE_LENGTH(trailer->value),
                 GRPC_SLICE_START_PTR(trailer->value));
        return error_from_name(name);
    }
    return 0;
}

int stream_describe_timeout(const struct rpc_stream *s, dsec_error *err) {
    return error_set(err, -ETIMEDOUT, "the daemon at %.300s did not answer within %llu ms",
                     s->channel->addresses[s->address].text, (unsigned long long)s->timeout_ms);
}

/* Returns whether the connection is to blame. */
static bool describe_status(const struct rpc_stream *s, dsec_error *err) {
    int size = (int)GRPC_SLICE_LENGTH(s->details);
    const uint8_t *text = GRPC_SLICE_START_PTR(s->details);
    const char *address = s->channel->addresses[s->address].text;
    int named = code_of_trailer(&s->trailers), code = code_of_status(s->status);
    if (named)
        error_describe(err, named, "%.*s", size, text);
    else if (code == -ENOTCONN)
        error_describe(err, code, "no connection to the daemon at %.300s: %.*s", address, size, text);
    else if (code == -ETIMEDOUT)
        stream_describe_timeout(s, err);
    else
        error_describe(err, code, "%s failed at %.300s: %.*s", s->method->path + 1, address, size, text);
    return !named && code == -ENOTCONN;
}

void stream_move(struct rpc_stream *s, struct rpc_stream **list) {
    if (s->list) DL_DELETE(*s->list, s);
    s->list = list;
    if (list) DL_APPEND(*list, s);
}

static void destroy(struct rpc_stream *s) {
    stream_move(s, NULL);
    grpc_metadata_array_destroy(&s->headers);
    grpc_metadata_array_destroy(&s->trailers);
    grpc_slice_unref(s->details);
    if (s->call) grpc_call_unref(s->call);
    free(s);
}

void stream_discard(struct rpc_stream *s) {
    s->loop->streams--;
    grpc_byte_buffer_destroy(s->request);
    destroy(s);
}

void lingering_wake(struct rpc_stream *s) {
    begin(&s->close, NULL, 0);
}

static void end_if_over(struct rpc_stream *s) {
    if (s->receive.pending || s->close.pending) return;
    if (!s->responses_over && !s->cancellation.code && s->status == GRPC_STATUS_OK) {
        rpc_stream_read(s);
        return;
    }
    dsec_error failure = s->cancellation;
    bool broken = !failure.code && s->status != GRPC_STATUS_OK && describe_status(s, &failure);
    const struct rpc_stream_events *events = s->events;
    void *owner = s->owner;
    /* Only on TCP, and with one address, is a request launched before there is a connection. */
    bool was_held = broken && !s->has_sent && s->channel->count == 1 && !s->channel->addresses->unix_path;
    if (s->channel->count > 1) {
        /* Its daemon may be stopping or stuck, so the next call asks first. */
        if (failure.code == -ENOTCONN || failure.code == -ETIMEDOUT) s->connection->heard_ns = 0;
        /* gRPC would go on trying to connect to an address that nobody needs. */
        broken |= s->connection->heard_ns == 0;
    }
    connection_release(s->connection, broken);
    s->connection = NULL;
    s->loop->streams--;
    if (s->send.pending)
        stream_move(s, &s->loop->lingering);
    else
        destroy(s);
    events->on_end(owner, failure.code ? &failure : NULL, was_held);
}

static void on_send_done(struct rpc_stream *s, bool succeeded) {
    grpc_byte_buffer_destroy(s->request);
    s->request = NULL;
    s->has_sent |= succeeded;
    s->send_failed = !succeeded; /* the status will say why */
    if (rpc_stream_can_send(s)) s->events->on_sent(s->owner);
}

/* A bulk stream allocates and frees its whole window over and over, and glibc would hand that back to the kernel each
 * time. Freeing one large block raises its thresholds, as mallopt(3) describes, unless the program has set its own. */
static void keep_freed_buffers(void) {
    void *volatile block = malloc(BULK_HEAP_BYTES);
    free(block);
}

static void on_receive_done(struct rpc_stream *s, bool succeeded) {
    grpc_byte_buffer *bytes = s->response;
    s->response = NULL;
    s->responses_over = !bytes || !succeeded;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (bytes && grpc_byte_buffer_length(bytes) >= BULK_RESPONSE_BYTES) pthread_once(&once, keep_freed_buffers);
    ProtobufCMessage *response = NULL;
    dsec_error failure;
    if (!s->responses_over && !s->cancellation.code &&
        rpc_decode(&response, s->method->response, bytes, &failure) < 0) {
        error_prefix(&failure, "the daemon's answer cannot be read");
        if (failure.code != -ENOMEM) failure.code = -EPROTO;
        rpc_stream_cancel(s, &failure);
    }
    grpc_byte_buffer_destroy(bytes);
    if (response && s->list == &s->loop->failover.watched) s->connection->heard_ns = clock_monotonic_ns();
    if (response) s->events->on_response(s->owner, response);
}

void rpc_step_run(struct rpc_step *step) {
    step->pending = false;
    struct rpc_stream *s = step->stream;
    if (!s) {
        failover_on_bell(step);
        return;
    }
    s->loop->failover.is_asleep = false;
    if (step->finish) step->finish(s, step->succeeded);
    if (s->connection)
        end_if_over(s);
    else if (!s->send.pending && !s->close.pending)
        destroy(s);
}

/* The request goes first and in one write, so the daemon is already at work while the receives are posted. */
static void begin_call(struct rpc_stream *s) {
    const struct rpc_channel *channel = s->channel;
    size_t count = 0;
    if (!GRPC_SLICE_IS_EMPTY(channel->authorization) && !channel->addresses[s->address].unix_path)
        s->credentials[count++] =
            (grpc_metadata){grpc_slice_from_static_string("authorization"), channel->authorization};
    if (!GRPC_SLICE_IS_EMPTY(channel->project))
        s->credentials[count++] = (grpc_metadata){grpc_slice_from_static_string("dsec-project"), channel->project};
    if (!GRPC_SLICE_IS_EMPTY(channel->job))
        s->credentials[count++] = (grpc_metadata){grpc_slice_from_static_string("dsec-job"), channel->job};
    grpc_op send[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA, .data.send_initial_metadata = {count, s->credentials}},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message = {s->request}},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
    };
    grpc_op receive[] = {
        {.op = GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&s->headers}},
        {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&s->response}},
    };
    grpc_op close = {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
                     .data.recv_status_on_client = {&s->trailers, &s->status, &s->details}};
    begin(&s->send, send, s->sends_more ? 2 : 3);
    begin(&s->receive, receive, 2);
    begin(&s->close, &close, 1);
}

int stream_new(struct rpc_stream **out, struct rpc_loop *loop, struct rpc_channel *channel,
               const struct rpc_stream_start *start, dsec_error *err) {
    size_t size = protobuf_c_message_get_packed_size(start->request);
    if (size > RPC_MESSAGE_MAX)
        return error_set(err, -E2BIG, "the request is too long: %zu bytes, where the limit is %d", size,
                         RPC_MESSAGE_MAX);
    struct rpc_stream *s = malloc(sizeof *s);
    if (!s) return error_set(err, -ENOMEM, "out of memory");
    *s = (struct rpc_stream){.loop = loop,
                             .channel = channel,
                             .method = start->method,
                             .events = start->events,
                             .owner = start->owner,
                             .opened_ns = clock_monotonic_ns(),
                             .timeout_ms = start->timeout_ms < TIMEOUT_MAX_MS ? start->timeout_ms : 0,
                             .detour = start->detour,
                             .sends_more = start->method->streams_requests && !start->only_request,
                             .send = {s, on_send_done},
                             .receive = {s, on_receive_done},
                             .close = {s, NULL},
                             .details = grpc_empty_slice()};
    s->request = rpc_encode(start->request);
    loop->streams++;
    *out = s;
    return 0;
}

int stream_launch(struct rpc_stream *s, size_t address, dsec_error *err) {
    int code = connection_acquire(&s->connection, s->channel, &s->channel->addresses[address], err);
    if (code < 0) return code;
    s->address = address;
    gpr_timespec deadline = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    if (s->timeout_ms > 0) {
        int64_t left_ms = (int64_t)s->timeout_ms - (int64_t)((clock_monotonic_ns() - s->opened_ns) / NS_PER_MS);
        deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(left_ms, GPR_TIMESPAN));
    }
    s->call = grpc_channel_create_call(s->connection->grpc, NULL, GRPC_PROPAGATE_DEFAULTS, s->loop->completions,
                                       grpc_slice_from_static_string(s->method->path), NULL, deadline, NULL);
    begin_call(s);
    return 0;
}

int rpc_stream_open(struct rpc_stream **out, struct rpc_loop *loop, struct rpc_channel *channel,
                    const struct rpc_stream_start *start, dsec_error *err) {
    struct rpc_stream *s;
    int code = stream_new(&s, loop, channel, start, err);
    if (code < 0) return code;
    if (channel->count > 1)
        failover_admit(s);
    else
        code = stream_launch(s, 0, err);
    if (code < 0)
        stream_discard(s);
    else
        *out = s;
    return code;
}

void rpc_stream_read(struct rpc_stream *s) {
    if (!s->call || s->receive.pending || s->responses_over || s->cancellation.code) return;
    begin(&s->receive, &(grpc_op){.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&s->response}}, 1);
}

bool rpc_stream_can_send(const struct rpc_stream *s) {
    return s->connection && s->sends_more && !s->send.pending && !s->send_failed && s->close.pending &&
           !s->responses_over && !s->cancellation.code;
}

void rpc_stream_send(struct rpc_stream *s, const void *request, bool more_soon) {
    assert(rpc_stream_can_send(s));
    s->request = rpc_encode(request);
    grpc_op send = {
        .op = GRPC_OP_SEND_MESSAGE, .flags = more_soon ? GRPC_WRITE_BUFFER_HINT : 0, .data.send_message = {s->request}};
    begin(&s->send, &send, 1);
}

void rpc_stream_cancel(struct rpc_stream *s, const dsec_error *why) {
    if (s->cancellation.code) return;
    s->cancellation = *why;
    if (s->call)
        grpc_call_cancel(s->call, NULL);
    else
        failover_schedule(s->loop, 0);
}
