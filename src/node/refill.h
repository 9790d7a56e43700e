/* Keeps a backend's spares topped up, in the time between starts. Everything runs on the loop. */
#pragma once

#include "backends/backend.h"

#include <uv.h>

struct refill {
    const struct backend_ops *ops;
    struct backend *backend;
    uint32_t wanted; /* 0 for a backend that has no spares */
    uint32_t workers;

    uv_timer_t lull; /* runs from the end of the last start */
    uint32_t under_way;
    bool paused, failing;
};

void refill_init(struct refill *r, uv_loop_t *loop, const struct backend_ops *ops, struct backend *backend,
                 uint32_t wanted, uint32_t workers);
/* The loop must run once more before the memory goes. */
void refill_fini(struct refill *r);

/* Nothing is made until this is first called. A pause lets what is under way finish. */
void refill_set_paused(struct refill *r, bool paused);
uint32_t refill_count(const struct refill *r);
