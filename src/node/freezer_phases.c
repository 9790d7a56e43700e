/* The work of each phase of a container's freezer. */
#include "base/log.h"
#include "base/memory.h"
#include "node/fault.h"
#include "node/freezer_private.h"
#include "resource/working_set.h"

/* A process that is still in the kernel runs no more of its own code, which is enough for a pause. But it may be
 * writing a file, which is not enough for a hold. */
enum { PAUSE_PATIENCE_MS = 2000, HOLD_PATIENCE_MS = 30000 };

static struct freezer *freezer_with(struct lane_job *job) {
    return CONTAINER_OF(job, struct freezer, job);
}

/* After a wait that a stop has had to wait for too. The freezer may be gone on return. */
static bool goes_on(struct freezer *f) {
    struct sandbox *s = f->sandbox;
    freezer_nudge(f);
    if (s->state == SANDBOX_RUNNING) return !s->node->quiescent;
    stop_continue(s);
    return false;
}

static bool job_goes_on(struct freezer *f) {
    f->has_job = false;
    return goes_on(f);
}

static void work(struct freezer *f, enum node_lane lane, struct lane_job job) {
    f->job = job;
    f->has_job = true;
    f->abandoned = false;
    lane_submit(f->sandbox->node->lanes, lane, &f->job);
}

static void go_on(struct freezer *f) {
    static const struct channel_events events = {.on_lost = channel_ignore_loss};
    struct sandbox *s = f->sandbox;
    f->phase = FREEZER_RUNNING;
    f->is_still = f->is_pushed_out = false;
    channel_open_ahead(&f->question, s->link, (struct frame){.type = FRAME_GO_ON}, &events);
    channel_abandon(&f->question);
    link_set_standing(s->link, false);
    link_proceed(s->link);
    lifetime_go_on(s);
}

static void fail_to_stop(struct freezer *f, dsec_error failure) {
    error_prefix(&failure, "freeze sandbox %s", f->sandbox->id);
    if (f->requests && f->requests->cause) freezer_finish_oldest(f, &failure);
    freezer_answer_holds(f, &failure);
}

static void on_step_of_standing(struct freezer *f) {
    if (f->awaits_record || f->question.link) return;
    if (!f->failure.code) {
        freezer_freeze(f);
        return;
    }
    go_on(f);
    freezer_nudge(f);
    fail_to_stop(f, f->failure);
}

static void on_agent_stands(struct channel *question, struct frame *frame) {
    struct freezer *f = CONTAINER_OF(question, struct freezer, question);
    if (!frame_is_last(frame) || f->sandbox->state != SANDBOX_RUNNING) return;
    if (frame->type == FRAME_FAILED) frame_failure(&f->failure, frame);
    link_defer(f->sandbox->link);
    on_step_of_standing(f);
}

/* After a failure, which has been logged, a pause would only end early if the daemon died. */
static void on_recorded(void *context, const dsec_error *failure) {
    (void)failure;
    struct freezer *f = context;
    f->awaits_record = false;
    if (goes_on(f)) on_step_of_standing(f);
}

void freezer_stand(struct freezer *f, enum pause_cause cause) {
    static const struct channel_events events = {.on_frame = on_agent_stands, .on_lost = channel_ignore_loss};
    struct sandbox *s = f->sandbox;
    if (f->phase == FREEZER_RUNNING) {
        link_defer(s->link);
        link_set_standing(s->link, true);
        channel_open_ahead(&f->question, s->link, (struct frame){.type = FRAME_STAND}, &events);
        lifetime_stand(s);
    }
    f->phase = FREEZER_STANDING;
    f->failure.code = 0;
    f->awaits_record = true;
    s->pause_cause = cause;
    lifetime_rearm(s);
    governing_update(s);
    sandbox_record(s, on_recorded, f);
}

static int freeze(struct lane_job *job, dsec_error *err) {
    struct freezer *f = freezer_with(job);
    struct sandbox *s = f->sandbox;
    return s->backend->ops->freezer->freeze(s->backend->state, &s->instance, f->patience_ms, &f->abandoned, err);
}

