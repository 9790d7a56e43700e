/* A client's call, carried by gRPC. */
#include "base/clock.h"
#include "rpc/handoff.h"
#include "rpc/server_private.h"

#include <assert.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/support/time.h>
#include <strings.h>

struct client_call {
    struct rpc_call call;
    grpc_call *grpc;
    struct rpc_op close_op, read_op, send_op, flush_op;
    int was_cancelled;
    grpc_byte_buffer *request, *in_flight;
    size_t in_flight_cost;
    bool flush_due, sending, headers_sent, status_sent, dead;
    grpc_metadata trailer;
};

static struct client_call *client_of(struct rpc_call *call) {
    return CONTAINER_OF(call, struct client_call, call);
}

static void start(struct client_call *c, const grpc_op *ops, size_t count, struct rpc_op *tag) {
    c->call.references++;
    HANDOFF_GIVE(tag);
    grpc_call_error result = grpc_call_start_batch(c->grpc, ops, count, tag, NULL);
    assert(result == GRPC_CALL_OK);
}

static grpc_byte_buffer *wrap(struct packet *take_packet) {
    grpc_slice slice = grpc_slice_new_with_user_data(take_packet->data, take_packet->size, free, take_packet);
    grpc_byte_buffer *bytes = grpc_raw_byte_buffer_create(&slice, 1);
    grpc_slice_unref(slice);
    return bytes;
}

/* Headers, a response and the status go in one batch where they can, which gRPC turns into one write. */
static void pump(struct client_call *c) {
    struct rpc_call *call = &c->call;
    if (c->sending || c->status_sent || c->dead || (!call->queue && !call->finished)) return;
    grpc_op ops[3] = {0};
    size_t count = 0;
    if (!c->headers_sent) ops[count++].op = GRPC_OP_SEND_INITIAL_METADATA;
    struct packet *response = packets_pop(&call->queue);
    /* A batch with headers does not complete until it is written, so it cannot wait for the next one. */
    uint32_t flags = c->headers_sent && call->queue ? GRPC_WRITE_BUFFER_HINT : 0;
    c->headers_sent = c->sending = true;
    if (response) {
        c->in_flight_cost = packet_cost(response->size);
        c->in_flight = wrap(response);
        ops[count++] = (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .flags = flags, .data.send_message = {c->in_flight}};
    }

    int code = call->failure ? call->failure->code : 0;
    grpc_slice details = code ? grpc_slice_from_copied_string(call->failure->message) : grpc_empty_slice();
    if (call->finished && !call->queue) {
        c->status_sent = true;
        c->trailer.key = grpc_slice_from_static_string(RPC_ERROR_TRAILER);
        c->trailer.value = grpc_slice_from_static_string(error_name(code));
        ops[count++] =
            (grpc_op){.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
                      .data.send_status_from_server = {code != 0, &c->trailer, rpc_status_of(code), &details}};
    }
    start(c, ops, count, &c->send_op);
    grpc_slice_unref(details);
}

static void on_sent(struct rpc_op *op, bool ok) {
    struct client_call *c = CONTAINER_OF(op, struct client_call, send_op);
    struct rpc_call *call = &c->call;
    if (c->in_flight) {
        call->backlog -= c->in_flight_cost;
        grpc_byte_buffer_destroy(c->in_flight);
        c->in_flight = NULL;
    }
    c->sending = false;
    if (ok) {
        pump(c);
        if (!call->cancelled && call->events->on_sent) call->events->on_sent(call->owner);
    } else {
        c->dead = true;
        grpc_call_cancel(c->grpc, NULL);
        rpc_call_cancel(call);
    }
    rpc_call_unref(call);
}

static void on_flush(struct rpc_op *op, bool ok) {
    (void)ok;
    struct client_call *c = CONTAINER_OF(op, struct client_call, flush_op);
    c->flush_due = false;
    pump(c);
    rpc_call_unref(&c->call);
}

static void on_close(struct rpc_op *op, bool ok) {
    (void)ok;
    struct client_call *c = CONTAINER_OF(op, struct client_call, close_op);
    /* Unless we have finished the call, its end can only be a cancellation. */
    c->dead = true;
    rpc_call_cancel(&c->call);
    rpc_call_unref(&c->call);
}

static struct packet *flatten(grpc_byte_buffer *bytes) {
    grpc_byte_buffer_reader reader;
    grpc_byte_buffer_reader_init(&reader, bytes);
    struct packet *packet = packet_new(grpc_byte_buffer_length(reader.buffer_out));
    uint8_t *to = packet->data;
    for (grpc_slice *slice; grpc_byte_buffer_reader_peek(&reader, &slice);)
        to = mempcpy(to, GRPC_SLICE_START_PTR(*slice), GRPC_SLICE_LENGTH(*slice));
    grpc_byte_buffer_reader_destroy(&reader);
    return packet;
}

/* NULL if there is none. So too, and the call has failed, if the bytes are not a request. */
static void *take_request(struct client_call *c) {
    if (!c->request) return NULL;
    ProtobufCMessage *message = NULL;
    struct packet *packet = c->call.keeps_encoded ? flatten(c->request) : NULL;
    dsec_error err;
    if (!packet && rpc_decode(&message, c->call.method->request, c->request, &err) < 0)
        rpc_call_set_failure(&c->call, &err);
    grpc_byte_buffer_destroy(c->request);
    c->request = NULL;
    return packet ? (void *)packet : message;
}

