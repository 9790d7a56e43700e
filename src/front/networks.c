/* The Networks service. The node cannot take a change back half-way, so a call that is cancelled waits for it. */
#include "front/answers.h"
#include "front/routing.h"
#include "node/network_changes.h"

static void on_rules_set(void *call, const Dsec__V1__PublishedPort *port, const dsec_error *failure) {
    (void)port;
    answer_call(call, &(Dsec__V1__SetRulesResponse)DSEC__V1__SET_RULES_RESPONSE__INIT, failure);
}

static void on_published(void *call, const Dsec__V1__PublishedPort *port, const dsec_error *failure) {
    answer_call(call, port, failure);
}

static void on_unpublished(void *call, const Dsec__V1__PublishedPort *port, const dsec_error *failure) {
    (void)port;
    answer_call(call, &(Dsec__V1__UnpublishResponse)DSEC__V1__UNPUBLISH_RESPONSE__INIT, failure);
}

static struct network_caller caller_of(struct rpc_call *call, network_done done) {
    return (struct network_caller){caller_is_operator(rpc_caller(call)), done, call};
}

static const char *ruled(const void *request) {
    return ((const Dsec__V1__SetRulesRequest *)request)->id;
}

static void set_rules(struct rpc_call *call, const void *message, void *front) {
    const Dsec__V1__SetRulesRequest *request = message;
    struct sandbox *sandbox = routing_require(call, front, request->id);
    dsec_error err;
    if (sandbox && sandbox_set_rules(sandbox, request->rules, caller_of(call, on_rules_set), &err) < 0)
        rpc_finish(call, &err);
}

static const char *published(const void *request) {
    return ((const Dsec__V1__PublishRequest *)request)->id;
}

static void publish(struct rpc_call *call, const void *message, void *front) {
    const Dsec__V1__PublishRequest *request = message;
    struct sandbox *sandbox = routing_require(call, front, request->id);
    dsec_error err;
    if (sandbox && sandbox_publish(sandbox, request->port, caller_of(call, on_published), &err) < 0)
        rpc_finish(call, &err);
}

static const char *unpublished(const void *request) {
    return ((const Dsec__V1__UnpublishRequest *)request)->id;
}

static void unpublish(struct rpc_call *call, const void *message, void *front) {
    const Dsec__V1__UnpublishRequest *request = message;
    struct sandbox *sandbox = routing_require(call, front, request->id);
    dsec_error err;
    if (sandbox && sandbox_unpublish(sandbox, request->port, request->udp, caller_of(call, on_unpublished), &err) < 0)
        rpc_finish(call, &err);
}

const struct rpc_method front_network_methods[] = {
    {"/dsec.v1.Networks/SetRules", &dsec__v1__set_rules_request__descriptor, set_rules, .rights = RIGHT_CREATE, ruled},
    {"/dsec.v1.Networks/Publish", &dsec__v1__publish_request__descriptor, publish, .rights = RIGHT_CREATE, published},
    {"/dsec.v1.Networks/Unpublish", &dsec__v1__unpublish_request__descriptor, unpublish, .rights = RIGHT_CREATE,
     unpublished},
    {0},
};
