/* The work of each phase of node/pausing.h, for a machine. */
#include "base/memory.h"
#include "node/fault.h"
#include "node/machine_private.h"

#include <assert.h>

enum { HOLD_PATIENCE_MS = 20000 };

static struct machine *machine_of(struct lane_job *job) {
    return CONTAINER_OF(job, struct machine, phase_job);
}

static int save(struct lane_job *job, dsec_error *err) {
    struct machine *m = machine_of(job);
    if (m->ops->pause(m->backend, &m->sandbox->instance, err) == 0) return 0;
    error_prefix(err, "pause sandbox %s", m->sandbox->id);
    return fault_of_node(err);
}

static int restore(struct lane_job *job, dsec_error *err) {
    struct machine *m = machine_of(job);
    if (m->ops->resume(m->backend, &m->sandbox->instance, err) == 0) return 0;
    error_prefix(err, "resume sandbox %s", m->sandbox->id);
    return fault_of_node(err);
}

static int capture(struct lane_job *job, dsec_error *err) {
    struct machine *m = machine_of(job);
    if (m->ops->capture(&m->requests->origin->capture, m->backend, &m->sandbox->instance, err) == 0) return 0;
    error_prefix(err, "save sandbox %s", m->sandbox->id);
    return fault_of_node(err);
}

/* A request to be awake is not finished by a restore alone, but waits for the link. */
static void on_phase_over(struct lane_job *job, const dsec_error *failure) {
    struct machine *m = machine_of(job);
    /* What was saved must not hold the traces of a failed read. */
    images_exit_if_unreadable(m->sandbox->node->options.host->images);
    if (job->run == capture && !failure) origin_note_past(m->requests->origin, m);
    machine_job_over(m);
    machine_apply(m, failure ? WORK_FAILED : WORK_DONE);
    m->is_serving = false;
    dsec_error ended;
    if (m->sandbox->ending.cause && (failure || job->run != capture)) {
        sandbox_ended_error(m->sandbox, &ended);
        failure = &ended;
    }
    if (failure || job->run != restore) machine_finish_oldest(m, failure);
}

/* Until a thread is free for the save, the guest runs on, and so its time and its stalls count. */
static void on_phase_begun(struct lane_job *job) {
    struct machine *m = machine_of(job);
    if (!m->running_since_ns) return;
    machine_set_standing(m, true);
    /* Whether it got to be paused is for the backend to say after a crash. The record says since when it stood. */
    if (m->sandbox->state == SANDBOX_RUNNING) sandbox_record(m->sandbox, NULL, NULL);
}

static void work(struct machine *m, enum node_lane lane, int (*run)(struct lane_job *, dsec_error *)) {
    m->is_serving = true;
    m->phase_job = (struct lane_job){run, on_phase_over, on_phase_begun};
    machine_submit(m, lane, &m->phase_job);
}

static void fail_if_it_needs_a_hold(struct machine *m, const dsec_error *failure) {
    if (m->requests && (m->requests->need == NEED_PAUSED || m->requests->need == NEED_CAPTURE))
        machine_finish_oldest(m, failure);
}

/* The agent may still answer, and is then linked again. If it never does, the link breaks. */
static void on_hold_overdue(uv_timer_t *timer) {
    struct machine *m = timer->data;
    dsec_error failure;
    error_describe(&failure, -ENOLINK, "sandbox %s cannot be saved, as its agent has not answered within %d s",
                   m->sandbox->id, HOLD_PATIENCE_MS / 1000);
    if (machine_goes_on(m)) fail_if_it_needs_a_hold(m, &failure);
}

void machine_on_held(void *machine, const dsec_error *failure) {
    struct machine *m = machine;
    if (!failure) machine_hang_up(m);
    m->link_start = failure ? LINK_FRESH : LINK_CONTINUED;
    machine_apply(m, failure ? WORK_FAILED : WORK_DONE);
    if (!failure || !machine_goes_on(m)) return;
    dsec_error refusal;
    error_describe(&refusal, -ENOLINK, "sandbox %s cannot be saved, as its agent refuses: %.300s", m->sandbox->id,
                   failure->message);
    fail_if_it_needs_a_hold(m, &refusal);
}

static void hold(struct machine *m) {
    struct link *link = m->sandbox->link;
    if (m->ops->needs_no_agent && !link_has_sent(link)) machine_drop_unused_link(m);
    if (link_is_attached(link)) {
        uv_timer_start(&m->hold_timer, on_hold_overdue, HOLD_PATIENCE_MS, HOLD_PATIENCE_MS);
        link_hold(link);
    } else {
        machine_apply(m, WORK_DONE);
    }
}

static void begin_saving(struct machine *m) {
    dsec_error why;
    error_describe(&why, -ECONNRESET, "sandbox %s was paused", m->sandbox->id);
    work(m, LANE_OF_SAVES, save);
    streams_lose(m, &why);
}

void machine_apply(struct machine *m, enum pause_event event) {
    enum pause_phase was = m->phase;
    m->phase = pausing_next(was, event);
    assert(m->phase != PHASE_REFUSED);
    if (m->phase == was) return;
    uv_timer_stop(&m->hold_timer);
    if (m->phase != PHASE_HOLDING) machine_unwatch(m);
    if (!pausing_stands_still(m->phase) && !m->running_since_ns) machine_set_standing(m, false);
    machine_nudge(m);
    switch (m->phase) {
    case PHASE_HOLDING:
        hold(m);
        break;
    case PHASE_SAVING:
        begin_saving(m);
        break;
    case PHASE_CAPTURING:
    case PHASE_CAPTURING_PAUSED:
        work(m, LANE_OF_SAVES, capture);
        break;
    case PHASE_RESTORING:
        work(m, LANE_OF_RESUMES, restore);
        break;
    case PHASE_LINKING:
        machine_relink(m);
        break;
    default:
        break;
    }
}
