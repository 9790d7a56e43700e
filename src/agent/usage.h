/* What a command used and suffered, from the cgroup counters, and what that says about who is to blame. */
#pragma once

#include "agent/leaf.h"
#include "base/protocol.h"
#include "base/stall_clock.h"

#include <sys/vfs.h>

struct usage {
    uint64_t at_ns, cpu_us, cpu_stall_us, memory_stall_us; /* of one leaf */
    uint64_t sandbox_cpu_stall_us, throttled_us, oom_kills, own_ooms, limit_hits,
        io_stall_us;                  /* of the whole sandbox */
    uint64_t fetching_ns, failing_ns; /* of the node */
    uint64_t stood_ns;                /* of the agent's clock */
    /* For a command with a timeout: the first at its start; the second, of agent/queueing.h, when the time is up. */
    uint64_t sandbox_cpu_us, queued_us;
};

int usage_map_stall_clocks(const struct stall_clocks **out, int fd, dsec_error *err);
/* Call once. A guest has no stall clocks, and passes NULL. */
void usage_prepare(const struct stall_clocks *stalls);
/* Whether any read of an image on the node is waiting for a store that is failing or slow. */
bool usage_store_is_failing(void);
bool usage_is_cgroup_v1(void);
/* Borrows any file of the node's disk: under a quota, the sandbox's root tells only of that. Without one, the disk is
 * never full. */
void usage_watch_disk(int fd);
bool usage_node_disk_is_full(void);
/* Whether a quota, as statfs gives it, runs out before that disk does. */
bool usage_node_disk_has_more(const struct statfs *own);
uint64_t usage_sandbox_cpu_us(void);
/* UINT64_MAX if it is not known. */
uint64_t usage_memory_bytes(void);
/* How many processes the sandbox's own limit on memory has killed since this was last called. */
uint64_t usage_take_own_kills(void);
/* Whether the sandbox is far enough below its memory limit for an exec with the longest arguments. */
bool usage_has_room_to_exec(void);
/* Tells a fork that the sandbox's own limit refused from one that the node could not serve. */
bool usage_at_process_limit(void);
void usage_read(struct usage *out, const struct leaf *leaf);
/* For a reading that was taken ahead, while the leaf slept. */
void usage_restart_clocks(struct usage *usage);
/* The kernel averages stalls over the processors that a cgroup has used since they were last read, so a process that
 * has moved between two seems to have waited half as long. Reading them often keeps the totals true, those for
 * memory and I/O too: the kernel sums all of a cgroup's stalls when any is read. */
void usage_sample(const struct leaf *leaf);

/* Completes a result whose cause and status are set, with what has changed since `before` and the time for which the
 * command waited for its readers. A kill for memory changes the cause; a failure that the platform brought about
 * changes the blame, and returns the reason. Otherwise NULL. */
const char *usage_judge(struct wire_result *result, const struct usage *before, const struct leaf *leaf,
                        uint64_t held_back_ns);

/* For a command that did not start: why that is the platform's fault, or NULL. */
const char *usage_excuse_start(const struct usage *before);

/* The number after `label` in an open kernel file; 0 if either is missing. */
uint64_t usage_statistic(int fd, const char *label);
/* The same, in a file of a cgroup. */
uint64_t usage_figure(int cgroup_fd, const char *file, const char *label);
