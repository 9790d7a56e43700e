/* A container's requests to pause and resume, and its holds: which of them decides what happens next. */
#include "base/memory.h"
#include "node/freezer_private.h"

#include <assert.h>
#include <utlist.h>

/* A short pause then costs neither the sandbox its memory nor the node any work. */
enum { PUSH_OUT_AFTER_MS = 1000 };

void freezer_finish_oldest(struct freezer *f, const dsec_error *failure) {
    AUTO_FREE struct freezer_request *request = f->requests;
    DL_DELETE(f->requests, request);
    f->request_count--;
    if (request->done) request->done(request->context, failure);
}

static struct stillness *first_waiting_hold(const struct freezer *f) {
    struct stillness *hold = f->holds;
    while (hold && hold->is_answered) hold = hold->next;
    return hold;
}

static void unlist(struct freezer *f, struct stillness *hold) {
    DL_DELETE(f->holds, hold);
    hold->is_listed = false;
}

void freezer_answer_holds(struct freezer *f, const dsec_error *failure) {
    for (struct stillness *hold; (hold = first_waiting_hold(f));) {
        hold->is_answered = true;
        if (failure) unlist(f, hold);
        hold->on_still(hold, failure);
    }
}

static void fail_all(struct freezer *f) {
    dsec_error why = node_stopping_error;
    if (f->sandbox->ending.cause) sandbox_ended_error(f->sandbox, &why);
    while (f->requests) freezer_finish_oldest(f, &why);
    freezer_answer_holds(f, &why);
}

static void abandon_job(struct freezer *f) {
    if (!f->has_job) return;
    f->abandoned = true;
    lane_withdraw(&f->job);
}

static void serve_running(struct freezer *f) {
    while (f->requests && !f->requests->cause) freezer_finish_oldest(f, NULL);
    if (f->sandbox->state != SANDBOX_RUNNING) return;
    if (f->requests || f->holds)
        freezer_stand(f, f->requests ? f->requests->cause : PAUSE_NONE);
    else
        freezer_close(f->sandbox);
}

static void on_quiet(uv_timer_t *timer) {
    freezer_push_out(timer->data);
}

/* A job that it has here is the pushing out. */
static void serve_frozen(struct freezer *f) {
    struct sandbox *s = f->sandbox;
    if (f->is_still) freezer_answer_holds(f, NULL);
    while (f->requests && f->requests->cause && s->pause_cause) {
        sandbox_note_pause(s, f->requests->cause);
        freezer_finish_oldest(f, NULL);
    }
    if (s->state != SANDBOX_RUNNING) return;
    bool must_thaw = !f->holds && (f->requests || !s->pause_cause), must_freeze = !f->is_still && first_waiting_hold(f);
    if (f->has_job) {
        if (must_thaw || must_freeze) abandon_job(f);
    } else if (must_freeze) {
        freezer_freeze(f);
    } else if (f->requests && f->requests->cause) {
        freezer_stand(f, f->requests->cause);
    } else if (must_thaw) {
        freezer_thaw(f);
    } else if (!f->holds && !f->is_pushed_out) {
        uv_timer_start(&f->timer, on_quiet, PUSH_OUT_AFTER_MS, 0);
    }
}

static void on_turn(uv_timer_t *timer) {
    struct freezer *f = timer->data;
    struct sandbox *s = f->sandbox;
    sandbox_ref(s);
    if (s->state != SANDBOX_RUNNING || s->node->quiescent) {
        abandon_job(f);
        fail_all(f);
    } else if (f->phase == FREEZER_RUNNING) {
        serve_running(f);
    } else if (f->phase == FREEZER_FROZEN) {
        serve_frozen(f);
    }
    sandbox_unref(s);
}

void freezer_nudge(struct freezer *f) {
    uv_timer_start(&f->timer, on_turn, 0, 0);
}

static struct freezer *freezer_of(struct sandbox *s) {
    if (!s->freezer) {
        s->freezer = must_new(struct freezer);
        s->freezer->sandbox = s;
        uv_timer_init(s->node->loop, &s->freezer->timer);
        s->freezer->timer.data = s->freezer;
        sandbox_ref(s);
    }
    freezer_nudge(s->freezer);
    return s->freezer;
}

static void on_closed(uv_handle_t *timer) {
    AUTO_FREE struct freezer *f = timer->data;
    buffer_fini(&f->working_set);
}

void freezer_close(struct sandbox *s) {
    struct freezer *f = s->freezer;
    if (!f) return;
    assert(!f->has_job && !f->awaits_record);
    fail_all(f);
    while (f->holds) unlist(f, f->holds);
    channel_abandon(&f->question);
    s->freezer = NULL;
    uv_close((uv_handle_t *)&f->timer, on_closed);
    sandbox_unref(s);
}

static int check_request(const struct sandbox *s, dsec_error *err) {
    return sandbox_check_request(s, s->backend && s->backend->ops->freezer, err);
}

static void enqueue(struct sandbox *s, struct freezer_request request) {
    struct freezer *f = freezer_of(s);
    struct freezer_request *copy = must_copy(&request, sizeof request);
    DL_APPEND(f->requests, copy);
    f->request_count++;
}

int freezer_ask(struct sandbox *s, enum pause_cause cause, machine_done done, void *context, dsec_error *err) {
    if (check_request(s, err) < 0) return error_code(err);
    if (s->freezer && sandbox_check_queue(s, s->freezer->request_count, err) < 0) return error_code(err);
    enqueue(s, (struct freezer_request){cause, done, context});
    return 0;
}

void freezer_wake(struct sandbox *s) {
    const struct freezer *f = s->freezer;
    if (f && (!f->requests || f->requests->prev->cause)) enqueue(s, (struct freezer_request){PAUSE_NONE});
}

void freezer_adopt(struct sandbox *s) {
    freezer_of(s)->phase = FREEZER_FROZEN;
    link_defer(s->link);
    link_set_standing(s->link, true);
    if (!s->standing_unix_ms) lifetime_stand(s);
}

void freezer_reconsider(struct sandbox *s) {
    if (s->freezer) freezer_nudge(s->freezer);
}

bool freezer_is_busy(const struct sandbox *s) {
    return s->freezer && (s->freezer->has_job || s->freezer->awaits_record);
}

bool freezer_shows_paused(const struct sandbox *s) {
    return s->freezer && s->pause_cause && s->freezer->phase >= FREEZER_FROZEN;
}

int stillness_hold(struct stillness *hold, struct sandbox *s, void (*on_still)(struct stillness *, const dsec_error *),
                   void *owner, dsec_error *err) {
    if (check_request(s, err) < 0) return error_code(err);
    struct freezer *f = freezer_of(s);
    *hold = (struct stillness){s, owner, on_still, .is_listed = true};
    DL_APPEND(f->holds, hold);
    sandbox_ref(s);
    return 0;
}

void stillness_release(struct stillness *hold) {
    struct sandbox *s = hold->sandbox;
    if (!s) return;
    if (hold->is_listed) unlist(s->freezer, hold);
    hold->sandbox = NULL;
    freezer_reconsider(s);
    sandbox_unref(s);
}
