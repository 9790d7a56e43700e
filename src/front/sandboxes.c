/* The Sandboxes service. */
#include "base/memory.h"
#include "base/text.h"
#include "front/front.h"
#include "node/creation.h"
#include "node/spec.h"

#include <inttypes.h>
#include <stdio.h>

enum { PAGE_MAX = 1000, KILL_MAX = 100000 };
#define PAGE_BYTES (2 * MIB)

static struct node *node_of(void *context) {
    return ((struct front *)context)->node;
}

/* Fails the call if there is none. */
static struct sandbox *find(struct rpc_call *call, void *context, const char *id) {
    struct sandbox *sandbox = NULL;
    dsec_error err;
    if (node_find(&sandbox, node_of(context), id, &err) < 0) rpc_finish(call, &err);
    return sandbox;
}

static void reply_with(struct rpc_call *call, const struct sandbox *sandbox) {
    Dsec__V1__Sandbox view;
    sandbox_describe(&view, sandbox);
    rpc_reply(call, &view);
}

static void on_outcome(void *call, uint32_t index, const struct sandbox *sandbox, const dsec_error *failure,
                       bool last) {
    Dsec__V1__CreateResponse response = DSEC__V1__CREATE_RESPONSE__INIT;
    Dsec__V1__Sandbox view;
    Dsec__V1__Error error = DSEC__V1__ERROR__INIT;
    char message[sizeof failure->message];
    response.index = index;
    if (sandbox) {
        sandbox_describe(&view, sandbox);
        response.outcome_case = DSEC__V1__CREATE_RESPONSE__OUTCOME_SANDBOX;
        response.sandbox = &view;
    } else {
        text_copy(message, sizeof message, failure->message);
        text_scrub(message);
        error.name = (char *)error_name(failure->code);
        error.message = message;
        response.outcome_case = DSEC__V1__CREATE_RESPONSE__OUTCOME_ERROR;
        response.error = &error;
    }
    if (last)
        rpc_reply(call, &response);
    else
        rpc_send(call, &response);
}

struct create_call {
    struct rpc_call *call;
    struct creation *creation;
};

static void on_created(void *owner, uint32_t index, const struct sandbox *sandbox, const dsec_error *failure,
                       bool last) {
    struct create_call *create = owner;
    on_outcome(create->call, index, sandbox, failure, last);
    if (last) free(create);
}

static void on_create_cancel(void *owner) {
    AUTO_FREE struct create_call *create = owner;
    creation_abandon(create->creation);
    rpc_finish(create->call, NULL);
}

static void create(struct rpc_call *call, const void *request, void *context) {
    static const struct rpc_events events = {.on_cancel = on_create_cancel};
    struct creation *creation;
    dsec_error err;
    if (creation_new(&creation, node_of(context), request, &err) < 0) {
        rpc_finish(call, &err);
        return;
    }
    struct create_call *owner = must_new(struct create_call);
    *owner = (struct create_call){call, creation};
    rpc_watch(call, &events, owner);
    creation_report(creation, on_created, owner);
}

/* protobuf-c gives each map its own entry type. */
#define HAS_LABELS(view, request)                                                                                \
    __extension__({                                                                                              \
        size_t matched = 0;                                                                                      \
        while (matched < (request)->n_labels &&                                                                  \
               spec_has_label((view)->spec, (request)->labels[matched]->key, (request)->labels[matched]->value)) \
            matched++;                                                                                           \
        matched == (request)->n_labels;                                                                          \
    })

