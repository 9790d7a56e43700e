/* Long-lived helper programs of the daemon. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

struct process_streams {
    int in, out, log; /* `out` may be -1, for /dev/null */
};

/* Starts a program, found on PATH, in a session of its own, with default signals and no other descriptors than these.
 * Returns its pid. */
pid_t process_spawn(char *const argv[], char *const env[], struct process_streams streams, dsec_error *err);
/* The same, with a bare environment. Its stdin and stdout are one end of a Unix socket of the given type, and its
 * stderr is ours. */
pid_t process_start(int *socket_fd, char *const argv[], int socket_type, dsec_error *err);
/* Kills and reaps it. */
void process_stop(pid_t pid);
