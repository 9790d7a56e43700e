/* dsec-agent: PID 1 of a sandbox. It handles no signal, so the kernel lets nothing inside send it one. */
#include "agent/channel.h"
#include "agent/exec.h"
#include "agent/link.h"
#include "agent/requests.h"
#include "agent/shell_jobs.h"
#include "agent/stdio_plan.h"
#include "base/log.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

static void on_child_signal(struct watch *watch, short ready) {
    (void)ready;
    struct signalfd_siginfo signal;
    if (read(watch->fd, &signal, sizeof signal) > 0) spawn_reap();
}

static int watch_children(dsec_error *err) {
    static struct watch watch;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    int fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (fd < 0) return error_errno(err, "watch for children");
    watch_start(&watch, fd, POLLIN, on_child_signal);
    return 0;
}

int main(void) {
    static const struct link_events events = {execs_announce_main, requests_handle, channels_drop_all};
    if (getpid() != 1) {
        log_error("dsec-agent is started by dsecd, as the first process of a sandbox");
        return 2;
    }
    prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_NAME, "dsec-agent");
    spawn_prepare(getenv(AGENT_KEY_VARIABLE));
    dsec_error err;
    if (watch_children(&err) < 0 || stdio_plan_prepare(&err) < 0 || shell_jobs_prepare(&err) < 0) {
        log_error("%s", err.message);
        return 1;
    }
    link_start(AGENT_FD_LISTENER, &events);
    for (;;) {
        loop_turn();
        requests_after_turn();
        link_flush(!channels_any_open());
    }
}
