#include "pager/helper.h"

#include "base/fd.h"
#include "base/process.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define SETTLED_NS (5 * NS_PER_S)
enum { FREE_RESTARTS = 3, BACK_OFF_FIRST_MS = 50, BACK_OFF_DOUBLINGS = 5 };

int helper_start(struct helper *helper, char *const argv[], const struct session *session, int log_fd,
                 const struct pager_home *home, dsec_error *err) {
    helper->started_ns = clock_monotonic_ns();
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) return error_errno(err, "make a socket");
    AUTO_FD int ours = ends[0];
    AUTO_FD int theirs = ends[1];
    pid_t pid = process_spawn(argv, environ, (struct process_streams){theirs, -1, log_fd}, err);
    if (pid < 0) return pid;
    AUTO_FD int pidfd = pidfd_open(pid, 0);
    int code = pidfd < 0 ? error_errno(err, "watch %s", argv[0]) : 0;
    if (code == 0 && home) code = home->place(home->context, pid, err);
    if (code == 0 && session_send(session, ours) < 0) code = error_errno(err, "reach %s", argv[0]);
    if (code < 0) {
        process_stop(pid);
        return code;
    }
    helper->pid = pid;
    helper->pidfd = fd_move(&pidfd);
    return home ? home->sweep(home->context, pid, err) : 0;
}

int helper_reap(struct helper *helper) {
    int status = 0;
    if (!helper->pid) return status;
    pidfd_send_signal(helper->pidfd, SIGKILL, NULL, 0);
    TEMP_FAILURE_RETRY(waitpid(helper->pid, &status, 0));
    fd_close(&helper->pidfd);
    helper->pid = 0;
    return status;
}

int helper_back_off_ms(struct helper *helper) {
    helper->early_deaths = clock_monotonic_ns() - helper->started_ns < SETTLED_NS ? helper->early_deaths + 1 : 0;
    if (helper->early_deaths <= FREE_RESTARTS) return 0;
    uint32_t doublings = helper->early_deaths - FREE_RESTARTS - 1;
    return BACK_OFF_FIRST_MS << (doublings < BACK_OFF_DOUBLINGS ? doublings : BACK_OFF_DOUBLINGS);
}

int helper_enter(struct session *session, int argc, char **argv, enum session_role role, dsec_error *err) {
    if (argc != ARG_COUNT) return error_set(err, -EINVAL, "only dsecd starts this program");
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (session_init(session, argv[ARG_STATE_DIR], err) < 0 || session_receive(session, STDIN_FILENO, err) < 0)
        return error_code(err);
    /* The socket closes when the sweep is over, which would otherwise take the new keeper's pager for an old one. */
    TEMP_FAILURE_RETRY(read(STDIN_FILENO, &(char){0}, 1));
    return session_claim(session, role, err);
}
