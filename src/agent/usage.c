#include "agent/usage.h"

#include "agent/agent.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/text.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

/* A charge that fails is at most a huge page and a batch short of the limit. */
#define NEAR_THE_LIMIT (4 * MIB)
#define DISK_FULL_BYTES MIB

struct snapshot {
    char text[512];
};

static const char *take(struct snapshot *snapshot, int fd) {
    ssize_t size = fd < 0 ? 0 : pread(fd, snapshot->text, sizeof snapshot->text - 1, 0);
    snapshot->text[size > 0 ? size : 0] = '\0';
    return snapshot->text;
}

uint64_t usage_statistic(int fd, const char *label) {
    struct snapshot snapshot;
    return text_statistic(take(&snapshot, fd), label);
}

/* The time during which none of a cgroup's tasks could run. */
static uint64_t full_stall_us(int fd) {
    struct snapshot snapshot;
    const char *full = strstr(take(&snapshot, fd), "full ");
    const char *total = full ? strstr(full, "total=") : NULL;
    return total ? text_statistic(total, "total=") : 0;
}

bool usage_is_cgroup_v1(void) {
    static int known = -1;
    if (known < 0) known = faccessat(AGENT_FD_MEMORY, "memory.oom_control", F_OK, AT_EACCESS) == 0;
    return known;
}

void usage_read(struct usage *out, const struct leaf *leaf) {
    static int memory_fd = -1, cpu_fd = -1;
    bool v1 = usage_is_cgroup_v1();
    if (memory_fd < 0)
        memory_fd = openat(AGENT_FD_MEMORY, v1 ? "memory.oom_control" : "memory.events", O_RDONLY | O_CLOEXEC);
    if (cpu_fd < 0) cpu_fd = openat(AGENT_FD_CPU, "cpu.stat", O_RDONLY | O_CLOEXEC);
    struct snapshot memory;
    take(&memory, memory_fd);
    *out = (struct usage){
        .at_ns = clock_monotonic_ns(),
        .cpu_us = usage_statistic(leaf->cpu_fd, "usage_usec "),
        .cpu_stall_us = full_stall_us(leaf->cpu_pressure_fd),
        .memory_stall_us = full_stall_us(leaf->memory_pressure_fd),
        .throttled_us =
            v1 ? usage_statistic(cpu_fd, "throttled_time ") / NS_PER_US : usage_statistic(cpu_fd, "throttled_usec "),
        .oom_kills = text_statistic(memory.text, "oom_kill "),
        .limit_hits = text_statistic(memory.text, "max "),
    };
}

static uint64_t figure(int cgroup_fd, const char *file, const char *label) {
    AUTO_FD int fd = openat(cgroup_fd, file, O_RDONLY | O_CLOEXEC);
    return usage_statistic(fd, label);
}

/* Under cgroup v1 a command joins after it is forked, which no limit refuses. */
bool usage_at_process_limit(void) {
    return !usage_is_cgroup_v1() && figure(AGENT_FD_WORK, "pids.events", "max ") > 0;
}

/* Tells the sandbox's own limit from a shortage on the node, since the kernel counts kills of both kinds alike.
 * Cgroup v1 does not count hits reliably, so there the sandbox's peak stands in. */
static bool reached_own_limit(const struct usage *before, const struct usage *after) {
    if (!usage_is_cgroup_v1()) return after->limit_hits > before->limit_hits;
    return figure(AGENT_FD_MEMORY, "memory.max_usage_in_bytes", "") + NEAR_THE_LIMIT >=
           figure(AGENT_FD_MEMORY, "memory.limit_in_bytes", "");
}

static uint64_t node_stall_us(const struct usage *before, const struct usage *after) {
    uint64_t cpu = after->cpu_stall_us - before->cpu_stall_us;
    uint64_t throttled = after->throttled_us - before->throttled_us;
    uint64_t memory = after->memory_stall_us - before->memory_stall_us;
    return (cpu > throttled ? cpu - throttled : 0) + (memory > 0 && !reached_own_limit(before, after) ? memory : 0);
}

static bool disk_is_full(void) {
    struct statfs disk;
    if (statfs("/", &disk) < 0) return false;
    return disk.f_bavail * (uint64_t)disk.f_bsize < DISK_FULL_BYTES || (disk.f_files > 0 && disk.f_ffree == 0);
}

const char *usage_judge(struct wire_result *result, const struct usage *before, const struct leaf *leaf) {
    struct usage after;
    usage_read(&after, leaf);
    result->cpu_ns = (after.cpu_us - before->cpu_us) * NS_PER_US;
    result->stalled_ns = node_stall_us(before, &after) * NS_PER_US;
    result->oom_kills = (uint32_t)(after.oom_kills - before->oom_kills);
    if (result->blame != BLAME_WORKLOAD || result->exit_code == 0) return NULL;

    /* A shell passes its child's SIGKILL on as status 137. */
    if (result->oom_kills > 0 && result->exit_code == STATUS_SIGNAL_BASE + SIGKILL) {
        result->cause = EXEC_OUT_OF_MEMORY;
        result->signal = SIGKILL;
    }
    const char *reason = NULL;
    if (result->oom_kills > 0 && !reached_own_limit(before, &after))
        reason = "the node ran out of memory while the sandbox was below its limit";
    else if (result->cause == EXEC_TIMEOUT && result->stalled_ns > result->wall_ns / 2)
        reason = "the node was too busy: the command waited for it for more than half of its time";
    else if (disk_is_full())
        reason = "the node's disk is full";
    if (reason) result->blame = BLAME_PLATFORM;
    return reason;
}
