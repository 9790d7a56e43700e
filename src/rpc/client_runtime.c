/* The life of the gRPC library in this process, across fork() too, and the loops that keep it alive.
 *
 * gRPC cannot be carried into a child: its threads vanish with locks held, and its one epoll set stays shared with the
 * parent. Its own fork handlers give up when any thread is inside it, and Debian builds it without them. So it is
 * stopped before a fork if nothing is using it, and is otherwise never touched in the child. */
#include "rpc/client_private.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "rpc/handoff.h"

#include <fcntl.h>
#include <grpc/support/log.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <utlist.h>

enum { STOP_WAIT_MS = 2000, STOP_POLL_US = 100, LINGER_WAIT_MS = 500 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static int setup_error;
static size_t loops;
static struct rpc_loop *lingering_loops;
static bool running;
static bool unfit_for_fork; /* it has run since it was last found fit for a fork */
static bool unusable;       /* written only in a new child, which has one thread */

static void start_grpc(void) {
    sigset_t saved;
    runtime_block_signals(&saved);
    grpc_init();
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

void runtime_poll(void) {
    grpc_completion_queue *empty = grpc_completion_queue_create_for_next(NULL);
    /* Each poll handles one event, and a GOAWAY may come before a close. */
    for (int i = 0; i < 3; i++) grpc_completion_queue_next(empty, gpr_inf_past(GPR_CLOCK_MONOTONIC), NULL);
    grpc_completion_queue_destroy(empty);
}

static bool has_grpc_thread(void) {
    static const char *const unjoined[] = {"event_engine\n", "timer_manager\n", "grpc_shutdown\n"};
    AUTO_DIR DIR *tasks = directory_list(AT_FDCWD, "/proc/self/task");
    if (!tasks) return true;
    for (struct dirent *task; (task = directory_next(tasks));) {
        char path[NAME_MAX + sizeof "/comm"], name[64];
        snprintf(path, sizeof path, "%s/comm", task->d_name);
        if (file_read(name, sizeof name, dirfd(tasks), path, NULL) < 0) continue;
        for (size_t i = 0; i < COUNT_OF(unjoined); i++)
            if (strcmp(name, unjoined[i]) == 0) return true;
    }
    return false;
}

/* A closed channel keeps gRPC running until its parts have wound down, which may take some polling. gRPC then does not
 * join its last threads, and each takes a global lock of Abseil's on its way out. */
static bool await_full_stop(uint64_t deadline_ns) {
    for (bool initialised; (initialised = grpc_is_initialized()) || has_grpc_thread();) {
        if (clock_monotonic_ns() > deadline_ns) return false;
        if (initialised) {
            start_grpc();
            runtime_poll();
            grpc_shutdown_blocking();
        }
        nanosleep(&(struct timespec){.tv_nsec = STOP_POLL_US * NS_PER_US}, NULL);
    }
    return true;
}

static void on_fork_prepare(void) {
    /* It never stops if the program uses gRPC for something else, and then only one fork should pay to find out. */
    static bool waited_in_vain;
    pthread_mutex_lock(&lock);
    if (unusable) return;
    int saved = errno;
    runtime_stop_if_idle();
    if (!running && unfit_for_fork)
        unfit_for_fork = waited_in_vain =
            !await_full_stop(waited_in_vain ? 0 : clock_monotonic_ns() + STOP_WAIT_MS * NS_PER_MS) || !poller_find();
    errno = saved;
}

static void on_fork_child(void) {
    int saved = errno;
    if (!unusable && (unfit_for_fork || !poller_renew())) {
        unusable = true;
        connections_disown_all();
    }
    errno = saved;
    pthread_mutex_unlock(&lock);
}

static void discard_log(gpr_log_func_args *line) {
    (void)line;
}

static void set_up(void) {
    if (!getenv("GRPC_VERBOSITY")) gpr_set_log_function(discard_log);
    setup_error = pthread_atfork(on_fork_prepare, runtime_unlock, on_fork_child);
}

void runtime_lock(void) {
    pthread_once(&once, set_up);
    pthread_mutex_lock(&lock);
}

void runtime_unlock(void) {
    pthread_mutex_unlock(&lock);
}

static void loop_destroy(struct rpc_loop *loop) {
    failover_fini(&loop->failover);
    grpc_completion_queue_destroy(loop->completions);
    free(loop);
}

/* Writes finish in order, so the oldest loop is the first to be free. */
static void reap_lingering_loops(uint64_t deadline_ns) {
    while (lingering_loops) {
        struct rpc_loop *loop = lingering_loops;
        while (loop->lingering) {
            struct rpc_step *step = rpc_loop_wait(loop, deadline_ns);
            if (!step) return;
            rpc_step_run(step);
        }
        DL_DELETE(lingering_loops, loop);
        loop_destroy(loop);
    }
}

void runtime_stop_if_idle(void) {
    if (!running || loops > 0) return;
    connections_close_all();
    reap_lingering_loops(clock_monotonic_ns() + LINGER_WAIT_MS * NS_PER_MS);
    if (lingering_loops) return;
    grpc_shutdown_blocking();
    running = false;
}

void runtime_block_signals(sigset_t *saved) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, saved);
}

int rpc_check_process(dsec_error *err) {
    if (!unusable) return 0;
    return error_set(err, -ECHILD,
                     "libdsec cannot be used in this process, which was forked while its parent had a call in progress "
                     "or a queue open: fork before those begin, or exec after forking");
}

int rpc_loop_new(struct rpc_loop **out, dsec_error *err) {
    pthread_once(&once, set_up);
    struct rpc_loop *loop = setup_error ? NULL : calloc(1, sizeof *loop);
    if (!loop) return error_set(err, -ENOMEM, "out of memory");
    runtime_lock();
    if (!running) start_grpc();
    running = unfit_for_fork = true;
    loops++;
    runtime_unlock();
    loop->completions = grpc_completion_queue_create_for_next(NULL);
    loop->failover.due_ns = RPC_FOREVER;
    *out = loop;
    return 0;
}

static gpr_timespec grpc_deadline(uint64_t deadline_ns) {
    if (deadline_ns == RPC_FOREVER) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
    uint64_t now_ns = clock_monotonic_ns();
    if (deadline_ns <= now_ns) return gpr_inf_past(GPR_CLOCK_MONOTONIC);
    /* gRPC's monotonic clock has an epoch of its own. */
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                        gpr_time_from_nanos((int64_t)(deadline_ns - now_ns), GPR_TIMESPAN));
}

struct rpc_step *rpc_loop_wait(struct rpc_loop *loop, uint64_t deadline_ns) {
    grpc_event event = grpc_completion_queue_next(loop->completions, grpc_deadline(deadline_ns), NULL);
    if (event.type != GRPC_OP_COMPLETE) return NULL;
    struct rpc_step *step = event.tag;
    HANDOFF_TAKE(step);
    step->succeeded = event.success;
    return step;
}

void rpc_loop_close(struct rpc_loop *loop) {
    loop->closed = true;
    failover_close(&loop->failover);
    if (loop->lingering) lingering_wake(loop->lingering);
    grpc_completion_queue_shutdown(loop->completions);
}

bool rpc_loop_is_over(const struct rpc_loop *loop) {
    return loop->closed && loop->streams == 0;
}

void rpc_loop_free(struct rpc_loop *loop) {
    runtime_lock();
    loops--;
    if (loop->lingering)
        DL_APPEND(lingering_loops, loop);
    else
        loop_destroy(loop);
    reap_lingering_loops(0);
    runtime_unlock();
}
