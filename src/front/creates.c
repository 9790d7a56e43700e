/* Clients' calls of Create, as orders for the dispatcher. */
#include "base/clock.h"
#include "base/digest.h"
#include "base/memory.h"
#include "base/random.h"
#include "cluster/summary.h"
#include "front/answers.h"
#include "front/creates_private.h"
#include "iam/iam.h"
#include "node/creation.h"

#include <sys/param.h>
#include <utlist.h>

#define QUEUE_DEFAULT_NS (60 * NS_PER_S)
#define QUEUE_MAX_NS (3600 * NS_PER_S)

static void respond(struct create_call *create, const Dsec__V1__CreateResponse *response) {
    if (--create->unanswered > 0) {
        rpc_send(create->call, response);
        return;
    }
    rpc_reply(create->call, response);
    create->call = NULL;
}

void create_call_report(struct create_call *create, uint32_t index, const Dsec__V1__Sandbox *sandbox) {
    Dsec__V1__Sandbox whole = *sandbox;
    if (!whole.spec) whole.spec = create->spec;
    whole.project = create->project;
    Dsec__V1__CreateResponse response = DSEC__V1__CREATE_RESPONSE__INIT;
    response.index = index;
    response.outcome_case = DSEC__V1__CREATE_RESPONSE__OUTCOME_SANDBOX;
    response.sandbox = &whole;
    respond(create, &response);
}

static void on_failed(void *owner, uint32_t index, const dsec_error *failure, uint64_t retry_after_ms) {
    struct error_answer error;
    Dsec__V1__CreateResponse response = DSEC__V1__CREATE_RESPONSE__INIT;
    response.outcome_case = DSEC__V1__CREATE_RESPONSE__OUTCOME_ERROR;
    response.error = error_answer_fill(&error, failure);
    response.error->retry_after_ms = retry_after_ms;
    struct create_call *create = owner;
    uint32_t end = create_call_seeks_group(create) ? create->count : index + 1;
    for (response.index = index; response.index < end; response.index++) respond(create, &response);
}

static void on_lost(void *owner, uint32_t index, const struct sandbox_id *id) {
    struct sandbox_id_text text = sandbox_id_format(id);
    struct node_id_text node = node_id_format(id->node);
    Dsec__V1__Ending ending = DSEC__V1__ENDING__INIT;
    ending.cause = DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_NODE_LOST;
    ending.blame = DSEC__V1__BLAME__BLAME_PLATFORM;
    ending.detail = "its node was fenced";
    Dsec__V1__Sandbox sandbox = DSEC__V1__SANDBOX__INIT;
    sandbox.id = text.text;
    sandbox.node = node.text;
    sandbox.state = DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_ENDED;
    sandbox.ending = &ending;
    create_call_report(owner, index, &sandbox);
}

static void create_call_free(struct create_call *create) {
    spec_unref(create->spec);
    free(create->project);
    free(create->spreads);
    free(create);
}

static void on_done(void *owner, const dsec_error *failure) {
    struct create_call *create = owner;
    if (create->group_state == GROUP_FOUND && !failure) {
        LL_PREPEND2(create->creates->found, create, next_found);
        return;
    }
    DL_DELETE(create->creates->calls, create);
    if (create->call) rpc_finish(create->call, create->creates->is_quiescent ? &front_shutting_down : failure);
    create_call_free(create);
}

static void fill_secret(void *context, struct sandbox_id *id) {
    struct creates *creates = context;
    if (creates->randomness_left == 0) {
        random_bytes(creates->randomness, sizeof creates->randomness);
        creates->randomness_left = sizeof creates->randomness;
    }
    creates->randomness_left -= sizeof id->secret;
    memcpy(id->secret, creates->randomness + creates->randomness_left, sizeof id->secret);
}

static void discard(void *context, const struct sandbox_id *id) {
    discards_add(((struct creates *)context)->discards, id);
}

