/* What the governor does by itself. A cgroup may have passed to another sandbox by then, which none of it harms. */
#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "resource/cgroup_reclaim.h"
#include "resource/governor_private.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/param.h>

enum { SUMMARY_GAP_MS = 60000 };

static uint64_t reap(const struct cgroup_root *root, struct reaper order) {
    struct memory_figures before, after;
    AUTO_FD int dir_fd = openat(cgroup_root_fd(root, HIERARCHY_MEMORY), order.cgroup.text, O_PATH | O_CLOEXEC);
    if (dir_fd < 0 || !read_memory(&before, root, order.cgroup.text)) return 0;
    cgroup_reclaim(dir_fd, root->v1, order.wanted_bytes, order.uses_swap);
    if (!read_memory(&after, root, order.cgroup.text)) return 0;
    uint64_t had = before.fixed_bytes + before.cache_bytes;
    return had - MIN(after.fixed_bytes + after.cache_bytes, had);
}

void *reaper_run(void *governor) {
    struct governor *g = governor;
    struct reaper *reaper = &g->reaper;
    pthread_mutex_lock(&g->lock);
    while (!g->is_closing) {
        if (!reaper->wanted_bytes) {
            pthread_cond_wait(&reaper->wake, &g->lock);
            continue;
        }
        struct reaper order = {.cgroup = reaper->cgroup, reaper->wanted_bytes, .uses_swap = reaper->uses_swap};
        pthread_mutex_unlock(&g->lock);
        uint64_t taken = reap(g->root, order);
        pthread_mutex_lock(&g->lock);
        reaper->taken_bytes += taken;
        reaper->wanted_bytes = 0;
        pthread_cond_signal(&g->wake);
    }
    pthread_mutex_unlock(&g->lock);
    return NULL;
}

void reaper_direct(struct governor *g) {
    struct reaper *reaper = &g->reaper;
    if (reaper->wanted_bytes) return;
    harvest_note_taken(&g->harvest, reaper->taken_bytes);
    g->now.reclaimed_bytes += reaper->taken_bytes;
    reaper->taken_bytes = 0;
    /* So that its memory is read again, although it has not run. */
    if (g->reaped && !g->reaped->is_watched) g->reaped->paced_ms = 0;
    if (g->reaped) g->reaped->is_watched = true;
    struct harvest_wish wish = harvest_step(&g->harvest, &g->now.node, g->wards);
    g->now.reclaim_backoffs = g->harvest.backoffs;
    g->reaped = wish.ward ? governed_of(wish.ward) : NULL;
    if (!g->reaped) return;
    g->now.reclaims++;
    reaper->cgroup = g->reaped->cgroup;
    reaper->wanted_bytes = wish.bytes;
    reaper->uses_swap = g->now.node.has_swap;
    pthread_cond_signal(&reaper->wake);
}

static void apply_partition(struct governor *g) {
    partition_step(&g->partition, &g->now.node, g->wards);
    uint32_t cores = g->partition.cores_apart;
    if (cores == g->now.cores_apart) return;
    dsec_error err;
    if (cpuset_set_apart(g->root, &g->cpus, cores, &err) < 0) {
        log_warning("no cores are set apart for the latency class: %s", err.message);
        g->cpus.can_be_divided = false;
        return;
    }
    log_info("%" PRIu32 " of %" PRIu32 " cores are set apart for the latency class", cores, g->cpus.core_count);
    g->now.cores_apart = cores;
    g->now.partition_changes++;
}

void apply_shares(struct governor *g) {
    shares_step(&g->now.node, g->wards);
    for (size_t i = 0; i < g->wards.count; i++) {
        struct governed *one = governed_of(g->wards.items[i]);
        if (one->ward.weight == one->written_weight || !*one->cgroup.text) continue;
        cgroup_set_weight((struct cgroup_place){g->root->v1, g->root->fds, one->cgroup.text}, one->ward.weight, NULL);
        g->now.weight_changes += one->written_weight || one->ward.weight != WEIGHT_DEFAULT;
        one->written_weight = one->ward.weight;
    }
    if (g->cpus.can_be_divided) apply_partition(g);
}

void log_summary(struct governor *g) {
    const struct governor_report *now = &g->now, *was = &g->logged;
    bool has_reclaimed = now->reclaimed_bytes > was->reclaimed_bytes || now->reclaim_backoffs > was->reclaim_backoffs;
    bool has_weighed = now->weight_changes > was->weight_changes;
    if ((!has_reclaimed && !has_weighed) || (was->node.now_ms && now->node.now_ms < was->node.now_ms + SUMMARY_GAP_MS))
        return;
    if (has_reclaimed)
        log_info("took %" PRIu64 " MiB from idle sandboxes in %" PRIu64 " steps, and slowed down %" PRIu64 " times",
                 (now->reclaimed_bytes - was->reclaimed_bytes) / MIB, now->reclaims - was->reclaims,
                 now->reclaim_backoffs - was->reclaim_backoffs);
    if (has_weighed)
        log_info("changed %" PRIu64 " CPU weights, for equal shares between projects",
                 now->weight_changes - was->weight_changes);
    g->logged = *now;
}
