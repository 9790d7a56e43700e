/* Threads that each serve one read at a time by blocking. They start as reads arrive and end when there are none. */
#pragma once

#include "store/store.h"

enum { READS_AT_ONCE = 256 };

struct readers;

struct readers_options {
    /* Sets read->failure if it fails. `*kept` belongs to the calling thread, and is NULL at first. */
    void (*serve)(void *context, void **kept, struct store_read *read);
    void (*release)(void *context, void *take_kept); /* as a thread ends that has kept something */
    void *context;
    uint64_t linger_ms; /* how long a thread waits for another read */
};

int readers_new(struct readers **out, const struct readers_options *options, dsec_error *err);
/* A read that has already failed is only called back. */
void readers_submit(struct readers *readers, struct store_read *read);
/* Waits for the reads that were submitted. */
void readers_free(struct readers *readers);
