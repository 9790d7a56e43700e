#include "image/threads.h"

#include "base/clock.h"
#include "base/memory.h"

#include <sys/param.h>
#include <unistd.h>

enum { THREADS_MAX = 16, ABANDON_CHECK_MS = 100 };

struct shared_work {
    size_t count;
    int (*step)(void *context, size_t index, dsec_error *err);
    void *context;
    atomic_size_t next;
    atomic_bool has_failed;
    dsec_error failure;
};

static void *take_steps(void *argument) {
    struct shared_work *work = argument;
    dsec_error err;
    for (size_t index; !work->has_failed && (index = work->next++) < work->count;)
        if (work->step(work->context, index, &err) < 0 && !atomic_exchange(&work->has_failed, true))
            work->failure = err;
    return NULL;
}

int parallel_each(size_t count, int (*step)(void *context, size_t index, dsec_error *err), void *context,
                  dsec_error *err) {
    struct shared_work work = {count, step, context};
    pthread_t others[THREADS_MAX - 1];
    size_t started = 0;
    while (started + 1 < MIN(count, THREADS_MAX) && pthread_create(&others[started], NULL, take_steps, &work) == 0)
        started++;
    take_steps(&work);
    while (started > 0) pthread_join(others[--started], NULL);
    return work.has_failed ? error_set(err, work.failure.code, "%s", work.failure.message) : 0;
}

void condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline_ns) {
    struct timespec deadline = {(time_t)(deadline_ns / NS_PER_S), (long)(deadline_ns % NS_PER_S)};
    pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &deadline);
}

int progress_pause(struct progress *progress, uint64_t duration_ms, dsec_error *err) {
    uint64_t end_ns = clock_monotonic_ns() + duration_ms * NS_PER_MS;
    while (!progress->abandoned && clock_monotonic_ns() < end_ns) usleep(ABANDON_CHECK_MS * 1000);
    return progress_check(progress, err);
}

int turn_take(struct turns *turns, const char *name, struct progress *progress, dsec_error *err) {
    int code;
    pthread_mutex_lock(&turns->lock);
    while ((code = progress_check(progress, err)) == 0 && key_set_find(&turns->taken, name))
        condition_wait_until(&turns->ended, &turns->lock, clock_monotonic_ns() + ABANDON_CHECK_MS * NS_PER_MS);
    if (code == 0) key_set_add(&turns->taken, name);
    pthread_mutex_unlock(&turns->lock);
    return code;
}

void turn_end(struct turns *turns, const char *name) {
    pthread_mutex_lock(&turns->lock);
    key_set_remove(&turns->taken, key_set_find(&turns->taken, name));
    pthread_cond_broadcast(&turns->ended);
    pthread_mutex_unlock(&turns->lock);
}
