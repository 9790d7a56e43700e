#include "image/erofs_build.h"

#include "base/fd.h"
#include "base/room.h"
#include "base/text.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ABANDON_CHECK_MS = 100, COMPLAINT_MAX = 300 };

/* Returns an errno value, as posix_spawn does. */
static int spawn(pid_t *pid, int dir_fd, const char *file, const char *tree, int stderr_fd) {
    const char *argv[] = {"mkfs.erofs", "--quiet", "--preserve-mtime", "-U00000000-0000-4000-8000-000000000000", file,
                          tree,         NULL};
    /* Before 1.8 the only way to fix the build time without giving it to every file is this variable, which lowers
     * later times to its own. So it is far ahead: the year 2514. */
    const char *envp[] = {"SOURCE_DATE_EPOCH=17179869184", NULL};
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_init(&attributes);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int failure = posix_spawn_file_actions_addfchdir_np(&actions, dir_fd);
    if (!failure) failure = posix_spawn_file_actions_adddup2(&actions, stderr_fd, STDERR_FILENO);
    if (!failure) failure = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!failure) failure = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    if (!failure) failure = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    if (!failure) failure = posix_spawnp(pid, argv[0], &actions, &attributes, (char **)argv, (char **)envp);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

/* Keeps the start of what the program says, as one line, until it closes its stderr or the import is abandoned. */
static void read_complaint(char complaint[COMPLAINT_MAX], int fd, const atomic_bool *abandoned) {
    size_t used = 0;
    while (!*abandoned) {
        char block[1024];
        if (fd_await(fd, POLLIN, ABANDON_CHECK_MS) < 0) continue;
        ssize_t n = TEMP_FAILURE_RETRY(read(fd, block, sizeof block));
        if (n <= 0) break;
        for (ssize_t i = 0; i < n && used < COMPLAINT_MAX - 1; i++)
            complaint[used++] = (char)((unsigned char)block[i] < ' ' ? ' ' : block[i]);
    }
    while (used > 0 && complaint[used - 1] == ' ') used--;
    complaint[used] = '\0';
    text_scrub(complaint);
}

int erofs_build(int dir_fd, const char *file, const char *tree, const atomic_bool *abandoned, dsec_error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) return error_errno(err, "make a pipe for mkfs.erofs");
    AUTO_FD int read_fd = ends[0];
    pid_t pid = 0;
    errno = spawn(&pid, dir_fd, file, tree, ends[1]);
    fd_close(&ends[1]);
    if (errno == ENOENT)
        return error_set(err, -ENOTSUP, "mkfs.erofs is not on the daemon's PATH; install the package erofs-utils");
    if (errno) return error_errno(err, "start mkfs.erofs");

    char complaint[COMPLAINT_MAX];
    read_complaint(complaint, read_fd, abandoned);
    if (*abandoned) kill(pid, SIGKILL);
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0) return error_errno(err, "wait for mkfs.erofs");
    if (*abandoned) return error_set(err, -ECANCELED, "the import was abandoned");
    /* Even after a success: version 1.5 ignores some failed writes. */
    int code = room_check(dir_fd, 0, err);
    if (code < 0) return code;
    if (WIFSIGNALED(status))
        return error_set(err, -EIO, "mkfs.erofs died of signal %d: %s", WTERMSIG(status), complaint);
    if (WEXITSTATUS(status) != 0) return error_set(err, -EIO, "mkfs.erofs failed: %s", complaint);
    return 0;
}
