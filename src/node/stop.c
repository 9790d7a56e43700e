/* From any state to ENDED. The ending goes on record first, so that no later daemon adopts a sandbox that was being
 * stopped. The agent then kills the workload and sends the last results; that is the end as callers see it, and taking
 * the sandbox apart follows. Where the agent cannot help, the end comes only after that. */
#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "node/network.h"

#include <utlist.h>

enum { AGENT_PATIENCE_MS = 3000, GUEST_PATIENCE_MS = 6000 };

struct teardown {
    uv_work_t work;
    struct lane_job job; /* instead, for a machine */
    struct sandbox *sandbox;
    dsec_error failure;
};

static void end(struct sandbox *s) {
    if (!sandbox_apply(s, EVENT_GONE)) return;
    activity_on_ended(s);
    job_members_leave(s);
    sandbox_ref(s);
    incidents_store(s);
    if (s->start_failure && s->is_claimed) refusals_add_failed(&s->node->refusals, s->claimed_id);
    if (s->start_failure || s->kind != KIND_SANDBOX)
        node_forget(s);
    else
        node_keep_ended(s);
    admission_on_ended(s);
    sandbox_notify(s);
    sandbox_unref(s);
}

static int destroy(struct sandbox *s, dsec_error *err) {
    int code = s->backend->ops->destroy(s->backend->state, &s->instance, err);
    network_retire_endpoint(s);
    return code;
}

static void after_destroying(struct sandbox *s, const dsec_error *failure) {
    if (failure) log_error("take sandbox %s apart: %s; the next start tries again", s->id, failure->message);
    sandbox_release_images(s);
    if (!s->route) fd_close(&s->instance.api_fd);
    /* A process may be left, so its devices stay held for as long as this daemon runs. */
    s->may_linger = failure != NULL;
    if (!s->may_linger) sandbox_release_devices(s);
    network_on_torn_down(s);
    incidents_store(s);
    end(s);
    sandbox_unref(s);
}

static int destroy_machine(struct lane_job *job, dsec_error *err) {
    return destroy(CONTAINER_OF(job, struct teardown, job)->sandbox, err);
}

static void on_machine_destroyed(struct lane_job *job, const dsec_error *failure) {
    AUTO_FREE struct teardown *t = CONTAINER_OF(job, struct teardown, job);
    after_destroying(t->sandbox, failure);
}

static void destroy_instance(uv_work_t *work) {
    struct teardown *t = CONTAINER_OF(work, struct teardown, work);
    t->failure.code = destroy(t->sandbox, &t->failure);
}

static void destroy_more(struct node *node);

static void on_destroyed(uv_work_t *work, int status) {
    (void)status;
    AUTO_FREE struct teardown *t = CONTAINER_OF(work, struct teardown, work);
    struct node *node = t->sandbox->node;
    node->destroying_count--;
    after_destroying(t->sandbox, t->failure.code ? &t->failure : NULL);
    destroy_more(node);
    start_more(node);
}

static void destroy_more(struct node *node) {
    while (node->destroy_queue && node->destroying_count < node->options.workers) {
        struct teardown *t = must_new(struct teardown);
        struct sandbox *s = t->sandbox = node->destroy_queue;
        DL_DELETE2(node->destroy_queue, s, queue_prev, queue_next);
        node->destroy_queue_count--;
        node->destroying_count++;
        uv_queue_work(node->loop, &t->work, destroy_instance, on_destroyed);
    }
}

static void disconnect(struct sandbox *s) {
    struct link *link = s->link;
    s->link = NULL;
    uv_timer_stop(&s->timer);
    link_close(link);
    machine_close(s);
}

void stop_tear_down(struct sandbox *s) {
    disconnect(s);
    freezer_close(s);
    if (!s->has_instance) return;
    s->has_instance = false;
    sandbox_ref(s);
    if (sandbox_machine_ops(s)) {
        struct teardown *t = must_new(struct teardown);
        t->sandbox = s;
        t->job = (struct lane_job){destroy_machine, on_machine_destroyed};
        lane_submit(s->node->lanes, LANE_OF_TEARDOWN, &t->job);
        return;
    }
    DL_APPEND2(s->node->destroy_queue, s, queue_prev, queue_next);
    s->node->destroy_queue_count++;
    destroy_more(s->node);
}

