#include "backends/fncall/steward/init.h"

#include "agent/spawn.h"
#include "backends/fncall/forker.h"
#include "base/fd.h"
#include "base/memory.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define INIT_NAME "dsec-init"

enum { CONTROL_FD = 3, CHILD_SOCKET_FD = 3 };

__attribute__((format(printf, 2, 3))) static void say(int socket_fd, const char *format, ...) {
    char text[sizeof(dsec_error) + 32];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fd_send(socket_fd, text, strlen(text), NULL, 0);
}

static int settle(const struct user *user) {
    sigset_t none;
    sigemptyset(&none);
    if (sigprocmask(SIG_SETMASK, &none, NULL) < 0 || fcntl(CHILD_SOCKET_FD, F_SETFD, FD_CLOEXEC) < 0 ||
        chroot("/..") < 0 || chdir(WORKER_CWD) < 0 || setsid() < 0 || setgroups(user->group_count, user->groups) < 0 ||
        setresgid(user->gid, user->gid, user->gid) < 0)
        return -1;
    return setresuid(user->uid, user->uid, user->uid);
}

static char **receive_arguments(void) {
    char *message = must_calloc(FORKER_MESSAGE_MAX + 1, 1);
    ssize_t size = recv(CHILD_SOCKET_FD, message, FORKER_MESSAGE_MAX, 0);
    if (size <= 2) _exit(1);
    char **argv = must_calloc((size_t)size, sizeof *argv), **next = argv;
    for (char *word = message + strlen("go"); word < message + size; word += strlen(word) + 1) *next++ = word;
    return argv;
}

static _Noreturn void run_child(const int *fds, const struct user *user, char *const *env) {
    if (fd_keep_only((const int[]){fds[1], fds[2], fds[3], fds[0]}, 4) < 0) _exit(1);
    if (settle(user) < 0) {
        say(CHILD_SOCKET_FD, "failed %d enter the root: %s", errno, strerror(errno));
        _exit(1);
    }
    say(CHILD_SOCKET_FD, "ready");
    struct spawn_failure failure;
    spawn_exec(&failure, receive_arguments(), env);
    say(CHILD_SOCKET_FD, "failed %d %s", -failure.error.code, failure.error.message);
    _exit(1);
}

/* Returns the child, or -1 after answering for it, or 0 at end of file. */
static pid_t serve_request(const struct user *user, char *const *env) {
    char request[8];
    int fds[FD_PASS_MAX];
    size_t count = 0;
    if (fd_receive(CONTROL_FD, request, sizeof request, fds, &count) <= 0) return 0;
    errno = EMFILE;
    pid_t pid = count == 4 ? fork() : -1;
    if (pid == 0) run_child(fds, user, env);
    if (pid < 0) say(CONTROL_FD, "failed %d fork: %s", errno, strerror(errno));
    while (count > 0) fd_close(&fds[--count]);
    return pid;
}

static void reap(pid_t *child) {
    int status;
    struct rusage usage;
    for (pid_t pid; (pid = wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0;) {
        if (WIFSTOPPED(status)) spawn_stop_tracing(pid, status);
        if (WIFSTOPPED(status) || pid != *child) continue;
        *child = 0;
        say(CONTROL_FD, "exit %d %ld", status, usage.ru_maxrss);
    }
}

static int prepare(int control_fd) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    if (fd_keep_only((const int[]){0, 0, 0, control_fd}, CONTROL_FD + 1) < 0 || prctl(PR_SET_NAME, INIT_NAME) < 0 ||
        prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN) < 0 || prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE) < 0 ||
        sigprocmask(SIG_SETMASK, &signals, NULL) < 0)
        return -1;
    /* What ps shows, which would otherwise be a path of the host. */
    strncpy(program_invocation_name, INIT_NAME, strlen(program_invocation_name));
    AUTO_FD int namespace_fd = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
    if (namespace_fd < 0 || fd_send(CONTROL_FD, "", 1, &namespace_fd, 1) < 0) return -1;
    return signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
}

_Noreturn void init_run(int control_fd, const struct user *user) {
    struct pollfd fds[] = {{CONTROL_FD, POLLIN}, {prepare(control_fd), POLLIN}};
    if (fds[1].fd < 0) _exit(1);
    char **env = settings_environment(&(struct settings){0}, user->home, false);
    for (pid_t child = 0;;) {
        if (poll(fds, COUNT_OF(fds), -1) < 0) continue;
        struct signalfd_siginfo signal;
        if (fds[1].revents && read(fds[1].fd, &signal, sizeof signal) > 0) reap(&child);
        if (fds[0].revents && (child = serve_request(user, env)) == 0) fd_close(&fds[0].fd);
    }
}