/* The answer that the cluster is full must arrive while the caller still listens. */
static uint64_t queue_until_ns(const struct rpc_call *call, uint64_t queue_ms) {
    uint64_t now_ns = clock_monotonic_ns(), deadline_ns = rpc_deadline_ns(call);
    uint64_t wait_ns = queue_ms ? queue_ms * NS_PER_MS : deadline_ns == UINT64_MAX ? QUEUE_DEFAULT_NS : QUEUE_MAX_NS;
    uint64_t left_ns = deadline_ns > now_ns ? deadline_ns - now_ns : 0;
    return now_ns + MIN(wait_ns, left_ns - MIN(left_ns / 4, NS_PER_S));
}

size_t spreads_of_project(struct spread **out, const struct iam *iam, const char *path) {
    const struct project *own = iam_find_project(iam, path);
    size_t count = 0;
    for (const struct project *p = own; p; p = p->parent) count += p->max_nodes > 0;
    struct spread *spread = count ? (*out = must_calloc(count, sizeof **out)) + count : NULL;
    for (const struct project *p = own; p && spread; p = p->parent)
        if (p->max_nodes > 0) *--spread = (struct spread){summary_hash(p->path), p->max_nodes};
    return count;
}

/* A key has no NUL, so none is the same as a group's. */
static void digest_name(uint8_t out[KEY_DIGEST_SIZE], const struct create_call *create, const char *name,
                        bool is_group) {
    AUTO_BUFFER struct buffer scoped = {0};
    buffer_append(&scoped, create->project, strlen(create->project) + 1);
    buffer_append(&scoped, &(uint64_t){htole64(iam_project_serial(create->creates->front->iam, create->project))}, 8);
    buffer_append(&scoped, name, strlen(name) + is_group);
    digest_raw(out, buffer_data(&scoped), buffer_size(&scoped));
}

static int place_order(struct create_call *create, dsec_error *err) {
    const Dsec__V1__SandboxSpec *spec = create->spec;
    size_t image_count = spec_hash_images(create->images, spec);
    free(create->spreads);
    create->spreads = NULL;
    size_t spread_count = spreads_of_project(&create->spreads, create->creates->front->iam, create->project);
    struct order_terms terms = {.project = create->project,
                                .demand = {spec->backend, (const char *const *)spec->constraints, spec->n_constraints,
                                           create->images, image_count, create->spreads, spread_count,
                                           .devices = spec_devices(spec)},
                                .count = create->count,
                                .key = create->is_keyed ? create->key_digest : NULL,
                                .spec_bytes = dsec__v1__sandbox_spec__get_packed_size(spec) + strlen(create->project),
                                .queue_until_ns = create->queue_until_ns,
                                .owner = create,
                                .is_group = create_call_seeks_group(create)};
    if (terms.is_group) {
        terms.count = 1;
        terms.key = create->group_digest;
    }
    if (create->group_state == GROUP_KNOWN) terms.demand.only = &create->group.id.node;
    return dispatch_submit(&create->order, create->creates->dispatcher, &terms, err);
}

static void on_cancel(void *owner) {
    dispatch_abandon(((struct create_call *)owner)->order);
}

static int submit(struct creates *creates, struct rpc_call *call, const Dsec__V1__CreateRequest *request,
                  dsec_error *err) {
    static const struct rpc_events events = {.on_cancel = on_cancel};
    if (creates->is_quiescent) return error_set(err, front_shutting_down.code, "%s", front_shutting_down.message);
    if (creation_check(request, err) < 0) return error_code(err);
    if (request->count > ORDER_COUNT_MAX)
        return error_set(err, -E2BIG, "a create asks for at most %d sandboxes", ORDER_COUNT_MAX);
    struct create_call *create = must_new(struct create_call);
    create->creates = creates;
    create->call = call;
    create->spec = spec_copy(request->spec);
    create->project = must_strdup(rpc_caller(call)->project);
    create->count = create->unanswered = request->count ? request->count : 1;
    create->is_keyed = *request->key;
    create->by_operator = caller_is_operator(rpc_caller(call));
    create->queue_until_ns = queue_until_ns(call, request->queue_ms);
    if (create->is_keyed) {
        digest_name(create->key_digest, create, request->key, false);
        spec_digest(create->spec_digest, request->spec);
    }
    if (*create->spec->group) {
        digest_name(create->group_digest, create, create->spec->group, true);
        create->group_state = GROUP_SOUGHT;
    }
    if (place_order(create, err) < 0) {
        create_call_free(create);
        return error_code(err);
    }
    DL_APPEND(creates->calls, create);
    rpc_watch(call, &events, create);
    return 0;
}

