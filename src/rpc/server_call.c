#include "base/memory.h"
#include "base/text.h"
#include "rpc/server_private.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <utlist.h>

struct response {
    grpc_byte_buffer *bytes;
    size_t size;
    struct response *prev, *next;
};

struct rpc_call {
    struct rpc_server *server;
    grpc_call *grpc;
    const struct rpc_method *method;
    const struct rpc_events *events;
    void *owner;
    unsigned references; /* the handler's, and one for each operation in flight */

    struct rpc_op close_op, read_op, send_op, flush_op;
    int was_cancelled;
    grpc_byte_buffer *request;
    struct response *queue, *in_flight;
    size_t backlog;
    bool reading, read_all, flush_due, sending, headers_sent, finished, status_sent, cancelled, dead;
    dsec_error *failure;
    grpc_metadata trailer;
};

static const struct rpc_events no_events;

static void free_response(struct rpc_call *call, struct response *response) {
    if (!response) return;
    call->backlog -= response->size;
    grpc_byte_buffer_destroy(response->bytes);
    free(response);
}

static struct response *pop_response(struct rpc_call *call) {
    struct response *first = call->queue;
    if (first) DL_DELETE(call->queue, first);
    return first;
}

static void unref(struct rpc_call *call) {
    if (--call->references > 0) return;
    while (call->queue) free_response(call, pop_response(call));
    grpc_call_unref(call->grpc);
    rpc_server_unref(call->server);
    free(call->failure);
    free(call);
}

static void start(struct rpc_call *call, const grpc_op *ops, size_t count, struct rpc_op *tag) {
    call->references++;
    grpc_call_error result = grpc_call_start_batch(call->grpc, ops, count, tag, NULL);
    assert(result == GRPC_CALL_OK);
}

/* Headers, a response and the status go in one batch where they can, which gRPC turns into one write. */
static void pump(struct rpc_call *call) {
    if (call->sending || call->status_sent || call->dead || (!call->queue && !call->finished)) return;
    grpc_op ops[3] = {0};
    size_t count = 0;
    if (!call->headers_sent) ops[count++].op = GRPC_OP_SEND_INITIAL_METADATA;
    call->in_flight = pop_response(call);
    /* A batch with headers does not complete until it is written, so it cannot wait for the next one. */
    uint32_t flags = call->headers_sent && call->queue ? GRPC_WRITE_BUFFER_HINT : 0;
    call->headers_sent = call->sending = true;
    if (call->in_flight)
        ops[count++] =
            (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .flags = flags, .data.send_message = {call->in_flight->bytes}};

    int code = call->failure ? call->failure->code : 0;
    grpc_slice details = code ? grpc_slice_from_copied_string(call->failure->message) : grpc_empty_slice();
    if (call->finished && !call->queue) {
        call->status_sent = true;
        call->trailer.key = grpc_slice_from_static_string(RPC_ERROR_TRAILER);
        call->trailer.value = grpc_slice_from_static_string(error_name(code));
        ops[count++] =
            (grpc_op){.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
                      .data.send_status_from_server = {code != 0, &call->trailer, rpc_status_of(code), &details}};
    }
    start(call, ops, count, &call->send_op);
    grpc_slice_unref(details);
}

static void cancel(struct rpc_call *call) {
    if (call->cancelled) return;
    call->cancelled = true;
    if (call->events->on_cancel) call->events->on_cancel(call->owner);
}

static void on_sent(struct rpc_op *op, bool ok) {
    struct rpc_call *call = CONTAINER_OF(op, struct rpc_call, send_op);
    free_response(call, call->in_flight);
    call->in_flight = NULL;
    call->sending = false;
    if (ok) {
        pump(call);
        if (!call->cancelled && call->events->on_sent) call->events->on_sent(call->owner);
    } else {
        call->dead = true;
        grpc_call_cancel(call->grpc, NULL);
        cancel(call);
    }
    unref(call);
}

static void on_flush(struct rpc_op *op, bool ok) {
    (void)ok;
    struct rpc_call *call = CONTAINER_OF(op, struct rpc_call, flush_op);
    call->flush_due = false;
    pump(call);
    unref(call);
}

static void on_close(struct rpc_op *op, bool ok) {
    struct rpc_call *call = CONTAINER_OF(op, struct rpc_call, close_op);
    (void)ok;
    /* Unless we have finished the call, its end can only be a cancellation. */
    call->dead = true;
    cancel(call);
    unref(call);
}

static void set_failure(struct rpc_call *call, const dsec_error *failure) {
    if (call->failure || !failure) return;
    call->failure = must_copy(failure, sizeof *failure);
    text_scrub(call->failure->message);
}

