#include "agent/usage.h"

#include "agent/agent.h"
#include "agent/place.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/stall_rules.h"
#include "base/text.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* A charge that fails is at most a huge page and a batch short of the limit. */
#define NEAR_THE_LIMIT (4 * MIB)
#define EXEC_ROOM_BYTES (8 * MIB)
/* Nearly every command waits this long for a CPU, and it is not worth a system call to learn for whom. */
enum { TRIVIAL_STALL_US = 1000 };
/* A command that finds the disk full often deletes its temporary files before it fails, so "full" leaves room for
 * those: this much, or on a small disk a share of it. */
#define DISK_LOW_BYTES (64 * MIB)
enum { DISK_LOW_INODES = 4096, DISK_LOW_PERCENT = 4 };

#define NODE_OUT_OF_MEMORY "the node ran out of memory while the sandbox was below its limit"

static const struct stall_clocks *stall_clocks;
static int disk_fd = -1;

/* Of the sandbox's cgroups; opened by the first usage_read. */
static int memory_fd = -1, limit_hits_fd = -1, cpu_fd = -1, cpu_pressure_fd = -1, io_pressure_fd = -1;

struct snapshot {
    char text[512];
};

static uint64_t smaller(uint64_t left, uint64_t right) {
    return left < right ? left : right;
}

static const char *take(struct snapshot *snapshot, int fd) {
    ssize_t size = fd < 0 ? 0 : pread(fd, snapshot->text, sizeof snapshot->text - 1, 0);
    snapshot->text[size > 0 ? size : 0] = '\0';
    return snapshot->text;
}

uint64_t usage_statistic(int fd, const char *label) {
    struct snapshot snapshot;
    return text_statistic(take(&snapshot, fd), label);
}

static uint64_t stall_us(int fd, const char *kind) {
    struct snapshot snapshot;
    const char *line = strstr(take(&snapshot, fd), kind);
    const char *total = line ? strstr(line, "total=") : NULL;
    return total ? text_statistic(total, "total=") : 0;
}

/* The time during which none of a cgroup's tasks could run. */
static uint64_t full_stall_us(int fd) {
    return stall_us(fd, "full ");
}

/* The time during which any of the sandbox's tasks waited for a page or a disk. A command may well be waiting for one
 * of those, such as a server that an earlier command started. */
static uint64_t io_stall_us(void) {
    return stall_us(io_pressure_fd, "some ");
}

int usage_map_stall_clocks(const struct stall_clocks **out, int fd, dsec_error *err) {
    struct stat file;
    if (fstat(fd, &file) < 0 || (size_t)file.st_size < sizeof **out)
        return error_set(err, -EIO, "the file " STALL_CLOCKS_FILE " is too short");
    *out = mmap(NULL, sizeof **out, PROT_READ, MAP_SHARED, fd, 0);
    return *out == MAP_FAILED ? error_errno(err, "map " STALL_CLOCKS_FILE) : 0;
}

void usage_prepare(const struct stall_clocks *stalls) {
    static const struct stall_clocks standing;
    stall_clocks = stalls ? stalls : &standing;
}

bool usage_store_is_failing(void) {
    return stall_clocks->failing & 1; /* the clock runs */
}

bool usage_is_cgroup_v1(void) {
    static int known = -1;
    if (known < 0) known = faccessat(AGENT_FD_MEMORY, "memory.oom_control", F_OK, AT_EACCESS) == 0;
    return known;
}

static int open_counter(int cgroup_fd, const char *file) {
    return openat(cgroup_fd, file, O_RDONLY | O_CLOEXEC);
}

static void open_counters(void) {
    bool v1 = usage_is_cgroup_v1();
    if (memory_fd < 0) {
        memory_fd = open_counter(AGENT_FD_MEMORY, v1 ? "memory.oom_control" : "memory.events");
        /* Where swap is accounted, the two limits are equal and the kernel tries this one first. */
        if (v1) limit_hits_fd = open_counter(AGENT_FD_MEMORY, "memory.memsw.failcnt");
        if (v1 && limit_hits_fd < 0) limit_hits_fd = open_counter(AGENT_FD_MEMORY, "memory.failcnt");
    }
    if (cpu_fd < 0 && !place_is_guest()) {
        cpu_fd = open_counter(AGENT_FD_CPU, "cpu.stat");
        cpu_pressure_fd = open_counter(AGENT_FD_WORK, "cpu.pressure");
        io_pressure_fd = open_counter(AGENT_FD_WORK, "io.pressure");
    }
}