static void list(struct rpc_call *call, const void *message, void *context) {
    const Dsec__V1__ListRequest *request = message;
    uint64_t after = 0;
    if (*request->page_token && !text_to_number(&after, request->page_token, UINT64_MAX)) {
        rpc_fail(call, -EINVAL, "\"%.100s\" is not a page token", request->page_token);
        return;
    }
    size_t limit = request->page_size && request->page_size < PAGE_MAX ? request->page_size : PAGE_MAX, bytes = 0;
    AUTO_FREE Dsec__V1__Sandbox *views = must_calloc(limit + 1, sizeof *views);
    AUTO_FREE Dsec__V1__Sandbox **pointers = must_calloc(limit, sizeof *pointers);
    Dsec__V1__ListResponse response = DSEC__V1__LIST_RESPONSE__INIT;
    response.sandboxes = pointers;
    char token[24];
    for (const struct sandbox *s = node_first_after(node_of(context), after); s; s = sandbox_next(s)) {
        if (sandbox_state(s) == SANDBOX_ENDED && !request->include_ended) continue;
        Dsec__V1__Sandbox *view = &views[response.n_sandboxes];
        sandbox_describe(view, s);
        if (!HAS_LABELS(view, request)) continue;
        if (response.n_sandboxes == limit || bytes > PAGE_BYTES) {
            snprintf(token, sizeof token, "%" PRIu64, after);
            response.next_page_token = token;
            break;
        }
        bytes += dsec__v1__sandbox__get_packed_size(view);
        pointers[response.n_sandboxes++] = view;
        after = sandbox_serial(s);
    }
    rpc_reply(call, &response);
}

static void inspect(struct rpc_call *call, const void *request, void *context) {
    const struct sandbox *sandbox = find(call, context, ((const Dsec__V1__InspectRequest *)request)->id);
    if (sandbox) reply_with(call, sandbox);
}

/* A call that is answered once all its sandboxes have ended. */
struct vigil {
    struct rpc_call *call;
    void (*answer)(const struct vigil *vigil);
    size_t count, capacity, running;
    struct sandbox **sandboxes;
    struct sandbox_watcher *watchers;
    size_t unknown_count;
    char **unknown_ids;
};

static void vigil_add(struct vigil *vigil, struct sandbox *sandbox) {
    if (vigil->count == vigil->capacity) {
        vigil->capacity = vigil->capacity * 2 + 1;
        vigil->sandboxes = must_realloc(vigil->sandboxes, vigil->capacity * sizeof *vigil->sandboxes);
    }
    vigil->sandboxes[vigil->count++] = sandbox;
    sandbox_ref(sandbox);
}

static void vigil_free(struct vigil *vigil) {
    for (size_t i = 0; i < vigil->count; i++) {
        if (vigil->watchers) sandbox_unwatch(&vigil->watchers[i]);
        sandbox_unref(vigil->sandboxes[i]);
    }
    for (size_t i = 0; i < vigil->unknown_count; i++) free(vigil->unknown_ids[i]);
    free(vigil->unknown_ids);
    free(vigil->watchers);
    free(vigil->sandboxes);
    free(vigil);
}

static void vigil_check(struct vigil *vigil) {
    if (vigil->running > 0) return;
    vigil->answer(vigil);
    vigil_free(vigil);
}

static void on_vigil_change(struct sandbox_watcher *watcher) {
    struct vigil *vigil = watcher->owner;
    if (sandbox_state(watcher->sandbox) != SANDBOX_ENDED) return;
    sandbox_unwatch(watcher);
    vigil->running--;
    vigil_check(vigil);
}

static void on_vigil_cancel(void *owner) {
    struct vigil *vigil = owner;
    rpc_finish(vigil->call, NULL);
    vigil_free(vigil);
}

static void vigil_start(struct vigil *vigil, struct rpc_call *call, void (*answer)(const struct vigil *)) {
    static const struct rpc_events events = {.on_cancel = on_vigil_cancel};
    vigil->call = call;
    vigil->answer = answer;
    vigil->watchers = must_calloc(vigil->count, sizeof *vigil->watchers);
    for (size_t i = 0; i < vigil->count; i++) {
        if (sandbox_state(vigil->sandboxes[i]) == SANDBOX_ENDED) continue;
        sandbox_watch(&vigil->watchers[i], vigil->sandboxes[i], on_vigil_change, vigil);
        vigil->running++;
    }
    rpc_watch(call, &events, vigil);
    vigil_check(vigil);
}

static void answer_wait(const struct vigil *vigil) {
    reply_with(vigil->call, vigil->sandboxes[0]);
}

