#include "base/log.h"
#include "base/memory.h"
#include "rpc/handoff.h"
#include "rpc/server_private.h"

#include <assert.h>
#include <dlfcn.h>
#include <grpc/grpc_posix.h>
#include <grpc/grpc_security.h>
#include <grpc/support/log.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

enum { ENDPOINTS_MAX = 3, HANG_UP_AFTER_MS = 500 };

/* A turn of the loop takes as many calls of a method as it has acceptors, so one that is in use gets more. That is what
 * lets concurrent creates travel together. */
enum { ACCEPTORS_AT_FIRST = 4, DOUBLINGS = 5 };

/* gRPC reads a call's first request before we see its token, so these two are all that bounds a stranger on TCP. The
 * first leaves one client three calls for each of 10,000 sandboxes. Beyond the second, gRPC cancels calls. */
enum { TCP_CALLS_PER_CONNECTION_MAX = 32768 };
#define TCP_MEMORY_MAX GIB

/* One gRPC server for each address, because a call does not reliably say which address it came to. */
struct endpoint {
    struct rpc_server *server;
    grpc_server *grpc;
    enum rpc_door door;
    char *unix_path; /* or NULL, and a port */
    int port;
    struct rpc_op shutdown;
};

/* A standing request for the next call of one method, or of any unknown one. */
struct acceptor {
    struct rpc_op op;
    struct endpoint *endpoint;
    const struct rpc_method *method;
    void *registration;
    unsigned doublings_left;
    struct rpc_arrival arrival;
};

struct rpc_server {
    const struct rpc_method *const *methods;
    struct rpc_gate gate;
    void *context;
    struct rpc_annex *annexes;
    struct endpoint endpoints[ENDPOINTS_MAX];
    struct endpoint *adoptive; /* one of those, from the first connection that it is given */
    size_t endpoint_count, references;
    bool closing;
    uv_timer_t hang_up;

    grpc_completion_queue *queue;
    uv_thread_t poller;
    uv_async_t wakeup;
    uv_mutex_t lock;
    struct rpc_op *completed; /* newest first */

    uv_idle_t soon;
    struct rpc_op *deferred;
};

