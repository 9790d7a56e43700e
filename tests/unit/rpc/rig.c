#include "unit/rpc/rig.h"

#include "base/text.h"

#include <poll.h>

enum { CALLS_MAX = 8192 };

uv_loop_t loop;
const struct caller alice = {"alice", "/rl", "/rl/math", RIGHT_READ | RIGHT_EXEC};
struct node a, b, c;
struct held held[CALLS_MAX];
size_t held_count;

static size_t held_taken, own_count;
static struct own_call own_calls[CALLS_MAX];

void spin(void) {
    bool was_busy = clients_spin();
    was_busy |= wire_spin();
    if (!was_busy && uv_backend_timeout(&loop) != 0) poll(&(struct pollfd){uv_backend_fd(&loop), POLLIN}, 1, 1);
    uv_run(&loop, UV_RUN_NOWAIT);
}

Dsec__V1__ConnectRequest request_of(const void *data, size_t size) {
    Dsec__V1__ConnectRequest request = DSEC__V1__CONNECT_REQUEST__INIT;
    request.request_case = DSEC__V1__CONNECT_REQUEST__REQUEST_DATA;
    request.data = (ProtobufCBinaryData){size, (uint8_t *)data};
    return request;
}

static ProtobufCBinaryData data_of(const Dsec__V1__ConnectRequest *request) {
    return request->request_case == DSEC__V1__CONNECT_REQUEST__REQUEST_DATA ? request->data : (ProtobufCBinaryData){0};
}

void send_data(struct rpc_call *call, const void *data, size_t size) {
    Dsec__V1__ExecOutput output = DSEC__V1__EXEC_OUTPUT__INIT;
    output.data = (ProtobufCBinaryData){size, (uint8_t *)data};
    Dsec__V1__ExecResponse response = DSEC__V1__EXEC_RESPONSE__INIT;
    response.output = &output;
    rpc_send(call, &response);
}

size_t send_until_held_back(struct held *h, size_t limit, void (*barrier)(void)) {
    static uint8_t block[64 << 10];
    size_t total = 0;
    for (int idle = 0; idle < 20 && total < limit; idle++) {
        for (; rpc_backlog(h->call) < 256 * KIB; total += sizeof block, idle = 0) {
            memset(block, (int)(total / sizeof block), sizeof block);
            send_data(h->call, block, sizeof block);
        }
        barrier();
    }
    return total;
}

void held_finish(struct held *h, const dsec_error *failure) {
    rpc_finish(h->call, failure);
    h->call = NULL;
}

static void on_request(void *owner, const void *request) {
    struct held *h = owner;
    assert_false(h->saw_end);
    h->saw_end = !request;
    if (!request) return;
    h->requests++;
    buffer_append(&h->data, data_of(request).data, data_of(request).len);
    if (h->reads_on) rpc_read(h->call);
}

static void on_sent(void *owner) {
    ((struct held *)owner)->sents++;
}

static void on_cancel(void *owner) {
    struct held *h = owner;
    h->cancels++;
    h->was_closing = rpc_was_cut_by_platform(h->call);
    if (h->finishes_on_cancel) held_finish(h, NULL);
}

const struct rpc_events held_events = {on_request, on_sent, on_cancel};

static void hold(struct rpc_call *call, const void *request, void *context) {
    (void)context;
    assert_true(held_count < CALLS_MAX);
    struct held *h = &held[held_count++];
    *h = (struct held){.call = call};
    rpc_watch(call, &held_events, h);
    on_request(h, request);
}

static void echo(struct rpc_call *call, const void *request, void *context) {
    (void)context;
    send_data(call, data_of(request).data, data_of(request).len);
    rpc_finish(call, NULL);
}

struct held *next_held(void) {
    UNTIL(held_count > held_taken);
    return &held[held_taken++];
}

static void identify(struct rpc_call *call, const struct rpc_credentials *credentials, void *context) {
    struct node *node = context;
    node->identified++;
    node->had_token = credentials->token != NULL;
    assert_true(text_copy(node->token, sizeof node->token, credentials->token ? credentials->token : ""));
    assert_true(text_copy(node->project, sizeof node->project, credentials->project));
    if (node->gate_waits)
        node->at_gate = call;
    else
        rpc_admit(call, &alice);
}

static void route(struct rpc_call *call, const struct rpc_method *method, const void *request, void *context) {
    struct node *node = context;
    node->routed++;
    if (node->forwards_to && !rpc_is_from_peer(call))
        peers_forward(node->peers, node->forwards_to, call, request);
    else
        method->handle(call, request, node);
}

static void on_link(void *context, node_id other, bool is_up) {
    struct node *node = context;
    assert_int_not_equal(other, node->id);
    ++*(is_up ? &node->ups : &node->downs);
}

