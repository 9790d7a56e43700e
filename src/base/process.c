#include "base/process.h"

#include "base/fd.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

pid_t process_spawn(char *const argv[], char *const env[], struct process_streams streams, dsec_error *err) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, streams.in, STDIN_FILENO);
    if (streams.out >= 0)
        posix_spawn_file_actions_adddup2(&actions, streams.out, STDOUT_FILENO);
    else
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    if (streams.log != STDERR_FILENO) posix_spawn_file_actions_adddup2(&actions, streams.log, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);

    pid_t pid;
    int failure = posix_spawnp(&pid, argv[0], &actions, &attributes, argv, env);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = failure;
    return failure ? error_errno(err, "start %s", argv[0]) : pid;
}

pid_t process_start(int *socket_fd, char *const argv[], int socket_type, dsec_error *err) {
    int ends[2];
    if (socketpair(AF_UNIX, socket_type | SOCK_CLOEXEC, 0, ends) < 0) return error_errno(err, "start %s", argv[0]);
    AUTO_FD int ours = ends[0];
    AUTO_FD int theirs = ends[1];
    /* The daemon's environment may hold secrets, and the launcher's memory becomes every agent's. */
    char path[] = "PATH=/usr/sbin:/usr/bin:/sbin:/bin";
    pid_t pid =
        process_spawn(argv, (char *const[]){path, NULL}, (struct process_streams){theirs, theirs, STDERR_FILENO}, err);
    if (pid > 0) *socket_fd = fd_move(&ours);
    return pid;
}

void process_stop(pid_t pid) {
    kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}
