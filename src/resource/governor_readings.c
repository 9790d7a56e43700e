/* Reading costs by what is running. A ward is read while it is watched, and all are swept only when the node's totals
 * have moved by more than those explain. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "resource/governor_private.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { PACE_MS = 1000, CONTENDED_PERCENT = 10, ANCESTORS_MAX = 32, RECOUNTS_PER_PACE = 32 };
/* A sweep takes at most this part of the time; or the second, when memory is going somewhere unknown. */
enum { SWEEP_DIVISOR = 50, URGENT_SWEEP_DIVISOR = 4 };
#define UNEXPLAINED_CPU_NS (20 * (int64_t)NS_PER_MS)
#define COUNTER_SLACK_BYTES (4 * MIB)
#define RESERVE_MIN_BYTES (256 * MIB)

struct text {
    char text[8 * KIB];
};

static const char *read_text(struct text *out, int dir_fd, const char *cgroup, const char *file) {
    char path[sizeof(struct slot_path) + 32];
    snprintf(path, sizeof path, "%s/%s", cgroup, file);
    return file_read(out->text, sizeof out->text, dir_fd, path, NULL) < 0 ? "" : out->text;
}

static uint64_t less(uint64_t from, uint64_t amount) {
    return from > amount ? from - amount : 0;
}

/* The kernel's statistics can be two seconds old, in which a program fills gigabytes. Its count of all that is charged
 * is never behind, so what the two disagree on is taken as fixed. Each processor charges a little in advance. */
static void correct_by_counter(struct memory_figures *figures, uint64_t charged_bytes) {
    uint64_t counted = less(charged_bytes, figures->cache_bytes), stated = figures->fixed_bytes;
    figures->is_guessed = MAX(counted, stated) - MIN(counted, stated) > COUNTER_SLACK_BYTES + stated / 64;
    if (figures->is_guessed) figures->fixed_bytes = counted;
    figures->cache_bytes = MIN(figures->cache_bytes, charged_bytes);
}

/* Cgroup v1 does not say how much of the kernel's memory could be freed, so there none of it counts. */
static bool read_memory_at(struct memory_figures *out, bool v1, int dir_fd, const char *cgroup) {
    struct text buffer;
    const char *text = read_text(&buffer, dir_fd, cgroup, "memory.stat");
    if (!*text) return false;
#define FIGURE(name) text_statistic(text, v1 ? "total_" name " " : name " ")
    uint64_t refaults = FIGURE("workingset_refault_anon") + FIGURE("workingset_refault_file");
    *out = (struct memory_figures){FIGURE("active_anon") + FIGURE("inactive_anon") + FIGURE("unevictable"),
                                   FIGURE("active_file") + FIGURE("inactive_file"), v1 ? FIGURE("swap") : 0,
                                   .refaulted_bytes = refaults * (uint64_t)getpagesize()};
    uint64_t left_out = FIGURE("slab_reclaimable");
    if (!v1) out->fixed_bytes += less(FIGURE("kernel") + FIGURE("sock"), left_out);
#undef FIGURE
    if (v1) left_out = text_statistic(read_text(&buffer, dir_fd, cgroup, "memory.kmem.usage_in_bytes"), "");
    text = read_text(&buffer, dir_fd, cgroup, v1 ? "memory.usage_in_bytes" : "memory.current");
    if (*text) correct_by_counter(out, less(text_statistic(text, ""), left_out));
    return true;
}

bool read_memory(struct memory_figures *out, const struct cgroup_root *root, const char *cgroup) {
    return read_memory_at(out, root->v1, cgroup_root_fd(root, HIERARCHY_MEMORY), cgroup);
}

uint64_t governor_read_cpu_ns(const struct cgroup_root *root, const char *cgroup) {
    struct text buffer;
    return text_statistic(read_text(&buffer, root->fds[HIERARCHY_UNIFIED], cgroup, "cpu.stat"), "usage_usec ") *
           NS_PER_US;
}

struct pressure {
    uint32_t percent;
    uint64_t total_ns;
};

