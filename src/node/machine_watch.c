/* From a sign of trouble to a verdict, and from that to an ending. Open channels hear nothing until then. */
#include "base/memory.h"
#include "node/machine_private.h"

/* A guest can make its monitor have news as often as it likes. */
enum { WATCH_GAP_MS = 50 };

void machine_suspect(struct machine *m, struct suspicion suspicion) {
    suspicion.is_raised = true;
    if (!m->suspicion.link_trouble) m->suspicion = suspicion;
    machine_nudge(m);
}

static void on_news(uv_poll_t *watch, int status, int ready) {
    (void)status, (void)ready;
    struct machine *m = watch->data;
    machine_unwatch(m);
    machine_suspect(m, (struct suspicion){.symptom = SYMPTOM_NEWS});
}

void machine_watch(struct machine *m) {
    if (m->watch || uv_is_active((uv_handle_t *)&m->watch_timer)) return;
    uv_poll_t *watch = must_new(uv_poll_t);
    if (uv_poll_init(m->sandbox->node->loop, watch, m->sandbox->instance.watch_fd) < 0) {
        free(watch);
        sandbox_fault(m->sandbox, "the daemon cannot watch the machine's monitor");
        return;
    }
    m->watch = watch;
    watch->data = m;
    uv_poll_start(watch, UV_READABLE, on_news);
    uv_unref((uv_handle_t *)watch);
}

static void on_watch_closed(uv_handle_t *watch) {
    free(watch);
}

void machine_unwatch(struct machine *m) {
    if (m->watch) uv_close((uv_handle_t *)m->watch, on_watch_closed);
    m->watch = NULL;
}

static void end_by(struct machine *m, enum machine_fate fate, const char *detail) {
    struct sandbox *s = m->sandbox;
    machine_hang_up(m);
    if (fate == MACHINE_FAILED) {
        sandbox_fault(s, detail);
        return;
    }
    Dsec__V1__Ending ending = DSEC__V1__ENDING__INIT;
    ending.cause = fate == MACHINE_POWERED_OFF ? DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_EXITED
                                               : DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_BROKEN_BY_WORKLOAD;
    ending.blame = DSEC__V1__BLAME__BLAME_WORKLOAD;
    ending.detail = (char *)detail;
    if (s->state == SANDBOX_STARTING)
        start_on_guest_ended(s, &ending);
    else
        sandbox_stop(s, ending.cause, ending.blame, detail);
}

static void go_on_without_link(struct machine *m, const char *trouble) {
    dsec_error failure;
    error_describe(&failure, -ENOLINK,
                   "the link to the agent in sandbox %s was lost, as when a guest reboots, and what was under way may "
                   "or may not go on: %s",
                   m->sandbox->id, trouble);
    m->link_start = LINK_FRESH;
    link_fail_sent(m->sandbox->link, &failure);
    if (m->phase == PHASE_HOLDING) machine_apply(m, WORK_DONE);
}

static void on_gap_over(uv_timer_t *timer) {
    machine_nudge(timer->data);
}

static void on_examined(struct lane_job *job, const dsec_error *failure) {
    struct machine *m = CONTAINER_OF(job, struct machine, examination);
    struct suspicion examined = m->examined;
    m->examined = (struct suspicion){0};
    machine_job_over(m);
    if (failure) {
        if (machine_goes_on(m)) end_by(m, MACHINE_FAILED, failure->message);
        return;
    }
    images_exit_if_unreadable(m->sandbox->node->options.host->images);
    const char *detail = *m->verdict.detail || !examined.link_trouble ? m->verdict.detail : examined.link_trouble;
    if (m->verdict.fate != MACHINE_RUNS) {
        end_by(m, m->verdict.fate, detail);
    } else if (examined.link_trouble && !m->ops->needs_no_agent) {
        end_by(m, examined.blames_platform ? MACHINE_FAILED : MACHINE_BROKEN, examined.link_trouble);
    } else if (machine_goes_on(m)) {
        uv_timer_start(&m->watch_timer, on_gap_over, WATCH_GAP_MS, 0);
        if (examined.link_trouble) go_on_without_link(m, examined.link_trouble);
        streams_on_running(m);
    }
}

static int examine(struct lane_job *job, dsec_error *err) {
    (void)err;
    struct machine *m = CONTAINER_OF(job, struct machine, examination);
    m->verdict = (struct machine_verdict){0};
    m->ops->examine(m->backend, &m->sandbox->instance, m->examined.symptom, &m->verdict);
    return 0;
}

bool machine_examine_if_due(struct machine *m) {
    /* One that has ended while it was starting waits for its record. */
    if (m->examined.is_raised || m->sandbox->ending.cause) return true;
    if (!m->suspicion.is_raised || pausing_stands_still(m->phase)) return false;
    m->examined = m->suspicion;
    m->suspicion = (struct suspicion){0};
    machine_unwatch(m);
    streams_on_examining(m);
    m->examination = (struct lane_job){examine, on_examined};
    machine_submit(m, LANE_OF_CHECKS, &m->examination);
    return true;
}
