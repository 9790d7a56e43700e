/* The key makes repeats and rivals agree on one sandbox for as long as it lasts, and the mark in the store from then
 * on. Nobody is told the new id before the mark is there. So a sandbox of the key that was lost or forgotten without
 * one was never anybody's, and the next key of the series takes its place. */
#include "front/restoration.h"

#include "base/memory.h"
#include "base/text.h"
#include "front/answers.h"
#include "node/creation.h"
#include "node/fault.h"
#include "rpc/peers.h"

#include <stdio.h>
#include <sys/param.h>

enum { KEYS_MAX = 32, QUEUE_DEFAULT_MS = 60 * 1000, QUEUE_MAX_MS = 3600 * 1000 };

struct restoration {
    struct front *front;
    const struct caller *caller;
    char *id;
    uint64_t queue_ms;
    restoration_done done;
    void *owner;

    struct lane_job job;
    struct stored stored;
    unsigned key_number;
    bool is_cancelled;
    /* The create under way, in a cluster or outside one. */
    struct peer_call *call;
    struct creation *creation;
    /* How the last one went. */
    char new_id[SHELF_ID_DIGITS + 1];
    dsec_error failure;
    bool is_key_spent;
};

int restoration_check_wait(uint64_t queue_ms, dsec_error *err) {
    return queue_ms <= QUEUE_MAX_MS ? 0 : error_set(err, -EINVAL, "the wait for room is longer than an hour");
}

int stored_check_access(const struct stored *stored, const struct front *front, const struct caller *caller,
                        dsec_error *err) {
    const Dsec__Internal__Ticket *ticket = stored->ticket;
    bool is_in_reach = caller_is_worker(caller)
                           ? !ticket->spec->job_worker && stored_is_of_job(stored, caller->project, caller->job)
                           : project_contains(caller->project, ticket->project);
    if (is_in_reach && (strcmp(caller->project, PROJECT_ROOT) == 0 || !stored_is_orphan(stored, front->iam))) return 0;
    return error_set(err, -ESRCH, "no such stored sandbox: \"%s\"", stored->entry.slot.id);
}

static void finish(struct restoration *r, const dsec_error *failure) {
    r->done(r->owner, failure ? NULL : &r->stored, failure);
    stored_fini(&r->stored);
    free(r->id);
    free(r);
}

static struct restoration *restoration_of(struct lane_job *job) {
    return CONTAINER_OF(job, struct restoration, job);
}

/* After a create that failed, it also looks whether a rival has succeeded. */
static int consult_store(struct lane_job *job, dsec_error *err) {
    struct restoration *r = restoration_of(job);
    struct shelf_entry *entry = &r->stored.entry;
    if (*r->new_id) {
        memcpy(entry->restored_as, r->new_id, sizeof r->new_id);
        return shelf_mark_restored(r->front->images, &entry->slot, r->new_id, err) < 0 ? fault_of_node(err) : 0;
    }
    stored_fini(&r->stored);
    int code = stored_find(&r->stored, r->front->images, r->id, true, err);
    return code == 0 || code == -ESRCH || code == -ENOTSUP ? code : fault_of_node(err);
}

static void on_consulted(struct lane_job *job, const dsec_error *failure);

static void consult(struct restoration *r) {
    r->call = NULL;
    r->creation = NULL;
    r->job = (struct lane_job){consult_store, on_consulted};
    stored_submit(r->front->node, &r->job);
}

static void note_failure(struct restoration *r, int code, const char *message) {
    error_describe(&r->failure, code, "sandbox %s is still stored, as it could not be started: %.400s", r->id, message);
    r->is_key_spent = code == -ESRCH;
}

static void note_sandbox(struct restoration *r, const Dsec__V1__Sandbox *sandbox) {
    const Dsec__V1__Ending *ending = sandbox->ending;
    if (ending && (ending->cause == DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_NODE_LOST ||
                   ending->cause == DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_PLATFORM_FAULT)) {
        note_failure(r, -EIO, ending->detail);
        r->is_key_spent = true;
    } else {
        text_copy(r->new_id, sizeof r->new_id, sandbox->id);
    }
}

