/* A sandbox's states, and the events that move it between them. */
#pragma once

/* The values of dsec.v1.SandboxState. */
enum sandbox_state {
    SANDBOX_REFUSED,
    SANDBOX_QUEUED,
    SANDBOX_STARTING,
    SANDBOX_RUNNING,
    SANDBOX_STOPPING,
    SANDBOX_ENDED,
    SANDBOX_STATE_COUNT,
};

enum sandbox_event {
    EVENT_ADMIT, /* its turn in the queue has come */
    EVENT_READY, /* it is configured and on record */
    EVENT_STOP,  /* it has a cause to end */
    EVENT_GONE,  /* no process of the workload is left */
    EVENT_COUNT,
};

/* SANDBOX_REFUSED if the event cannot happen in that state. */
enum sandbox_state lifecycle_next(enum sandbox_state state, enum sandbox_event event);