static struct pressure read_pressure(const struct governor *g, const char *cgroup, const char *file) {
    struct text buffer;
    const char *text = read_text(&buffer, g->root->fds[HIERARCHY_UNIFIED], cgroup, file);
    const char *total = strstr(text, "total=");
    return (struct pressure){(uint32_t)MIN(text_statistic(text, "some avg10="), 100),
                             total ? text_statistic(total, "total=") * NS_PER_US : 0};
}

static void find_enclosure(struct governor *g) {
    const struct cgroup_root *root = g->root;
    AUTO_FD int fd = openat(root->mounted_fds[root->v1 ? HIERARCHY_MEMORY : 0], "..", O_PATH | O_CLOEXEC);
    for (int depth = 0; depth < ANCESTORS_MAX && faccessat(fd, "cgroup.procs", F_OK, 0) == 0; depth++) {
        struct text buffer;
        uint64_t limit =
            text_statistic(read_text(&buffer, fd, ".", root->v1 ? "memory.limit_in_bytes" : "memory.max"), "");
        AUTO_FD int here_fd = fd;
        fd = openat(here_fd, "..", O_PATH | O_CLOEXEC);
        if (limit == 0 || limit >= g->enclosure_bytes) continue;
        g->enclosure_bytes = limit;
        fd_close(&g->enclosure_fd);
        g->enclosure_fd = fd_move(&here_fd);
    }
}

int readings_open(struct governor *g, dsec_error *err) {
    struct governor_settings *settings = &g->settings;
    g->enclosure_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
    find_enclosure(g);
    uint64_t all = g->enclosure_bytes;
    if (!settings->reserve_bytes) settings->reserve_bytes = MIN(MAX(all / 20, RESERVE_MIN_BYTES), all / 4);
    if (settings->reserve_bytes > all - all / 8)
        return error_set(err, -EINVAL, "--memory-reserve leaves too little of the %" PRIu64 " MiB that there are",
                         all / MIB);
    uint64_t budget = all - settings->reserve_bytes;
    if (settings->budget_bytes > budget)
        log_warning("--memory-budget is more than there is, and is taken as %" PRIu64 " MiB", budget / MIB);
    if (settings->budget_bytes) budget = MIN(budget, settings->budget_bytes);
    g->now.node.budget_bytes = budget;
    /* A lower limit than what the survivors hold would have the kernel kill them. */
    struct memory_figures used = {0};
    read_memory(&used, g->root, WORK_CGROUP);
    return cgroup_set_work_memory(g->root, MAX(budget, used.fixed_bytes + used.fixed_bytes / 8), err);
}

void read_node(struct governor *g) {
    struct node_reading *node = &g->now.node;
    struct memory_figures work = {0}, enclosed = {0};
    struct text buffer;
    const char *machine = read_text(&buffer, AT_FDCWD, "/proc", "meminfo");
    uint64_t available = text_statistic(machine, "MemAvailable:") * KIB;
    node->now_ms = clock_monotonic_ns() / NS_PER_MS;
    /* Out of descriptors, say. A reading of nothing would look like no room at all. */
    if (!*machine || !read_memory(&work, g->root, WORK_CGROUP)) return;
    if (g->enclosure_fd >= 0 && read_memory_at(&enclosed, g->root->v1, g->enclosure_fd, "."))
        available = MIN(available, less(g->enclosure_bytes, enclosed.fixed_bytes));
    node->has_swap = text_statistic(machine, "SwapFree:") > text_statistic(machine, "SwapTotal:") / 16;
    node->room_bytes = MIN(less(node->budget_bytes, work.fixed_bytes), less(available, g->settings.reserve_bytes));
    node->free_bytes = MIN(less(node->budget_bytes, work.fixed_bytes + work.cache_bytes), node->room_bytes);
    node->refaulted_bytes = work.refaulted_bytes;
    node->is_guessed = work.is_guessed;
    g->unexplained_bytes += (int64_t)work.fixed_bytes - (int64_t)g->now.memory_bytes;
    g->dropped_bytes += (int64_t)g->now.cache_bytes - (int64_t)work.cache_bytes;
    g->now.memory_bytes = work.fixed_bytes;
    g->now.cache_bytes = work.cache_bytes;
    uint64_t cpu_ns = MAX(governor_read_cpu_ns(g->root, WORK_CGROUP), g->cpu_ns);
    g->unexplained_cpu_ns += (int64_t)(cpu_ns - g->cpu_ns);
    g->cpu_ns = cpu_ns;
}

