/* Moves.Evacuate, on the node that is being emptied. It keeps nothing that a crash could lose: each sandbox is either
 * still here or has a ticket that says why it left, and a repeat takes up both kinds. */
#include "base/memory.h"
#include "base/text.h"
#include "front/answers.h"
#include "front/move_handlers.h"
#include "front/restoration.h"
#include "front/standing.h"
#include "gossip/gossip.h"

/* More than the node stores at once, so that restores elsewhere overlap with that. */
enum { UNDER_WAY_MAX = 8 };

struct move {
    struct evacuation *evacuation;
    char id[SHELF_ID_DIGITS + 1];
    char *project, *group;
    struct sandbox *sandbox; /* held until its turn; NULL if an earlier call stored it */
    struct sandbox_watcher watcher;
    struct store_waiter waiter;
    bool is_stored;
    /* A group cannot start elsewhere while it has members here, so they are restored together. */
    struct move *first_of_group;
    size_t group_size, group_unsettled; /* in that first one */
};

struct evacuation {
    struct rpc_call *call; /* NULL once it has been cancelled */
    struct front *front;
    struct store_wishes wishes;
    uint64_t queue_ms;
    bool store_only, is_advancing;
    struct lane_job job;
    struct stored_batch leftovers;
    struct move *moves;
    size_t count, begun, under_way;
};

static void advance(struct evacuation *e);

static void report(const struct move *move, const char *new_id, const dsec_error *failure) {
    struct error_answer error;
    Dsec__V1__Move message = DSEC__V1__MOVE__INIT;
    message.id = (char *)move->id;
    message.project = move->project;
    message.stored = move->is_stored;
    message.restored_as = (char *)new_id;
    message.error = failure ? error_answer_fill(&error, failure) : NULL;
    if (move->evacuation->call) rpc_send(move->evacuation->call, &message);
}

static void on_restored(void *owner, const struct stored *stored, const dsec_error *failure) {
    const struct move *move = owner;
    report(move, stored ? stored->entry.restored_as : "", failure);
    move->evacuation->under_way--;
    advance(move->evacuation);
}

static void restore_group(struct move *first) {
    static const struct caller node = {"node", PROJECT_ROOT, PROJECT_ROOT, RIGHTS_ALL};
    struct evacuation *e = first->evacuation;
    for (struct move *move = first; move < first + first->group_size; move++) {
        if (!move->is_stored) continue;
        e->under_way++;
        restoration_begin(e->front, &node, move->id, e->queue_ms, on_restored, move);
    }
}

static void settle(struct move *move, const dsec_error *failure) {
    struct evacuation *e = move->evacuation;
    move->is_stored = !failure;
    if (failure || e->store_only) report(move, "", failure);
    if (--move->first_of_group->group_unsettled == 0 && !e->store_only) restore_group(move->first_of_group);
    e->under_way--;
    advance(e);
}

static void on_stored(struct store_waiter *waiter, const struct stored *stored, const dsec_error *failure) {
    (void)stored;
    settle(CONTAINER_OF(waiter, struct move, waiter), failure);
}

static void store(struct sandbox_watcher *watcher) {
    struct move *move = watcher->owner;
    struct sandbox *sandbox = watcher->sandbox;
    dsec_error err;
    move->waiter.done = on_stored;
    bool is_over = sandbox_has_been_stored(sandbox);
    int code = is_over ? 0 : sandbox_store(&move->waiter, sandbox, move->evacuation->wishes, &err);
    sandbox_unwatch(watcher);
    if (is_over || code < 0) settle(move, is_over ? NULL : &err);
}

static void begin(struct move *move) {
    move->evacuation->under_way++;
    if (!move->sandbox) {
        settle(move, NULL);
        return;
    }
    sandbox_watch(&move->watcher, move->sandbox, store, move);
    if (sandbox_state(move->sandbox) >= SANDBOX_RUNNING || !move->evacuation->call) store(&move->watcher);
    sandbox_unref(move->sandbox);
    move->sandbox = NULL;
}

static void finish(struct evacuation *e, const dsec_error *failure) {
    if (e->call) rpc_finish(e->call, failure);
    for (struct move *move = e->moves; move < e->moves + e->count; move++) {
        sandbox_unref(move->sandbox);
        free(move->project);
        free(move->group);
    }
    stored_batch_fini(&e->leftovers);
    free(e->moves);
    free(e);
}

/* Without a caller, only a group that has begun to leave goes on doing so. */
static bool may_begin_next(const struct evacuation *e) {
    if (e->begun == e->count || e->under_way >= UNDER_WAY_MAX) return false;
    return e->call || e->moves[e->begun].first_of_group != &e->moves[e->begun];
}

static void advance(struct evacuation *e) {
    if (e->is_advancing) return;
    e->is_advancing = true;
    while (may_begin_next(e)) begin(&e->moves[e->begun++]);
    e->is_advancing = false;
    if (e->under_way == 0) finish(e, NULL);
}

