/* The keeper and the pager as child processes. Each starts with a socket for stdin, and does nothing until the session
 * arrives on it. */
#pragma once

#include "pager/session.h"

/* Both programs take the same arguments. */
enum { ARG_PAGER_PATH = 1, ARG_STATE_DIR, ARG_STORE_URL, ARG_CACHE_BYTES, ARG_COUNT };

struct helper {
    pid_t pid; /* 0 if there is none */
    int pidfd;
    uint64_t started_ns;
    uint32_t early_deaths; /* in a row */
};

/* It gets our environment, a session of its own and `log_fd` for stderr. With a `home`, it replaces all who are there.
 */
int helper_start(struct helper *helper, char *const argv[], const struct session *session, int log_fd,
                 const struct pager_home *home, dsec_error *err);
/* Kills it if it lives, and returns its wait status. */
int helper_reap(struct helper *helper);
/* How long to wait before the next start, after a death or a failure to start. */
int helper_back_off_ms(struct helper *helper);

/* The start of a helper's main function. */
int helper_enter(struct session *session, int argc, char **argv, enum session_role role, dsec_error *err);
