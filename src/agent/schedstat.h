/* A thread's own count of its time on a processor and in the queue for one. A wait counts once it has ended. */
#pragma once

#include "base/file.h"

#include <stdio.h>
#include <stdlib.h>

struct schedstat {
    uint64_t ran_ns, queued_ns;
};

/* Zeroed if the thread has gone. */
static inline struct schedstat schedstat_read(int proc_fd, pid_t thread) {
    char path[32], text[80], *rest;
    snprintf(path, sizeof path, "%d/schedstat", thread);
    if (file_read(text, sizeof text, proc_fd, path, NULL) < 0) return (struct schedstat){0};
    uint64_t ran_ns = strtoull(text, &rest, 10);
    return (struct schedstat){ran_ns, strtoull(rest, NULL, 10)};
}
