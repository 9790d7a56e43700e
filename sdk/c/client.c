/* The client, and the calls about the daemon itself. */
#include "arguments.h"
#include "unary.h"

#include <dsec/v1/nodes.pb-c.h>
#include <grpc/health/v1/health.pb-c.h>
#include <stdlib.h>

enum { CALL_TIMEOUT_DEFAULT_MS = 2 * 60 * 1000, REATTACH_DEFAULT_MS = 30 * 1000, REATTACH_MAX_MS = 24 * 3600 * 1000 };

const char *dsec_version(void) {
    return DSEC_VERSION;
}

static const char *setting(const char *given, const char *variable) {
    const char *value = given ? given : getenv(variable);
    return value ? value : "";
}

int dsec_client_new(dsec_client **out, const dsec_client_opts *opts, dsec_error *err) {
    dsec_client_opts o;
    int code = rpc_check_process(err);
    if (code >= 0) code = OPTIONS_LOAD(&o, dsec_client_opts, opts, 0, err);
    if (code < 0) return code;
    if (!out) return error_set(err, -EINVAL, "the place for the client is NULL");
    if (o.reattach_ms > REATTACH_MAX_MS) return error_set(err, -EINVAL, "reattach_ms is more than a day");
    struct rpc_target target = {setting(o.host && *o.host ? o.host : NULL, "DSEC_HOST"), setting(o.token, "DSEC_TOKEN"),
                                setting(o.tls_ca, "DSEC_TLS_CA")};
    if (!*target.address) target.address = DSEC_DEFAULT_HOST;
    dsec_client *client = malloc(sizeof *client);
    if (!client) return error_set(err, -ENOMEM, "out of memory");
    client->call_timeout_ms = o.call_timeout_ms ? o.call_timeout_ms : CALL_TIMEOUT_DEFAULT_MS;
    client->reattach_ms = o.reattach_ms ? o.reattach_ms : REATTACH_DEFAULT_MS;
    code = rpc_channel_new(&client->channel, &target, err);
    if (code < 0) {
        free(client);
        return code;
    }
    *out = client;
    return 0;
}

void dsec_client_free(dsec_client *client) {
    if (!client || rpc_check_process(NULL) < 0) return;
    rpc_channel_free(client->channel);
    free(client);
}

const char *dsec_client_host(const dsec_client *client) {
    return client ? rpc_channel_address(client->channel) : "";
}

static void convert_health(struct event *done, const void *response) {
    const Grpc__Health__V1__HealthCheckResponse *health = response;
    bool *serving = arena_make(done->arena, bool);
    if (serving) *serving = health->status == GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING;
    done->result = serving;
}

int dsec_ping(dsec_client *client, dsec_error *err) {
    static const struct unary_method check = {
        {"/grpc.health.v1.Health/Check", &grpc__health__v1__health_check_response__descriptor}, convert_health};
    Grpc__Health__V1__HealthCheckRequest request = GRPC__HEALTH__V1__HEALTH_CHECK_REQUEST__INIT;
    bool *serving;
    int code = unary_call(&serving, client, &check, &request, err);
    if (code < 0) return code;
    if (!*serving) code = error_set(err, -ENOTCONN, "the daemon at %.300s is not serving", dsec_client_host(client));
    dsec_free(serving);
    return code;
}

static const dsec_image_traffic *convert_traffic(struct arena *arena, const Dsec__V1__ImageTraffic *from) {
    dsec_image_traffic *traffic = arena_make(arena, dsec_image_traffic);
    if (traffic && from)
        *traffic = (dsec_image_traffic){.fetched_bytes = from->fetched_bytes,
                                        .touched_bytes = from->touched_bytes,
                                        .cache_written_bytes = from->cache_written_bytes,
                                        .cache_bytes = from->cache_bytes,
                                        .mounted_layers = from->mounted_layers};
    return traffic;
}

static const void *convert_node(struct arena *arena, const void *item) {
    const Dsec__V1__Node *from = item;
    dsec_node *node = arena_make(arena, dsec_node);
    if (!node) return NULL;
    *node = (dsec_node){.id = from->id,
                        .hostname = from->hostname,
                        .version = from->version,
                        .backends = list_of_texts(arena, from->backends, from->n_backends),
                        .sandboxes = from->sandboxes,
                        .max_sandboxes = from->max_sandboxes,
                        .tearing_down = from->tearing_down,
                        .spares = from->spares,
                        .max_spares = from->max_spares,
                        .images = convert_traffic(arena, from->images)};
    return node;
}

static void convert_nodes(struct event *done, const void *response) {
    const Dsec__V1__ListNodesResponse *list = response;
    unary_convert_list(done, list->nodes, list->n_nodes, convert_node);
}

int dsec_node_list(dsec_nodes **out, dsec_client *client, dsec_error *err) {
    static const struct unary_method list = {{"/dsec.v1.Nodes/List", &dsec__v1__list_nodes_response__descriptor},
                                             convert_nodes};
    Dsec__V1__ListNodesRequest request = DSEC__V1__LIST_NODES_REQUEST__INIT;
    return unary_call(out, client, &list, &request, err);
}