static uint32_t thousandths(uint64_t ns, uint64_t of_ms) {
    return (uint32_t)MIN(ns / NS_PER_US / MAX(of_ms, 1), UINT32_MAX);
}

static void pace_node(struct governor *g) {
    struct node_reading *node = &g->now.node;
    struct pressure cpu = read_pressure(g, WORK_CGROUP, "cpu.pressure");
    uint64_t elapsed_ms = node->now_ms - g->paced_ms;
    node->cpu_pressure = cpu.percent;
    node->memory_pressure = read_pressure(g, WORK_CGROUP, "memory.pressure").percent;
    g->now.millicpus = thousandths(g->cpu_ns - g->paced_cpu_ns, elapsed_ms);
    /* The second is for a kernel that keeps no pressure figures. */
    node->is_contended = thousandths(less(cpu.total_ns, g->paced_wait_ns), elapsed_ms) > CONTENDED_PERCENT * 10 ||
                         g->now.millicpus > node->cpus * 800;
    g->paced_cpu_ns = g->cpu_ns;
    g->paced_wait_ns = cpu.total_ns;
    g->paced_ms = node->now_ms;
}

static void read_ward_memory(struct governor *g, struct governed *one) {
    struct ward *w = &one->ward;
    struct memory_figures memory;
    struct text buffer;
    if (!read_memory(&memory, g->root, one->cgroup.text)) return;
    if (!g->root->v1 && (g->now.node.has_swap || w->swapped_bytes))
        memory.swapped_bytes = text_statistic(
            read_text(&buffer, g->root->fds[HIERARCHY_UNIFIED], one->cgroup.text, "memory.swap.current"), "");
    g->unexplained_bytes -= (int64_t)memory.fixed_bytes - (int64_t)w->fixed_bytes;
    g->dropped_bytes -= (int64_t)w->cache_bytes - (int64_t)memory.cache_bytes;
    one->is_guessed = memory.is_guessed;
    w->fixed_bytes = memory.fixed_bytes;
    w->cache_bytes = memory.cache_bytes;
    w->swapped_bytes = memory.swapped_bytes;
}

static void read_ward(struct governor *g, struct governed *one, bool is_asked) {
    bool is_first = one->counter_ns == CPU_BASE_UNKNOWN;
    uint64_t counter_ns = governor_read_cpu_ns(g->root, one->cgroup.text), used_ns = less(counter_ns, one->counter_ns);
    one->counter_ns = is_first ? counter_ns : one->counter_ns + used_ns;
    one->cpu_ns += used_ns;
    g->unexplained_cpu_ns -= (int64_t)used_ns;
    if (used_ns > 0 || is_first) one->ward.active_ms = g->now.node.now_ms;
    if (used_ns == 0 && !is_asked && !is_first) return;
    if (!one->is_watched) one->paced_ms = 0;
    one->is_watched = one->is_read = true;
    read_ward_memory(g, one);
    if (is_first) one->ward.mark_bytes = one->ward.fixed_bytes + one->ward.swapped_bytes;
}

/* Its waits are known only from its second round on, since they are not read while it is idle or alone. */
static void pace_ward(struct governor *g, struct governed *one) {
    struct ward *w = &one->ward;
    uint64_t now_ms = g->now.node.now_ms, elapsed_ms = one->paced_ms ? now_ms - one->paced_ms : PACE_MS;
    uint64_t used_ns = less(one->cpu_ns, one->paced_cpu_ns), wait_ns = 0;
    if (g->now.node.is_contended && one->paced_ms && used_ns > 0)
        wait_ns = read_pressure(g, one->cgroup.text, "cpu.pressure").total_ns;
    uint64_t waited_ns = one->paced_wait_ns ? less(wait_ns, one->paced_wait_ns) : 0;
    w->millicpus = thousandths(used_ns, elapsed_ms);
    w->hunger = MIN(thousandths(used_ns + waited_ns, elapsed_ms), 1000);
    one->paced_cpu_ns = one->cpu_ns;
    one->paced_wait_ns = wait_ns;
    one->paced_ms = now_ms;
    one->is_read = true;
    one->is_watched = used_ns > 0 || w->is_held || now_ms < w->active_ms + (one->is_guessed ? 5 : 1) * PACE_MS;
}

