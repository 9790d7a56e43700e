/* How a running machine is brought to a standstill and back. No I/O happens here: whoever applies an event does the
 * work of the phase that it leads to, and reports how that went. */
#pragma once

#include <stdbool.h>

enum pause_phase {
    PHASE_REFUSED,
    PHASE_AWAKE,
    PHASE_HOLDING, /* its agent has been asked to fall silent */
    PHASE_HELD,    /* it runs, without a connection to its agent */
    PHASE_SAVING,
    PHASE_CAPTURING,
    PHASE_PAUSED,
    PHASE_CAPTURING_PAUSED,
    PHASE_RESTORING,
    PHASE_LINKING,
    PHASE_COUNT,
};

enum pause_event {
    /* What the oldest request needs. */
    NEED_NOTHING,
    NEED_AWAKE,
    NEED_PAUSED,
    NEED_CAPTURE,
    /* The end of a phase's work. */
    WORK_DONE,
    WORK_FAILED,
    PAUSE_EVENT_COUNT,
};

/* PHASE_REFUSED if the event cannot happen in that phase. A stop is no event: it waits for the work under way. */
enum pause_phase pausing_next(enum pause_phase phase, enum pause_event event);
/* Whether time stands still for the workload, once the work of that phase has begun. */
bool pausing_stands_still(enum pause_phase phase);
/* Whether callers see it as paused. */
bool pausing_shows_paused(enum pause_phase phase);
