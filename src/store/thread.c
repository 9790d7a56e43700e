#include "store/thread.h"

#include "base/clock.h"
#include "base/memory.h"

#include <signal.h>
#include <sys/prctl.h>

struct launch {
    const char *name;
    void *(*run)(void *);
    void *argument;
};

static void *run_named(void *take_launch) {
    struct launch launch = *(struct launch *)take_launch;
    free(take_launch);
    prctl(PR_SET_NAME, launch.name);
    return launch.run(launch.argument);
}

bool thread_start(const char *name, void *(*run)(void *), void *argument) {
    struct launch *launch = must_new(struct launch);
    *launch = (struct launch){name, run, argument};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, run_named, launch) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    else
        free(launch);
    return started;
}

bool thread_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline_ns) {
    struct timespec deadline = {(time_t)(deadline_ns / NS_PER_S), (long)(deadline_ns % NS_PER_S)};
    return pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &deadline) == 0;
}
