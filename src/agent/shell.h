/* Named shells that keep their state from one command to the next. */
#pragma once

#include "agent/exec.h"

/* Whether a command with these settings can go to the named shell now. It may adjust the request's flags to those of
 * the shell. */
int shell_admit(struct wire_exec *request, const char *name, const struct settings *settings, dsec_error *err);
/* After shell_admit. Starts the shell if need be. Every outcome becomes the exec's result. */
void shell_run(struct exec *exec, const struct settings *settings, struct wire_size size, const char *text);
/* Signals the command that the shell is running, if any. */
int shell_signal(const char *name, int signal, dsec_error *err);
/* Answers on the channel once the shell and all its processes have gone. */
int shell_close(const char *name, uint32_t channel, dsec_error *err);
