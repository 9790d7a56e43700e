#include "gateway/gateway.h"

#include "base/memory.h"
#include "gateway/dashboard/dashboard.h"
#include "gateway/e2b/e2b.h"
#include "gateway/engine/engine.h"
#include "gateway/metrics.h"
#include "gateway/run_code.h"

#include <sys/param.h>
#include <sys/resource.h>

enum {
    CONNECTIONS_MAX = 8192,
    PATIENCE_MS = 60000,
    CLOSING_MS = 3000,
    ROOM_MS = 8000, /* the least that a call may queue, since its timeouts are in the body that waits */
    FIRST_HEAD_MS = 5000,
    GRACE_MS = 1000,
};

static void ping(struct http_request *request, void *gateway) {
    (void)gateway;
    struct buffer body = {0};
    buffer_append_text(&body, "\"pong\"");
    http_reply(request, 200, HTTP_JSON, &body);
}

static const struct http_route routes[] = {
    {"POST", "/run_code", run_code_handle, HTTP_BEARER_OR_URL, RIGHT_CREATE | RIGHT_EXEC, 64 * MIB},
    {"GET", "/metrics", metrics_handle, HTTP_BEARER, RIGHT_READ},
    {"GET", "/v1/ping", ping, HTTP_OPEN},
    {0},
};

static void identify(void *gateway, const char *token, caller_callback done, void *owner) {
    front_identify(((struct gateway *)gateway)->front, &(struct rpc_credentials){token, ""}, done, owner);
}

/* E2B's come first: on a sandbox's own host name, every path is that sandbox's. */
static const struct route *find_route(const struct http_request *request, const char *method, const char *path) {
    const struct route *route = e2b_route(request, method, path);
    return route ? route : dashboard_route(method, path);
}

static bool is_exchange(void *gateway, const struct http_request *request, const char *path) {
    (void)gateway;
    return find_route(request, NULL, path);
}

static void handle_exchange(struct http_request *request, const char *method, const char *path, void *gateway) {
    exchange_start(gateway, request, find_route(request, method, path), method, path);
}

static bool is_for_engine(void *gateway, const struct http_request *request, const char *path) {
    (void)gateway, (void)request, (void)path;
    return true;
}

static void handle_engine(struct http_request *request, const char *method, const char *path, void *gateway) {
    exchange_start(gateway, request, engine_route(method, engine_path(path)), method, engine_path(path));
}

/* Connections take their descriptors out of the fifth that sandboxes leave. */
static struct http_limits limits_with(rlim_t divisor) {
    struct rlimit descriptors;
    getrlimit(RLIMIT_NOFILE, &descriptors);
    return (struct http_limits){(uint32_t)MIN(descriptors.rlim_cur / divisor, CONNECTIONS_MAX),
                                512 * MIB,
                                PATIENCE_MS,
                                CLOSING_MS,
                                ROOM_MS,
                                FIRST_HEAD_MS,
                                GRACE_MS};
}

int gateway_start(struct gateway *gateway, int take_listener, const char *tls_chain_pem, const char *tls_key_pem,
                  dsec_error *err) {
    struct http_options options = {routes,        identify,    gateway,     limits_with(8),
                                   tls_chain_pem, tls_key_pem, is_exchange, handle_exchange};
    gateway->has_tls = tls_chain_pem;
    gateway->e2b = e2b_new(gateway->secret);
    return http_server_new(&gateway->server, gateway->front->loop, take_listener, &options, err);
}

int gateway_start_engine(struct gateway *gateway, int take_listener, dsec_error *err) {
    struct http_options options = {.context = gateway, limits_with(16), .is_streamed = is_for_engine, handle_engine};
    gateway->has_engine = true;
    return http_server_new(&gateway->engine, gateway->front->loop, take_listener, &options, err);
}

void gateway_stop(struct gateway *gateway) {
    http_server_close(gateway->server);
    http_server_close(gateway->engine);
    gateway->server = gateway->engine = NULL;
}

void gateway_fini(struct gateway *gateway) {
    e2b_free(gateway->e2b);
    engine_forget_execs(gateway);
}
