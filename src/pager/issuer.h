/* The thread that issued a read. Others that wait for the same page issue their own read if this one fails, so the
 * failure of a read reaches its issuer alone. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

enum issuer_state {
    ISSUER_UNKNOWN, /* or a kernel thread, which reads for others, as a loop device's does */
    ISSUER_LIVES,
    ISSUER_GONE, /* or being killed */
};

/* From the text of /proc/PID/status. */
enum issuer_state issuer_state_from(const char *status);
enum issuer_state issuer_state(pid_t pid);
/* Its PID namespace, of which each sandbox has exactly one. 0 if it is gone or in ours, as kernel threads are. */
uint64_t issuer_sandbox(pid_t pid);