void node_start(struct node *node) {
    static const struct rpc_method methods[] = {
        {HOLD, &dsec__v1__connect_request__descriptor, hold},
        {MIRROR, &dsec__v1__connect_request__descriptor, echo},
        {OPEN_MIRROR, &dsec__v1__connect_request__descriptor, echo, .open_to_all = true},
        {PEERS_MIRROR, &dsec__v1__connect_request__descriptor, echo, .peers_only = true},
        {0},
    };
    static const struct rpc_method *const tables[] = {methods, NULL};
    dsec_error err;
    assert_works(rpc_server_new(&node->server, &loop, tables, &(struct rpc_gate){identify, route}, node, &err));
    struct peers_options options = {
        .self = node->id, .server = node->server, .on_link = on_link, .context = node, .tick_ms = node->tick_ms};
    memset(options.key, node->key, sizeof options.key);
    node->peers = peers_new(&loop, listen_on(&node->port), &options);
}

void node_stop(struct node *node) {
    if (node->server) rpc_server_close(node->server);
    peers_close(node->peers);
    node->server = NULL;
    node->peers = NULL;
    node->grpc_port = 0;
}

void node_keep(struct node *node, node_id other, int port) {
    char address[32];
    snprintf(address, sizeof address, "127.0.0.1:%d", port);
    peers_keep(node->peers, other, address, 1);
}

void node_link(struct node *from, struct node *to) {
    if (!from->server) node_start(from);
    if (!to->server) node_start(to);
    node_keep(from, to->id, to->port);
    UNTIL(peers_is_linked(from->peers, to->id));
}

void outcome_add(struct outcome *o, const Dsec__V1__ExecResponse *response) {
    assert_int_equal(o->ends, 0);
    o->responses++;
    o->results += response->result != NULL;
    if (response->output) buffer_append(&o->data, response->output->data.data, response->output->data.len);
}

void assert_ends(struct outcome *o, int code, const char *words) {
    UNTIL(o->ends > 0);
    assert_int_equal(o->ends, 1);
    if (o->failure.code != code || !strstr(o->failure.message, words))
        fail_msg("ended with %s, \"%s\"", error_name(o->failure.code), o->failure.message);
}

void assert_holds(const struct buffer *data, const char *text) {
    assert_int_equal(buffer_size(data), strlen(text));
    assert_memory_equal(buffer_data(data), text, strlen(text));
}

static void on_response(void *owner, const void *response) {
    struct own_call *own = owner;
    outcome_add(&own->outcome, response);
    if (own->cancels_on_response) peer_cancel(own->call);
}

static void on_end(void *owner, const dsec_error *failure, bool was_sent) {
    struct outcome *o = &((struct own_call *)owner)->outcome;
    o->ends++;
    o->was_sent = was_sent;
    if (failure) o->failure = *failure;
}

struct own_call *call_with(struct node *from, node_id to, const char *path, const void *request, uint64_t timeout_ms) {
    static const struct peer_events events = {on_response, on_end};
    assert_true(own_count < CALLS_MAX);
    struct own_call *own = &own_calls[own_count++];
    *own = (struct own_call){0};
    own->call =
        peers_call(from->peers, &(struct peer_request){to, path, &alice, request, &dsec__v1__exec_response__descriptor,
                                                       timeout_ms, &events, own});
    assert_int_equal(own->outcome.ends, 0);
    return own;
}

struct own_call *call(struct node *from, node_id to, const char *path, const char *text) {
    Dsec__V1__ConnectRequest request = request_of(text, strlen(text));
    return call_with(from, to, path, &request, 0);
}

void round_trip(struct node *from, node_id to) {
    struct own_call *own = call(from, to, MIRROR, "there and back");
    assert_ends(&own->outcome, 0, "");
    assert_holds(&own->outcome.data, "there and back");
}

int rig_enter(void **state) {
    (void)state;
    a = (struct node){.id = 1, .key = 7, .tick_ms = 3600000};
    b = c = a;
    b.id = 2;
    c.id = 3;
    held_count = held_taken = own_count = 0;
    return uv_loop_init(&loop);
}

int rig_leave(void **state) {
    (void)state;
    node_stop(&a);
    node_stop(&b);
    node_stop(&c);
    clients_end();
    wire_end();
    for (size_t i = 0; i < held_count; i++) {
        if (held[i].call) UNTIL(held[i].cancels > 0);
        if (held[i].call) held_finish(&held[i], NULL);
        assert_in_range(held[i].cancels, 0, 1);
        buffer_fini(&held[i].data);
    }
    UNTIL(!uv_loop_alive(&loop));
    for (size_t i = 0; i < own_count; i++) buffer_fini(&own_calls[i].outcome.data);
    return uv_loop_close(&loop);
}

/* Or gRPC would start and stop with every test. */
int rig_start(void **state) {
    (void)state;
    grpc_init();
    return 0;
}

int rig_stop(void **state) {
    (void)state;
    grpc_shutdown_blocking();
    return 0;
}
