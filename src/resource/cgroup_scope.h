/* Under systemd, cgroups belong to it unless it delegates them, and it removes a delegated scope as soon as that holds
 * no process. The anchor is a process that does nothing but stay in ours for as long as the daemon runs. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

struct anchor {
    pid_t pid; /* 0 if there is none */
    int fd;    /* it exits when this closes */
};

bool scope_is_needed(void);
/* Starts an anchor in a new scope named after `name`, or where the daemon is if `name` is NULL. */
int anchor_start(struct anchor *out, const char *name, dsec_error *err);
void anchor_stop(struct anchor *anchor);
/* Removes the scope that anchor_start made for the cgroup that was at `path`, if it is still there. */
void scope_remove(const char *path);