static void create(struct rpc_call *call, const void *request, void *context) {
    const struct front *front = context;
    dsec_error err;
    const Dsec__V1__SandboxSpec *spec = ((const Dsec__V1__CreateRequest *)request)->spec;
    if (spec && *spec->restored_from && !rpc_is_from_peer(call))
        rpc_fail(call, -EINVAL, "a spec cannot name a stored sandbox; Moves.Restore brings one back");
    else if (!front->creates)
        front_create_locally(call, request, front);
    else if (submit(front->creates, call, request, &err) < 0)
        rpc_finish(call, &err);
}

const struct rpc_method front_create_methods[] = {
    {"/dsec.v1.Sandboxes/Create", &dsec__v1__create_request__descriptor, create, .rights = RIGHT_CREATE},
    {0},
};

/* It only wakes the loop. */
static void on_alarm(uv_timer_t *timer) {
    (void)timer;
}

/* An effect cannot submit an order. */
static void order_members(struct creates *creates) {
    for (struct create_call *create; (create = creates->found);) {
        creates->found = create->next_found;
        create->group_state = GROUP_KNOWN;
        dsec_error err;
        if (place_order(create, &err) < 0) on_done(create, &err);
    }
}

static void before_sleep(uv_prepare_t *handle) {
    struct creates *creates = handle->data;
    uint64_t due_ns = dispatch_deadline_ns(creates->dispatcher);
    if (due_ns == UINT64_MAX) return;
    uint64_t now_ns = clock_monotonic_ns();
    if (due_ns <= now_ns) {
        dispatch_step(creates->dispatcher, now_ns);
        order_members(creates);
        due_ns = dispatch_deadline_ns(creates->dispatcher);
    }
    if (due_ns != UINT64_MAX)
        uv_timer_start(&creates->alarm, on_alarm, due_ns > now_ns ? (due_ns - now_ns) / NS_PER_MS + 1 : 0, 0);
}

struct creates *creates_new(const struct front *front, uint32_t cloud_above_percent, uint64_t keep_ended_ms) {
    static const struct dispatch_effects effects = {fill_secret, creates_send, discard, on_failed, on_lost, on_done};
    struct creates *creates = must_new(struct creates);
    uint64_t seed;
    random_bytes(&seed, sizeof seed);
    creates->front = front;
    creates->dispatcher = dispatch_new(&effects, creates, cloud_above_percent, seed);
    creates->discards = discards_new(front);
    creates->keep_ended_ms = keep_ended_ms;
    uv_timer_init(front->loop, &creates->alarm);
    uv_prepare_init(front->loop, &creates->before_sleep);
    creates->before_sleep.data = creates;
    uv_prepare_start(&creates->before_sleep, before_sleep);
    return creates;
}

void creates_quiesce(struct creates *creates) {
    creates->is_quiescent = true;
    for (struct create_call *create = creates->calls; create; create = create->next) dispatch_abandon(create->order);
    dispatch_step(creates->dispatcher, clock_monotonic_ns());
    discards_quiesce(creates->discards);
    uv_close((uv_handle_t *)&creates->alarm, NULL);
    uv_close((uv_handle_t *)&creates->before_sleep, NULL);
}

void creates_free(struct creates *creates) {
    if (!creates) return;
    dispatch_free(creates->dispatcher);
    discards_free(creates->discards);
    free(creates);
}

void creates_update_member(struct creates *creates, const struct member *member, bool is_linked) {
    dispatch_update_member(creates->dispatcher, member, is_linked, clock_monotonic_ns());
}

void creates_forget_member(struct creates *creates, node_id node) {
    dispatch_forget_member(creates->dispatcher, node);
}
