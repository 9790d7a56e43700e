#include "front/image_job.h"

#include "base/memory.h"
#include "base/text.h"
#include "front/answers.h"
#include "iam/iam.h"
#include "iam/share.h"
#include "node/fault.h"

#include <utlist.h>

enum { PROGRESS_GAP_MS = 100, REVIEW_GAP_MS = 500 };

static struct quota {
    const char *what;
    unsigned max, running;
    struct image_job *jobs;
} quotas[] = {
    [JOB_IMPORT] = {"imports, pulls, commits and snapshots", 32},
    [JOB_OTHER] = {"other requests about images", 64},
    [JOB_COLLECTION] = {"collections", 1},
};

static void on_handle_closed(uv_handle_t *handle) {
    struct image_job *job = handle->data;
    if (--job->open_handles > 0) return;
    if (job->kind->fini) job->kind->fini(job);
    protobuf_c_message_free_unpacked(job->request, NULL);
    uv_mutex_destroy(&job->lock);
    free(job);
}

void image_job_hold(struct image_job *job, void *handle) {
    ((uv_handle_t *)handle)->data = job;
    job->open_handles++;
}

void image_job_close(void *handle) {
    uv_close(handle, on_handle_closed);
}

void image_job_abandon(struct image_job *job, int code, const char *why) {
    if (!job->progress.abandoned) error_describe(&job->refusal, code, "%s", why);
    job->progress.abandoned = true;
    if (job->kind->stop) job->kind->stop(job);
}

void image_job_audit(struct image_job *job, const char *action, const char *subject) {
    iam_audit(job->front->iam, rpc_caller(job->call), action, subject);
}

/* Only the first report wakes the loop. From then on it looks at its own pace, and sees only the latest. */
static void note_progress(struct progress *progress, const char *step, uint64_t done_bytes, uint64_t total_bytes) {
    struct image_job *job = CONTAINER_OF(progress, struct image_job, progress);
    uv_mutex_lock(&job->lock);
    bool is_first = !job->latest.exists;
    job->latest = (struct image_job_report){.done_bytes = done_bytes, .total_bytes = total_bytes, .exists = true};
    text_copy(job->latest.step, sizeof job->latest.step, step);
    uv_mutex_unlock(&job->lock);
    if (is_first) uv_async_send(&job->wake);
}

static void pass_on_progress(uv_timer_t *pace) {
    struct image_job *job = pace->data;
    uv_mutex_lock(&job->lock);
    struct image_job_report report = job->latest;
    bool is_due = report.exists && !report.is_sent && rpc_backlog(job->call) == 0;
    job->latest.is_sent |= is_due;
    uv_mutex_unlock(&job->lock);
    if (report.exists) uv_timer_start(pace, pass_on_progress, PROGRESS_GAP_MS, 0);
    if (!is_due || job->progress.abandoned) return;
    text_scrub(report.step);
    Dsec__V1__Progress message = DSEC__V1__PROGRESS__INIT;
    message.step = report.step;
    message.done_bytes = report.done_bytes;
    message.total_bytes = report.total_bytes;
    job->kind->send_progress(job->call, &message);
}

static void review_warrant(uv_timer_t *review) {
    struct image_job *job = review->data;
    dsec_error err;
    if (warrant_check(&job->warrant, &err) < 0) image_job_abandon(job, err.code, err.message);
}

static void end_job(struct image_job *job) {
    struct quota *quota = &quotas[job->kind->class];
    DL_DELETE(quota->jobs, job);
    quota->running--;
    if (job->code < 0)
        rpc_finish(job->call, job->progress.abandoned ? &job->refusal : &job->failure);
    else
        job->kind->reply(job);
    image_job_close(&job->wake);
    image_job_close(&job->pace);
    image_job_close(&job->review);
}

void image_job_conclude(struct image_job *job, const dsec_error *failure) {
    job->code = failure ? error_code(failure) : 0;
    if (failure) job->failure = *failure;
    end_job(job);
}