static void on_agent_stopped(struct channel *channel, struct frame *frame) {
    struct sandbox *s = CONTAINER_OF(channel, struct sandbox, control);
    if (!frame_is_last(frame)) return;
    sandbox_ref(s);
    /* Whoever hears that it has ended can count on its devices, ports and names being free. A guest's word is no proof.
     */
    if (frame->type == FRAME_DONE && !s->grant && !network_has_callers(s) && !s->machine) end(s);
    stop_tear_down(s);
    sandbox_unref(s);
}

static void on_agent_silent(uv_timer_t *timer) {
    stop_tear_down(timer->data);
}

void stop_agent(struct sandbox *s) {
    static const struct channel_events events = {.on_frame = on_agent_stopped, .on_lost = channel_ignore_loss};
    uv_timer_start(&s->timer, on_agent_silent, s->machine ? GUEST_PATIENCE_MS : AGENT_PATIENCE_MS, 0);
    bool is_frozen = s->freezer && !link_is_flowing(s->link);
    (is_frozen ? channel_open_ahead : channel_open)(&s->control, s->link, (struct frame){.type = FRAME_STOP}, &events);
}

static bool may_be_stopped(const struct sandbox *s) {
    return s->ending_recorded && !s->backend_busy && !freezer_is_busy(s);
}

void stop_continue(struct sandbox *s) {
    if (!may_be_stopped(s)) return;
    if (s->machine) {
        machine_reconsider(s);
    } else if (!s->has_instance) {
        sandbox_release_images(s);
        sandbox_release_devices(s);
        network_free(s);
        end(s);
    } else if (!s->link || !s->became_ready || s->kind != KIND_SANDBOX) {
        /* A create that fails has left nothing behind by the time it says so. */
        stop_tear_down(s);
    } else {
        stop_agent(s);
    }
}

/* A failure has been logged, and must not keep a sandbox alive. */
static void on_ending_recorded(void *context, const dsec_error *failure) {
    (void)failure;
    struct sandbox *s = context;
    s->ending_recorded = true;
    stop_continue(s);
    sandbox_unref(s);
}

static void do_nothing(uv_work_t *work) {
    (void)work;
}

static void on_nothing_done(uv_work_t *work, int status) {
    (void)status;
    on_ending_recorded(work->data, NULL);
    free(work);
}

/* Goes on later as a write would, and keeps a stopping daemon's loop alive until then. */
static void skip_record(struct sandbox *s) {
    uv_work_t *work = must_new(uv_work_t);
    work->data = s;
    uv_queue_work(s->node->loop, work, do_nothing, on_nothing_done);
}

void sandbox_stop(struct sandbox *s, Dsec__V1__SandboxCause cause, Dsec__V1__Blame blame, const char *detail) {
    sandbox_set_cause(s, cause, blame, detail);
    enum sandbox_state was = s->state;
    if (!sandbox_apply(s, EVENT_STOP)) return;
    uv_timer_stop(&s->timer);
    channel_close(&s->control, false);
    start_withdraw(s, was);
    disk_limits_forget(s);
    governing_remove(s);
    machine_reconsider(s);
    freezer_reconsider(s);
    sandbox_ref(s);
    if (s->kind != KIND_SANDBOX)
        skip_record(s);
    else if (s->start_failure)
        records_delete(s->node->records, s->serial, on_ending_recorded, s);
    else
        sandbox_record(s, on_ending_recorded, s);
}

void sandbox_kill(struct sandbox *s) {
    sandbox_stop(s, DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_KILLED, DSEC__V1__BLAME__BLAME_CALLER, "");
}

static void fault(struct sandbox *s, const char *reason) {
    sandbox_stop(s, DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_PLATFORM_FAULT, DSEC__V1__BLAME__BLAME_PLATFORM, reason);
}

void sandbox_fail_start(struct sandbox *s, const dsec_error *failure) {
    if (s->state > SANDBOX_STARTING) return;
    s->start_failure = must_copy(failure, sizeof *failure);
    key_unbind(s, false);
    fault(s, failure->message);
}

void sandbox_fault(struct sandbox *s, const char *reason) {
    if (s->state < SANDBOX_STOPPING)
        log_warning("%s %s: %s", s->kind == KIND_SANDBOX ? "sandbox" : "worker", s->id, reason);
    dsec_error failure;
    error_describe(&failure, -EIO, "%s", reason);
    admission_on_fault(s, FAULT_IN_IMAGES, &failure);
    sandbox_fail_start(s, &failure);
    fault(s, reason);
}

void stop_on_link_broken(struct sandbox *s, const char *reason) {
    sandbox_fault(s, reason);
    disconnect(s);
    if (may_be_stopped(s)) stop_tear_down(s);
}
