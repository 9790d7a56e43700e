/* Cluster.Start: makes the sandboxes that a front-end has placed on this node, and gives each a verdict. */
#include "base/memory.h"
#include "base/text.h"
#include "cluster/dispatch.h"
#include "front/start_vetting.h"
#include "node/places.h"

enum { PARTS_MAX = 65536, OUTCOMES_MAX = 4096 };
#define RESPONSE_BYTES (2 * MIB)

struct slot {
    struct start_call *start;
    uint32_t part, position;
    Dsec__Internal__Place place;
    uint8_t id[SANDBOX_ID_SIZE];
    struct sandbox_watcher watcher; /* until it has been reported */
    bool is_judged;
    Dsec__Internal__Verdict verdict;
    int code;
    char *reason;
    struct slot *next; /* judged, and not yet reported */
};

struct start_call {
    struct rpc_call *call;
    struct node *node;
    struct placing *parts;
    struct slot *slots, *due, *last_due;
    size_t part_count, slot_count, unreported;
    struct image_vetting *vetting;
    uv_idle_t turn_end;
};

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

static void finish(struct start_call *start) {
    rpc_finish(start->call, NULL);
    vetting_free(start->vetting);
    for (size_t i = 0; i < start->part_count; i++) placing_fini(&start->parts[i]);
    free(start->parts);
    free(start->slots);
    uv_close((uv_handle_t *)&start->turn_end, on_closed);
}

static void slot_fini(struct slot *slot) {
    sandbox_unwatch(&slot->watcher);
    free(slot->reason);
    slot->reason = NULL;
}

struct outcome_message {
    Dsec__Internal__Outcome outcome;
    union {
        Dsec__V1__Sandbox sandbox;
        Dsec__V1__Error error;
    };
};

static Dsec__Internal__Outcome *describe_outcome(struct outcome_message *out, const struct slot *slot) {
    dsec__internal__outcome__init(&out->outcome);
    out->outcome.part = slot->part;
    out->outcome.place = slot->position;
    out->outcome.verdict = slot->verdict;
    if (slot->reason) {
        dsec__v1__error__init(out->outcome.error = &out->error);
        out->error.name = (char *)error_name(slot->code);
        out->error.message = slot->reason;
    } else if (!slot->watcher.sandbox) {
        dsec__v1__sandbox__init(out->outcome.sandbox = &out->sandbox);
    } else {
        sandbox_describe(out->outcome.sandbox = &out->sandbox, slot->watcher.sandbox);
        if (!sandbox_was_changed(slot->watcher.sandbox)) out->sandbox.spec = NULL;
        out->sandbox.project = "";
    }
    return &out->outcome;
}

static Dsec__Internal__Load describe_load(struct node *node) {
    struct member_load now;
    node_read_load(&now, node);
    Dsec__Internal__Load load = DSEC__INTERNAL__LOAD__INIT;
    load.stamp_ms = now.stamp_ms;
    load.sandboxes = now.sandboxes;
    load.starting = now.starting;
    load.memory_used = now.memory_used;
    load.cpu_pressure = now.cpu_pressure;
    load.memory_pressure = now.memory_pressure;
    load.admission = (Dsec__V1__Admission)now.admission;
    return load;
}

static void send_response(struct start_call *start) {
    size_t most = 0, count = 0, bytes = 0;
    for (const struct slot *slot = start->due; slot && most < OUTCOMES_MAX; slot = slot->next) most++;
    AUTO_FREE struct outcome_message *messages = must_calloc(most, sizeof *messages);
    AUTO_FREE Dsec__Internal__Outcome **outcomes = must_calloc(most, sizeof *outcomes);
    for (const struct slot *slot = start->due; slot && count < most && bytes < RESPONSE_BYTES; slot = slot->next) {
        outcomes[count] = describe_outcome(&messages[count], slot);
        bytes += dsec__internal__outcome__get_packed_size(outcomes[count++]);
    }
    Dsec__Internal__Load load = describe_load(start->node);
    Dsec__Internal__StartResponse response = DSEC__INTERNAL__START_RESPONSE__INIT;
    response.load = &load;
    response.outcomes = outcomes;
    response.n_outcomes = count;
    rpc_send(start->call, &response);
    start->unreported -= count;
    for (; count > 0 && start->due; count--) {
        slot_fini(start->due);
        start->due = start->due->next;
    }
}

static void report(uv_idle_t *turn_end) {
    struct start_call *start = turn_end->data;
    uv_idle_stop(turn_end);
    do send_response(start);
    while (start->due);
    if (start->unreported == 0) finish(start);
}

static void give_verdict(struct slot *slot, Dsec__Internal__Verdict verdict, const dsec_error *why) {
    slot->is_judged = true;
    slot->verdict = verdict;
    if (verdict != DSEC__INTERNAL__VERDICT__VERDICT_READY) {
        slot->code = why->code;
        slot->reason = must_strdup(why->message);
        text_scrub(slot->reason);
    }
    struct start_call *start = slot->start;
    *(start->due ? &start->last_due->next : &start->due) = slot;
    start->last_due = slot;
    uv_idle_start(&start->turn_end, report);
}

