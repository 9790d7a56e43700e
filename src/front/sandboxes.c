/* The Sandboxes service but for Create: its table, and Inspect, Wait and Extend. */
#include "base/memory.h"
#include "front/routing.h"
#include "front/sandbox_handlers.h"
#include "front/vigil.h"

static void reply_with(struct rpc_call *call, const struct sandbox *sandbox) {
    Dsec__V1__Sandbox view;
    sandbox_describe(&view, sandbox);
    rpc_reply(call, &view);
}

static void reply_fully(void *call, const struct sandbox *sandbox) {
    Dsec__V1__Sandbox view;
    sandbox_describe_fully(&view, sandbox);
    rpc_reply(call, &view);
}

static void reply_with_usage(void *call, const struct sandbox *sandbox) {
    Dsec__V1__Sandbox view;
    Dsec__V1__Usage usage;
    sandbox_describe_fully(&view, sandbox);
    sandbox_describe_usage(view.usage = &usage, sandbox);
    rpc_reply(call, &view);
}

static const char *inspected(const void *request) {
    return ((const Dsec__V1__InspectRequest *)request)->id;
}

static void inspect(struct rpc_call *call, const void *request, void *context) {
    struct sandbox *sandbox = routing_require(call, context, inspected(request));
    bool with_usage = ((const Dsec__V1__InspectRequest *)request)->with_usage;
    if (sandbox) sandbox_catch_up(sandbox, with_usage ? reply_with_usage : reply_fully, call);
}

static const char *awaited(const void *request) {
    return ((const Dsec__V1__WaitRequest *)request)->id;
}

static void answer_wait(const struct vigil *vigil) {
    static const struct rpc_events unwatched = {0};
    rpc_watch(vigil->call, &unwatched, NULL);
    sandbox_catch_up(vigil->sandboxes[0], reply_fully, vigil->call);
}

static void wait_for_end(struct rpc_call *call, const void *request, void *context) {
    struct sandbox *sandbox = routing_require(call, context, awaited(request));
    if (!sandbox) return;
    struct vigil *vigil = must_new(struct vigil);
    vigil_add(vigil, sandbox);
    vigil_start(vigil, call, answer_wait);
}

static const char *extended(const void *request) {
    return ((const Dsec__V1__ExtendRequest *)request)->id;
}

struct extend_call {
    struct rpc_call *call;
    struct sandbox *sandbox;
};

static void on_extended(void *context, const dsec_error *failure) {
    AUTO_FREE struct extend_call *extend = context;
    if (failure)
        rpc_finish(extend->call, failure);
    else
        reply_with(extend->call, extend->sandbox);
    sandbox_unref(extend->sandbox);
}

static void extend(struct rpc_call *call, const void *message, void *context) {
    const Dsec__V1__ExtendRequest *request = message;
    struct sandbox *sandbox = routing_require(call, context, request->id);
    if (!sandbox) return;
    struct extend_call *owner = must_new(struct extend_call);
    *owner = (struct extend_call){call, sandbox};
    sandbox_ref(sandbox);
    dsec_error err;
    if (sandbox_extend(sandbox, request->ttl_ms, on_extended, owner, &err) < 0) on_extended(owner, &err);
}

const struct rpc_method front_sandbox_methods[] = {
    {"/dsec.v1.Sandboxes/List", &dsec__v1__list_request__descriptor, sandboxes_handle_list, .rights = RIGHT_READ},
    {"/dsec.v1.Sandboxes/Inspect", &dsec__v1__inspect_request__descriptor, inspect, .rights = RIGHT_READ, inspected},
    {"/dsec.v1.Sandboxes/Wait", &dsec__v1__wait_request__descriptor, wait_for_end, .rights = RIGHT_READ, awaited},
    {"/dsec.v1.Sandboxes/Extend", &dsec__v1__extend_request__descriptor, extend, .rights = RIGHT_CREATE, extended},
    {"/dsec.v1.Sandboxes/Kill", &dsec__v1__kill_request__descriptor, sandboxes_handle_kill, .rights = RIGHT_CREATE},
    {0},
};