static void on_frozen(struct lane_job *job, const dsec_error *failure) {
    struct freezer *f = freezer_with(job);
    if (!job_goes_on(f)) return;
    f->phase = FREEZER_FROZEN;
    f->is_still = !failure;
    if (!failure) return;
    dsec_error why = *failure;
    if (why.code != -ETIMEDOUT) {
        f->sandbox->pause_cause = PAUSE_NONE;
        fault_of_node(&why);
        fail_to_stop(f, why);
    } else if (f->patience_ms == HOLD_PATIENCE_MS) {
        error_describe(&why, -EAGAIN, "sandbox %s does not come to rest: %.300s", f->sandbox->id, failure->message);
        freezer_answer_holds(f, &why);
    }
}

void freezer_freeze(struct freezer *f) {
    if (f->phase != FREEZER_FROZEN) f->phase = FREEZER_FREEZING;
    f->patience_ms = f->holds ? HOLD_PATIENCE_MS : PAUSE_PATIENCE_MS;
    work(f, LANE_OF_FREEZES, (struct lane_job){freeze, on_frozen});
}

static int push_out(struct lane_job *job, dsec_error *err) {
    struct freezer *f = freezer_with(job);
    struct sandbox *s = f->sandbox;
    return s->backend->ops->freezer->push_out(&f->working_set, s->backend->state, &s->instance, &f->abandoned, err);
}

static void on_pushed_out(struct lane_job *job, const dsec_error *failure) {
    struct freezer *f = freezer_with(job);
    if (failure && failure->code != -EAGAIN)
        log_warning("push out the memory of sandbox %s: %s", f->sandbox->id, failure->message);
    f->is_pushed_out = !f->abandoned;
    job_goes_on(f);
}

void freezer_push_out(struct freezer *f) {
    work(f, LANE_OF_PUSHES, (struct lane_job){push_out, on_pushed_out});
}

/* It outlasts the freezer, and the sandbox if need be: the workload does not wait for it. */
struct prefetch {
    struct lane_job job;
    struct buffer working_set;
};

static int prefetch(struct lane_job *job, dsec_error *err) {
    (void)err;
    working_set_prefetch(&CONTAINER_OF(job, struct prefetch, job)->working_set);
    return 0;
}

static void on_prefetched(struct lane_job *job, const dsec_error *failure) {
    (void)failure;
    AUTO_FREE struct prefetch *done = CONTAINER_OF(job, struct prefetch, job);
    buffer_fini(&done->working_set);
}

static void begin_prefetch(struct freezer *f) {
    if (buffer_size(&f->working_set) == 0) return;
    struct prefetch *p = must_new(struct prefetch);
    *p = (struct prefetch){{prefetch, on_prefetched}, f->working_set};
    f->working_set = (struct buffer){0};
    lane_submit(f->sandbox->node->lanes, LANE_OF_PREFETCHES, &p->job);
}

static int thaw(struct lane_job *job, dsec_error *err) {
    struct sandbox *s = freezer_with(job)->sandbox;
    return s->backend->ops->freezer->thaw(s->backend->state, &s->instance, err);
}

static void on_thawed(struct lane_job *job, const dsec_error *failure) {
    struct freezer *f = freezer_with(job);
    struct sandbox *s = f->sandbox;
    if (!job_goes_on(f)) return;
    if (!failure) {
        begin_prefetch(f);
        go_on(f);
        return;
    }
    dsec_error why = *failure;
    error_prefix(&why, "resume sandbox %s", s->id);
    fault_of_node(&why);
    f->phase = FREEZER_FROZEN;
    /* Nobody expects one that was only held to stay frozen. */
    if (!s->pause_cause) {
        sandbox_fault(s, why.message);
        return;
    }
    link_fail_unsent(s->link, &why, 0);
    freezer_finish_oldest(f, &why);
}

void freezer_thaw(struct freezer *f) {
    f->phase = FREEZER_THAWING;
    work(f, LANE_OF_FREEZES, (struct lane_job){thaw, on_thawed});
}
