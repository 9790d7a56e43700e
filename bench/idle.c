/* What a sandbox costs once it has run one command and is left alone. */
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "baseline.h"
#include "bench.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { COUNT = 1000, BASELINE_COUNT = 500, SETTLE_MS = 12000, WATCH_MS = 10000 };

/* Of the whole machine, so kernel memory and page cache count. Pages on per-CPU lists are free too, and MemFree leaves
 * them out. The wait lets memory that is freed after a grace period come back. */
static double free_kib(void) {
    pause_ms(SETTLE_MS);
    AUTO_FREE char *text = must_realloc(NULL, 16 * MIB);
    MUST(file_read(text, 16 * MIB, AT_FDCWD, "/proc/meminfo", &err));
    double kib = (double)text_statistic(text, "MemFree:");
    MUST(file_read(text, 16 * MIB, AT_FDCWD, "/proc/zoneinfo", &err));
    for (const char *at = text; (at = strstr(at, " count:")); at++)
        kib += strtod(at + strlen(" count:"), NULL) * (double)sysconf(_SC_PAGESIZE) / 1024;
    return kib;
}

/* Sums `measure` over the numbered entries of a directory in /proc. */
static double sum_over(const char *path, double (*measure)(pid_t number, const void *context), const void *context) {
    AUTO_DIR DIR *listing = directory_list(AT_FDCWD, path);
    if (!listing) die("cannot list %s", path);
    double sum = 0;
    uint64_t number;
    for (struct dirent *entry; (entry = directory_next(listing));)
        if (text_to_number(&number, entry->d_name, INT32_MAX)) sum += measure((pid_t)number, context);
    return sum;
}

static double sum_over_daemon(const struct bench *b, const char *folder, double (*measure)(pid_t, const void *)) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", b->daemon, folder);
    return sum_over(path, measure, NULL);
}

static double one(pid_t number, const void *context) {
    (void)number, (void)context;
    return 1;
}

static double wakeups(pid_t thread, const void *context) {
    (void)context;
    return process_figure(thread, "status", "voluntary_ctxt_switches:");
}

static double is_agent(pid_t pid, const void *cgroup) {
    char path[64], text[16 * KIB];
    snprintf(path, sizeof path, "/proc/%d/cgroup", pid);
    return file_read(text, sizeof text, AT_FDCWD, path, NULL) > 0 && strstr(text, cgroup);
}

static double agent_wakeups(pid_t pid, const void *cgroup) {
    return is_agent(pid, cgroup) > 0 ? wakeups(pid, NULL) : 0;
}

static double daemon_wakeups_per_s(const struct bench *b) {
    double before = sum_over_daemon(b, "task", wakeups);
    pause_ms(WATCH_MS);
    return (sum_over_daemon(b, "task", wakeups) - before) * 1000 / WATCH_MS;
}

static double crun_kib_each(void) {
    double before = free_kib();
    for (int i = 0; i < BASELINE_COUNT; i++) baseline_start_sleeper("crun", i);
    double used = before - free_kib();
    for (int i = 0; i < BASELINE_COUNT; i++) baseline_delete_sleeper("crun", i);
    return used / BASELINE_COUNT;
}

/* This stops the daemon. */
static double daemon_and_spares_kib(const struct bench *b) {
    double before = free_kib();
    if (kill(b->daemon, SIGTERM) < 0) die("cannot stop the daemon");
    return free_kib() - before;
}

void bench_idle(struct bench *b) {
    dsec_nodes *nodes;
    char cgroup[64];
    MUST(dsec_node_list(&nodes, b->client, &err));
    uint32_t spares = nodes->items[0]->max_spares;
    snprintf(cgroup, sizeof cgroup, "/dsec-%s/agents", nodes->items[0]->id);
    dsec_free(nodes);

    double answered_ms[COUNT];
    double free_before = free_kib(), fds_before = sum_over_daemon(b, "fd", one), empty_rate = daemon_wakeups_per_s(b);
    make_and_ask(answered_ms, b, COUNT);
    await_rest(b);
    double kib = (free_before - free_kib()) / COUNT, fds = (sum_over_daemon(b, "fd", one) - fds_before) / COUNT;
    if (sum_over("/proc", is_agent, cgroup) < COUNT) die("cannot find the agents in %s", cgroup);
    double agents_before = sum_over("/proc", agent_wakeups, cgroup), full_rate = daemon_wakeups_per_s(b);
    double agents = sum_over("/proc", agent_wakeups, cgroup) - agents_before;
    kill_made(b);
    double standing_kib = daemon_and_spares_kib(b), whole_kib = kib + standing_kib / COUNT;
    double crun_kib = crun_kib_each();

    printf("Idle sandbox: the whole machine's memory, over %d of them\n", COUNT);
    printf("  dsec                 %6.0f KiB\n  crun running sleep   %6.0f KiB  %.2f x dsec\n", kib, crun_kib,
           crun_kib / kib);
    printf("  dsec, with a share of the daemon and its %u spares: %.0f KiB\n", spares, whole_kib);
    printf("  daemon wake-ups      %6.1f /s with none, %.1f /s with %d\n", empty_rate, full_rate, COUNT);
    target(b, "MiB each, spares included", whole_kib / 1024, AT_MOST, 1);
    target(b, "daemon descriptors each, spares included", fds + (double)spares / COUNT, AT_MOST, 2);
    target(b, "wake-ups of all agents in 10 s", agents, AT_MOST, 0);
}