void usage_restart_clocks(struct usage *usage) {
    usage->at_ns = clock_monotonic_ns();
    usage->stood_ns = clock_stood_ns();
    usage->fetching_ns = stall_clock_ns(&stall_clocks->fetching, usage->at_ns + usage->stood_ns);
    usage->failing_ns = stall_clock_ns(&stall_clocks->failing, usage->at_ns + usage->stood_ns);
}

static void read_memory_events(struct usage *out) {
    struct snapshot memory;
    take(&memory, memory_fd);
    out->oom_kills = text_statistic(memory.text, "oom_kill ");
    out->own_ooms = text_statistic(memory.text, "oom ");
    out->limit_hits = text_statistic(memory.text, "max ");
}

/* All but the figures that matter only once one of these has moved. */
static void read_essentials(struct usage *out, const struct leaf *leaf) {
    bool v1 = usage_is_cgroup_v1();
    *out = (struct usage){
        .cpu_us = usage_statistic(leaf->cpu_fd, "usage_usec "),
        .cpu_stall_us = full_stall_us(leaf->cpu_pressure_fd),
        .memory_stall_us = full_stall_us(leaf->memory_pressure_fd),
        .throttled_us =
            v1 ? usage_statistic(cpu_fd, "throttled_time ") / NS_PER_US : usage_statistic(cpu_fd, "throttled_usec "),
    };
    read_memory_events(out);
    usage_restart_clocks(out);
}

void usage_read(struct usage *out, const struct leaf *leaf) {
    open_counters();
    read_essentials(out, leaf);
    out->io_stall_us = io_stall_us();
    out->sandbox_cpu_stall_us = full_stall_us(cpu_pressure_fd);
    if (usage_is_cgroup_v1()) out->limit_hits = usage_statistic(limit_hits_fd, "");
}

void usage_sample(const struct leaf *leaf) {
    full_stall_us(leaf->cpu_pressure_fd);
    full_stall_us(cpu_pressure_fd);
}

uint64_t usage_figure(int cgroup_fd, const char *file, const char *label) {
    AUTO_FD int fd = open_counter(cgroup_fd, file);
    return usage_statistic(fd, label);
}

uint64_t usage_sandbox_cpu_us(void) {
    return usage_figure(AGENT_FD_WORK, "cpu.stat", "usage_usec ");
}

uint64_t usage_memory_bytes(void) {
    static int fd = -1;
    if (fd < 0) fd = open_counter(AGENT_FD_MEMORY, usage_is_cgroup_v1() ? "memory.usage_in_bytes" : "memory.current");
    return fd < 0 ? UINT64_MAX : usage_statistic(fd, "");
}

bool usage_has_room_to_exec(void) {
    static uint64_t limit;
    if (!limit)
        limit = usage_figure(AGENT_FD_MEMORY, usage_is_cgroup_v1() ? "memory.limit_in_bytes" : "memory.max", "");
    return limit > EXEC_ROOM_BYTES && usage_memory_bytes() < limit - EXEC_ROOM_BYTES;
}

bool usage_at_process_limit(void) {
    /* Under cgroup v1 a command joins after it is forked, which no limit refuses. */
    if (usage_is_cgroup_v1()) return false;
    /* "max" reads as 0. The margin is for processes that have gone since the refusal. */
    uint64_t limit = usage_figure(AGENT_FD_WORK, "pids.max", "");
    return limit > 0 && usage_figure(AGENT_FD_WORK, "pids.current", "") >= limit - limit / 8;
}

/* Whether the sandbox's own limit has refused a charge, which leads to reclaim and perhaps to a kill. */
static bool reached_own_limit(const struct usage *before, const struct usage *after) {
    if (!usage_is_cgroup_v1()) return after->limit_hits > before->limit_hits;
    uint64_t hits = usage_statistic(limit_hits_fd, "");
    if (hits > 0) return hits > before->limit_hits;
    /* In case this kernel does not keep the count, the sandbox's peak stands in. */
    return usage_figure(AGENT_FD_MEMORY, "memory.max_usage_in_bytes", "") + NEAR_THE_LIMIT >=
           usage_figure(AGENT_FD_MEMORY, "memory.limit_in_bytes", "");
}

/* The kernel counts kills for the sandbox's limit and for a shortage on the node alike. Only cgroup v2 also counts
 * the times that the limit called for one. */
static bool node_killed_for_memory(const struct usage *before, const struct usage *after) {
    if (after->oom_kills == before->oom_kills || place_is_guest()) return false;
    return usage_is_cgroup_v1() ? !reached_own_limit(before, after) : after->own_ooms == before->own_ooms;
}

const char *usage_excuse_start(const struct usage *before) {
    struct usage after = {0};
    read_memory_events(&after);
    return node_killed_for_memory(before, &after) ? NODE_OUT_OF_MEMORY : NULL;
}

