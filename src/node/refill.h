/* Keeps a backend's spares topped up, in the time between starts. Everything runs on the loop. */
#pragma once

#include "backends/backend.h"

#include <uv.h>

struct refill {
    uv_loop_t *loop;
    const struct backend_ops *ops;
    struct backend *backend;
    uint32_t wanted; /* 0 for a backend that has no spares */
    uint32_t workers;

    uint32_t under_way;
    bool paused, failing;
};

/* Nothing is made until this is first called. A pause lets what is under way finish. */
void refill_set_paused(struct refill *r, bool paused);
uint32_t refill_count(const struct refill *r);