static void wait_for_end(struct rpc_call *call, const void *request, void *context) {
    struct sandbox *sandbox = find(call, context, ((const Dsec__V1__WaitRequest *)request)->id);
    if (!sandbox) return;
    struct vigil *vigil = must_new(struct vigil);
    vigil_add(vigil, sandbox);
    vigil_start(vigil, call, answer_wait);
}

static void answer_kill(const struct vigil *vigil) {
    AUTO_FREE char **ids = must_calloc(vigil->count, sizeof *ids);
    for (size_t i = 0; i < vigil->count; i++) {
        Dsec__V1__Sandbox view;
        sandbox_describe(&view, vigil->sandboxes[i]);
        ids[i] = view.id;
    }
    Dsec__V1__KillResponse response = DSEC__V1__KILL_RESPONSE__INIT;
    response.ids = ids;
    response.n_ids = vigil->count;
    response.unknown_ids = vigil->unknown_ids;
    response.n_unknown_ids = vigil->unknown_count;
    rpc_reply(vigil->call, &response);
}

static int choose_victims(struct vigil *vigil, const struct node *node, const Dsec__V1__KillRequest *request,
                          dsec_error *err) {
    if ((request->n_ids > 0) == (request->n_labels > 0))
        return error_set(err, -EINVAL, "a kill names either ids or labels");
    if (request->n_ids > KILL_MAX) return error_set(err, -E2BIG, "a kill names at most %d ids", KILL_MAX);
    for (size_t i = 0; i < request->n_ids; i++) {
        struct sandbox *sandbox;
        if (node_find(&sandbox, node, request->ids[i], NULL) == 0) {
            vigil_add(vigil, sandbox);
            continue;
        }
        if (!vigil->unknown_ids) vigil->unknown_ids = must_calloc(request->n_ids, sizeof *vigil->unknown_ids);
        vigil->unknown_ids[vigil->unknown_count++] = must_strdup(request->ids[i]);
    }
    for (struct sandbox *s = request->n_labels ? node_first_after(node, 0) : NULL; s; s = sandbox_next(s)) {
        Dsec__V1__Sandbox view;
        sandbox_describe(&view, s);
        if (sandbox_state(s) != SANDBOX_ENDED && HAS_LABELS(&view, request)) vigil_add(vigil, s);
    }
    return 0;
}

static void kill_sandboxes(struct rpc_call *call, const void *request, void *context) {
    struct vigil *vigil = must_new(struct vigil);
    dsec_error err;
    if (choose_victims(vigil, node_of(context), request, &err) < 0) {
        vigil_free(vigil);
        rpc_finish(call, &err);
        return;
    }
    /* Newest first, or each kill would let the next in the queue start. */
    for (size_t i = vigil->count; i-- > 0;) sandbox_kill(vigil->sandboxes[i]);
    vigil_start(vigil, call, answer_kill);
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
    struct sandbox *sandbox = find(call, context, request->id);
    if (!sandbox) return;
    struct extend_call *owner = must_new(struct extend_call);
    *owner = (struct extend_call){call, sandbox};
    sandbox_ref(sandbox);
    dsec_error err;
    if (sandbox_extend(sandbox, request->ttl_ms, on_extended, owner, &err) < 0) on_extended(owner, &err);
}

const struct rpc_method front_sandbox_methods[] = {
    {"/dsec.v1.Sandboxes/Create", &dsec__v1__create_request__descriptor, create},
    {"/dsec.v1.Sandboxes/List", &dsec__v1__list_request__descriptor, list},
    {"/dsec.v1.Sandboxes/Inspect", &dsec__v1__inspect_request__descriptor, inspect},
    {"/dsec.v1.Sandboxes/Wait", &dsec__v1__wait_request__descriptor, wait_for_end},
    {"/dsec.v1.Sandboxes/Extend", &dsec__v1__extend_request__descriptor, extend},
    {"/dsec.v1.Sandboxes/Kill", &dsec__v1__kill_request__descriptor, kill_sandboxes},
    {0},
};
