#include "front/routing.h"

#include "base/clock.h"
#include "base/text.h"
#include "front/errand.h"
#include "front/exec_messages.h"
#include "front/standing.h"
#include "gossip/gossip.h"
#include "node/node.h"
#include "node/places.h"
#include "node/tenancy.h"
#include "rpc/peers.h"

enum { INSPECT_TIMEOUT_MS = 5000 };

#define FENCED_DETAIL "its node was given up by the cluster"
#define RESTARTED_DETAIL "the machine was restarted"

static int no_such_sandbox(const char *id, dsec_error *err) {
    return error_set(err, -ESRCH, "no such sandbox: \"%.100s\"", id);
}

int routing_find(struct sandbox **out, const struct rpc_call *call, const struct front *front, const char *id,
                 dsec_error *err) {
    struct sandbox *sandbox;
    if (!front->node || node_find(&sandbox, front->node, id, NULL) < 0 ||
        !sandbox_is_visible(sandbox, rpc_caller(call)))
        return no_such_sandbox(id, err);
    *out = sandbox;
    return 0;
}

struct sandbox *routing_require(struct rpc_call *call, const struct front *front, const char *id) {
    struct sandbox *sandbox = NULL;
    dsec_error err;
    if (routing_find(&sandbox, call, front, id, &err) < 0) rpc_finish(call, &err);
    return sandbox;
}

static bool is_wait(const struct rpc_method *method) {
    return method->request == &dsec__v1__wait_request__descriptor;
}

/* These have an answer even when the node has none, so they are asked of it and not forwarded. */
static bool describes_sandbox(const struct rpc_method *method) {
    return is_wait(method) || method->request == &dsec__v1__inspect_request__descriptor;
}

/* With no ending it is unreachable. */
static void describe_absent(struct rpc_call *call, const char *id, node_id node, Dsec__V1__Ending *ending) {
    struct node_id_text node_text = node_id_format(node);
    Dsec__V1__Sandbox view = DSEC__V1__SANDBOX__INIT;
    view.id = (char *)id;
    view.node = node_text.text;
    view.state =
        ending ? DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_ENDED : DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_UNREACHABLE;
    view.ending = ending;
    rpc_reply(call, &view);
}

static void answer_as_lost(struct rpc_call *call, const struct rpc_method *method, const void *request, node_id node,
                           char *detail) {
    const char *id = method->sandbox_of(request);
    Dsec__V1__Ending ending = DSEC__V1__ENDING__INIT;
    ending.cause = DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_NODE_LOST;
    ending.blame = DSEC__V1__BLAME__BLAME_PLATFORM;
    ending.detail = detail;
    dsec_error err;
    error_describe(&err, -ESHUTDOWN, "sandbox %s has ended: node_lost: %s", id, detail);
    if (describes_sandbox(method))
        describe_absent(call, id, node, &ending);
    else if (method->request == &dsec__v1__exec_request__descriptor)
        exec_answer_ended(call, request, &ending, err.message);
    else
        rpc_finish(call, &err);
}

/* A call about a sandbox of another node, which cannot simply be forwarded. */
struct search {
    struct errand errand;
    const struct rpc_method *method;
    node_id node;
};

static const char *id_of(const struct search *search) {
    return search->method->sandbox_of(search->errand.request);
}

static void on_unreachable(struct search *search) {
    struct errand *errand = &search->errand;
    dsec_error err;
    if (is_wait(search->method)) {
        errand_pause(errand);
    } else if (describes_sandbox(search->method)) {
        describe_absent(errand->call, id_of(search), search->node, NULL);
        errand_free(errand);
    } else {
        standing_silent_error(search->node, &err);
        error_prefix(&err, "sandbox %s is unreachable", id_of(search));
        errand_fail(errand, &err);
    }
}

static void on_missing(struct search *search) {
    dsec_error err;
    no_such_sandbox(id_of(search), &err);
    errand_fail(&search->errand, &err);
}

static void on_unknown_node(struct search *search) {
    dsec_error err;
    if (standing_check_in_touch(search->errand.front, &err) < 0) {
        error_prefix(&err, "sandbox %s may be on a node that is not known here", id_of(search));
        errand_fail(&search->errand, &err);
    } else if (errand_age_ms(&search->errand) < NEWS_WAIT_MS) {
        errand_pause(&search->errand);
    } else {
        on_missing(search);
    }
}

static void go_to_node(struct search *search) {
    struct errand *errand = &search->errand;
    if (!describes_sandbox(search->method)) {
        peers_forward(errand->front->peers, search->node, errand->call, errand->request);
        errand_free(errand);
    } else if (is_wait(search->method) && !peers_is_linked(errand->front->peers, search->node)) {
        errand_pause(errand);
    } else {
        errand_ask(errand, search->node, errand->request);
        errand_await(errand);
    }
}

