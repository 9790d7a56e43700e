/* A call as its handler sees it, whichever transport it came by. */
#include "base/text.h"
#include "rpc/server_private.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

static const struct rpc_events no_events;
static const struct caller nobody = {"nobody", PROJECT_ROOT, PROJECT_ROOT, 0};

static void on_remind(struct rpc_op *op, bool ok) {
    (void)ok;
    struct rpc_call *call = CONTAINER_OF(op, struct rpc_call, remind_op);
    call->remind_due = false;
    rpc_call_cancel(call);
    rpc_call_unref(call);
}

void rpc_call_init(struct rpc_call *call, const struct rpc_transport *transport, struct rpc_server *server,
                   const struct rpc_method *method, uint64_t deadline_ns) {
    *call = (struct rpc_call){.transport = transport,
                              .server = server,
                              .method = method,
                              .deadline_ns = deadline_ns,
                              .events = &no_events,
                              .references = 1,
                              .remind_op.done = on_remind};
    rpc_server_ref(server);
}

void rpc_call_unref(struct rpc_call *call) {
    if (--call->references > 0) return;
    struct rpc_server *server = call->server;
    packets_clear(&call->queue);
    free(call->failure);
    free(call->caller);
    call->transport->destroy(call);
    rpc_server_unref(server);
}

void rpc_call_set_caller(struct rpc_call *call, const struct caller *caller) {
    assert(!call->caller);
    const char *job_name = caller->job ? caller->job : "";
    size_t text_size = strlen(caller->name) + strlen(caller->home) + strlen(caller->project) + strlen(job_name) + 4;
    call->caller = must_realloc(NULL, sizeof *caller + text_size);
    char *name = (char *)(call->caller + 1);
    char *home = stpcpy(name, caller->name) + 1;
    char *project = stpcpy(home, caller->home) + 1;
    char *job = stpcpy(project, caller->project) + 1;
    stpcpy(job, job_name);
    *call->caller = (struct caller){name, home, project, caller->rights, caller->job ? job : NULL, caller->epoch};
}

void rpc_call_set_failure(struct rpc_call *call, const dsec_error *failure) {
    if (call->failure || !failure) return;
    call->failure = must_copy(failure, sizeof *failure);
    text_scrub(call->failure->message);
}

void rpc_call_route(struct rpc_call *call, ProtobufCMessage *take_request) {
    if (!call->method)
        rpc_fail(call, -ENOTSUP, "dsecd " DSEC_VERSION " has no such method");
    else if (!take_request)
        rpc_fail(call, -EINVAL, "the call ended without a request");
    else
        rpc_server_route(call->server, call, take_request);
    if (take_request && !call->keeps_request) protobuf_c_message_free_unpacked(take_request, NULL);
}

void rpc_keep_request(struct rpc_call *call) {
    call->keeps_request = true;
}

void rpc_call_deliver(struct rpc_call *call, void *take_request) {
    bool is_encoded = call->keeps_encoded;
    call->reading = false;
    call->read_all = !take_request;
    if (call->failure) {
        rpc_call_cancel(call);
    } else if (!call->cancelled && call->events->on_request) {
        call->events->on_request(call->owner, take_request);
        if (is_encoded) return;
    }
    if (is_encoded)
        free(take_request);
    else if (take_request)
        protobuf_c_message_free_unpacked(take_request, NULL);
}

void rpc_call_cancel(struct rpc_call *call) {
    call->cancelled = true;
    if (call->owner_knows) return;
    call->owner_knows = true;
    if (call->events->on_cancel) call->events->on_cancel(call->owner);
}

void rpc_admit(struct rpc_call *call, const struct caller *caller) {
    rpc_call_set_caller(call, caller);
    call->events = &no_events;
    if (rpc_server_closing(call->server)) {
        rpc_fail(call, -ENOTCONN, "the daemon is shutting down");
    } else if (call->cancelled) {
        rpc_fail(call, -ECANCELED, "the call was cancelled");
    } else {
        call->references++;
        call->transport->admit(call);
        rpc_call_unref(call);
    }
}

const struct caller *rpc_caller(const struct rpc_call *call) {
    return call->caller ? call->caller : &nobody;
}

bool rpc_is_from_peer(const struct rpc_call *call) {
    return !call->transport->admit;
}

uint64_t rpc_deadline_ns(const struct rpc_call *call) {
    return call->deadline_ns;
}

void rpc_watch(struct rpc_call *call, const struct rpc_events *events, void *owner) {
    if (events == call->events && owner == call->owner) return;
    call->events = events;
    call->owner = owner;
    /* A call can change hands after a wait, and its new owner must not miss a cancellation from that time. */
    call->owner_knows = false;
    if (!call->cancelled || call->remind_due) return;
    call->remind_due = true;
    call->references++;
    rpc_server_defer(call->server, &call->remind_op);
}

void rpc_read(struct rpc_call *call) {
    if (call->reading || call->read_all || call->cancelled) return;
    call->reading = true;
    call->transport->read(call);
}

static void enqueue(struct rpc_call *call, struct packet *take_response) {
    assert(!call->finished);
    if (call->cancelled) {
        free(take_response);
        return;
    }
    call->backlog += packet_cost(take_response->size);
    DL_APPEND(call->queue, take_response);
}

void rpc_call_send_packet(struct rpc_call *call, struct packet *take_response) {
    enqueue(call, take_response);
    call->transport->write(call);
}

void rpc_send(struct rpc_call *call, const void *response) {
    rpc_call_send_packet(call, packet_encode(response));
}

/* Two encoded messages, end to end, are the encoding of one with the fields of both. */
void rpc_send_merged(struct rpc_call *call, const void *response) {
    if (!call->queue || call->cancelled) {
        rpc_send(call, response);
        return;
    }
    struct packet *last = call->queue->prev;
    size_t more = protobuf_c_message_get_packed_size(response);
    DL_DELETE(call->queue, last);
    last = must_realloc(last, sizeof *last + last->size + more);
    last->size += protobuf_c_message_pack(response, last->data + last->size);
    call->backlog += more;
    DL_APPEND(call->queue, last);
}

size_t rpc_backlog(const struct rpc_call *call) {
    return call->backlog;
}

void rpc_finish(struct rpc_call *call, const dsec_error *failure) {
    assert(!call->finished);
    call->finished = true;
    call->events = &no_events;
    rpc_call_set_failure(call, failure);
    call->transport->write(call);
    rpc_call_unref(call);
}

void rpc_reply(struct rpc_call *call, const void *response) {
    enqueue(call, packet_encode(response));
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

bool rpc_was_cut_by_platform(const struct rpc_call *call) {
    return call->cut_by_platform || rpc_server_closing(call->server);
}

void *rpc_copy_message(const void *message) {
    AUTO_FREE uint8_t *bytes = must_realloc(NULL, protobuf_c_message_get_packed_size(message) + 1);
    size_t size = protobuf_c_message_pack(message, bytes);
    void *copy = protobuf_c_message_unpack(((const ProtobufCMessage *)message)->descriptor, NULL, size, bytes);
    if (!copy) abort(); /* only memory can be lacking */
    return copy;
}