static void on_response(void *owner, const void *message) {
    const Dsec__V1__CreateResponse *response = message;
    if (response->outcome_case == DSEC__V1__CREATE_RESPONSE__OUTCOME_SANDBOX)
        note_sandbox(owner, response->sandbox);
    else if (response->outcome_case == DSEC__V1__CREATE_RESPONSE__OUTCOME_ERROR)
        note_failure(owner, error_from_name(response->error->name), response->error->message);
}

static void on_end(void *owner, const dsec_error *failure, bool was_sent) {
    (void)was_sent;
    struct restoration *r = owner;
    if (!*r->new_id && !r->failure.code)
        note_failure(r, failure ? failure->code : -EIO, failure ? failure->message : "no answer came");
    consult(r);
}

static void on_created_here(void *owner, uint32_t index, const struct sandbox *sandbox, const dsec_error *failure,
                            bool last) {
    (void)index, (void)last;
    Dsec__V1__Sandbox view;
    if (sandbox) {
        sandbox_describe(&view, sandbox);
        note_sandbox(owner, &view);
    }
    on_end(owner, failure, true);
}

static void create(struct restoration *r) {
    static const struct peer_events events = {on_response, on_end};
    const Dsec__Internal__Ticket *ticket = r->stored.ticket;
    Dsec__V1__SandboxSpec spec = *ticket->spec;
    spec.restored_from = r->id;
    /* The key lasts for this, and the node puts the true spec in its place. */
    spec.ttl_ms = MIN(MAX(spec.ttl_ms, ticket->ttl_left_ms), DURATION_MAX_MS);
    char key[64];
    snprintf(key, sizeof key, "restore %s %u", r->stored.entry.slot.nonce, r->key_number++);
    Dsec__V1__CreateRequest request = DSEC__V1__CREATE_REQUEST__INIT;
    request.spec = &spec;
    request.key = key;
    request.queue_ms = r->queue_ms ? r->queue_ms : QUEUE_DEFAULT_MS;
    /* Its rules keep the trust of whoever wrote them, no more and no less. */
    struct caller caller = {r->caller->name, r->caller->home, ticket->project,
                            RIGHTS_OF_WORKER | (ticket->rules_by_operator ? RIGHT_OPERATE : 0)};

    dsec_error err;
    r->failure.code = 0;
    if (r->front->peers)
        r->call = peers_call(r->front->peers,
                             &(struct peer_request){r->front->self, "/dsec.v1.Sandboxes/Create", &caller, &request,
                                                    &dsec__v1__create_response__descriptor, 0, &events, r});
    else if (creation_new(&r->creation, r->front->node, &caller, &request, &err) < 0)
        on_end(r, &err, false);
    else
        creation_report(r->creation, on_created_here, r);
}

static int check_may_start(const struct restoration *r, dsec_error *err) {
    if (r->is_cancelled) return error_set(err, front_cancelled.code, "%s", front_cancelled.message);
    if (r->failure.code && (!r->is_key_spent || r->key_number == KEYS_MAX))
        return error_set(err, r->is_key_spent ? -EIO : r->failure.code, "%s", r->failure.message);
    if (!stored_is_orphan(&r->stored, r->front->iam)) return 0;
    return error_set(err, -ENOENT, "the project %.300s of stored sandbox %s has been removed",
                     r->stored.ticket->project, r->id);
}

static void on_consulted(struct lane_job *job, const dsec_error *failure) {
    struct restoration *r = restoration_of(job);
    dsec_error err;
    int code = failure ? 0 : stored_check_access(&r->stored, r->front, r->caller, &err);
    if (failure || (code == 0 && *r->stored.entry.restored_as))
        finish(r, failure);
    else if (code < 0 || check_may_start(r, &err) < 0)
        finish(r, &err);
    else
        create(r);
}

struct restoration *restoration_begin(struct front *front, const struct caller *caller, const char *id,
                                      uint64_t queue_ms, restoration_done done, void *owner) {
    struct restoration *r = must_new(struct restoration);
    *r = (struct restoration){front, caller, must_strdup(id), queue_ms, done, owner};
    consult(r);
    return r;
}

void restoration_cancel(struct restoration *r) {
    r->is_cancelled = true;
    if (r->call) peer_cancel(r->call);
    if (r->creation) creation_abandon(r->creation);
    if (r->call || r->creation) finish(r, &front_cancelled);
}
