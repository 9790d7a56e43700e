/* Tasks on this node: compile, unless that is cached, and run each input. Used on the loop, and no function calls back
 * before it returns. */
#pragma once

#include "calls/languages.h"
#include "calls/pools.h"
#include "calls/task_rules.h"

struct tasks;

struct tasks *tasks_new(uv_loop_t *loop, struct pools *pools, const struct languages *languages, uint64_t cache_bytes);
/* Once every task has ended or been cancelled. It is freed from the loop. */
void tasks_close(struct tasks *tasks);

/* The last response of a task that has failed. It points into itself. */
struct failure_response {
    Dsec__V1__CallResponse response;
    Dsec__V1__Error error;
    dsec_error failure;
};

void failure_response_init(struct failure_response *out, const dsec_error *failure);

struct task_events {
    /* With all but `task` and `node` filled in; it may be changed, and lasts until this returns. After the one that is
     * `last`, the task is gone. */
    void (*on_response)(void *owner, Dsec__V1__CallResponse *response);
    /* It has come to have a step on a worker, or no longer has any. A task waits for as long as its owner lets it. */
    void (*on_running)(void *owner, bool is_running);
};

struct task;

/* The message has passed task_check. It and the project are borrowed until the task is gone. */
struct task *task_start(struct tasks *tasks, const char *project, const Dsec__V1__Task *message,
                        const struct task_events *events, void *owner);
/* While held, for a slow reader, it starts no more steps: those that wait are ordered again afterwards. */
void task_hold(struct task *task, bool is_held);
/* No event follows. Safe within an event, unless that is the last response. */
void task_cancel(struct task *task);
