#include "oci/login_helper.h"

#include "base/buffer.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Long enough for a person to unlock a keychain. */
enum { ANSWER_WITHIN_S = 120, ANSWER_MAX = 64 * KIB };

/* What the helpers' library prints for a server that it has no login for. */
#define NOT_FOUND "credentials not found in native keychain"

static pid_t start(int *answer_fd, char *program, const char *server, dsec_error *err) {
    int question[2], answer[2];
    if (pipe2(question, O_CLOEXEC) < 0) return error_errno(err, "start %s", program);
    AUTO_FD int stdin_fd = question[0];
    AUTO_FD int question_fd = question[1];
    /* Written before the helper starts, so that one which reads nothing cannot cause a SIGPIPE. */
    if (fd_write_all(question_fd, server, strlen(server)) < 0 || pipe2(answer, O_CLOEXEC) < 0)
        return error_errno(err, "start %s", program);
    AUTO_FD int read_fd = answer[0];
    AUTO_FD int stdout_fd = answer[1];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, stdin_fd, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, stdout_fd, STDOUT_FILENO);
    pid_t pid;
    int failure = posix_spawnp(&pid, program, &actions, NULL, (char *const[]){program, "get", NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    errno = failure;
    if (failure) return error_errno(err, "start %s", program);
    *answer_fd = fd_move(&read_fd);
    return pid;
}

static int read_answer(struct buffer *out, int fd, const char *program, dsec_error *err) {
    uint64_t deadline = clock_monotonic_ns() + ANSWER_WITHIN_S * NS_PER_S;
    while (buffer_size(out) <= ANSWER_MAX) {
        uint64_t now = clock_monotonic_ns();
        if (fd_await(fd, POLLIN, now < deadline ? (int)((deadline - now) / NS_PER_MS) : 0) < 0)
            return error_errno(err, "wait %d s for %s", ANSWER_WITHIN_S, program);
        ssize_t size = TEMP_FAILURE_RETRY(read(fd, buffer_reserve(out, PIPE_BUF), PIPE_BUF));
        if (size <= 0) return size < 0 ? error_errno(err, "read from %s", program) : 0;
        buffer_commit(out, (size_t)size);
    }
    return error_set(err, -E2BIG, "%s wrote more than %d bytes", program, ANSWER_MAX);
}

int login_helper_ask(json_t **out, const char *name, const char *server, dsec_error *err) {
    char program[NAME_MAX + 1];
    if (strchr(name, '/') || snprintf(program, sizeof program, "docker-credential-%s", name) > NAME_MAX)
        return error_set(err, -EINVAL, "\"%.100s\" is not the name of a credential helper", name);
    *out = NULL;
    AUTO_FD int fd = -1;
    pid_t pid = start(&fd, program, server, err);
    /* A file copied from a desktop names a helper that a server lacks, which should not stop public pulls. */
    if (pid < 0) return pid == -ENOENT ? 0 : pid;
    AUTO_BUFFER struct buffer answer = {0};
    int code = read_answer(&answer, fd, program, err), status = 0;
    if (code < 0) {
        process_stop(pid);
        return code;
    }
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    AUTO_FREE char *text = must_copy(buffer_data(&answer), buffer_size(&answer));
    if (strstr(text, NOT_FOUND)) return 0;
    if (status == 0) return json_parse(out, text, buffer_size(&answer), "the credential helper's answer", err);
    /* Helpers print their errors to stdout. An answer, which would hold a secret, is not repeated. */
    text[strcspn(text, "{\r\n")] = '\0';
    text_scrub(text);
    return error_set(err, -EACCES, "%s failed for %s%s%.200s", program, server, *text ? ": " : "", text);
}