static void on_cancel(void *owner) {
    struct evacuation *e = owner;
    rpc_finish(e->call, &front_cancelled);
    e->call = NULL;
    if (e->is_advancing) return;
    /* A stopping node never starts those that it has queued. */
    e->is_advancing = true;
    for (struct move *move = e->moves; move < e->moves + e->begun; move++) {
        if (!move->watcher.sandbox) continue;
        sandbox_unwatch(&move->watcher);
        settle(move, &front_cancelled);
    }
    e->is_advancing = false;
    advance(e);
}

static void add(struct evacuation *e, const char *id, const char *project, const char *group, struct sandbox *sandbox) {
    if (e->count % 256 == 0) e->moves = must_realloc(e->moves, (e->count + 256) * sizeof *e->moves);
    struct move *move = &e->moves[e->count++];
    *move = (struct move){e, .project = must_strdup(project), must_strdup(group), sandbox};
    text_copy(move->id, sizeof move->id, id);
    if (sandbox) sandbox_ref(sandbox);
}

static void add_sandboxes(struct evacuation *e) {
    for (struct sandbox *s = node_first_after(e->front->node, 0); s; s = sandbox_next(s)) {
        if (sandbox_ending(s) && !sandbox_is_being_stored(s)) continue;
        Dsec__V1__Sandbox view;
        sandbox_describe(&view, s);
        add(e, view.id, view.project, view.spec->group, s);
    }
}

static void add_leftovers(struct evacuation *e) {
    size_t here = e->count;
    for (const struct stored *s = e->leftovers.items; s < e->leftovers.items + e->leftovers.count; s++) {
        bool is_due = s->ticket && s->ticket->is_evacuated && !*s->entry.restored_as;
        for (size_t i = 0; is_due && i < here; i++) is_due = strcmp(e->moves[i].id, s->entry.slot.id) != 0;
        if (is_due) add(e, s->entry.slot.id, s->ticket->project, s->ticket->spec->group, NULL);
    }
}

static int compare_groups(const void *left, const void *right) {
    const struct move *a = left, *b = right;
    int order = strcmp(a->group, b->group);
    return order ? order : strcmp(a->project, b->project);
}

static void form_groups(struct evacuation *e) {
    if (e->count > 0) qsort(e->moves, e->count, sizeof *e->moves, compare_groups);
    for (struct move *move = e->moves; move < e->moves + e->count; move++) {
        bool joins = move > e->moves && *move->group && compare_groups(move - 1, move) == 0;
        move->first_of_group = joins ? move[-1].first_of_group : move;
        move->first_of_group->group_size++;
        move->first_of_group->group_unsettled++;
    }
}

static int find_leftovers(struct lane_job *job, dsec_error *err) {
    struct evacuation *e = CONTAINER_OF(job, struct evacuation, job);
    if (e->store_only) return 0;
    return stored_read_batch(&e->leftovers, e->front->images, node_id_format(e->front->self).text, "", SIZE_MAX, err);
}

static void on_leftovers_found(struct lane_job *job, const dsec_error *failure) {
    struct evacuation *e = CONTAINER_OF(job, struct evacuation, job);
    if (failure) {
        finish(e, failure);
        return;
    }
    add_leftovers(e);
    form_groups(e);
    e->is_advancing = false;
    advance(e);
}

/* Otherwise it would stop every sandbox, and start none. */
static int check_has_destination(const struct front *front, dsec_error *err) {
    size_t count = 0;
    const struct member *const *members = front->gossip ? gossip_members(front->gossip, &count) : NULL;
    for (size_t i = 0; i < count; i++)
        if (members[i]->id != front->self && standing_of_member(members[i]) == STANDING_ANSWERS &&
            !members[i]->profile->cloud && members[i]->load.admission == ADMISSION_OPEN)
            return 0;
    return error_set(err, -EAGAIN, "node %s is draining, but keeps its sandboxes, as no other node takes any",
                     node_id_format(front->self).text);
}

void moves_handle_evacuate(struct rpc_call *call, const void *message, void *context) {
    static const struct rpc_events events = {.on_cancel = on_cancel};
    const Dsec__V1__EvacuateRequest *request = message;
    struct front *front = context;
    struct store_wishes wishes = {request->keep_ms, .is_evacuation = true};
    dsec_error err;
    int code = store_wishes_check(wishes, &err) < 0 ? err.code : restoration_check_wait(request->queue_ms, &err);
    if (code == 0 && !nodes_drain_here(call, request, front, request->node, false)) return;
    if (code < 0 || (!request->store_only && check_has_destination(front, &err) < 0)) {
        rpc_finish(call, &err);
        return;
    }
    struct evacuation *e = must_new(struct evacuation);
    *e = (struct evacuation){call,
                             front,
                             wishes,
                             request->queue_ms,
                             request->store_only,
                             .is_advancing = true,
                             .job = {find_leftovers, on_leftovers_found}};
    add_sandboxes(e);
    stored_submit(front->node, &e->job);
    rpc_watch(call, &events, e);
}
