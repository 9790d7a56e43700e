/* What the governor's files share. */
#pragma once

#include "resource/cgroup_cpuset.h"
#include "resource/control/harvest.h"
#include "resource/control/rationing.h"
#include "resource/control/shares.h"
#include "resource/governor.h"

#include <pthread.h>
#include <stdatomic.h>

struct governed {
    /* The governor's thread has these to itself. */
    struct ward ward;
    struct slot_path cgroup;
    uint64_t counter_ns; /* its cgroup's, as last read; or CPU_BASE_UNKNOWN */
    uint64_t cpu_ns, paced_cpu_ns, paced_wait_ns, paced_ms;
    uint32_t written_weight, resumes;
    bool is_watched; /* it ran lately, so it is read at every round */
    bool is_guessed; /* as its memory was when last read */
    bool is_read;    /* since its usage was last published */

    /* Under the lock. */
    void *owner; /* NULL once it has been removed */
    struct governed_facts facts;
    struct sandbox_usage usage;
    enum governor_wish wish;
    bool is_new;
    struct governed *news_prev, *news_next, *wish_prev, *wish_next;

    atomic_bool is_touched;
    char project[];
};

/* The memory of a cgroup and all beneath it. */
struct memory_figures {
    uint64_t fixed_bytes, cache_bytes, swapped_bytes, refaulted_bytes;
    bool is_guessed; /* some of what is called fixed may be cache */
};

/* Takes memory from one cgroup at a time, on a thread of its own, since that may wait for a disk. Under the lock. */
struct reaper {
    pthread_t thread;
    pthread_cond_t wake;
    struct slot_path cgroup;
    uint64_t wanted_bytes; /* 0 while it has nothing to do */
    uint64_t taken_bytes;
    bool uses_swap;
};

struct governor {
    const struct cgroup_root *root;
    struct governor_settings settings;
    void (*wake_owner)(void *context);
    void *context;
    pthread_t thread;

    /* The thread's own. */
    int enclosure_fd; /* the cgroup above the node's that has the lowest limit on memory, or -1 */
    uint64_t enclosure_bytes;
    struct cpu_layout cpus;
    struct wards wards;
    size_t ward_room;
    struct governor_report now;
    struct rationing rationing;
    struct harvest harvest;
    struct partition partition;
    struct governed *reaped;
    uint64_t cpu_ns, paced_cpu_ns, paced_wait_ns, paced_ms; /* of all sandboxes */
    int64_t unexplained_cpu_ns, unexplained_bytes;
    int64_t dropped_bytes;               /* page cache that the node has lost, and no ward is known to have */
    size_t recount_cursor, recounts_due; /* of wards, in search of it */
    uint64_t surveyed_bytes, swept_ms, sweep_cost_us;
    size_t watched_count;
    struct governor_report logged;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct governed *news, *wishes;
    struct governor_report report;
    struct reaper reaper;
    atomic_bool is_dozing, is_closing;
};

static inline struct governed *governed_of(struct ward *ward) {
    return (struct governed *)ward;
}

/* governor_readings.c */
/* Finds the budget and the reserve, and has the kernel enforce the first. */
int readings_open(struct governor *g, dsec_error *err);
bool read_memory(struct memory_figures *out, const struct cgroup_root *root, const char *cgroup);
void read_node(struct governor *g);
/* Reads as many wards as the moment calls for. Returns whether a second has passed, and the rates are new. */
bool read_wards(struct governor *g);

/* governor_actions.c */
void *reaper_run(void *governor);
/* Under the lock. */
void reaper_direct(struct governor *g);
void apply_shares(struct governor *g);
/* Of what happens too often for a line each. */
void log_summary(struct governor *g);