static void poll_queue(void *argument) {
    struct rpc_server *s = argument;
    for (;;) {
        grpc_event event = grpc_completion_queue_next(s->queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
        if (event.type == GRPC_QUEUE_SHUTDOWN) return;
        struct rpc_op *op = event.tag;
        HANDOFF_TAKE(op);
        op->ok = event.success;
        uv_mutex_lock(&s->lock);
        LL_PREPEND(s->completed, op);
        uv_mutex_unlock(&s->lock);
        uv_async_send(&s->wakeup);
    }
}

static void on_wakeup(uv_async_t *handle) {
    struct rpc_server *s = handle->data;
    struct rpc_op *in_order = NULL, *op, *next;
    uv_mutex_lock(&s->lock);
    struct rpc_op *completed = s->completed;
    s->completed = NULL;
    uv_mutex_unlock(&s->lock);
    LL_FOREACH_SAFE (completed, op, next) LL_PREPEND(in_order, op);
    LL_FOREACH_SAFE (in_order, op, next) op->done(op, op->ok);
}

static void on_soon(uv_idle_t *handle) {
    struct rpc_server *s = handle->data;
    uv_idle_stop(handle);
    struct rpc_op *deferred = s->deferred, *op, *next;
    s->deferred = NULL;
    LL_FOREACH_SAFE (deferred, op, next) op->done(op, true);
}

void rpc_server_defer(struct rpc_server *s, struct rpc_op *op) {
    LL_PREPEND(s->deferred, op);
    uv_idle_start(&s->soon, on_soon);
}

const struct rpc_method *rpc_server_find(const struct rpc_server *s, const char *path) {
    for (const struct rpc_method *const *table = s->methods; *table; table++)
        for (const struct rpc_method *method = *table; method->path; method++)
            if (strcmp(method->path, path) == 0) return method;
    return NULL;
}

void rpc_server_identify(struct rpc_server *s, struct rpc_call *call, const struct rpc_credentials *credentials) {
    s->gate.identify(call, credentials, s->context);
}

void rpc_server_route(struct rpc_server *s, struct rpc_call *call, const void *request) {
    if (call->method->open_to_all)
        call->method->handle(call, request, s->context);
    else
        s->gate.route(call, call->method, request, s->context);
}

void rpc_server_annex(struct rpc_server *s, struct rpc_annex *annex) {
    LL_PREPEND(s->annexes, annex);
}

static void arm(struct acceptor *a) {
    grpc_server *grpc = a->endpoint->grpc;
    grpc_completion_queue *queue = a->endpoint->server->queue;
    struct rpc_arrival *next = &a->arrival;
    grpc_metadata_array_init(&next->metadata);
    grpc_call_details_init(&next->details);
    next->request = NULL;
    HANDOFF_GIVE(&a->op);
    grpc_call_error result =
        a->method ? grpc_server_request_registered_call(grpc, a->registration, &next->call, &next->details.deadline,
                                                        &next->metadata, &next->request, queue, queue, &a->op)
                  : grpc_server_request_call(grpc, &next->call, &next->details, &next->metadata, queue, queue, &a->op);
    assert(result == GRPC_CALL_OK);
}

static void add_acceptor(struct acceptor pattern) {
    struct acceptor *a = must_copy(&pattern, sizeof pattern);
    rpc_server_ref(a->endpoint->server);
    arm(a);
}

static void on_call(struct rpc_op *op, bool ok) {
    struct acceptor *a = CONTAINER_OF(op, struct acceptor, op);
    struct rpc_server *s = a->endpoint->server;
    if (ok) rpc_grpc_accept(s, a->method, &a->arrival, a->endpoint->door);
    grpc_metadata_array_destroy(&a->arrival.metadata);
    grpc_call_details_destroy(&a->arrival.details);
    if (!s->closing) {
        if (a->doublings_left > 0) {
            a->doublings_left--;
            add_acceptor(*a);
        }
        arm(a);
        return;
    }
    free(a);
    rpc_server_unref(s);
}

static void add_acceptors(struct endpoint *endpoint, const struct rpc_method *method, void *registration) {
    for (int i = 0; i < ACCEPTORS_AT_FIRST; i++)
        add_acceptor((struct acceptor){{on_call}, endpoint, method, registration, DOUBLINGS});
}

static grpc_server *new_grpc_server(enum rpc_door door) {
    bool local = door == DOOR_UNIX;
    const struct {
        const char *key;
        int value;
    } settings[] = {
        {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, RPC_MESSAGE_MAX},
        {GRPC_ARG_MAX_CONCURRENT_STREAMS, local ? INT_MAX : TCP_CALLS_PER_CONNECTION_MAX},
        {GRPC_ARG_ALLOW_REUSEPORT, 0}, /* or two daemons would share a port without a word */
        {GRPC_ARG_ENABLE_CHANNELZ, 0},
        /* A client whose machine dies sends no reset; its execs must still be cancelled. A worker may be paused. */
        {GRPC_ARG_KEEPALIVE_TIME_MS, door == DOOR_TCP ? 60000 : INT_MAX},
        {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 600000},
        {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
        {GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0},
        /* Later gRPC versions shed calls beyond a thousand waiting; the node's own queue is the bound. */
        {"grpc.server.max_pending_requests", INT_MAX},
        {"grpc.server.max_pending_requests_hard_limit", INT_MAX},
    };
    grpc_arg args[COUNT_OF(settings) + 1];
    size_t count = 0;
    for (; count < COUNT_OF(settings); count++)
        args[count] = (grpc_arg){GRPC_ARG_INTEGER, (char *)settings[count].key, {.integer = settings[count].value}};
    if (local) return grpc_server_create(&(grpc_channel_args){count, args}, NULL);

    grpc_resource_quota *quota = grpc_resource_quota_create("tcp");
    grpc_resource_quota_resize(quota, TCP_MEMORY_MAX);
    args[count++] =
        (grpc_arg){GRPC_ARG_POINTER, GRPC_ARG_RESOURCE_QUOTA, {.pointer = {quota, grpc_resource_quota_arg_vtable()}}};
    grpc_server *grpc = grpc_server_create(&(grpc_channel_args){count, args}, NULL);
    grpc_resource_quota_unref(quota);
    return grpc;
}

static int bind_address(grpc_server *grpc, const struct rpc_listener *listener) {
    grpc_ssl_pem_key_cert_pair pair = {listener->tls_key_pem, listener->tls_chain_pem};
    grpc_server_credentials *credentials = listener->tls_chain_pem
                                               ? grpc_ssl_server_credentials_create(NULL, &pair, 1, 0, NULL)
                                               : grpc_insecure_server_credentials_create();
    int port = grpc_server_add_http2_port(grpc, listener->address, credentials);
    grpc_server_credentials_release(credentials);
    return port;
}

/* With no listener, it has only the connections that it is given. */
static int add_endpoint(struct rpc_server *s, enum rpc_door door, const struct rpc_listener *listener,
                        dsec_error *err) {
    assert(s->endpoint_count < ENDPOINTS_MAX);
    grpc_server *grpc = new_grpc_server(door);
    grpc_server_register_completion_queue(grpc, s->queue, NULL);
    size_t count = 0;
    AUTO_FREE void **registrations = NULL;
    for (const struct rpc_method *const *table = s->methods; *table; table++) {
        for (const struct rpc_method *method = *table; method->path; method++) {
            if (method->peers_only) continue;
            registrations = must_realloc(registrations, (count + 1) * sizeof *registrations);
            registrations[count++] =
                grpc_server_register_method(grpc, method->path, NULL, GRPC_SRM_PAYLOAD_READ_INITIAL_BYTE_BUFFER, 0);
        }
    }
    int port = listener ? bind_address(grpc, listener) : 0;
    if (listener && port == 0) {
        grpc_server_destroy(grpc);
        return error_set(err, -EADDRNOTAVAIL, "cannot listen on %s: it is in use or not this machine's%s",
                         listener->address, listener->tls_chain_pem ? ", or the certificate and key are unusable" : "");
    }
    struct endpoint *endpoint = &s->endpoints[s->endpoint_count++];
    *endpoint = (struct endpoint){s, grpc, door, .port = port};
    if (listener && door == DOOR_UNIX) endpoint->unix_path = must_strdup(listener->address + strlen("unix:"));
    grpc_server_start(grpc);
    count = 0;
    for (const struct rpc_method *const *table = s->methods; *table; table++)
        for (const struct rpc_method *method = *table; method->path && registrations; method++)
            if (!method->peers_only) add_acceptors(endpoint, method, registrations[count++]);
    add_acceptors(endpoint, NULL, NULL);
    return door == DOOR_TCP ? port : 0;
}

int rpc_server_listen(struct rpc_server *s, const struct rpc_listener *listener, dsec_error *err) {
    return add_endpoint(s, strncmp(listener->address, "unix:", 5) == 0 ? DOOR_UNIX : DOOR_TCP, listener, err);
}

void rpc_server_adopt(struct rpc_server *s, int take_fd) {
    if (s->closing) {
        close(take_fd);
        return;
    }
    if (!s->adoptive) {
        s->adoptive = &s->endpoints[s->endpoint_count];
        add_endpoint(s, DOOR_ADOPTED, NULL, NULL);
    }
    grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
    grpc_server_add_channel_from_fd(s->adoptive->grpc, take_fd, credentials);
    grpc_server_credentials_release(credentials);
}

/* Debian builds Abseil with its debugging aid on, which sends every lock that gRPC takes through one global graph. The
 * switch is a C++ function, in a namespace that Debian numbers. Where it is not found, calls are only slower. */
static void stop_deadlock_detection(void) {
    enum { IGNORE = 0 };
    for (int release = 1; release <= 9; release++) {
        char name[96];
        snprintf(name, sizeof name, "_ZN4absl7debian%d29SetMutexDeadlockDetectionModeENS0_15OnDeadlockCycleE", release);
        void (*set_mode)(int) = (void (*)(int))dlsym(RTLD_DEFAULT, name);
        if (set_mode) set_mode(IGNORE);
    }
}

static void log_for_grpc(gpr_log_func_args *line) {
    log_warning("gRPC: %s", line->message);
}

int rpc_server_new(struct rpc_server **out, uv_loop_t *loop, const struct rpc_method *const *methods,
                   const struct rpc_gate *gate, void *context, dsec_error *err) {
    stop_deadlock_detection();
    gpr_set_log_function(log_for_grpc);
    grpc_init();
    struct rpc_server *s = must_new(struct rpc_server);
    s->methods = methods;
    s->gate = *gate;
    s->context = context;
    s->references = 1;
    s->queue = grpc_completion_queue_create_for_next(NULL);
    s->wakeup.data = s->soon.data = s->hang_up.data = s;
    uv_timer_init(loop, &s->hang_up);
    uv_idle_init(loop, &s->soon);
    int code = uv_mutex_init(&s->lock);
    if (code == 0) code = uv_async_init(loop, &s->wakeup, on_wakeup);
    if (code == 0) code = uv_thread_create(&s->poller, poll_queue, s);
    if (code < 0) return error_set(err, code, "start the gRPC thread: %s", uv_strerror(code));
    *out = s;
    return 0;
}

static void on_closed(uv_handle_t *handle) {
    struct rpc_server *s = handle->data;
    struct rpc_annex *annex, *next;
    LL_FOREACH_SAFE (s->annexes, annex, next) annex->destroy(annex);
    grpc_completion_queue_destroy(s->queue);
    uv_mutex_destroy(&s->lock);
    free(s);
    grpc_shutdown_blocking();
}

static void on_soon_closed(uv_handle_t *handle) {
    uv_close((uv_handle_t *)&((struct rpc_server *)handle->data)->wakeup, on_closed);
}

void rpc_server_ref(struct rpc_server *s) {
    s->references++;
}

void rpc_server_unref(struct rpc_server *s) {
    if (--s->references > 0) return;
    for (size_t i = 0; i < s->endpoint_count; i++) {
        grpc_server_destroy(s->endpoints[i].grpc);
        free(s->endpoints[i].unix_path);
    }
    uv_close((uv_handle_t *)&s->hang_up, NULL);
    grpc_completion_queue_shutdown(s->queue);
    uv_thread_join(&s->poller);
    uv_close((uv_handle_t *)&s->soon, on_soon_closed);
}

bool rpc_server_closing(const struct rpc_server *s) {
    return s->closing;
}

static void on_shutdown(struct rpc_op *op, bool ok) {
    (void)ok;
    rpc_server_unref(CONTAINER_OF(op, struct endpoint, shutdown)->server);
}

static void hang_up(uv_timer_t *timer) {
    const struct rpc_server *s = timer->data;
    for (size_t i = 0; i < s->endpoint_count; i++)
        if (s->endpoints[i].door != DOOR_ADOPTED) rpc_grpc_hang_up(s->endpoints[i].unix_path, s->endpoints[i].port);
}

void rpc_server_close(struct rpc_server *s) {
    s->closing = true;
    uv_timer_start(&s->hang_up, hang_up, HANG_UP_AFTER_MS, 0);
    for (struct rpc_annex *annex = s->annexes; annex; annex = annex->next) annex->on_closing(annex);
    for (size_t i = 0; i < s->endpoint_count; i++) {
        struct endpoint *endpoint = &s->endpoints[i];
        endpoint->shutdown.done = on_shutdown;
        rpc_server_ref(s);
        HANDOFF_GIVE(&endpoint->shutdown);
        grpc_server_shutdown_and_notify(endpoint->grpc, s->queue, &endpoint->shutdown);
        grpc_server_cancel_all_calls(endpoint->grpc);
    }
    rpc_server_unref(s);
}