static void step_search(struct errand *errand) {
    struct search *search = (struct search *)errand;
    const struct reply *reply = errand->replies;
    if (reply && reply->message) {
        errand_reply(errand, reply->message);
        return;
    }
    if (reply && reply->failure->code != -EHOSTUNREACH) {
        errand_fail(errand, reply->failure);
        return;
    }
    enum standing standing = standing_of(errand->front, search->node);
    if (reply && standing == STANDING_ANSWERS) standing = STANDING_SILENT;
    errand_clear_replies(errand);
    switch (standing) {
    case STANDING_ANSWERS:
        go_to_node(search);
        break;
    case STANDING_SILENT:
        on_unreachable(search);
        break;
    case STANDING_FENCED:
        answer_as_lost(errand->call, search->method, errand->request, search->node, FENCED_DETAIL);
        errand_free(errand);
        break;
    case STANDING_EMPTY:
        on_missing(search);
        break;
    case STANDING_UNKNOWN:
        on_unknown_node(search);
        break;
    }
}

static void serve_elsewhere(struct rpc_call *call, const struct rpc_method *method, const void *request,
                            struct front *front, node_id node) {
    static const struct errand_kind inspection = {sizeof(struct search), step_search,
                                                  .path = "/dsec.v1.Sandboxes/Inspect",
                                                  .response = &dsec__v1__sandbox__descriptor, INSPECT_TIMEOUT_MS};
    static const struct errand_kind wait = {sizeof(struct search), step_search, .path = "/dsec.v1.Sandboxes/Wait",
                                            .response = &dsec__v1__sandbox__descriptor};
    if (!describes_sandbox(method) && standing_of(front, node) == STANDING_ANSWERS) {
        peers_forward(front->peers, node, call, request);
        return;
    }
    struct search *search = errand_new(is_wait(method) ? &wait : &inspection, call, request, front);
    search->method = method;
    search->node = node;
    step_search(&search->errand);
}

static bool serves_forgotten(const struct rpc_method *method, const struct front *front, const char *id) {
    struct sandbox *sandbox;
    return method->outlasts_sandbox && front->node && node_find(&sandbox, front->node, id, NULL) < 0;
}

bool routing_reaches_forgotten(const struct rpc_call *call, const struct front *front, const Dsec__V1__Sandbox *sandbox,
                               const Dsec__V1__Ending *ending) {
    struct tenant tenant = {sandbox->project, sandbox->created_unix_ms, ending ? ending->at_unix_ms : 0};
    const struct caller *caller = rpc_caller(call);
    if (caller_is_worker(caller) && !spec_is_workers_own(sandbox->spec, sandbox->project, caller)) return false;
    return tenant_is_within(&tenant, front->node, caller->project);
}

static void serve_sandbox(struct rpc_call *call, const struct rpc_method *method, const void *request,
                          struct front *front, const char *id) {
    node_id node = front->self;
    bool names_node = front->gossip && sandbox_id_node(&node, id);
    struct sandbox *sandbox;
    dsec_error err;
    if (node != front->self && !rpc_is_from_peer(call))
        serve_elsewhere(call, method, request, front, node);
    else if (names_node && node == front->self && standing_of(front, node) == STANDING_FENCED)
        answer_as_lost(call, method, request, node, FENCED_DETAIL);
    else if (!method->outlasts_sandbox && front->node && node_may_have_lost(front->node, id))
        answer_as_lost(call, method, request, front->self, RESTARTED_DETAIL);
    else if (!serves_forgotten(method, front, id) && routing_find(&sandbox, call, front, id, &err) < 0)
        rpc_finish(call, &err);
    else
        method->handle(call, request, front);
}

/* 0 for a node that does not have the common store to hand. */
static int fitness_for_images(const struct front *front, const struct member *member) {
    if (standing_of_member(member) != STANDING_ANSWERS || member->profile->cloud) return 0;
    return 1 + 2 * peers_is_linked(front->peers, member->id) +
           (member->state == MEMBER_ALIVE && member->load.admission != ADMISSION_STALLED);
}

/* The search starts anywhere, so that imports and pulls spread over the nodes. */
static void forward_images(struct rpc_call *call, const void *request, const struct front *front) {
    size_t count, start = (size_t)(clock_monotonic_ns() / NS_PER_US);
    const struct member *const *members = gossip_members(front->gossip, &count), *best = NULL;
    int best_fitness = 0;
    for (size_t i = 0; i < count; i++) {
        const struct member *member = members[(start + i) % count];
        int fitness = fitness_for_images(front, member);
        if (fitness <= best_fitness) continue;
        best = member;
        best_fitness = fitness;
    }
    if (best)
        peers_forward(front->peers, best->id, call, request);
    else
        rpc_fail(call, -EHOSTUNREACH, "this front-end has no images, and no node that has them answers");
}

bool routing_reach_store(struct rpc_call *call, const void *request, const struct front *front) {
    if (front->node && !node_is_cloud(front->node)) return true;
    if (call_spans_cluster(call, front))
        forward_images(call, request, front);
    else
        rpc_fail(call, -EHOSTUNREACH, "node %s lacks the cluster's store", node_id_format(front->self).text);
    return false;
}

void routing_serve(struct rpc_call *call, const struct rpc_method *method, const void *request, struct front *front) {
    const char *id = method->sandbox_of ? method->sandbox_of(request) : NULL;
    if (id)
        serve_sandbox(call, method, request, front, id);
    else if (front->images || !text_starts_with(method->path, "/dsec.v1.Images/"))
        method->handle(call, request, front);
    else if (call_spans_cluster(call, front))
        forward_images(call, request, front);
    else
        rpc_fail(call, -EHOSTUNREACH, "node %s is only a front-end, and has no images",
                 node_id_format(front->self).text);
}
