/* Threads for work that can take seconds, such as a virtual machine's, and so stays out of the pool that starts
 * containers and writes records. Each kind of work has a lane with a bound of its own, and waits for no other kind. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <uv.h>

enum node_lane {
    LANE_OF_STARTS,
    LANE_OF_SAVES,
    LANE_OF_RESUMES,
    LANE_OF_TEARDOWN,
    LANE_OF_CHECKS,   /* examining a machine */
    LANE_OF_LINKS,    /* connecting to an agent that is known to be there */
    LANE_OF_SEARCHES, /* waiting for one that may not be */
    LANE_OF_SCREENS,  /* screenshots, input and streams */
    LANE_OF_SNAPSHOTS,
    LANE_OF_READINGS, /* of a container's changes */
    LANE_OF_LAYERS,   /* making one of them */
    LANE_OF_DIFFS,    /* which wait for their clients */
    LANE_OF_STORED,   /* tickets, and the images of sandboxes that are brought back */
    LANE_OF_NETWORKS, /* changes of rules and ports, a container's too */
    LANE_OF_FREEZES,  /* and thaws. These three are for containers. */
    LANE_OF_PUSHES,
    LANE_OF_PREFETCHES,
    NODE_LANE_COUNT,
};

struct lanes;

/* Its owner provides the memory, and sets the first three fields. */
struct lane_job {
    int (*run)(struct lane_job *job, dsec_error *err); /* on a thread */
    /* On the loop, once and later. If `run` was never called, the code is -EAGAIN. */
    void (*done)(struct lane_job *job, const dsec_error *failure);
    /* On the loop, when its wait is over, which may be within lane_submit. It submits nothing. May be NULL. */
    void (*begin)(struct lane_job *job);
    /* The rest is private. */
    struct lanes *lanes;
    enum node_lane lane;
    bool is_queued, has_thread;
    uv_thread_t thread;
    dsec_error failure;
    atomic_bool is_over;
    struct lane_job *prev, *next;
};

/* The lanes that need processors are sized by `workers`. They keep the loop alive only while they have jobs. */
struct lanes *lanes_new(uv_loop_t *loop, uint32_t workers);
/* From now on only teardown is begun. If work is still under way after ten seconds, the process exits, which machines
 * survive as they do a kill. */
void lanes_quiesce(struct lanes *lanes);
/* Once the loop has run dry. It must run once more. */
void lanes_close(struct lanes *lanes);

void lane_submit(struct lanes *lanes, enum node_lane lane, struct lane_job *job);
/* If it is still waiting, it is never run. Accepts any other job, even one that was never submitted. */
void lane_withdraw(struct lane_job *job);
bool lane_has_room(const struct lanes *lanes, enum node_lane lane);
/* Running and waiting. */
uint32_t lane_job_count(const struct lanes *lanes, enum node_lane lane);