/* Returns NULL, and fails the call, if the bytes are not a request. */
static ProtobufCMessage *decode(struct rpc_call *call, grpc_byte_buffer *take_bytes) {
    ProtobufCMessage *request = NULL;
    dsec_error err;
    if (rpc_decode(&request, call->method->request, take_bytes, &err) < 0) set_failure(call, &err);
    grpc_byte_buffer_destroy(take_bytes);
    return request;
}

static void on_read(struct rpc_op *op, bool ok) {
    struct rpc_call *call = CONTAINER_OF(op, struct rpc_call, read_op);
    call->reading = false;
    call->read_all = !ok || !call->request;
    ProtobufCMessage *request = call->request ? decode(call, call->request) : NULL;
    call->request = NULL;
    if (call->failure)
        cancel(call);
    else if (!call->cancelled && call->events->on_request)
        call->events->on_request(call->owner, request);
    if (request) protobuf_c_message_free_unpacked(request, NULL);
    unref(call);
}

void rpc_call_accept(struct rpc_server *server, grpc_call *take_call, const struct rpc_method *method,
                     grpc_byte_buffer *take_request, const dsec_error *refusal, void *context) {
    struct rpc_call *call = must_new(struct rpc_call);
    *call = (struct rpc_call){.server = server,
                              .grpc = take_call,
                              .method = method,
                              .events = &no_events,
                              .references = 2,
                              .close_op.done = on_close,
                              .read_op.done = on_read,
                              .send_op.done = on_sent,
                              .flush_op.done = on_flush};
    rpc_server_ref(server);
    start(call, &(grpc_op){.op = GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server = {&call->was_cancelled}}, 1,
          &call->close_op);
    set_failure(call, refusal);
    if (rpc_server_closing(server)) set_failure(call, &(dsec_error){-ENOTCONN, "the daemon is shutting down"});
    if (!method) set_failure(call, &(dsec_error){-ENOTSUP, "dsecd " DSEC_VERSION " has no such method"});
    if (!take_request) set_failure(call, &(dsec_error){-EINVAL, "the call ended without a request"});
    ProtobufCMessage *request = NULL;
    if (!call->failure)
        request = decode(call, take_request);
    else if (take_request)
        grpc_byte_buffer_destroy(take_request);
    if (request && method) {
        method->handle(call, request, context);
        protobuf_c_message_free_unpacked(request, NULL);
    } else {
        rpc_finish(call, NULL);
    }
    unref(call);
}

void rpc_watch(struct rpc_call *call, const struct rpc_events *events, void *owner) {
    call->events = events;
    call->owner = owner;
}

void rpc_read(struct rpc_call *call) {
    if (call->reading || call->read_all || call->cancelled) return;
    call->reading = true;
    start(call, &(grpc_op){.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&call->request}}, 1, &call->read_op);
}

static void enqueue(struct rpc_call *call, const void *message) {
    assert(!call->finished);
    if (call->cancelled) return;
    struct response *response = must_new(struct response);
    response->bytes = rpc_encode(message);
    response->size = grpc_byte_buffer_length(response->bytes) + sizeof *response + sizeof *response->bytes;
    call->backlog += response->size;
    DL_APPEND(call->queue, response);
}

void rpc_send(struct rpc_call *call, const void *response) {
    enqueue(call, response);
    if (call->sending || call->flush_due) return;
    call->flush_due = true;
    call->references++;
    rpc_server_defer(call->server, &call->flush_op);
}

/* Two encoded messages, end to end, are the encoding of one with the fields of both. */
void rpc_send_merged(struct rpc_call *call, const void *response) {
    if (!call->queue || call->cancelled) {
        rpc_send(call, response);
        return;
    }
    struct response *last = call->queue->prev;
    grpc_byte_buffer *more = rpc_encode(response);
    last->size += grpc_byte_buffer_length(more);
    call->backlog += grpc_byte_buffer_length(more);
    grpc_slice_buffer_move_into(&more->data.raw.slice_buffer, &last->bytes->data.raw.slice_buffer);
    grpc_byte_buffer_destroy(more);
}

size_t rpc_backlog(const struct rpc_call *call) {
    return call->backlog;
}

void rpc_finish(struct rpc_call *call, const dsec_error *failure) {
    assert(!call->finished);
    call->finished = true;
    call->events = &no_events;
    set_failure(call, failure);
    pump(call);
    unref(call);
}

void rpc_reply(struct rpc_call *call, const void *response) {
    enqueue(call, response);
    rpc_finish(call, NULL);
}

void rpc_fail(struct rpc_call *call, int code, const char *format, ...) {
    dsec_error failure = {.code = code};
    va_list args;
    va_start(args, format);
    vsnprintf(failure.message, sizeof failure.message, format, args);
    va_end(args);
    rpc_finish(call, &failure);
}

bool rpc_server_is_closing(const struct rpc_call *call) {
    return rpc_server_closing(call->server);
}
