/* dsec-keeper: holds the session and starts the pager again whenever it dies, with or without a daemon. */
#include "base/log.h"
#include "pager/helper.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns when the process has ended, or, without one, when the time is up. */
static void hand_out_until(const struct session *session, int pidfd, int timeout_ms) {
    struct pollfd watched[] = {{pidfd, POLLIN}, {session->fds[SESSION_LISTENER], POLLIN}};
    while (poll(watched, COUNT_OF(watched), timeout_ms) != 0 && !watched[0].revents) session_hand_out(session);
}

/* Returns whether it ended because the daemon told it to. */
static bool run_pager(struct helper *pager, const struct session *session, char **argv) {
    dsec_error err;
    if (helper_start(pager, argv, session, STDERR_FILENO, NULL, &err) < 0) {
        log_error("%s", err.message);
        return false;
    }
    hand_out_until(session, pager->pidfd, -1);
    int status = helper_reap(pager);
    if (WIFSIGNALED(status))
        log_warning("the pager died of signal %d", WTERMSIG(status));
    else if (status != 0)
        log_warning("the pager exited with status %d", WEXITSTATUS(status));
    return status == 0;
}

int main(int argc, char **argv) {
    static struct session session;
    dsec_error err;
    if (helper_enter(&session, argc, argv, ROLE_KEEPER, &err) < 0) {
        log_error("dsec-keeper: %s", err.message);
        return 1;
    }
    argv[0] = argv[ARG_PAGER_PATH];
    struct helper pager = {0};
    session_note_absence(&session);
    while (!run_pager(&pager, &session, argv)) {
        session_note_absence(&session);
        session_nudge(&session);
        if (session_is_aborted(&session)) return 1;
        hand_out_until(&session, -1, helper_back_off_ms(&pager));
    }
    return 0;
}
