/* The list of services, and the health check. */
#include "front/front.h"

#include <grpc/health/v1/health.pb-c.h>
#include <string.h>

/* The empty name stands for the whole server. */
static bool is_served(const char *service) {
    size_t length = strlen(service);
    for (const struct rpc_method *const *table = front_methods; *table; table++)
        for (const struct rpc_method *method = *table; method->path; method++)
            if (!method->peers_only && strncmp(method->path + 1, service, length) == 0 &&
                method->path[1 + length] == '/')
                return true;
    return length == 0;
}

static Grpc__Health__V1__HealthCheckResponse health_of(const Grpc__Health__V1__HealthCheckRequest *request) {
    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = is_served(request->service)
                          ? GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING
                          : GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVICE_UNKNOWN;
    return response;
}

static void check_health(struct rpc_call *call, const void *request, void *context) {
    (void)context;
    Grpc__Health__V1__HealthCheckResponse response = health_of(request);
    if (response.status == GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING)
        rpc_reply(call, &response);
    else
        rpc_fail(call, -ENOENT, "no such service");
}

static void on_watch_cancel(void *call) {
    rpc_finish(call, NULL);
}

/* The answer never changes while the daemon runs, so there is only the first. */
static void watch_health(struct rpc_call *call, const void *request, void *context) {
    static const struct rpc_events events = {.on_cancel = on_watch_cancel};
    (void)context;
    Grpc__Health__V1__HealthCheckResponse response = health_of(request);
    rpc_watch(call, &events, call);
    rpc_send(call, &response);
}

/* Load balancers carry no token. */
static const struct rpc_method health_methods[] = {
    {"/grpc.health.v1.Health/Check", &grpc__health__v1__health_check_request__descriptor, check_health, true},
    {"/grpc.health.v1.Health/Watch", &grpc__health__v1__health_check_request__descriptor, watch_health, true},
    {0},
};

const struct rpc_method *const front_methods[] = {
    front_job_methods,          front_create_methods,   front_start_methods,
    front_claim_methods,        front_sandbox_methods,  front_exec_stream_methods,
    front_exec_control_methods, front_transfer_methods, front_port_methods,
    front_machine_methods,      front_network_methods,  front_image_methods,
    front_node_methods,         front_project_methods,  front_token_methods,
    front_call_methods,         front_change_methods,   front_move_methods,
    front_grading_methods,      front_journal_methods,  front_browsing_methods,
    front_build_methods,        health_methods,         NULL,
};