static void on_wake(uv_async_t *wake) {
    struct image_job *job = wake->data;
    bool is_done = job->is_done;
    if (!uv_is_active((uv_handle_t *)&job->pace)) pass_on_progress(&job->pace);
    if (!is_done || job->is_joined) return;
    uv_thread_join(&job->thread);
    job->is_joined = true;
    if (job->kind->stop) job->kind->stop(job);
    if (job->code == 0 && job->kind->hand_over) {
        job->code = progress_check(&job->progress, &job->failure);
        if (job->code == 0) job->code = job->kind->hand_over(job, &job->failure);
        if (job->code == 0) return;
    }
    end_job(job);
}

static void run_job(void *argument) {
    struct image_job *job = argument;
    job->code = job->kind->send_progress ? warrant_open(&job->warrant, &job->failure) : 0;
    if (job->code == 0 && job->kind->run) {
        job->code = job->kind->run(job, &job->failure);
        if (job->code < 0 && job->code != -ENOKEY && !images_blames_request(job->code)) fault_of_node(&job->failure);
    }
    job->is_done = true;
    uv_async_send(&job->wake);
}

static void on_request(void *owner, const void *request) {
    struct image_job *job = owner;
    job->kind->on_request(job, request);
}

static void on_sent(void *owner) {
    struct image_job *job = owner;
    if (job->kind->on_sent) job->kind->on_sent(job);
}

static void on_cancel(void *job) {
    image_job_abandon(job, front_cancelled.code, front_cancelled.message);
}

static int launch(struct image_job *job, dsec_error *err) {
    if (job->kind->prepare && job->kind->prepare(job, err) < 0) return error_code(err);
    if (uv_thread_create(&job->thread, run_job, job) == 0) return 0;
    if (job->kind->stop) job->kind->stop(job);
    return error_set(err, -EAGAIN, "the node cannot start another thread");
}

static int check_room(const struct quota *quota, const char *home, dsec_error *err) {
    if (quota->running == quota->max)
        return error_set(err, -EAGAIN, "this node is at its limit for %s at once, which is %u", quota->what,
                         quota->max);
    unsigned held = 0;
    for (const struct image_job *job = quota->jobs; job; job = job->next) held += share_is_common(home, job->home);
    if (share_allows(home, held, quota->running, quota->max)) return 0;
    return error_set(
        err, -EAGAIN,
        "the token's top-level project has %u %s on this node, and the rest of the %u are in use or kept for others",
        held, quota->what, quota->max);
}

void image_job_start(const struct image_job_kind *kind, struct rpc_call *call, const void *request,
                     const struct front *front) {
    static const struct rpc_events events = {.on_request = on_request, .on_sent = on_sent, .on_cancel = on_cancel};
    struct quota *quota = &quotas[kind->class];
    dsec_error err;
    if (check_room(quota, rpc_caller(call)->home, &err) < 0) {
        rpc_finish(call, &err);
        return;
    }
    quota->running++;
    struct image_job *job = must_calloc(1, kind->size);
    DL_APPEND(quota->jobs, job);
    job->home = rpc_caller(call)->home;
    job->kind = kind;
    job->call = call;
    job->front = front;
    job->images = front->images;
    job->project = rpc_caller(call)->project;
    job->warrant = (struct warrant){front->iam, rpc_caller(call)->name, job->project};
    job->request = rpc_copy_message(request);
    if (kind->send_progress) job->progress.report = note_progress;
    /* Of these, only a loop's first async handle can fail. */
    if (uv_mutex_init(&job->lock) < 0 || uv_async_init(front->loop, &job->wake, on_wake) < 0 ||
        uv_timer_init(front->loop, &job->pace) < 0 || uv_timer_init(front->loop, &job->review) < 0)
        abort();
    image_job_hold(job, &job->wake);
    image_job_hold(job, &job->pace);
    image_job_hold(job, &job->review);
    uv_timer_start(&job->review, review_warrant, REVIEW_GAP_MS, REVIEW_GAP_MS);
    rpc_watch(call, &events, job);
    int code = launch(job, &job->failure);
    if (code == 0) return;
    job->code = code;
    end_job(job);
}
