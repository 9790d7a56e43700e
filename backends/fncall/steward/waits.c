#include "backends/fncall/steward/waits.h"

#include "agent/schedstat.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

struct thread_sample thread_sample(int proc_fd, pid_t pid) {
    char path[32], text[8 * KIB];
    snprintf(path, sizeof path, "%d/status", pid);
    if (file_read(text, sizeof text, proc_fd, path, NULL) < 0) return (struct thread_sample){0};
    return (struct thread_sample){strstr(text, "\nState:\tR"), text_statistic(text, "voluntary_ctxt_switches:\t"),
                                  schedstat_read(proc_fd, pid).queued_ns};
}

struct thread_waits thread_waits_begin(struct thread_sample sample) {
    /* One that is runnable has yet to go to sleep. */
    return (struct thread_waits){{true, sample.sleep_count + sample.is_runnable, sample.queued_ns}};
}

/* If the thread never slept, all the time in which the step did not run was a wait. That can be negative for one
 * sample, since CPU time lags by up to a tick. Otherwise only the waits that have ended are known. Either way, those
 * for the step's own other threads do not count. */
void thread_waits_add(struct thread_waits *waits, struct thread_sample sample, uint64_t held_ns, uint64_t wall_ns,
                      uint64_t cpu_ns) {
    int64_t not_run_ns = (int64_t)(wall_ns - waits->wall_ns) - (int64_t)(cpu_ns - waits->cpu_ns);
    int64_t queued_ns = (int64_t)(sample.queued_ns - waits->last.queued_ns + held_ns);
    bool never_slept = waits->last.is_runnable && sample.is_runnable && sample.sleep_count == waits->last.sleep_count;
    int64_t waited_ns = never_slept ? not_run_ns : MAX(MIN(queued_ns, not_run_ns), 0);
    *waits = (struct thread_waits){sample, wall_ns, cpu_ns, waits->total_ns + waited_ns};
}
