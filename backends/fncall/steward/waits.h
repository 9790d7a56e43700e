/* How long a step's first thread has wanted a processor without having one. The cgroup's pressure figures undercount
 * that for a thread that changes processors, and miss what a hypervisor takes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* What the kernel says of the thread; zeroed once it has gone. */
struct thread_sample {
    bool is_runnable;
    uint64_t sleep_count, queued_ns;
};

struct thread_waits {
    struct thread_sample last;
    uint64_t wall_ns, cpu_ns; /* of the whole step, at the last sample */
    int64_t total_ns;
};

struct thread_sample thread_sample(int proc_fd, pid_t pid);
/* For a thread that is about to be woken. */
struct thread_waits thread_waits_begin(struct thread_sample sample);
/* `held_ns` is how long it may have slept since the last sample through the node's doing. */
void thread_waits_add(struct thread_waits *waits, struct thread_sample sample, uint64_t held_ns, uint64_t wall_ns,
                      uint64_t cpu_ns);

static inline uint64_t thread_waits_total_ns(const struct thread_waits *waits) {
    return waits->total_ns > 0 ? (uint64_t)waits->total_ns : 0;
}