static void on_change(struct sandbox_watcher *watcher) {
    struct slot *slot = watcher->owner;
    if (slot->is_judged) return;
    dsec_error why;
    give_verdict(slot, placing_judge(&slot->start->parts[slot->part], &slot->place, watcher->sandbox, &why), &why);
}

static void take(struct slot *slot) {
    struct sandbox *sandbox = NULL;
    dsec_error why = {0};
    Dsec__Internal__Verdict verdict = placing_take(&sandbox, &slot->start->parts[slot->part], &slot->place, &why);
    if (verdict != DSEC__INTERNAL__VERDICT__VERDICT_READY || !sandbox) {
        give_verdict(slot, verdict, &why);
        return;
    }
    sandbox_watch(&slot->watcher, sandbox, on_change, slot);
    if (sandbox_has_verdict(sandbox)) on_change(&slot->watcher);
}

static void take_all(void *context) {
    struct start_call *start = context;
    for (size_t i = 0; start->vetting && i < start->part_count; i++) {
        struct placing *part = &start->parts[i];
        if (!part->objection.code && vetting_check(start->vetting, part->project, part->spec, &part->objection) < 0)
            part->verdict = DSEC__INTERNAL__VERDICT__VERDICT_REFUSED;
    }
    for (size_t i = 0; i < start->slot_count; i++) take(&start->slots[i]);
    report(&start->turn_end);
}

static void on_cancel(void *owner) {
    struct start_call *start = owner;
    /* Last first, or each kill would let the next in the queue start. */
    for (size_t i = start->slot_count; i-- > 0;) {
        struct slot *slot = &start->slots[i];
        if (slot->watcher.sandbox && !start->parts[slot->part].keyed) sandbox_kill(slot->watcher.sandbox);
        slot_fini(slot);
    }
    finish(start);
}

static void copy_place(struct slot *slot, const Dsec__Internal__Place *place) {
    dsec__internal__place__init(&slot->place);
    /* An id of another size is refused by its size alone. */
    if (place->id.len == SANDBOX_ID_SIZE) memcpy(slot->id, place->id.data, SANDBOX_ID_SIZE);
    slot->place.id = (ProtobufCBinaryData){place->id.len, slot->id};
    slot->place.claimed_unix_ms = place->claimed_unix_ms;
    slot->place.is_new = place->is_new;
}

static struct start_call *start_call_new(struct rpc_call *call, const Dsec__Internal__StartRequest *request,
                                         const struct front *front) {
    struct start_call *start = must_new(struct start_call);
    *start = (struct start_call){call, front->node, .part_count = request->n_parts};
    for (size_t i = 0; i < request->n_parts; i++) start->unreported += request->parts[i]->n_places;
    start->parts = must_calloc(start->part_count, sizeof *start->parts);
    start->slots = must_calloc(start->unreported, sizeof *start->slots);
    for (uint32_t i = 0; i < start->part_count; i++) {
        placing_init(&start->parts[i], front->node, request->parts[i]);
        for (uint32_t j = 0; j < request->parts[i]->n_places; j++) {
            struct slot *slot = &start->slots[start->slot_count++];
            *slot = (struct slot){start, i, j};
            copy_place(slot, request->parts[i]->places[j]);
        }
    }
    uv_idle_init(front->loop, &start->turn_end);
    start->turn_end.data = start;
    return start;
}

static int check_request(const Dsec__Internal__StartRequest *request, const struct caller *caller,
                         const struct front *front, dsec_error *err) {
    if (!front->node) return error_set(err, -ENODEV, "this daemon runs no sandboxes");
    if (request->n_parts > PARTS_MAX) return error_set(err, -E2BIG, "a start has at most %d parts", PARTS_MAX);
    for (size_t i = 0; i < request->n_parts; i++)
        if (!project_contains(caller->project, request->parts[i]->project))
            return error_set(err, -EPERM, "project \"%.200s\" is not within the caller's", request->parts[i]->project);
    for (size_t i = 0; i < request->n_parts; i++)
        if (request->parts[i]->by_operator && !caller_is_operator(caller))
            return error_set(err, -EPERM, "the caller cannot speak for an operator");
    return 0;
}

static void handle_start(struct rpc_call *call, const void *request, void *context) {
    static const struct rpc_events events = {.on_cancel = on_cancel};
    const struct front *front = context;
    dsec_error err;
    if (check_request(request, rpc_caller(call), front, &err) < 0) {
        rpc_finish(call, &err);
        return;
    }
    struct start_call *start = start_call_new(call, request, front);
    rpc_watch(call, &events, start);
    if (node_is_cloud(front->node)) {
        start->vetting = vetting_new(front, take_all, start);
        for (const struct placing *part = start->parts; part < start->parts + start->part_count; part++)
            if (!part->objection.code) vetting_add(start->vetting, part->project, part->spec);
    }
    if (!start->vetting || vetting_start(start->vetting))
        take_all(start);
    else
        send_response(start);
}

const struct rpc_method front_start_methods[] = {
    {"/dsec.internal.Cluster/Start", &dsec__internal__start_request__descriptor, handle_start, .peers_only = true,
     .rights = RIGHT_CREATE},
    {0},
};
