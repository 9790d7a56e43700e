/* The few ways in which blocking work on images waits for other threads, or shares them. */
#pragma once

#include "base/progress.h"
#include "image/key_set.h"

#include <pthread.h>

/* Calls `step` for each index below `count`, on up to 16 threads, so that round trips to the store overlap. Stops
 * early at the first failure, and returns it. */
int parallel_each(size_t count, int (*step)(void *context, size_t index, dsec_error *err), void *context,
                  dsec_error *err);

/* Waits until signalled, or until CLOCK_MONOTONIC reaches the deadline, which may be UINT64_MAX. */
void condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline_ns);

/* -ECANCELED as soon as the work is abandoned. */
int progress_pause(struct progress *progress, uint64_t duration_ms, dsec_error *err);

/* Locks named by text, so that what several threads want is made by one. Zeroed means ready. */
struct turns {
    pthread_mutex_t lock;
    pthread_cond_t ended;
    struct key_set taken;
};

int turn_take(struct turns *turns, const char *name, struct progress *progress, dsec_error *err);
void turn_end(struct turns *turns, const char *name);
