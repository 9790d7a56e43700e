#include "baseline.h"

#include "bench.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* bench/run prepares RUNTIME/true and RUNTIME/sleep, and gives /run a tmpfs for the runtimes' own state. */
struct names {
    char bundle[64], container[64];
};

static struct names names_of(const char *runtime, const char *command, int number) {
    struct names names;
    snprintf(names.bundle, sizeof names.bundle, "%s/%s", runtime, command);
    snprintf(names.container, sizeof names.container, "dsec-bench-%d-%s-%s-%d", getpid(), runtime, command, number);
    return names;
}

pid_t baseline_start(const char *const *argv, int output_fd) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (output_fd >= 0) posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    pid_t pid;
    int failure = posix_spawnp(&pid, argv[0], &actions, NULL, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure) die("start %s: %s", argv[0], strerror(failure));
    return pid;
}

pid_t baseline_start_container(const char *runtime) {
    static int number;
    struct names names = names_of(runtime, "true", number++);
    return baseline_start((const char *[]){runtime, "run", "--bundle", names.bundle, names.container, NULL}, -1);
}

void baseline_wait(pid_t pid) {
    int status;
    if (waitpid(pid, &status, 0) < 0 || status != 0) die("a baseline command failed");
}

void baseline_run(const char *const *argv) {
    baseline_wait(baseline_start(argv, -1));
}

void baseline_start_sleeper(const char *runtime, int number) {
    struct names names = names_of(runtime, "sleep", number);
    baseline_run((const char *[]){runtime, "run", "--detach", "--bundle", names.bundle, names.container, NULL});
}

void baseline_exec_true(const char *runtime, int number) {
    baseline_run((const char *[]){runtime, "exec", names_of(runtime, "sleep", number).container, "/bin/true", NULL});
}

void baseline_delete_sleeper(const char *runtime, int number) {
    baseline_run((const char *[]){runtime, "delete", "--force", names_of(runtime, "sleep", number).container, NULL});
}
