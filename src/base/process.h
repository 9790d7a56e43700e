/* Long-lived helper programs of the daemon. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Starts a program, found on PATH, in a session of its own and with default signals. Its stdin and stdout are one end
 * of a Unix socket of the given type, its stderr is ours, and it has no other descriptor. Returns its pid. */
pid_t process_start(int *socket_fd, char *const argv[], int socket_type, dsec_error *err);
/* Kills and reaps it. */
void process_stop(pid_t pid);
