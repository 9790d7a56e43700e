/* How a shell is started and what is typed at it.
 *
 * The shell is interactive but has no terminal of its own: it reads our lines from a pipe, and its prompts go to
 * /dev/null. Being interactive, it survives syntax errors and abandons a command on SIGINT. Each command is evaluated
 * from a file that the shell sources, with the real stdin, stdout and stderr; sourcing also silences bash's job
 * notices. The shell reports on a pipe of its own, so no marker is ever mixed into the output:
 *
 *   "s"           written before the shell starts, if it is not bash
 *   "r"           the command is running
 *   "N STATUS"    the answer to probe N, which the shell reads only when it has nothing else to do */
#pragma once

#include "agent/spawn.h"

/* The order of the descriptors in a shell's spawn_plan. */
enum shell_fd {
    SHELL_FD_LINES,
    SHELL_FD_PROMPT_OUT,
    SHELL_FD_PROMPT_ERROR,
    SHELL_FD_STDIN,
    SHELL_FD_STDOUT,
    SHELL_FD_STDERR,
    SHELL_FD_SCRIPT,
    SHELL_FD_REPORTS,
    SHELL_FD_COUNT,
};

/* Makes the shell abandon its command once the process that it waits for has died. A plain SIGINT does not, if that
 * process dies of another signal. */
enum { SHELL_ABANDON_SIGNAL = 64 };

/* A spawn_plan's `run`: bash if the image has it, else sh. */
void shell_script_run(struct spawn_failure *failure, char *const *env, const void *argument);

/* These append to `out`. */
void shell_script_setup(struct buffer *out, bool bash);
void shell_script_file(struct buffer *out, bool bash, const char *text, int last_status);
void shell_script_source(struct buffer *out, bool bash);
void shell_script_probe(struct buffer *out, bool bash, uint64_t number);