static void on_read(struct rpc_op *op, bool ok) {
    (void)ok;
    struct client_call *c = CONTAINER_OF(op, struct client_call, read_op);
    rpc_call_deliver(&c->call, take_request(c));
    rpc_call_unref(&c->call);
}

static void admit(struct rpc_call *call) {
    rpc_call_route(call, take_request(client_of(call)));
}

static void read_request(struct rpc_call *call) {
    struct client_call *c = client_of(call);
    start(c, &(grpc_op){.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {&c->request}}, 1, &c->read_op);
}

static void write_responses(struct rpc_call *call) {
    struct client_call *c = client_of(call);
    if (call->finished) {
        pump(c);
    } else if (!c->sending && !c->flush_due) {
        c->flush_due = true;
        call->references++;
        rpc_server_defer(call->server, &c->flush_op);
    }
}

static void destroy(struct rpc_call *call) {
    struct client_call *c = client_of(call);
    if (c->request) grpc_byte_buffer_destroy(c->request);
    grpc_call_unref(c->grpc);
    free(c);
}

static const struct rpc_transport transport = {admit, read_request, write_responses, destroy};

/* Leaves "" if the key is absent. Of two values, a proxy might have checked one and we the other. */
static int copy_metadata(char *out, size_t size_max, const grpc_metadata_array *metadata, const char *key, int code,
                         dsec_error *err) {
    const grpc_slice *found = NULL;
    size_t key_size = strlen(key);
    for (size_t i = 0; i < metadata->count; i++) {
        const grpc_metadata *entry = &metadata->metadata[i];
        if (GRPC_SLICE_LENGTH(entry->key) != key_size || memcmp(GRPC_SLICE_START_PTR(entry->key), key, key_size) != 0)
            continue;
        if (found) return error_set(err, code, "the call has \"%s\" in its metadata more than once", key);
        found = &entry->value;
    }
    size_t size = found ? GRPC_SLICE_LENGTH(*found) : 0;
    if (size > size_max) return error_set(err, code, "the metadata \"%s\" is longer than %zu bytes", key, size_max);
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = GRPC_SLICE_START_PTR(*found)[i];
        if (byte < ' ' || byte > '~') return error_set(err, code, "the metadata \"%s\" must be printable ASCII", key);
        out[i] = (char)byte;
    }
    out[size] = '\0';
    return 0;
}

static void identify(struct rpc_call *call, const grpc_metadata_array *metadata, enum rpc_door door) {
    static const char scheme[] = "Bearer ";
    enum { PREFIX = sizeof scheme - 1 };
    char authorization[PREFIX + RPC_TOKEN_MAX + 1], project[PROJECT_PATH_MAX + 1], job[RPC_JOB_MAX + 1];
    bool is_local = door == DOOR_UNIX;
    dsec_error err;
    if ((!is_local &&
         copy_metadata(authorization, PREFIX + RPC_TOKEN_MAX, metadata, "authorization", -ENOKEY, &err) < 0) ||
        copy_metadata(project, PROJECT_PATH_MAX, metadata, "dsec-project", -EINVAL, &err) < 0 ||
        copy_metadata(job, RPC_JOB_MAX, metadata, "dsec-job", -EINVAL, &err) < 0) {
        rpc_finish(call, &err);
        return;
    }
    const char *token = is_local ? NULL : strncasecmp(authorization, scheme, PREFIX) == 0 ? authorization + PREFIX : "";
    rpc_server_identify(call->server, call, &(struct rpc_credentials){token, project, job, door == DOOR_ADOPTED});
}

static uint64_t deadline_of(gpr_timespec deadline) {
    enum { SECONDS_MAX = 1 << 30 };
    if (deadline.tv_sec == INT64_MAX) return UINT64_MAX;
    /* gRPC's monotonic clock has an origin of its own. */
    gpr_timespec left = gpr_time_sub(deadline, gpr_now(deadline.clock_type));
    if (left.tv_sec > SECONDS_MAX) return UINT64_MAX;
    return clock_monotonic_ns() + (left.tv_sec < 0 ? 0 : (uint64_t)left.tv_sec * NS_PER_S + (uint64_t)left.tv_nsec);
}

void rpc_grpc_accept(struct rpc_server *server, const struct rpc_method *method, const struct rpc_arrival *arrival,
                     enum rpc_door door) {
    struct client_call *c = must_new(struct client_call);
    struct rpc_call *call = &c->call;
    rpc_call_init(call, &transport, server, method, deadline_of(arrival->details.deadline));
    c->grpc = arrival->call;
    c->request = arrival->request;
    c->close_op.done = on_close;
    c->read_op.done = on_read;
    c->send_op.done = on_sent;
    c->flush_op.done = on_flush;
    /* Its reference also keeps the call until this returns. */
    start(c, &(grpc_op){.op = GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server = {&c->was_cancelled}}, 1,
          &c->close_op);
    if (rpc_server_closing(server))
        rpc_fail(call, -ENOTCONN, "the daemon is shutting down");
    else if (method && method->open_to_all)
        admit(call);
    else
        identify(call, &arrival->metadata, door);
}
