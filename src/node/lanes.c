#include "node/lanes.h"

#include "base/log.h"
#include "base/memory.h"

#include <assert.h>
#include <sys/param.h>
#include <unistd.h>
#include <utlist.h>

enum { SLEEPERS_MAX = 64, FREEZES_MAX = 16, SNAPSHOTS_MAX = 4, STOP_PATIENCE_MS = 10000 };

struct lanes {
    uv_async_t wake;
    uv_timer_t stop_timer;
    int open_handles;
    bool is_quiescent;
    struct lane_job *started;
    struct lane {
        struct lane_job *queue;
        uint32_t queued_count, started_count, started_max;
    } lanes[NODE_LANE_COUNT];
};

static void finish(struct lane_job *job) {
    uv_async_t *wake = &job->lanes->wake;
    job->is_over = true;
    uv_async_send(wake);
}

static void run(void *argument) {
    struct lane_job *job = argument;
    job->failure.code = job->run(job, &job->failure);
    finish(job);
}

static void take_from_queue(struct lane_job *job) {
    struct lanes *lanes = job->lanes;
    struct lane *lane = &lanes->lanes[job->lane];
    DL_DELETE(lane->queue, job);
    DL_APPEND(lanes->started, job);
    lane->queued_count--;
    lane->started_count++;
    job->is_queued = job->has_thread = false;
    uv_ref((uv_handle_t *)&lanes->wake);
}

static void start_jobs(struct lanes *lanes, enum node_lane which) {
    struct lane *lane = &lanes->lanes[which];
    bool is_shut = lanes->is_quiescent && which != LANE_OF_TEARDOWN;
    for (struct lane_job *job; (job = lane->queue) && (is_shut || lane->started_count < lane->started_max);) {
        take_from_queue(job);
        if (!is_shut && job->begin) job->begin(job);
        job->has_thread = !is_shut && uv_thread_create(&job->thread, run, job) == 0;
        if (job->has_thread) continue;
        error_describe(&job->failure, -EAGAIN, is_shut ? "the node is stopping" : "the node cannot start a thread");
        finish(job);
    }
}

static void on_wake(uv_async_t *wake) {
    struct lanes *lanes = wake->data;
    struct lane_job *job, *next;
    DL_FOREACH_SAFE (lanes->started, job, next) {
        if (!job->is_over) continue;
        if (job->has_thread) uv_thread_join(&job->thread);
        DL_DELETE(lanes->started, job);
        lanes->lanes[job->lane].started_count--;
        start_jobs(lanes, job->lane);
        dsec_error failure = job->failure;
        job->done(job, failure.code ? &failure : NULL);
    }
    if (!lanes->started) uv_unref((uv_handle_t *)wake);
}

struct lanes *lanes_new(uv_loop_t *loop, uint32_t workers) {
    struct lanes *lanes = must_new(struct lanes);
    for (enum node_lane i = 0; i < NODE_LANE_COUNT; i++) lanes->lanes[i].started_max = SLEEPERS_MAX;
    uint32_t busy_max = MAX(workers / 2, 2);
    lanes->lanes[LANE_OF_STARTS].started_max = lanes->lanes[LANE_OF_SAVES].started_max = busy_max;
    lanes->lanes[LANE_OF_RESUMES].started_max = lanes->lanes[LANE_OF_TEARDOWN].started_max = 2 * busy_max;
    lanes->lanes[LANE_OF_PUSHES].started_max = lanes->lanes[LANE_OF_PREFETCHES].started_max = busy_max;
    lanes->lanes[LANE_OF_FREEZES].started_max = FREEZES_MAX;
    lanes->lanes[LANE_OF_LAYERS].started_max = 2 * busy_max;
    lanes->lanes[LANE_OF_SNAPSHOTS].started_max = SNAPSHOTS_MAX;
    uv_async_init(loop, &lanes->wake, on_wake);
    uv_timer_init(loop, &lanes->stop_timer);
    uv_unref((uv_handle_t *)&lanes->wake);
    uv_unref((uv_handle_t *)&lanes->stop_timer);
    lanes->wake.data = lanes->stop_timer.data = lanes;
    lanes->open_handles = 2;
    return lanes;
}

static void on_stop_overdue(uv_timer_t *timer) {
    const struct lanes *lanes = timer->data;
    if (!lanes->started) return;
    log_info("exiting before the work on a virtual machine is done; the next start puts it in order");
    _exit(0);
}

void lanes_quiesce(struct lanes *lanes) {
    lanes->is_quiescent = true;
    uv_timer_start(&lanes->stop_timer, on_stop_overdue, STOP_PATIENCE_MS, STOP_PATIENCE_MS);
    for (enum node_lane i = 0; i < NODE_LANE_COUNT; i++) start_jobs(lanes, i);
}

static void on_closed(uv_handle_t *handle) {
    struct lanes *lanes = handle->data;
    if (--lanes->open_handles == 0) free(lanes);
}

void lanes_close(struct lanes *lanes) {
    assert(!lanes->started);
    uv_close((uv_handle_t *)&lanes->wake, on_closed);
    uv_close((uv_handle_t *)&lanes->stop_timer, on_closed);
}

void lane_submit(struct lanes *lanes, enum node_lane lane, struct lane_job *job) {
    job->lanes = lanes;
    job->lane = lane;
    job->is_over = false;
    job->is_queued = true;
    DL_APPEND(lanes->lanes[lane].queue, job);
    lanes->lanes[lane].queued_count++;
    start_jobs(lanes, lane);
}

void lane_withdraw(struct lane_job *job) {
    if (!job->is_queued) return;
    take_from_queue(job);
    error_describe(&job->failure, -EAGAIN, "the work was withdrawn");
    finish(job);
}

uint32_t lane_job_count(const struct lanes *lanes, enum node_lane lane) {
    return lanes->lanes[lane].queued_count + lanes->lanes[lane].started_count;
}

bool lane_has_room(const struct lanes *lanes, enum node_lane lane) {
    return lane_job_count(lanes, lane) < lanes->lanes[lane].started_max;
}
