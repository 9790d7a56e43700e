#include "node/lifecycle.h"

/* A stop may come at any time and any number of times, and may overtake a start that then still reports ready. */
static const enum sandbox_state next_state[SANDBOX_STATE_COUNT][EVENT_COUNT] = {
    [SANDBOX_QUEUED] = {[EVENT_ADMIT] = SANDBOX_STARTING, [EVENT_STOP] = SANDBOX_STOPPING},
    [SANDBOX_STARTING] = {[EVENT_READY] = SANDBOX_RUNNING, [EVENT_STOP] = SANDBOX_STOPPING},
    [SANDBOX_RUNNING] = {[EVENT_STOP] = SANDBOX_STOPPING},
    [SANDBOX_STOPPING] =
        {[EVENT_READY] = SANDBOX_STOPPING, [EVENT_STOP] = SANDBOX_STOPPING, [EVENT_GONE] = SANDBOX_ENDED},
    [SANDBOX_ENDED] = {[EVENT_READY] = SANDBOX_ENDED, [EVENT_STOP] = SANDBOX_ENDED, [EVENT_GONE] = SANDBOX_ENDED},
};

enum sandbox_state lifecycle_next(enum sandbox_state state, enum sandbox_event event) {
    return next_state[state][event];
}
