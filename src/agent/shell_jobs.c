#include "agent/shell_jobs.h"

#include "base/file.h"
#include "base/memory.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

/* Bounds the walk through a chain of processes that the workload may still be lengthening. */
enum { ANCESTORS_MAX = 64 };

static int proc_fd = -1;

int shell_jobs_prepare(dsec_error *err) {
    proc_fd = open("/proc", O_PATH | O_CLOEXEC);
    return proc_fd < 0 ? error_errno(err, "open /proc") : 0;
}

static int compare_pids(const void *left, const void *right) {
    return *(const pid_t *)left - *(const pid_t *)right;
}

void shell_jobs_mark(struct shell_jobs *jobs, const struct leaf *leaf) {
    free(jobs->earlier);
    jobs->earlier_count = leaf_processes(&jobs->earlier, leaf);
    qsort(jobs->earlier, jobs->earlier_count, sizeof *jobs->earlier, compare_pids);
}

static pid_t parent_of(pid_t pid) {
    char path[32], text[1024];
    snprintf(path, sizeof path, "%d/stat", pid);
    if (file_read(text, sizeof text, proc_fd, path, NULL) < 0) return 0;
    /* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
    const char *name_end = strrchr(text, ')');
    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

static bool is_earlier(const struct shell_jobs *jobs, pid_t pid, pid_t shell) {
    for (int step = 0; step < ANCESTORS_MAX && pid > 1 && pid != shell; step++, pid = parent_of(pid))
        if (bsearch(&pid, jobs->earlier, jobs->earlier_count, sizeof pid, compare_pids)) return true;
    return false;
}

size_t shell_jobs_signal(const struct shell_jobs *jobs, const struct leaf *leaf, pid_t shell, int signal) {
    AUTO_FREE pid_t *pids = NULL;
    size_t count = leaf_processes(&pids, leaf), own = 0;
    for (size_t i = 0; i < count; i++)
        if (pids[i] != shell && !is_earlier(jobs, pids[i], shell)) pids[own++] = pids[i];
    for (size_t i = 0; i < own; i++) kill(pids[i], signal);
    return own;
}

bool shell_jobs_is_renamed(pid_t shell, const char *name) {
    char path[32], text[64];
    snprintf(path, sizeof path, "%d/comm", shell);
    ssize_t size = file_read(text, sizeof text, proc_fd, path, NULL);
    if (size <= 0) return false;
    text[size - 1] = '\0';
    return strcmp(text, name) != 0;
}

void shell_jobs_fini(struct shell_jobs *jobs) {
    free(jobs->earlier);
    *jobs = (struct shell_jobs){0};
}
