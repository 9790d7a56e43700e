/* Where a create spent its time on its node, as a list. */
#pragma once

#include <dsec/dsec.h>

enum { START_PHASE_COUNT = 6 };

struct start_phases {
    struct start_phase {
        const char *name;
        uint64_t duration_us;
    } items[START_PHASE_COUNT];
};

static inline struct start_phases start_phases_of(const dsec_start_times *t) {
    return (struct start_phases){{
        {"admission", t->admission_us},
        {"images", t->images_us},
        {"queue", t->queue_us},
        {"instance", t->instance_us},
        {"agent", t->agent_us},
        {"record", t->record_us},
    }};
}