static void sweep(struct governor *g) {
    uint64_t began_ns = clock_monotonic_ns();
    for (size_t i = 0; i < g->wards.count; i++) {
        struct governed *one = governed_of(g->wards.items[i]);
        if (!one->is_watched && *one->cgroup.text) read_ward(g, one, false);
    }
    g->unexplained_cpu_ns = g->unexplained_bytes = 0;
    g->swept_ms = g->now.node.now_ms;
    g->sweep_cost_us = (clock_monotonic_ns() - began_ns) / NS_PER_US;
}

/* The kernel takes cache from wards that do not run, which no sweep would read. Nothing urgent rests on those figures,
 * so they are read a few at a time. */
static void recount_caches(struct governor *g, uint64_t grain) {
    if (g->dropped_bytes > (int64_t)grain) {
        g->recounts_due = g->wards.count;
        g->dropped_bytes = 0;
    }
    g->recounts_due = MIN(g->recounts_due, g->wards.count);
    for (int count = 0; g->recounts_due > 0 && count < RECOUNTS_PER_PACE; g->recounts_due--) {
        struct governed *one = governed_of(g->wards.items[g->recount_cursor++ % g->wards.count]);
        if (one->ward.cache_bytes < MIB || !*one->cgroup.text) continue;
        read_ward_memory(g, one);
        one->is_read = true;
        count++;
    }
    g->dropped_bytes = MAX(g->dropped_bytes, 0);
}

bool read_wards(struct governor *g) {
    const struct node_reading *node = &g->now.node;
    uint64_t grain = rationing_grain_bytes(node), used = g->now.memory_bytes;
    bool is_paced = node->now_ms >= g->paced_ms + PACE_MS;
    bool is_tight = g->settings.controls_memory && node->room_bytes < node->budget_bytes - node->budget_bytes / 8;
    bool has_moved = MAX(used, g->surveyed_bytes) - MIN(used, g->surveyed_bytes) > grain || g->rationing.growing_count;
    bool reads = is_paced || (is_tight && has_moved);
    if (is_paced) pace_node(g);
    if (reads) g->surveyed_bytes = used;
    g->watched_count = 0;
    for (size_t i = 0; i < g->wards.count; i++) {
        struct governed *one = governed_of(g->wards.items[i]);
        if (one->is_touched && atomic_exchange(&one->is_touched, false)) {
            if (!one->is_watched) one->paced_ms = 0;
            one->is_watched = true;
            one->ward.active_ms = node->now_ms;
        }
        if (one->is_watched && reads && *one->cgroup.text)
            read_ward(g, one, one->ward.is_held || one->is_guessed || !one->paced_ms);
        if (one->is_watched && is_paced) pace_ward(g, one);
        g->watched_count += one->is_watched;
    }
    if (!reads) return false;
    if (is_paced) recount_caches(g, grain);
    g->unexplained_cpu_ns = MAX(g->unexplained_cpu_ns, 0);
    g->unexplained_bytes = MAX(g->unexplained_bytes, 0);
    bool is_urgent = is_tight && g->unexplained_bytes > 4 * (int64_t)grain;
    uint64_t gap_ms = g->sweep_cost_us * (is_urgent ? URGENT_SWEEP_DIVISOR : SWEEP_DIVISOR) / 1000;
    if ((is_urgent || g->unexplained_cpu_ns > UNEXPLAINED_CPU_NS) && node->now_ms >= g->swept_ms + gap_ms) sweep(g);
    return is_paced;
}
