/* Which of a shell's processes belong to which of its commands. They share one leaf, because moving the shell to a
 * fresh one for each command would take a lock that waits for an RCU grace period, some milliseconds.
 *
 * So the processes are listed as each command begins. One that is not listed belongs with its nearest listed ancestor
 * other than the shell, or else to the latest command. */
#pragma once

#include "agent/leaf.h"

struct shell_jobs;

/* Call once, before any workload runs. */
int shell_jobs_prepare(dsec_error *err);

struct shell_jobs *shell_jobs_new(struct leaf *take_leaf);
void shell_jobs_set_shell(struct shell_jobs *jobs, pid_t shell);
/* The shell has ended. Its processes go on, and can still be killed by command. Accepts NULL. */
void shell_jobs_release(struct shell_jobs *jobs);

void shell_jobs_begin(struct shell_jobs *jobs, uint64_t exec_id);
/* Signals the latest command's processes, the shell apart. Returns how many there were. */
size_t shell_jobs_signal(const struct shell_jobs *jobs, int signal);
/* Kills what a command of any shell left running. */
void shell_jobs_kill_leftovers(uint64_t exec_id);
/* Whether the shell's process goes by another name than this. */
bool shell_jobs_is_renamed(const struct shell_jobs *jobs, const char *name);
