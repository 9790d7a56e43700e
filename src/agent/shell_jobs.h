/* Which of a shell's processes belong to its current command. They share one leaf, because moving the shell to a
 * fresh one for each command would take a lock that waits for an RCU grace period, some milliseconds. */
#pragma once

#include "agent/leaf.h"

struct shell_jobs {
    pid_t *earlier; /* what was already running when the command began */
    size_t earlier_count;
};

/* Call once, before any workload runs. */
int shell_jobs_prepare(dsec_error *err);

void shell_jobs_mark(struct shell_jobs *jobs, const struct leaf *leaf);
/* Signals each process that neither was running at the mark nor descends from one that was, the shell apart.
 * Returns how many there were. */
size_t shell_jobs_signal(const struct shell_jobs *jobs, const struct leaf *leaf, pid_t shell, int signal);
/* Whether the process goes by another name than this. */
bool shell_jobs_is_renamed(pid_t shell, const char *name);
void shell_jobs_fini(struct shell_jobs *jobs);