uint64_t usage_take_own_kills(void) {
    static struct usage last;
    struct usage now = {0};
    read_memory_events(&now);
    uint64_t count = node_killed_for_memory(&last, &now) ? 0 : now.oom_kills - last.oom_kills;
    if (usage_is_cgroup_v1()) now.limit_hits = usage_statistic(limit_hits_fd, "");
    last = now;
    return count;
}

static uint64_t node_stall_us(const struct usage *before, const struct usage *after) {
    uint64_t cpu = after->cpu_stall_us - before->cpu_stall_us;
    /* While the sandbox's other processes ran, the command waited for them and not for the node. */
    if (cpu > TRIVIAL_STALL_US) cpu = smaller(cpu, full_stall_us(cpu_pressure_fd) - before->sandbox_cpu_stall_us);
    if (before->queued_us > cpu) cpu = before->queued_us;
    uint64_t throttled = after->throttled_us - before->throttled_us;
    uint64_t memory = after->memory_stall_us - before->memory_stall_us;
    return (cpu > throttled ? cpu - throttled : 0) + (memory > 0 && !reached_own_limit(before, after) ? memory : 0);
}

/* A reading can be a little ahead of a later one, if the pager stopped the clock just as it was taken. */
static uint64_t advance(uint64_t before, uint64_t after) {
    return after > before ? after - before : 0;
}

/* The kernel knows that the sandbox waited for I/O, and the pager that someone waited for the store. Neither knows
 * both, so the shorter time counts. */
static void measure_store_waits(struct waits *waits, const struct usage *before, const struct usage *after) {
    uint64_t fetching_ns = advance(before->fetching_ns, after->fetching_ns);
    if (fetching_ns == 0) return;
    uint64_t io_ns = advance(before->io_stall_us, io_stall_us()) * NS_PER_US;
    waits->outage = smaller(io_ns, advance(before->failing_ns, after->failing_ns));
    /* At its memory limit a sandbox reads the same pages again and again, which is its own doing. */
    waits->store = reached_own_limit(before, after) ? waits->outage : smaller(io_ns, fetching_ns);
}

void usage_watch_disk(int fd) {
    disk_fd = fd;
}

bool usage_node_disk_is_full(void) {
    struct statfs disk;
    if (disk_fd < 0 || fstatfs(disk_fd, &disk) < 0) return false;
    uint64_t block_size = (uint64_t)disk.f_bsize;
    return disk.f_bavail * block_size < smaller(DISK_LOW_BYTES, disk.f_blocks * block_size / 100 * DISK_LOW_PERCENT) ||
           disk.f_ffree < smaller(DISK_LOW_INODES, disk.f_files / 100 * DISK_LOW_PERCENT);
}

bool usage_node_disk_has_more(const struct statfs *own) {
    struct statfs disk;
    return fstatfs(disk_fd, &disk) == 0 && disk.f_blocks > own->f_blocks && disk.f_bavail > own->f_bavail &&
           !usage_node_disk_is_full();
}

static const char *platform_fault(const struct wire_result *result, bool node_killed, const struct waits *waits) {
    /* Even with status 0: a test runner may well survive the loss of a worker, and report something else. */
    if (node_killed) return NODE_OUT_OF_MEMORY;
    const char *excuse = waits_excuse(waits, result);
    if (excuse || result->exit_code == 0) return excuse;
    return usage_node_disk_is_full() ? "the node's disk is full, or nearly" : NULL;
}

const char *usage_judge(struct wire_result *result, const struct usage *before, const struct leaf *leaf,
                        uint64_t held_back_ns) {
    struct usage after;
    read_essentials(&after, leaf);
    result->cpu_ns = (after.cpu_us - before->cpu_us) * NS_PER_US;
    result->paused_ns = after.stood_ns - before->stood_ns;
    struct waits waits = {.node = node_stall_us(before, &after) * NS_PER_US, .reader = held_back_ns};
    measure_store_waits(&waits, before, &after);
    result->stalled_ns = smaller(waits.node + waits.reader + waits.store, result->wall_ns);
    result->oom_kills = (uint32_t)(after.oom_kills - before->oom_kills);
    if (result->blame != BLAME_WORKLOAD) return NULL;

    /* A shell passes its child's SIGKILL on as status 137. */
    if (result->oom_kills > 0 && result->exit_code == STATUS_SIGNAL_BASE + SIGKILL) {
        result->cause = EXEC_OUT_OF_MEMORY;
        result->signal = SIGKILL;
    }
    const char *reason = platform_fault(result, node_killed_for_memory(before, &after), &waits);
    if (reason) result->blame = BLAME_PLATFORM;
    return reason;
}
