/* A call that reads or makes an image: those of the Images service, Snapshot, Commit and Diff. Any of them may wait for
 * the store for minutes, so each has a thread of its own and none holds up libuv's pool. */
#pragma once

#include "front/front.h"
#include "iam/warrant.h"
#include "image/images.h"

#include <dsec/v1/images.pb-c.h>

/* Which limit a job counts against. */
enum image_job_class { JOB_IMPORT, JOB_OTHER, JOB_COLLECTION };

struct image_job;

/* All but `run` are called on the loop. Those after `reply` may be NULL. */
struct image_job_kind {
    size_t size; /* of the struct that begins with the job */
    enum image_job_class class;
    int (*run)(struct image_job *job, dsec_error *err); /* NULL for a kind with `hand_over` */
    /* After `run` has succeeded. It must finish the call. */
    void (*reply)(struct image_job *job);
    void (*send_progress)(struct rpc_call *call, Dsec__V1__Progress *progress);
    /* Before the thread starts. After a failure, neither of the next two is called. */
    int (*prepare)(struct image_job *job, dsec_error *err);
    void (*on_request)(struct image_job *job, const void *request);
    /* The job has been abandoned, or its thread has ended. May be called more than once. */
    void (*stop)(struct image_job *job);
    /* Before the job is freed. */
    void (*fini)(struct image_job *job);
    /* Once the warrant is open, has someone else do the work. Unless it fails, image_job_conclude follows later. */
    int (*hand_over)(struct image_job *job, dsec_error *err);
    void (*on_sent)(struct image_job *job); /* as in rpc_events */
};

struct image_job {
    const struct image_job_kind *kind;
    struct rpc_call *call;
    const struct front *front;
    struct images *images;
    const char *project; /* where the call acts; the call outlasts the thread */
    void *request;       /* a copy of the first */
    struct progress progress;
    struct warrant warrant; /* open only for a kind that sends progress, since the others are soon over */

    uv_thread_t thread;
    uv_async_t wake;
    uv_timer_t pace, review;
    int open_handles;
    const char *home;              /* whose share it counts against; gone once the call is finished */
    struct image_job *prev, *next; /* of its class */
    dsec_error refusal;            /* why the loop abandoned it, which says more than the thread's "abandoned" */

    bool is_joined;
    atomic_bool is_done; /* the next two are the thread's until then */
    int code;
    dsec_error failure;

    uv_mutex_t lock;
    struct image_job_report {
        char step[200];
        uint64_t done_bytes, total_bytes;
        bool exists, is_sent;
    } latest;
};

/* From here on the job looks after the call and itself. What follows it in its struct starts as zeros. */
void image_job_start(const struct image_job_kind *kind, struct rpc_call *call, const void *request,
                     const struct front *front);
/* Asks the thread to stop. Unless it succeeds all the same, the call fails as this first describes. */
void image_job_abandon(struct image_job *job, int code, const char *why);

void image_job_conclude(struct image_job *job, const dsec_error *failure);

/* For `reply`, before it finishes the call. */
void image_job_audit(struct image_job *job, const char *action, const char *subject);

/* For a kind's own handles, whose `data` this sets to the job. The job lasts until each has been closed. */
void image_job_hold(struct image_job *job, void *handle);
void image_job_close(void *handle);
