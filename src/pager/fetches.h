/* Reads of the store. Spans are gathered while an event is handled, and neighbours then go out as one. Every call needs
 * the engine's lock. */
#pragma once

#include "pager/engine.h"

/* Memory that several chunks share. */
struct parcel {
    uint32_t references;
    uint8_t *bytes;
};

struct parcel *parcel_new(uint8_t *take_bytes);
void parcel_unref(struct parcel *parcel);

/* A chunk as stored, not yet verified. */
struct stored {
    struct parcel *parcel; /* NULL if there is none */
    const uint8_t *bytes;
    struct span from;
};

/* The span's owner is a piece, which later gets pieces_on_fetched or pieces_on_fetch_failed. */
void fetches_plan(struct engine *engine, struct span span, enum purpose purpose);
/* The same, but first in its lane and merged with nothing, so that a failure is the span's own. */
void fetches_start_alone(struct engine *engine, struct span span);
void fetches_submit(struct engine *engine);
/* Passes on the results that have come. */
void fetches_collect(struct engine *engine);
uint32_t fetches_under_way(const struct engine *engine);
/* Whether there is room beside all that is planned. Read-ahead waits for no turn, so it must ask. */
bool fetches_have_room(const struct engine *engine);
