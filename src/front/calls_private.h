/* What the files of function calls share. A batch is a request; a job is one of its tasks, from when it enters the
 * batch's window; a stint is a job's stay on one node. */
#pragma once

#include "calls/task_rules.h"
#include "calls/tasks.h"
#include "cluster/placement.h"
#include "front/calls.h"
#include "rpc/fragments.h"

#define FNCALL_BACKEND "fncall"
#define RUN_PATH "/dsec.internal.Cluster/Run"

struct calls {
    const struct front *front;
    struct calls_parts parts;
    struct placer *placer;
    struct rng rng;
    struct batch *batches;
    size_t held_bytes;
    struct holder *holders;
    bool is_quiescent;
};

/* Of the memory for requests. Zeroed means none. */
struct reservation {
    struct holder *holder;
    size_t bytes;
};

struct batch {
    struct calls *calls;
    struct caller caller;
    const Dsec__V1__CallRequest *request;
    batch_callback callback;
    void (*on_running)(void *owner); /* only for another node's request: whether any of it runs has changed */
    void *owner;
    struct reservation reservation;
    struct spread *spreads;
    size_t spread_count;

    struct job *placed, *unplaced;
    uint32_t next_task, unfinished, job_count, running_count;
    bool is_held, is_gone, is_due;
    uint64_t deadline_ns;
    uint64_t give_up_ns; /* UINT64_MAX while anything runs */
    uint64_t rest_ms;    /* for a job that has found no node; it grows while nothing runs */
    uv_timer_t timer;
    struct batch *prev, *next;
};

enum { REFUSERS_MAX = 8 };

struct job {
    struct batch *batch;
    uint32_t index;
    const Dsec__V1__Task *whole;
    uint32_t unanswered;
    bool has_compiled, is_placed, is_running;

    /* Why it last left a node. If it `has_failed`, that is its last answer. */
    dsec_error setback;
    bool has_failed;
    uint32_t faults;
    /* The first `lasting_count` would refuse it again. The others may do later. */
    node_id refusers[REFUSERS_MAX];
    uint32_t refuser_count, lasting_count;
    uint64_t rests_until_ns;

    /* Of its stint, or of the last. */
    node_id node;
    bool was_placed, has_run;
    uint32_t steps;      /* that the placer counts */
    Dsec__V1__Task rest; /* the whole, less the inputs that had been answered */
    uint32_t *input_of;  /* for each of those, its place in the whole; NULL if that is the same */
    struct image_vetting *vetting;
    struct task *task;
    struct peer_call *call;
    struct joiner joiner;

    struct job *prev, *next;
    bool is_answered[];
};

/* Otherwise its tasks run on this node or nowhere. */
static inline bool batch_places(const struct batch *batch) {
    return batch->calls->front->gossip && !batch->on_running;
}

/* calls.c */
/* -EAGAIN if the front-end would hold too much, in all or of that project. */
int calls_reserve(struct reservation *out, struct calls *calls, const char *project, size_t bytes, dsec_error *err);
/* Zeroes it. */
void calls_release(struct calls *calls, struct reservation *reservation);
/* For this node's placer and for other nodes'. */
uint32_t calls_read_steps(uint32_t *processors, const struct calls *calls);

/* calls_batch.c */
/* Has it place its jobs and answer for those that have failed, from the loop. */
void batch_wake(struct batch *batch);
void batch_count_running(struct batch *batch, bool is_running);
/* Fills in the task and the node. If the response is the job's last, the job is freed first. */
void batch_answer(struct job *job, const Dsec__V1__CallResponse *response);
/* Calls back for every task that is unfinished. */
void batch_fail(struct batch *batch, const dsec_error *failure);
/* batch_start, with its arguments in their fields. Another node's tasks wait without limit. */
int batch_open(struct batch **out, const struct batch *terms, dsec_error *err);

/* calls_job.c. Only job_on_response calls the batch's owner. */
struct job *job_new(struct batch *batch, uint32_t index);
void job_free(struct job *job);
/* Afterwards it is placed, has failed, or is to be tried again. */
void job_place(struct job *job);
/* The events of its stint. */
void job_on_response(struct job *job, const Dsec__V1__CallResponse *response);
void job_on_running(struct job *job, bool is_running);
void job_on_failure(struct job *job, const dsec_error *failure);
/* The node never took it on. */
void job_on_busy(struct job *job, const dsec_error *why);

/* calls_stint.c */
/* task_as_spec, and what else placement and admission look at. It borrows from the task. */
Dsec__V1__SandboxSpec task_as_demand(const Dsec__V1__Task *task);
/* A refusal goes to job_on_failure before this returns. */
void stint_start(struct job *job);
void stint_hold(struct job *job, bool is_held);
void stint_cancel(struct job *job);
