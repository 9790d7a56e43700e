#include "agent/queueing.h"

#include "agent/schedstat.h"
#include "agent/usage.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

/* In /proc/ID/stat, counting from the one after the name. */
enum { START_TIME_FIELD = 20, TICKS_PER_S = 100 };

static bool is_younger(int proc_fd, unsigned long thread, uint64_t age_ns) {
    char path[64], text[1024];
    snprintf(path, sizeof path, "%lu/task/%lu/stat", thread, thread);
    struct timespec now;
    const char *at = file_read(text, sizeof text, proc_fd, path, NULL) > 0 ? strrchr(text, ')') : NULL;
    for (int field = 0; at && field < START_TIME_FIELD; field++) at = strchr(at + 1, ' ');
    if (!at || clock_gettime(CLOCK_BOOTTIME, &now) < 0) return false;
    uint64_t born_ns = (strtoull(at, NULL, 10) + 1) * (NS_PER_S / TICKS_PER_S);
    return born_ns + age_ns >= (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

uint64_t queueing_floor_us(const struct leaf *leaf, uint64_t age_ns, uint64_t cpu_before_us) {
    char threads[1024], *next = threads;
    AUTO_FD int proc_fd = open("/proc", O_PATH | O_CLOEXEC);
    AUTO_FD int fd = openat(leaf->dir_fd, "cgroup.threads", O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, threads, sizeof threads - 1);
    threads[MAX(size, 0)] = '\0';
    uint64_t longest_us = 0;
    for (unsigned long thread; (thread = strtoul(next, &next, 10)) > 0 && *next == '\n';) {
        if (!is_younger(proc_fd, thread, age_ns)) continue;
        struct schedstat times = schedstat_read(proc_fd, (pid_t)thread);
        longest_us = MAX(longest_us, (times.ran_ns + times.queued_ns) / NS_PER_US);
    }
    uint64_t cpu_us = usage_sandbox_cpu_us();
    return cpu_us > cpu_before_us && longest_us > cpu_us - cpu_before_us ? longest_us - (cpu_us - cpu_before_us) : 0;
}
