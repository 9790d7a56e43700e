#include "agent/shell_jobs.h"

#include "base/file.h"
#include "base/memory.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <utlist.h>

/* These bound the pursuit of processes that the workload may still be multiplying. */
enum { ANCESTORS_MAX = 64, STOP_ROUNDS_MAX = 16 };

struct job {
    pid_t pid; /* first, for compare_pids */
    uint64_t exec_id;
};

struct shell_jobs {
    struct leaf *leaf;
    pid_t shell;
    bool released;
    uint64_t latest_id;
    struct job *listed; /* as the latest command began, by pid */
    size_t listed_count;
    struct shell_jobs *prev, *next;
};

static struct shell_jobs *all_jobs;
static int proc_fd = -1;

int shell_jobs_prepare(dsec_error *err) {
    proc_fd = open("/proc", O_PATH | O_CLOEXEC);
    return proc_fd < 0 ? error_errno(err, "open /proc") : 0;
}

static void forget_the_gone(void) {
    struct shell_jobs *jobs, *next;
    DL_FOREACH_SAFE (all_jobs, jobs, next) {
        if (!jobs->released || !leaf_is_empty(jobs->leaf)) continue;
        DL_DELETE(all_jobs, jobs);
        leaf_release(jobs->leaf);
        free(jobs->listed);
        free(jobs);
    }
}

struct shell_jobs *shell_jobs_new(struct leaf *take_leaf) {
    struct shell_jobs *jobs = must_new(struct shell_jobs);
    jobs->leaf = take_leaf;
    DL_APPEND(all_jobs, jobs);
    return jobs;
}

void shell_jobs_set_shell(struct shell_jobs *jobs, pid_t shell) {
    jobs->shell = shell;
}

void shell_jobs_release(struct shell_jobs *jobs) {
    if (!jobs) return;
    jobs->released = true;
    jobs->shell = 0;
    forget_the_gone();
}

static int compare_pids(const void *left, const void *right) {
    return *(const pid_t *)left - *(const pid_t *)right;
}

static pid_t parent_of(pid_t pid) {
    char path[32], text[1024];
    snprintf(path, sizeof path, "%d/stat", pid);
    if (file_read(text, sizeof text, proc_fd, path, NULL) < 0) return 0;
    /* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
    const char *name_end = strrchr(text, ')');
    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

/* 0 for the shell itself. */
static uint64_t owner_of(const struct shell_jobs *jobs, pid_t pid) {
    if (pid == jobs->shell) return 0;
    for (int step = 0; jobs->listed && step < ANCESTORS_MAX && pid > 1 && pid != jobs->shell;
         step++, pid = parent_of(pid)) {
        const struct job *job = bsearch(&pid, jobs->listed, jobs->listed_count, sizeof *job, compare_pids);
        if (job) return job->exec_id;
    }
    return jobs->latest_id;
}

void shell_jobs_begin(struct shell_jobs *jobs, uint64_t exec_id) {
    AUTO_FREE pid_t *pids = NULL;
    size_t count = leaf_processes(&pids, jobs->leaf);
    qsort(pids, count, sizeof *pids, compare_pids);
    struct job *listed = must_calloc(count, sizeof *listed);
    for (size_t i = 0; i < count; i++) listed[i] = (struct job){pids[i], owner_of(jobs, pids[i])};
    free(jobs->listed);
    jobs->listed = listed;
    jobs->listed_count = count;
    jobs->latest_id = exec_id;
}

struct signaled {
    size_t count;
    uint64_t pid_sum; /* tells one set from another of the same size */
};

/* All are found before any is signalled, since a process loses its ancestors when they die. */
static struct signaled signal_owned(const struct shell_jobs *jobs, uint64_t exec_id, int signal) {
    AUTO_FREE pid_t *pids = NULL;
    size_t count = leaf_processes(&pids, jobs->leaf);
    struct signaled own = {0};
    for (size_t i = 0; i < count; i++)
        if (owner_of(jobs, pids[i]) == exec_id) pids[own.count++] = pids[i];
    for (size_t i = 0; i < own.count; i++) {
        kill(pids[i], signal);
        own.pid_sum += (uint64_t)pids[i];
    }
    return own;
}

size_t shell_jobs_signal(const struct shell_jobs *jobs, int signal) {
    return signal_owned(jobs, jobs->latest_id, signal).count;
}

/* They are stopped first: a child forked during the killing would be an orphan, and pass for a later command's. */
void shell_jobs_kill_leftovers(uint64_t exec_id) {
    const struct shell_jobs *jobs;
    DL_FOREACH (all_jobs, jobs) {
        struct signaled stopped = {0};
        for (int round = 0; round < STOP_ROUNDS_MAX; round++) {
            struct signaled earlier = stopped;
            stopped = signal_owned(jobs, exec_id, SIGSTOP);
            if (stopped.count == earlier.count && stopped.pid_sum == earlier.pid_sum) break;
        }
        if (stopped.count > 0) signal_owned(jobs, exec_id, SIGKILL);
    }
}

bool shell_jobs_is_renamed(const struct shell_jobs *jobs, const char *name) {
    char path[32], text[64];
    snprintf(path, sizeof path, "%d/comm", jobs->shell);
    ssize_t size = file_read(text, sizeof text, proc_fd, path, NULL);
    if (size <= 0) return false;
    text[size - 1] = '\0';
    return strcmp(text, name) != 0;
}
