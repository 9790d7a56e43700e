/* How long, blocking work tells its caller how far it is, and learns that it should stop. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>
#include <stdint.h>

struct progress {
    atomic_bool abandoned; /* set from any thread */
    /* May be NULL. Called often, on the working thread. `step` lasts until it returns; `total` is 0 if unknown. */
    void (*report)(struct progress *progress, const char *step, uint64_t done_bytes, uint64_t total_bytes);
};

/* -ECANCELED if the work should stop. */
static inline int progress_check(const struct progress *p, dsec_error *err) {
    return p->abandoned ? error_set(err, -ECANCELED, "the work was abandoned") : 0;
}

static inline int progress_report(struct progress *p, const char *step, uint64_t done_bytes, uint64_t total_bytes,
                                  dsec_error *err) {
    if (p->report) p->report(p, step, done_bytes, total_bytes);
    return progress_check(p, err);
}
